import { expect, test } from "@playwright/test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import {
  colourBy,
  colours,
  exportedFile,
  give,
  inColours,
  pageReport,
  press,
  reaches,
  region,
  ROOT,
  showTab,
} from "./page";

const inside = (folder: string, ...names: string[]) => names.map((name) => join(ROOT, "tests/fixtures", folder, name));
const MLP = "circle/tico_mlp_w4";
const json = (path: string) => JSON.parse(readFileSync(path, "utf8"));

test.beforeEach(({ page }) => page.goto("/"));

test("a Circle pair with HDF5 gives visq's figures, colours and file", async ({ page }) => {
  await give(page, inside(MLP, "quant.circle", "inputs.h5", "fp32.circle"));
  await colourBy(page, "Total error");
  await inColours(page, async () => {
    await page.getByRole("combobox", { name: "Metric" }).selectOption("mse");
    await page.getByLabel("visq's colours").check();
  });
  await expect(page.locator(".legend .chip").last()).toHaveText("0.326 to 0.367");
  await expect(page.locator(".legend .chip").last()).toHaveCSS("background-color", "rgb(128, 0, 38)");
  expect(json(await exportedFile(page, "visq MSE"))).toEqual(json(inside(MLP, "visq/mse.visq.json")[0]));
});

test("visq's results open beside their model, and not beside another", async ({ page }) => {
  await give(page, inside(MLP, "fp32.circle", "visq/mse.visq.json", "visq/srmse.visq.json"));
  await showTab(page, "Table");
  await expect(page.getByRole("table", { name: "Layers" }).getByRole("row").nth(1)).toContainText(
    /^42FULLY_CONNECTED0.2370/,
  );
  await colourBy(page, "visq's SRMSE");
  await expect(page.getByRole("table", { name: "Layers" })).toContainText("821.1053");
  await page.getByRole("button", { name: "Start over" }).click();
  await give(page, [...inside("tflite/cnn_int8", "fp32.tflite"), ...inside(MLP, "visq/mse.visq.json")], "error");
  await expect(page.getByRole("alert")).toContainText("none of its tensors is in fp32.tflite");
});

test("a visq file that is dropped on a result colours its graph", async ({ page }) => {
  await give(page, inside(MLP, "quant.circle", "inputs.h5", "fp32.circle"));
  const report = await pageReport(page);
  await give(page, inside(MLP, "visq/mse.visq.json"));
  await expect(colours(page)).toContainText("visq's MSE");
  await showTab(page, "Table");
  await expect(page.getByRole("table", { name: "Layers" }).getByRole("row").nth(1)).toContainText(
    /^42FULLY_CONNECTED0.2370/,
  );
  expect(await pageReport(page)).toEqual(report);
});

test("a TFLite pair computes in integers until that is switched", async ({ page }) => {
  await give(page, [
    ...inside("tflite/cnn_int8", "fp32.tflite", "quant.tflite"),
    ...inside("tflite/h5_variants", "gzip.h5"),
  ]);
  expect(await pageReport(page)).toMatchObject({ samples: 12, arithmetic: expect.stringMatching(/^integer/) });
  await press(page, "Settings");
  await page.getByLabel("Arithmetic").selectOption("float");
  await expect(region(page, "Summary")).toContainText("Arithmetic: simulated in floats");
  await reaches(page, "done");
});

test("truncated files are named", async ({ page }) => {
  const [float, quantized, data] = inside(MLP, "fp32.circle", "quant.circle", "inputs.h5").map((path) =>
    readFileSync(path),
  );
  const file = (name: string, buffer: Buffer) => ({ name, buffer, mimeType: "application/octet-stream" });
  await give(page, [file("f.circle", float), file("q.circle", quantized.subarray(0, 3000))], "error");
  await expect(page.getByRole("alert")).toContainText("q.circle: it is cut short");
  await give(page, [file("q.circle", quantized), file("cut.h5", data.subarray(0, 2500))], "error");
  await expect(page.getByRole("alert")).toContainText(/^cut.h5: .*cut short/);
});
