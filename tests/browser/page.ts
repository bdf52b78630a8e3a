import { expect, type Page } from "@playwright/test";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

export const ROOT = join(import.meta.dirname, "../..");
export const QUANTSCOPE = join(ROOT, "target/release/quantscope");

export const DIGITS = ["digits.onnx", "digits_int8.onnx", "digits.npz"].map((name) => join(ROOT, "www/demo", name));

export function fault(name: string): string[] {
  return ["fp32.onnx", "quant.onnx", "data.npz"].map((file) => join(ROOT, "tests/fixtures/faults", name, file));
}

export async function reaches(page: Page, state: string, timeout?: number) {
  await expect(page.locator("body")).toHaveAttribute("data-state", state, { timeout });
  if (state !== "running") await expect(page.locator("body")).toHaveAttribute("data-harm", "done");
}

export async function give(page: Page, files, state = "done") {
  await page.locator("input[type=file]").first().setInputFiles(files);
  await reaches(page, state);
}

export async function downloaded(page: Page, button: string): Promise<string> {
  const download = page.waitForEvent("download");
  await page.getByRole("button", { name: button, exact: true }).click();
  return (await download).path();
}

export async function exportedFile(page: Page, format: string): Promise<string> {
  await page.getByRole("button", { name: "Export", exact: true }).click();
  const path = await downloaded(page, format);
  await expect(page.getByRole("group", { name: "Export formats" })).toBeHidden();
  return path;
}

export const exported = async (page: Page, format: string) => readFileSync(await exportedFile(page, format), "utf8");

export async function giveFolder(page: Page, folder: string, state = "done") {
  await page.locator("input[webkitdirectory]").setInputFiles(folder);
  await reaches(page, state);
}

export const region = (page, name: string) => page.getByRole("region", { name, exact: true });
export const slot = (page, name: string) => page.getByRole("group", { name: `${name} slot` });
export const showTab = (page, name: string) => page.getByRole("tab", { name }).click();
export const press = (page, name: string) => page.getByRole("button", { name, exact: true }).click();
/** Opens the options of a repair, and starts it. */
export async function fix(page, target = "") {
  await showTab(page, "Repair");
  await page.getByLabel("Target", { exact: true }).fill(target);
  await press(page, target ? `Fix to ${target} dB` : "Find the best fix");
}
export const colours = (page) => page.getByRole("button", { name: /^Colour by/ });

/** Does something in the menu of colours. */
export async function inColours(page: Page, act: () => Promise<unknown>) {
  await colours(page).click();
  await act();
  await page.keyboard.press("Escape");
}

export const colourBy = (page, name: string) =>
  inColours(page, () => page.getByRole("radio", { name: new RegExp(`^${name}`) }).check());

export const setThreshold = (page, value?: string) =>
  inColours(page, async () => {
    await page.getByLabel("Pass threshold").check();
    if (value) await page.getByLabel("Threshold value").fill(value);
  });

export const selected = (page) => page.getByRole("region", { name: "Details" }).getByRole("heading");

export const python = (...parameters: string[]) => execFileSync("python", parameters, { encoding: "utf8" });

export async function pageReport(page: Page) {
  return JSON.parse(await exported(page, "JSON"));
}

export function terminalReport([float, quantized, data]: string[], command = "compare") {
  const folder = mkdtempSync(join(tmpdir(), "quantscope-"));
  const path = join(folder, "report.json");
  execFileSync(QUANTSCOPE, [command, float, quantized, "--data", data, "--json", path]);
  const report = JSON.parse(readFileSync(path, "utf8"));
  rmSync(folder, { recursive: true });
  return report;
}
