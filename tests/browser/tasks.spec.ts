import { expect, test, type Page } from "@playwright/test";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { giveFolder, pageReport, python, QUANTSCOPE, reaches, region, ROOT, showTab, slot } from "./page";

const folders = mkdtempSync(join(tmpdir(), "tasks-"));

test.beforeAll(() => python(join(ROOT, "tests/browser/make_tasks.py"), folders));
test.beforeEach(({ page }) => page.goto("/"));

/** The command's scores are checked against outside references. */
async function expectTheCommandsScores(page: Page, folder: string, parameters: string) {
  const cwd = join(folders, folder);
  execFileSync(QUANTSCOPE, ["compare", ...parameters.split(" "), "--json=../report.json"], { cwd });
  const { kind, scores } = JSON.parse(readFileSync(join(folders, "report.json"), "utf8")).task;
  const { task } = await pageReport(page);
  expect([task.kind, ...task.scores.map(({ quantized }) => quantized)]).toEqual([
    kind,
    ...scores.map(({ quantized }) => expect.closeTo(quantized, 3)),
  ]);
}

async function closeup(page: Page) {
  await showTab(page, "Samples");
  return page.getByRole("group", { name: "Close-up" });
}

/** Images need their preprocessing before anything is computed. */
async function giveImages(page: Page, folder: string) {
  await giveFolder(page, join(folders, folder), "error");
  await page.getByLabel("Preset").selectOption("yolo");
  await reaches(page, "done");
}

test("a language model's tokens are shaded, and both models continue the text", async ({ page }) => {
  await giveFolder(page, join(folders, "language"));
  await expectTheCommandsScores(page, "language", "model.onnx model_int8.onnx --data=book.txt --data=tokenizer.json");
  await expect(region(page, "Verdict")).toContainText(/Perplexity.*95% interval.*Not judged: present.0.key and 1 more/);
  const view = await closeup(page);
  await expect(view.locator(".tokens .shade-2").first()).toBeVisible();
  const words = readFileSync(join(folders, "language/book.txt"), "utf8");
  expect(words).toContain((await view.locator(".tokens").innerText()).replace(" …", "").trim());
  const continuations = view.getByRole("group", { name: "Greedy continuations" });
  await expect(continuations).toHaveAttribute("aria-busy", "false");
  await expect(continuations.locator("figure")).toHaveText([/^The float model continues\S+( \S+){30,}$/, /quantized/]);
});

test("a detector's boxes are drawn for both models", async ({ page }) => {
  await giveImages(page, "detection");
  await expectTheCommandsScores(page, "detection", "model.onnx model_other.onnx --data=images --preset=yolo");
  const [{ float }] = (await pageReport(page)).task.changed;
  const view = await closeup(page);
  await expect(view.locator(".box.float")).toHaveCount(parseInt(float));
  await expect(view.locator(".box.unmatched").first()).toBeAttached();
  await view.getByLabel("Quantized").uncheck();
  await expect(view.locator(".box.quantized")).toHaveCount(0);
});

test("a segmentation is scored by the masks in its folder, and shown for both models", async ({ page }) => {
  await giveImages(page, "segmentation");
  await expectTheCommandsScores(page, "segmentation", "model.onnx model_int8.onnx --data=scenes --preset=yolo");
  await expect((await closeup(page)).locator("figcaption")).toHaveText(["Float", "Quantized", "Changed pixels"]);
});

test("a speech model's four files are told apart, and the worse half is named", async ({ page }) => {
  await giveFolder(page, join(folders, "speech"));
  await expect(slot(page, "Quantized")).toContainText("encoder_int8.onnx");
  const others = "--decoder=decoder.onnx --decoder=decoder_int8.onnx --tokenizer=tokenizer.json";
  await expectTheCommandsScores(page, "speech", `encoder.onnx encoder_int8.onnx --data=clips ${others}`);
  await expect(region(page, "Verdict")).toContainText("The encoder loses more.");
  await expect((await closeup(page)).locator("dt")).toHaveText(["Float", "Quantized", /encoder/, /decoder/]);
});
