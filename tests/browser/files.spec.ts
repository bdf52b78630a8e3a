import { expect, test } from "@playwright/test";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fault, give, pageReport, reaches, showTab } from "./page";

let folder: string;

test.beforeAll(() => {
  folder = mkdtempSync(join(tmpdir(), "quantscope-"));
  execFileSync("python", [join(import.meta.dirname, "make_files.py")], { cwd: folder });
});
test.afterAll(() => rmSync(folder, { recursive: true }));
test.beforeEach(({ page }) => page.goto("/"));

const named = (name: string, path: string, length?: number) => ({
  name,
  mimeType: "application/octet-stream",
  buffer: readFileSync(path).subarray(0, length),
});
const twice = (name: string) => ["a.onnx", "b.onnx"].map((copy) => named(copy, join(folder, name)));

test("a folder with external data and a list of raw inputs", async ({ page }) => {
  await page.locator("input[webkitdirectory]").setInputFiles(join(folder, "folder"));
  await reaches(page, "done");
  expect(await pageReport(page)).toMatchObject({ samples: 3, outputs: [{ total: { sqnr_db: "inf" } }] });
});

test("missing external data is named, and can be added", async ({ page }) => {
  await give(page, [join(folder, "folder/cnn.onnx"), join(folder, "folder/cnn_copy.onnx")], "error");
  await expect(page.getByRole("alert")).toContainText(/cnn.onnx.*"weights.bin": it is missing/);
  await give(page, join(folder, "folder/weights.bin"));
});

test("a truncated model is named, and can be replaced", async ({ page }) => {
  const [float, quantized, data] = fault("healthy");
  await give(page, [named("fp32.onnx", float), named("cut.onnx", quantized, 3000), named("data.npz", data)], "error");
  await expect(page.getByRole("alert")).toContainText("cut.onnx: it is cut short");
  await give(page, quantized);
  expect((await pageReport(page)).random_inputs).toBe(false);
});

test("data of the wrong shape is named, and can be replaced", async ({ page }) => {
  const [float, quantized, data] = fault("healthy");
  await give(
    page,
    [named("a.onnx", float), named("b.onnx", quantized), named("wrong.npz", fault("fp16-overflow")[2])],
    "error",
  );
  await expect(page.getByRole("alert")).toContainText(/wrong.npz.*its shape is/);
  await give(page, data);
});

test("an unsupported operator leaves the earlier layers compared, and names stay text", async ({ page }) => {
  await give(page, twice("mystery.onnx"), "error");
  await expect(page.getByRole("alert")).toContainText("acme.Mystery");
  await expect(page.locator(".stage canvas")).toBeVisible();
  await showTab(page, "Table");
  await expect(page.getByRole("table", { name: "Layers" })).toContainText("<img src=x onerror=alert(1)>");
  await expect(page.locator("img")).toHaveCount(0);
});

test("a model too large for the tab is refused before it is read", async ({ page }) => {
  await give(page, twice("huge.onnx"), "error");
  await expect(page.getByRole("alert")).toContainText(/a.onnx.*too large for a browser tab.*quantscope diagnose/);
  await give(page, fault("healthy"));
});
