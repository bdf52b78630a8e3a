import { expect, test } from "@playwright/test";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { pageReport, python, ROOT } from "../browser/page";

/** The output's SQNR. Harm is not waited for. */
async function compare(page, folder: string, label: string): Promise<number> {
  await page.goto("/");
  const started = performance.now();
  await page
    .locator("input[type=file]")
    .first()
    .setInputFiles(readdirSync(folder).map((name) => join(folder, name)));
  await expect(page.locator("body")).toHaveAttribute("data-state", /done|error/);
  expect(await page.getByRole("alert").allTextContents()).toEqual([]);
  const seconds = (performance.now() - started) / 1000;
  const { outputs, samples } = await pageReport(page);
  console.log(`${label}: ${outputs[0].total.sqnr_db.toFixed(2)} dB on ${samples} samples, in ${seconds.toFixed(1)} s`);
  return outputs[0].total.sqnr_db;
}

test("BERT-base compares in the tab", async ({ page }) => {
  const folder = join(process.env.QUANTSCOPE_ZOO, "large/bert_base");
  const expected = JSON.parse(readFileSync(join(folder, "meta.json"), "utf8"))["int8.onnx"].sqnr_db;
  // onnxruntime's figure includes the second output, which is 64 times smaller.
  expect(
    Math.abs((await compare(page, folder, `BERT-base, for which onnxruntime has ${expected} dB`)) - expected),
  ).toBeLessThan(0.5);
});

test("2.3 GB of external data compares in the tab", async ({ page }) => {
  const folder = test.info().outputPath("heavy");
  const expected = Number(python(join(ROOT, "tests/bench/heavy.py"), folder));
  expect(await compare(page, folder, "2.3 GB of external data")).toBeCloseTo(expected, 1);
  rmSync(folder, { recursive: true });
});
