// From the drop to the coloured graph, on 32 samples, beside the time that native.py measured for onnxruntime's debugger.
import { test } from "@playwright/test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "../browser/page";

const ROUNDS = 3;

async function compare(browser, name: string, workers: number): Promise<number[]> {
  const page = await browser.newPage();
  await page.addInitScript((value) => Object.defineProperty(navigator, "hardwareConcurrency", { value }), workers);
  await page.addInitScript(() => {
    const marks = (window.marks = {});
    addEventListener("change", () => (marks.started ??= performance.now()), true);
    new MutationObserver(() => {
      if (document.querySelector(".running")?.textContent.startsWith("Comparing")) marks.loaded ??= performance.now();
      if (document.querySelector(".verdict")) marks.verdict ??= performance.now();
      if (document.body?.dataset.state === "done") marks.ended ??= performance.now();
    }).observe(document, { subtree: true, childList: true, characterData: true, attributes: true });
  });
  await page.goto("/");
  await page
    .locator("input[type=file]")
    .first()
    .setInputFiles(["fp32.onnx", "int8.onnx", "data.npz"].map((file) => join(process.env.QUANTSCOPE_ZOO, name, file)));
  await page.waitForFunction(() => window.marks.ended, undefined, { polling: 500, timeout: 0 });
  const { started, loaded, verdict, ended } = await page.evaluate(() => window.marks);
  await page.close();
  return [(ended - started) / 1000, (ended - loaded) / 1000, (verdict - started) / 1000];
}

for (const name of ["resnet18", "mobilenetv2", "minilm"]) {
  test(`${name} with one worker and with two`, async ({ browser }) => {
    const rounds = [];
    for (let round = 0; round < ROUNDS; round++)
      rounds.push([...(await compare(browser, name, 1)), ...(await compare(browser, name, 2))]);
    const [one, oneLoaded, , two, twoLoaded, verdict] = [0, 1, 2, 3, 4, 5].map(
      (column) => rounds.map((row) => row[column]).sort((a, b) => a - b)[ROUNDS >> 1],
    );
    const peer = JSON.parse(readFileSync(join(ROOT, "target/peer.json"), "utf8"))[name];
    console.log(
      `${name}: one worker ${one.toFixed(1)} s, two ${two.toFixed(1)} s: ${(one / two).toFixed(2)}×, and ${(oneLoaded / twoLoaded).toFixed(2)}× once loaded; a first verdict in ${verdict.toFixed(1)} s; the native debugger ${peer.toFixed(1)} s`,
    );
  });
}
