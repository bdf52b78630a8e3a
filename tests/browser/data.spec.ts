import { expect, test } from "@playwright/test";
import { join } from "node:path";
import { give, pageReport, press, python, reaches, region, ROOT } from "./page";

const inside = (folder: string, ...names: string[]) => names.map((name) => join(ROOT, folder, name));
const regression = (folder: string, ...names: string[]) => inside(`tests/fixtures/regressions/${folder}`, ...names);
const DEMO = inside("www/demo", "digits.onnx", "digits_int8.onnx");

async function compareAgain(page) {
  await reaches(page, "done");
  return pageReport(page);
}

test.beforeEach(({ page }) => page.goto("/"));

test("raw files take a layout", async ({ page }) => {
  await give(
    page,
    regression("raw-files", "fp32_i64.onnx", "int8_i64.onnx", "nhwc0.raw", "nhwc1.raw", "nhwc2.raw", "nhwc3.raw"),
  );
  await press(page, "Settings");
  await page.getByLabel("Layout").selectOption("nhwc");
  expect((await compareAgain(page)).outputs[0].total.sqnr_db).toBeCloseTo(38.6, 1);
});

test("a raw file of fp16 is refused until its type is stated", async ({ page }) => {
  await give(page, [...DEMO, ...regression("raw-files", "digits_f16.raw")], "error");
  await expect(page.getByRole("alert")).toContainText("State its type");
  await page.getByLabel("Data type").fill("float16");
  expect((await compareAgain(page)).samples).toBe(64);
});

test("a signature is chosen by name", async ({ page }) => {
  await give(page, regression("two-signatures", "fp32.tflite", "w4.tflite", "x.npy"));
  expect((await pageReport(page)).outputs[0].total.sqnr_db).toBeCloseTo(21.3, 1);
  await press(page, "Settings");
  await page.getByLabel("Signature").fill("prepare");
  expect(await compareAgain(page)).toMatchObject({ signature: "prepare", outputs: [{ total: { sqnr_db: "inf" } }] });
});

test("files are given to inputs by name", async ({ page }) => {
  const folder = test.info().outputPath();
  python(join(import.meta.dirname, "make_files.py"), folder);
  await give(
    page,
    ["difference.onnx", "difference_copy.onnx", "first.npy", "second.npy"].map((name) => join(folder, name)),
    "error",
  );
  await page.getByLabel("Files by input").fill("b=first.npy; a=second.npy");
  expect((await compareAgain(page)).data).toMatch(/^a from second.npy.*b from first.npy/);
});

test("a file that is not used is named", async ({ page }) => {
  await give(page, [...DEMO, ...inside("www/demo", "digits.npz"), ...inside("docs", "screenshot.png")]);
  await expect(region(page, "Summary")).toContainText("Not used: screenshot.png");
});
