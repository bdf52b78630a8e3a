import { expect, test } from "@playwright/test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import {
  colourBy,
  DIGITS,
  exported,
  fault,
  give,
  inColours,
  pageReport,
  press,
  reaches,
  region,
  ROOT,
  setThreshold,
  showTab,
  slot,
  terminalReport,
} from "./page";

test.beforeEach(({ page }) => page.goto("/"));

async function expectSqnr(page, name: string) {
  const expected = JSON.parse(readFileSync(join(fault(name)[0], "../expected.json"), "utf8"));
  const { layers } = await pageReport(page);
  for (const [tensor, value] of Object.entries(expected.total_sqnr_db)) {
    const found = layers.find((layer) => layer.tensor === tensor).total.sqnr_db;
    if (value === null) expect(typeof found, tensor).toBe("string");
    else expect(Math.abs(found - Number(value)), tensor).toBeLessThan(0.5);
  }
}

const picture = (page) => page.locator(".stage canvas").evaluate((canvas) => canvas.toDataURL());
const rows = (page) => page.getByRole("table", { name: "Layers" }).locator("tbody td.name");

for (const name of ["healthy", "fp16-overflow", "mask-constant", "bias-overflow"]) {
  test(`${name} scores as onnx's reference does`, async ({ page }) => {
    await give(page, fault(name).reverse());
    await expectSqnr(page, name);
  });
}

test("a browser without relaxed SIMD gets the other build", async ({ page }) => {
  await page.addInitScript(() => (WebAssembly.validate = () => false));
  const request = page.waitForRequest("**/simd128.wasm");
  await page.reload();
  await request;
  await give(page, fault("healthy"));
  await expectSqnr(page, "healthy");
});

test("the demo runs from file:// and agrees with the terminal", async ({ page }) => {
  await page.goto(pathToFileURL(join(ROOT, "www/dist/index.html")).href);
  await page.getByRole("button", { name: "Try the demo" }).click();
  await reaches(page, "done");
  const expected = terminalReport(
    ["digits.onnx", "digits_int8.onnx", "digits.npz"].map((name) => join(ROOT, "www/demo", name)),
  );
  const report = await pageReport(page);
  expect(report.samples).toBe(64);
  expect(Math.abs(report.outputs[0].total.sqnr_db - expected.outputs[0].total.sqnr_db)).toBeLessThan(0.5);
});

test("dropped files are told apart by content, and can be corrected", async ({ page }) => {
  const contents = fault("healthy").map((path) => [...readFileSync(path)]);
  const dataTransfer = await page.evaluateHandle((contents) => {
    const transfer = new DataTransfer();
    ["zebra", "a", "m"].forEach((name, index) => transfer.items.add(new File([new Uint8Array(contents[index])], name)));
    return transfer;
  }, contents);
  await page.locator(".dropzone").dispatchEvent("drop", { dataTransfer });
  await reaches(page, "done");
  expect(await pageReport(page)).toMatchObject({ float_model: "zebra", quantized_model: "a", random_inputs: false });
  await slot(page, "Quantized").getByRole("button").first().click();
  await page.getByLabel("Role of a", { exact: true }).selectOption("float");
  await reaches(page, "error");
  await expect(page.getByRole("alert")).toContainText("a is quantized, and zebra is not");
});

test("files may come one at a time, with random inputs until there is data", async ({ page }) => {
  const [float, quantized, data] = fault("healthy");
  await give(page, quantized, "idle");
  await expect(page.getByText("Now add the float model, or a device's dump.")).toBeVisible();
  await give(page, float);
  await expect(region(page, "Verdict")).toContainText(/^unknown.*The inputs are random/);
  await expect(slot(page, "Data")).toContainText("random");
  await give(page, data);
  await expect(region(page, "Verdict")).toContainText(/^sound/);
  await expectSqnr(page, "healthy");
});

test("a long run shows progress, and can be cancelled and run again", async ({ page }) => {
  await give(page, fault("healthy").slice(0, 2));
  await press(page, "Settings");
  await page.getByLabel("Samples", { exact: true }).fill("1000000");
  await expect(page.getByText(/^Comparing: [1-9]\d* of 1000000 samples/)).toBeVisible();
  await page.getByRole("button", { name: "Cancel" }).click();
  await reaches(page, "idle");
  // That of the report which is still shown.
  await expect.poll(() => page.workers().length).toBe(1);
  await page.getByLabel("Samples", { exact: true }).fill("3");
  await reaches(page, "done");
  expect((await pageReport(page)).samples).toBe(3);
});

test("the table sorts, searches, judges and selects", async ({ page }) => {
  await give(page, fault("clipping"));
  const heading = page.getByRole("region", { name: "Details" }).getByRole("heading");
  await showTab(page, "Table");
  await expect(rows(page).first()).toHaveText("conv_4");
  await expect(heading).toHaveText("conv_4");
  await colourBy(page, "Total error");
  await expect(rows(page).first()).toHaveText("conv_6");
  await setThreshold(page);
  await expect(page.locator(".legend")).toContainText("5 of 10 layers fail");
  expect((await exported(page, "CSV")).match(/,false,/g)).toHaveLength(5);
  expect(await exported(page, "SVG")).toContain("fail &lt; 10 dB");
  await inColours(page, () => page.getByLabel("Metric", { exact: true }).selectOption("cosine"));
  await expect(page.locator(".legend")).toContainText("pass ≥ 0.95");
  await press(page, "Layer");
  await page.getByLabel("Search").fill("RELU");
  await expect(rows(page)).toHaveText(["relu_1", "relu_3", "relu_5", "relu_7"]);
  await rows(page).nth(1).click();
  await expect(heading).toHaveText("relu_3");
});

test("the graph selects, recolours, pans and zooms", async ({ page }) => {
  await give(page, fault("input-range"));
  const canvas = page.locator(".stage canvas");
  const { x, y, width, height } = await canvas.boundingBox();
  // Six layers in a column are centred, so the fourth lies just under the middle.
  await canvas.click({ position: { x: width / 2, y: height / 2 + 27 } });
  await expect(page.getByRole("region", { name: "Details" }).getByRole("heading")).toHaveText("conv_2");
  const changes = [
    () => colourBy(page, "Total error"),
    () => page.getByRole("button", { name: "Zoom in" }).click(),
    async () => {
      await page.mouse.move(x + 200, y + 100);
      await page.mouse.down();
      await page.mouse.move(x + 260, y + 160);
      await page.mouse.up();
    },
  ];
  for (const change of changes) {
    await page.evaluate(() => new Promise(requestAnimationFrame));
    const before = await picture(page);
    await change();
    await expect.poll(() => picture(page)).not.toBe(before);
  }
});

test("a slow comparison shows a provisional verdict, which gives way to the same report", async ({ page }) => {
  await page.addInitScript(() => {
    const now = performance.now.bind(performance);
    performance.now = () => 1e5 * now();
    window.seen = [];
    new MutationObserver(() => {
      const verdict = document.querySelector(".verdict")?.textContent;
      const canFix = [...document.querySelectorAll("button")].some((button) => button.textContent === "Fix…");
      if (verdict?.includes("so far")) window.seen.push({ verdict, canFix });
    }).observe(document, { subtree: true, childList: true, characterData: true });
  });
  await page.reload();
  await give(page, DIGITS);
  const seen = await page.evaluate(() => window.seen);
  expect(seen[0].verdict).toMatch(/Provisional: from \d+ of 64 samples/);
  expect(seen.filter(({ canFix }) => canFix)).toEqual([]);
  await expect(page.getByRole("button", { name: "Fix…", exact: true }).first()).toBeVisible();
  await expect(region(page, "Verdict")).not.toContainText("Provisional");
  const [report, expected] = [await pageReport(page), terminalReport(DIGITS)];
  expect(report.samples).toBe(64);
  expect(report.outputs[0].total.sqnr_db).toBeCloseTo(expected.outputs[0].total.sqnr_db, 0);
});
