import { expect, test } from "@playwright/test";
import { join } from "node:path";
import { DIGITS, downloaded, fault, give, pageReport, python, reaches, region, ROOT, selected } from "./page";

const inspector = (page) => page.getByRole("region", { name: "Inspector" });
const settled = (page) => expect(inspector(page)).toHaveAttribute("aria-busy", "false");

test.beforeEach(({ page }) => page.goto("/"));

test("a clipped layer's plots, worst samples and tensors agree with onnx's reference", async ({ page }) => {
  await give(page, fault("clipping"));
  await page.getByLabel("Inspected sides").selectOption("total");
  await settled(page);
  const saved = [await downloaded(page, "↓ float.npy"), await downloaded(page, "↓ quantized.npy")];
  const expected = JSON.parse(
    python(join(ROOT, "tests/browser/inspected.py"), ...fault("clipping"), "conv_4", ...saved),
  );

  expect(expected.saved_sqnr_db[0]).toBeGreaterThan(100);
  expect(expected.saved_sqnr_db[1]).toBeGreaterThan(40);
  await expect(page.getByRole("group", { name: "Worst samples" }).getByRole("button")).toHaveText(
    expected.worst.map((sample) => new RegExp(`^#${sample} `)),
  );
  await expect(inspector(page)).toContainText(`${expected.clipped_percent}% of the float values lie outside the range`);
  await expect(region(page, "Details")).toContainText(/Quantizeru?int8 per tensor, scale/);
  await expect(page.getByRole("figure", { name: "Error per channel" })).toContainText(
    `worst: ${expected.worst_channel}`,
  );
  await expect(page.getByRole("figure", { name: "Histograms" }).locator("path.range")).toHaveCount(2);
  const dots = await page.getByRole("figure", { name: "Scatter plot" }).locator(".dots").getAttribute("d");
  expect(dots.split("M").length - 1).toBe(expected.count);
  const brightest = await page
    .getByRole("figure", { name: "Heat map" })
    .locator("canvas")
    .evaluate((canvas: HTMLCanvasElement) => {
      const greens = [...canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data].filter(
        (_, at) => at % 4 === 1,
      );
      return greens.indexOf(Math.max(...greens));
    });
  expect(brightest).toBe(expected.worst_place);

  await page.getByRole("group", { name: "Worst samples" }).getByRole("button").nth(1).click();
  await expect(inspector(page)).toContainText(`Samplesample ${expected.worst[1]} `);
  await page.keyboard.press("n");
  await expect(selected(page)).not.toHaveText("conv_4");
  await settled(page);
  await expect(inspector(page).getByRole("figure")).toHaveCount(4);
});

test("a device's own error is inspected against the simulated layer", async ({ page }) => {
  await page.goto("/?demo=device-mismatch");
  await reaches(page, "done");
  await expect(page.getByLabel("Inspected sides")).toHaveValue("device_own");
  const [worst] = (await pageReport(page)).layers.find(({ tensor }) => tensor === "conv_2").worst_samples.device_own;
  await expect(inspector(page)).toContainText(`${worst.sqnr_db.toFixed(1)} dB on this sample`);
  await expect(page.getByRole("figure", { name: "Scatter plot" })).toContainText("device against quantized");
});

test("values that are not finite are counted, and break no plot", async ({ page }) => {
  await give(page, fault("fp16-overflow"));
  await expect(inspector(page)).toContainText(/Not finite\d+ quantized values/);
  expect(await inspector(page).innerHTML()).not.toMatch(/NaN|Infinity/);
});

test("a sample past the last is refused, with no other's plots in its place", async ({ page }) => {
  await give(page, DIGITS);
  await page.getByLabel("Sample", { exact: true }).pressSequentially("4");
  await page.getByLabel("Sample", { exact: true }).fill("64");
  await expect(inspector(page)).toContainText("The samples are numbered from 0 to 63.");
  await expect(inspector(page).getByRole("figure")).toHaveCount(0);
  await page.getByLabel("Sample", { exact: true }).fill("63");
  await expect(inspector(page)).toContainText("Samplesample 63 ");
});

test("the plots of masked scores span the scores, and not the mask", async ({ page }) => {
  await give(page, fault("mask-constant"));
  await expect(inspector(page)).toContainText(/Masked\d+ values/);
  const ends = await page.getByRole("figure", { name: "Histograms" }).locator(".across span").allTextContents();
  expect(ends.map((end) => Math.abs(Number(end)) < 100)).toEqual([true, true]);
});
