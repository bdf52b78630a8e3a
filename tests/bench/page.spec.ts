// How soon the page loads and draws, and how smoothly it moves.
import { expect, test } from "@playwright/test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { host } from "../browser/host";
import { python, ROOT } from "../browser/page";

const PAIR = ["fp32.onnx", "int8.onnx", "data.npz"];

/** Runs in the page, and notes when things happen there. */
function watch() {
  const seen = (window.seen = { tasks: [], frames: [], marks: {} });
  const mark = (name: string) => (seen.marks[name] ??= performance.now());
  new PerformanceObserver((list) => seen.tasks.push(...list.getEntries().map(({ duration }) => duration))).observe({
    type: "longtask",
  });
  addEventListener("change", () => mark("given"), true);
  addEventListener("click", () => mark("given"), true);
  new MutationObserver(() => {
    if (document.querySelector(".running")?.textContent.startsWith("Pairing")) mark("parsed");
  }).observe(document, { subtree: true, childList: true, characterData: true });
  const request = requestAnimationFrame;
  window.requestAnimationFrame = (callback) =>
    request((time) => {
      const [started, canvas] = [performance.now(), document.querySelector<HTMLCanvasElement>(".stage canvas")];
      callback(time);
      if (!canvas || canvas.width === 300) return;
      // Reading a pixel makes the browser finish the drawing.
      canvas.getContext("2d").getImageData(0, 0, 1, 1);
      seen.frames.push(performance.now() - started);
      mark("drawn");
      if (document.body.dataset.state === "done") mark("coloured");
    });
}

const marks = (page) => page.evaluate(() => window.seen.marks);
const seconds = (from: number, to: number) => `${((to - from) / 1000).toFixed(2)} s`;

async function slowestFrame(page): Promise<string> {
  const { x, y, width, height } = await page.locator(".stage canvas").boundingBox();
  await page.mouse.move(x + width / 2, y + height - 60);
  await page.mouse.down();
  await page.evaluate(() => (window.seen.frames.length = 0));
  for (let step = 1; step <= 100; step++) {
    await page.mouse.move(x + width / 2 + (step % 7), y + height - 60 - 3 * step);
    await page.waitForTimeout(17);
  }
  await page.mouse.up();
  const frames = (await page.evaluate(() => window.seen.frames)).sort((a, b) => a - b);
  expect(frames.length).toBeGreaterThan(50);
  return `${frames[frames.length >> 1].toFixed(1)} ms (slowest ${frames.at(-1).toFixed(1)})`;
}

test("the first load, and the demo", async ({ page }) => {
  const site = await host({ "/": join(ROOT, "www/dist") });
  await page.addInitScript(watch);
  await page.goto(site.origin);
  await page.getByRole("button", { name: "Try the demo" }).click();
  await page.waitForFunction(() => window.seen.marks.coloured, undefined, { polling: 50 });
  const weight = () =>
    ([...new Set(site.sent)].reduce((sum, file) => sum + gzipSync(readFileSync(file)).length, 0) / 1e6).toFixed(3);
  const [first, { given, coloured }] = [weight(), await marks(page)];
  await expect.poll(() => site.sent.some((file) => file.endsWith("decoders.wasm"))).toBe(true);
  await page.waitForTimeout(1000);
  console.log(`first load with the demo: ${first} MB gzipped, and ${weight()} MB once all is kept for offline use`);
  console.log(
    `demo coloured ${seconds(given, coloured)} after the click, and ${seconds(0, coloured)} after navigating`,
  );
  site.close();
  expect(Number(first)).toBeLessThanOrEqual(2.5);
});

for (const name of ["mobilebert_random_weights", "50,000 nodes", "50,000 nodes with no modules"]) {
  test(`${name} is drawn`, async ({ page }) => {
    const isSynthetic = name.includes("nodes");
    const folder = isSynthetic ? test.info().outputPath("pair") : join(process.env.QUANTSCOPE_ZOO, name);
    if (isSynthetic)
      python(
        join(ROOT, "tests/bench/synthetic.py"),
        folder,
        "50000",
        ...(name.includes("no modules") ? ["--flat"] : []),
      );
    await page.addInitScript(watch);
    await page.goto("/");
    await page
      .locator("input[type=file]")
      .first()
      .setInputFiles(PAIR.map((file) => join(folder, file)));
    await page.waitForFunction(
      () => document.body.dataset.state === "done" && document.body.dataset.harm === "done",
      undefined,
      { polling: 500, timeout: 800_000 },
    );
    const [{ given, parsed, drawn, coloured }, tasks] = [
      await marks(page),
      await page.evaluate(() => window.seen.tasks),
    ];
    const longest = tasks.length > 0 ? `${Math.max(...tasks)} ms` : "under 50 ms";
    console.log(
      `${name}: parsed in ${seconds(given, parsed)}, drawn ${seconds(parsed, drawn)} later, coloured at ${seconds(given, coloured)}; longest task ${longest}`,
    );
    await page.screenshot({ path: test.info().outputPath("opened.png") });
    const frames = [await slowestFrame(page)];
    const started = performance.now();
    await page.evaluate(() => (window.seen.frames.length = 0));
    await page.getByRole("button", { name: "Unfold" }).click();
    await page.waitForFunction(() => window.seen.frames.some((frame) => frame > 0.5), undefined, {
      polling: 100,
      timeout: 100_000,
    });
    const unfolding = seconds(started, performance.now());
    for (let step = 0; step < 2; step++) await page.getByRole("button", { name: "Zoom out" }).click();
    frames.push(await slowestFrame(page));
    await page.getByRole("button", { name: "Fit" }).click();
    frames.push(await slowestFrame(page));
    console.log(
      `  a frame while panning: ${frames[0]}; unfolded, which takes ${unfolding}, and zoomed out: ${frames[1]}; all in view: ${frames[2]}`,
    );
  });
}
