import { expect, test, type Page } from "@playwright/test";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { exported, give, pageReport, press, reaches, region, ROOT, showTab } from "./page";

const DIGITS = ["digits.onnx", "digits.npz"].map((name) => join(ROOT, "www/demo", name));
let folder: string;
const made = (name: string) => join(folder, name);
const python = (script: string, ...parameters: string[]) =>
  execFileSync("python", [join(import.meta.dirname, script), ...parameters], { cwd: folder });

test.beforeAll(() => {
  folder = mkdtempSync(join(tmpdir(), "quantscope-"));
  python("make_files.py");
});
test.afterAll(() => rmSync(folder, { recursive: true }));
test.beforeEach(({ page }) => page.goto("/"));

async function quantize(page: Page, state = "done") {
  await press(page, "Quantize");
  await reaches(page, state);
}

async function save(page: Page, button: string, name: string) {
  const download = page.waitForEvent("download");
  await page.getByRole("button", { name: button }).click();
  await (await download).saveAs(made(name));
}

/** Has the command write the model too, checks that the page's is the same, and returns the command's report. */
async function sameAsCommand(page: Page, ...parameters: string[]) {
  await save(page, "Download model", "page.onnx");
  execFileSync(
    join(ROOT, "target/release/quantscope"),
    ["quantize", ...parameters, "-o", "command.onnx", "--json", "report.json"],
    { cwd: folder },
  );
  python("same_model.py", "page.onnx", "command.onnx");
  return JSON.parse(readFileSync(made("report.json"), "utf8"));
}

test("a dropped model is quantized and downloaded, without loading the decoders", async ({ page }) => {
  const requests: string[] = [];
  page.on("request", (request) => requests.push(request.url()));
  await give(page, DIGITS, "idle");
  await quantize(page);
  const expected = await sameAsCommand(page, DIGITS[0], "--data", DIGITS[1]);
  expect((await pageReport(page)).outputs[0].total.sqnr_db).toBeCloseTo(expected.outputs[0].total.sqnr_db, 0);
  await expect(region(page, "Summary")).toContainText(/Top-1 [\d.]+% → \d+.*16 of 64 samples/);
  await page.getByRole("tab", { name: "Recipe" }).click();
  await expect(page.getByRole("region", { name: "Recipe" })).toContainText("on every tensor");
  expect(requests.filter((url) => url.includes("decoders"))).toEqual([]);
});

test("a recipe made on the page serves the command, and the page again", async ({ page }) => {
  await give(page, DIGITS, "idle");
  await page.getByRole("combobox", { name: "Scheme", exact: true }).selectOption("16a8w");
  await page.getByLabel("Calibration method").selectOption("mse");
  await page.getByLabel("Calibration samples").fill("24");
  await page.getByLabel("Samples", { exact: true }).fill("60");
  await page.getByText("Overrides and more").click();
  await page.getByLabel("Nodes of override 1").fill("op:Gem");
  await quantize(page, "error");
  await expect(page.getByRole("alert")).toContainText('"op:Gem" matches no node');
  await page.getByLabel("Nodes of override 1").fill("op:Gemm");
  await page.getByLabel("Nodes of override 1").press("Enter");
  await reaches(page, "done");
  const report = await pageReport(page);
  expect([report.samples, report.quantization.held_out]).toEqual([36, true]);
  expect(report.quantization.recipe).toMatchObject({
    scheme: "16a8w",
    samples: 60,
    calibration: "mse",
    overrides: [{ nodes: "op:Gemm", scheme: "float" }],
  });
  await save(page, "Save recipe", "recipe.json");
  await sameAsCommand(page, DIGITS[0], "--data", DIGITS[1], "--recipe", "recipe.json");

  await page.reload();
  await give(page, [...DIGITS, made("recipe.json")]);
  await sameAsCommand(page, DIGITS[0], "--data", DIGITS[1], "--recipe", "recipe.json");
});

test("images in class folders, from file://", async ({ page }) => {
  await page.goto(pathToFileURL(join(ROOT, "www/dist/index.html")).href);
  await page.locator("input[webkitdirectory]").setInputFiles(made("pictures"));
  await quantize(page, "error");
  await expect(page.getByRole("alert")).toContainText("State how its images are normalized");
  await page.getByLabel("Preset").selectOption("imagenet");
  await page.getByLabel("Mean").fill("[0.485, 0.456, 0.406]");
  await quantize(page);
  const expected = await sameAsCommand(
    page,
    "pictures/cnn.onnx",
    "--data",
    "pictures",
    "--preset",
    "imagenet",
    "--mean",
    "[0.485, 0.456, 0.406]",
  );
  expect((await pageReport(page)).task.scores[0].float).toBe(expected.task.scores[0].float);
  await showTab(page, "Samples");
  await expect(region(page, "Samples").getByRole("img").first()).toHaveAttribute("width", "30");
  await expect(page.getByRole("table", { name: /Top-1 by class/ }).getByRole("row")).toHaveCount(4);
});

test("text with a tokenizer, and then other text to score on", async ({ page }) => {
  await give(page, ["sentiment.onnx", "reviews.csv", "tokenizer.json"].map(made), "idle");
  await page.getByRole("combobox", { name: "Scheme", exact: true }).selectOption("w8");
  await quantize(page);
  await sameAsCommand(
    page,
    "sentiment.onnx",
    "--data",
    "reviews.csv",
    "--tokenizer",
    "tokenizer.json",
    "--scheme",
    "w8",
  );
  await expect(region(page, "Summary")).toContainText("Top-1 75.00% → 75.00%");
  await give(page, [made("more.jsonl")]);
  await expect(region(page, "Summary")).toContainText("Top-1 100.00% → 100.00%");
  expect((await pageReport(page)).quantization.held_out).toBe(true);
});

test("a text that changed is shown with both answers, and is in no export", async ({ page }) => {
  await give(page, ["sentiment.onnx", "sentiment_negated.onnx", "reviews.csv", "tokenizer.json"].map(made));
  await showTab(page, "Samples");
  await expect(region(page, "Samples").getByRole("listitem").filter({ hasText: "bad film" })).toContainText(
    "Label 0Float 0Quantized 1",
  );
  for (const format of ["HTML", "JSON", "CSV"]) expect(await exported(page, format)).not.toContain("bad film");
});
