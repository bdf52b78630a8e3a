import { expect, test } from "@playwright/test";
import { execFileSync } from "node:child_process";
import { copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import {
  colourBy,
  exported,
  exportedFile,
  fault,
  give,
  inColours,
  pageReport,
  QUANTSCOPE,
  reaches,
  region,
  ROOT,
  setThreshold,
  showTab,
  slot,
} from "./page";

const STORED = join(ROOT, "tests/fixtures/report-1.json");
const file = (name: string, buffer: Buffer | string) => ({
  name,
  buffer: Buffer.from(buffer),
  mimeType: "application/json",
});

async function openFromDisk(page, path: string) {
  const requests = [];
  page.on("request", (request) => /^(blob|data):/.test(request.url()) || requests.push(request.url()));
  await page.goto(pathToFileURL(path).href);
  await reaches(page, "done");
  return requests;
}

test("the page's HTML report opens from disk, alone, in the view that it was saved in", async ({ page }) => {
  await page.goto(pathToFileURL(join(ROOT, "www/dist/index.html")).href);
  await give(page, fault("clipping"));
  await colourBy(page, "Total error");
  await setThreshold(page);
  const [report, path] = [await pageReport(page), test.info().outputPath("report.html")];
  copyFileSync(await exportedFile(page, "HTML"), path);

  expect(await openFromDisk(page, path)).toHaveLength(1);
  await expect(page.getByText("5 of 10 layers fail")).toBeVisible();
  await expect(page.getByRole("region", { name: "Findings" })).toContainText("clipping at conv_4");
  await showTab(page, "Table");
  await page.getByRole("cell", { name: "relu_3" }).click();
  await expect(region(page, "Details")).toContainText(/^relu_3.*A report holds no values/);
  expect(await pageReport(page)).toEqual(report);

  await page.goto("/");
  await give(page, path);
  expect(await pageReport(page)).toEqual(report);
});

test("the command's HTML report keeps names as text", async ({ page }) => {
  const [float, quantized, data] = fault("healthy");
  const [name, path] = ["<!--<script><img src=x onerror=alert(1)>&amp;.onnx", test.info().outputPath("report.html")];
  copyFileSync(quantized, test.info().outputPath(name));
  execFileSync(QUANTSCOPE, ["diagnose", float, test.info().outputPath(name), "--data", data, "--html", path]);
  await openFromDisk(page, path);
  await expect(page).toHaveTitle(`${name}: Quantscope report`);
  await expect(page.locator(".subject")).toContainText(name);
  await expect(page.locator("img")).toHaveCount(0);
  await inColours(page, () => expect(page.getByLabel("Pass threshold")).not.toBeChecked());
});

test("a report that an earlier release saved opens whole, however an editor saved it again", async ({ page }) => {
  const text = readFileSync(STORED, "utf8");
  const reversed = JSON.stringify(Object.fromEntries(Object.entries(JSON.parse(text)).reverse()), undefined, 1);
  for (const bytes of [
    reversed,
    `\ufeff${text.replaceAll("\n", "\r\n")}`,
    Buffer.from(`\ufeff${JSON.stringify(JSON.parse(text))}`, "utf16le"),
  ]) {
    await page.goto("/");
    await give(page, file("saved.txt", bytes));

    expect(await pageReport(page)).toEqual(JSON.parse(text));
  }
  await expect(page.getByRole("tab")).toHaveText(["Graph", "Table", "Samples", "Repair", "Recipe"]);
  await page.getByRole("tab", { name: "Repair" }).click();
  await expect(page.getByRole("region", { name: "Repair" })).toContainText("The search, on its own");
  const { layers } = JSON.parse(text);
  expect(Object.keys(JSON.parse(await exported(page, "Model Explorer")).results).sort()).toEqual(
    layers.map(({ tensor }) => tensor).sort(),
  );
  await give(page, fault("healthy"));
  expect((await pageReport(page)).quantized_model).toBe("quant.onnx");
});

test("a report that cannot be opened says why, and costs no file", async ({ page }) => {
  const text = readFileSync(STORED, "utf8");
  await page.goto("/");
  await give(page, fault("healthy"));
  const cases = [
    [text.slice(0, 3000), "it is not a whole Quantscope report"],
    [text.replace('"format": 1', '"format": 2'), "it is in format 2, which needs a later release"],
    [text.replace(/"inputs": \[\s*0/, '"inputs": [999'), "the graph is out of order"],
  ];
  for (const [broken, cause] of cases) {
    await give(page, file("old.json", broken), "error");
    await expect(page.getByRole("alert")).toContainText(`old.json: ${cause}`);
    await expect(slot(page, "Quantized")).toContainText("quant.onnx");
    await expect(region(page, "Verdict")).toContainText(/^sound/);
  }
});

for (const name of ["diagnosis.json", "fix.json"]) {
  test(`the ${name} of format 1 opens whole`, async ({ page }) => {
    const path = join(ROOT, "tests/fixtures/format-1", name);
    await page.goto(pathToFileURL(join(ROOT, "www/dist/index.html")).href);
    await give(page, [path]);
    expect(await pageReport(page)).toMatchObject(JSON.parse(readFileSync(path, "utf8")));
  });
}
