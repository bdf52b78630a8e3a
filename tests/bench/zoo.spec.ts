import { expect, test } from "@playwright/test";
import { join } from "node:path";
import { pageReport, reaches, terminalReport } from "../browser/page";

for (const name of ["resnet18", "inception_v3", "minilm", "distilbert_squad"]) {
  test(`${name} in Chromium agrees with the terminal`, async ({ page }) => {
    const files = ["fp32.onnx", "int8.onnx", "data.npz"].map((file) => join(process.env.QUANTSCOPE_ZOO, name, file));
    await page.goto("/");
    const started = performance.now();
    await page.locator("input[type=file]").first().setInputFiles(files);
    await expect(page.locator("body")).toHaveAttribute("data-state", "done");
    const seconds = (performance.now() - started) / 1000;
    await reaches(page, "done");
    const harm = `harm in ${((performance.now() - started) / 1000 - seconds).toFixed(1)} s more`;
    expect((await pageReport(page)).harm.length).toBeGreaterThan(50);
    await page.screenshot({ path: test.info().outputPath(`${name}.png`) });
    const [found, expected] = [await pageReport(page), terminalReport(files)].map(
      (report) => report.outputs[0].total.sqnr_db,
    );
    console.log(
      `${name}: ${found.toFixed(2)} dB in ${seconds.toFixed(1)} s, ${harm}; terminal ${expected.toFixed(2)} dB`,
    );
    expect(Math.abs(found - expected)).toBeLessThan(0.5);
  });
}
