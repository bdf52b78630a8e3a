import { expect, test } from "@playwright/test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { give, pageReport, reaches, ROOT } from "./page";

const inside = (folder: string, ...names: string[]) => names.map((name) => join(ROOT, "tests/fixtures", folder, name));
const MLP = "circle/tico_mlp_w4";
const json = (path: string) => JSON.parse(readFileSync(path, "utf8"));

test.beforeEach(({ page }) => page.goto("/"));

test("a Circle pair with HDF5 gives visq's figures, colours and file", async ({ page }) => {
  await give(page, inside(MLP, "quant.circle", "inputs.h5", "fp32.circle"));
  await page.getByLabel("Comparison").selectOption("total");
  await page.getByRole("combobox", { name: "Metric" }).selectOption("mse");
  await page.getByLabel("visq's colours").check();
  await expect(page.locator(".legend .chip").last()).toHaveText("0.326 to 0.367");
  await expect(page.locator(".legend .chip").last()).toHaveCSS("background-color", "rgb(128, 0, 38)");
  const download = page.waitForEvent("download");
  await page.getByLabel("Export for visq").selectOption("MSE");
  expect(json(await (await download).path())).toEqual(json(inside(MLP, "visq/mse.visq.json")[0]));
});

test("visq's results open beside their model, and not beside another", async ({ page }) => {
  await give(page, inside(MLP, "fp32.circle", "visq/mse.visq.json", "visq/srmse.visq.json"));
  await expect(page.getByRole("table", { name: "Layers" }).getByRole("row").nth(1)).toContainText(/linear_1.*0.2370/);
  await page.getByRole("combobox", { name: "Metric" }).selectOption("SRMSE");
  await expect(page.getByRole("table", { name: "Layers" })).toContainText("821.1053");
  await page.getByRole("button", { name: "Start over" }).click();
  await give(page, [...inside("tflite/cnn_int8", "fp32.tflite"), ...inside(MLP, "visq/mse.visq.json")], "error");
  await expect(page.getByRole("alert")).toContainText("none of its tensors is in fp32.tflite");
});

test("a TFLite pair computes in integers until that is switched", async ({ page }) => {
  await give(page, [
    ...inside("tflite/cnn_int8", "fp32.tflite", "quant.tflite"),
    ...inside("tflite/h5_variants", "gzip.h5"),
  ]);
  expect(await pageReport(page)).toMatchObject({ samples: 12, arithmetic: expect.stringMatching(/^integer/) });
  await page.getByRole("button", { name: "and settings" }).click();
  await page.getByLabel("Arithmetic").selectOption("float");
  await page.getByRole("button", { name: "Compare" }).click();
  await expect(page.getByRole("region", { name: "Outputs" })).toContainText("Arithmetic: simulated in floats");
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
