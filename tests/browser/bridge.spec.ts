import { expect, test, type Page } from "@playwright/test";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fix, colourBy, DIGITS, fault, give, pageReport, press, reaches, region, ROOT, terminalReport } from "./page";

const CASE = join(ROOT, "tests/fixtures/executorch/conv_portable_8a8w");
let folder: string;
let bridges = [];

/** Returns its link. */
async function serve(...options: string[]): Promise<string> {
  const env = { ...process.env, TMPDIR: join(folder, "temporary"), PHONE: folder };
  const flags = ["--no-open", "--adb", join(ROOT, "tests/phone/adb"), "--session-option=session.x64quantprecision=1"];
  bridges.push(spawn(join(ROOT, "target/release/quantscope"), ["serve", ...flags, ...options], { env }));
  return String((await once(bridges.at(-1).stdout, "data"))[0]).trim();
}

test.beforeEach(() => {
  folder = mkdtempSync(join(tmpdir(), "quantscope-"));
  mkdirSync(join(folder, "temporary"));
});
test.afterEach(async () => {
  await Promise.all(bridges.map((bridge) => bridge.kill() && once(bridge, "exit")));
  bridges = [];
  rmSync(folder, { recursive: true });
});

async function runOnDevice(page: Page, state = "done") {
  await page.getByRole("button", { name: "Run on device" }).click();
  await reaches(page, state);
}

async function expectThreeSides(page: Page) {
  await give(page, DIGITS);
  await runOnDevice(page);
  await expect(region(page, "Summary")).toContainText(/on the device.*No backend fault.*ONNX Runtime/);
  await colourBy(page, "Device error");
  await expect(page.locator(".stage canvas")).toBeVisible();
  const report = await pageReport(page);
  expect(report.outputs[0].device.sqnr_db).toBeCloseTo(report.outputs[0].total.sqnr_db, 0);
  expect(report.layers.filter((layer) => layer.device_own).length).toBe(report.layers.length - 1);
  expect(report.task.scores.find(({ metric }) => metric === "top1").device).toBeGreaterThan(0.9);
}

test("the bridge's own page runs a pair on ONNX Runtime", async ({ page }) => {
  await page.goto(await serve());
  await expectThreeSides(page);
  expect(page.url()).not.toContain("#");
  // The dump is of the old quantized model, so a new one must not be judged by it.
  await press(page, "Settings");
  await press(page, "Quantize");
  await reaches(page, "done");
  expect((await pageReport(page)).device).toBeUndefined();
  await runOnDevice(page);
  expect((await pageReport(page)).layers.some((layer) => layer.backend_fault)).toBe(false);
  await page.reload();
  await expect(page.getByRole("combobox", { name: "Device" })).toHaveValue("ort:cpu");
});

test("a page from another origin is refused until it is allowed", async ({ page, baseURL }) => {
  const pair = async (link: string) => {
    await page.getByLabel("The bridge's link").fill(link);
    await page.getByRole("button", { name: "Connect" }).click();
  };
  await page.goto("/");
  await page.getByRole("button", { name: "Use a device" }).click();
  const refusing = await serve();
  await pair(refusing);
  await expect(page.getByRole("alert")).toContainText(
    `refuses this page. Start it with \`quantscope serve --allow-origin ${baseURL}\``,
  );
  const stopped = bridges.pop();
  await (stopped.kill() && once(stopped, "exit"));
  await pair(refusing);
  await expect(page.getByRole("alert")).toContainText("Nothing answers on port");
  const link = await serve("--allow-origin", baseURL);
  await pair(link.replace(/\w{32}$/, "0".repeat(32)));
  await expect(page.getByRole("alert")).toContainText("token is missing or wrong");
  await pair(link);
  await expectThreeSides(page);
});

test("cancelling stops the phone's runner", async ({ page }) => {
  writeFileSync(join(folder, "slow"), "#!/bin/sh\ntouch $PHONE/started\nexec sleep 600\n");
  writeFileSync(join(folder, "runner.toml"), 'program = "slow"\narguments = []\n');
  await page.goto(await serve("--runner", join(folder, "runner.toml")));
  await give(
    page,
    ["model.etrecord", "model.pte", "input.npy"].map((name) => join(CASE, name)),
    "idle",
  );
  await expect(page.getByRole("combobox", { name: "Device" })).toHaveValue("adb:R5CX1");
  await runOnDevice(page, "running");
  await expect.poll(() => readdirSync(folder)).toContain("started");
  await page.getByRole("button", { name: "Cancel" }).click();
  await expect
    .poll(() => [...readdirSync(join(folder, "temporary")), ...readdirSync(join(folder, "tmp/quantscope"))])
    .toEqual([]);
});

test("a device run that fails or is cancelled keeps the result, and a bridge that stops says so", async ({ page }) => {
  writeFileSync(join(folder, "slow"), "#!/bin/sh\ntouch $PHONE/started\nexec sleep 600\n");
  writeFileSync(join(folder, "runner.toml"), 'program = "slow"\narguments = []\n');
  await page.goto(await serve("--runner", join(folder, "runner.toml")));
  await give(page, DIGITS);
  const report = await pageReport(page);
  await page.getByRole("combobox", { name: "Device" }).selectOption("adb:R5CX1");
  await runOnDevice(page, "running");
  await expect.poll(() => readdirSync(folder)).toContain("started");
  await press(page, "Cancel");
  await reaches(page, "done");
  expect(await pageReport(page)).toEqual(report);

  writeFileSync(join(folder, "slow"), "#!/bin/sh\nexit 3\n");
  await runOnDevice(page, "error");
  expect(await pageReport(page)).toEqual(report);

  const stopped = bridges.pop();
  await (stopped.kill() && once(stopped, "exit"));
  await expect(page.getByRole("form", { name: "Bridge" })).toContainText("The connection to the bridge was lost");
  await expect(page.getByRole("combobox", { name: "Device" })).toHaveValue("ort-web:wasm");
  expect(await pageReport(page)).toEqual(report);
});

test("a device runs as many samples as were just typed", async ({ page }) => {
  await page.goto(await serve());
  await give(page, DIGITS);
  await press(page, "Settings");
  await page.getByLabel("Samples", { exact: true }).fill("2");
  await runOnDevice(page);
  expect(await pageReport(page)).toMatchObject({ samples: 2, device: { dump: "ort_cpu_run.zip" } });
});

test("a job that is too large for the tab goes to the bridge", async ({ page }) => {
  execFileSync("python", [join(import.meta.dirname, "make_large.py")], { cwd: folder });
  writeFileSync(join(folder, "table.bin"), "");
  truncateSync(join(folder, "table.bin"), 1 << 26);
  await page.goto(await serve());
  await expect(page.getByRole("button", { name: "Disconnect" })).toBeVisible();
  const posted = page.waitForRequest("**/api/job");
  await give(
    page,
    ["large.onnx", "large_copy.onnx", "table.bin"].map((name) => join(folder, name)),
  );
  await posted;
  expect((await pageReport(page)).outputs[0].total.sqnr_db).toBe("inf");
});

test("the bridge compares and quantizes as the command does", async ({ page }) => {
  await page.goto(await serve());
  await page.getByLabel("Compute on the bridge").check();
  await give(page, fault("healthy"));
  expect(await pageReport(page)).toEqual(terminalReport(fault("healthy"), "diagnose"));
  await press(page, "Settings");
  const posted = page.waitForRequest("**/api/job");
  await press(page, "Quantize");
  await posted;
  await expect(page.getByRole("button", { name: "Download model" })).toBeVisible();
  const searched = page.waitForRequest("**/api/job");
  await fix(page, "25");
  await searched;
  await expect(region(page, "Verdict")).toContainText(/The target of \d+ dB is met/);
});
