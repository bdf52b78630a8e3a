// One inference on one thread, by our engine and by onnxruntime-web, in turns in the same worker.
// QUANTSCOPE_FOLDERS lists cases of the zoo, as PATH lists folders.
import { expect, test } from "@playwright/test";
import { createReadStream, readdirSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { basename, delimiter, join } from "node:path";
import { ROOT } from "../browser/page";

const CASES = process.env.QUANTSCOPE_FOLDERS?.split(delimiter) ?? [];
const FOLDERS = {
  engine: join(ROOT, "www/pkg/relaxed-simd"),
  ort: join(ROOT, "www/node_modules/onnxruntime-web/dist"),
  ...CASES,
};

const server = createServer((request, response) => {
  const [, folder, ...rest] = new URL(request.url, "http://localhost").pathname.split("/");
  if (!FOLDERS[folder]) return response.writeHead(200, { "content-type": "text/html" }).end();
  response.writeHead(200, { "content-type": request.url.endsWith("js") ? "text/javascript" : "application/wasm" });
  createReadStream(join(FOLDERS[folder], ...rest)).pipe(response);
});
test.beforeAll(() => new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve)));
test.afterAll(() => void server.close());

async function race(base: string, folder: number, file: string, weights: string[]) {
  const [WARM_UP, MIN_ROUNDS, MAX_ROUNDS, MILLISECONDS] = [3, 3, 200, 1000];
  const load = new Function("url", "return import(url)");
  const [engine, ort] = [await load(`${base}/engine/engine.js`), await load(`${base}/ort/ort.wasm.min.mjs`)];
  const fetched = async (path: string) => ({ path, blob: await (await fetch(`${base}/${folder}/${path}`)).blob() });
  const [model, data, ...external] = await Promise.all([file, "data.npz", ...weights].map(fetched));
  await engine.default({ module_or_path: `${base}/engine/engine_bg.wasm` });
  const roles = ["float", "data", ...external.map(() => "weights")];
  const ours = new engine.Inference(new engine.Inputs([model, data, ...external], roles));

  ort.env.wasm.numThreads = 1;
  const [feeds, externalData] = [{}, external.map(({ path, blob }) => ({ path, data: blob }))];
  let session;
  try {
    session = await ort.InferenceSession.create(await model.blob.arrayBuffer(), { externalData });
    session.inputMetadata.forEach(({ name, type }, index) => {
      const Values = { int64: BigInt64Array, int32: Int32Array, uint8: Uint8Array, bool: Uint8Array }[type];
      const values = Values?.from(ours.input(index), type === "int64" ? BigInt : Number) ?? ours.input(index);
      feeds[name] = new ort.Tensor(type, values, [...ours.inputShape(index)]);
    });
    await session.run(feeds);
  } catch {
    return {};
  }

  const [runners, times] = [
    [async () => ours.run(), () => session.run(feeds)],
    [[], []],
  ];
  const end = performance.now() + MILLISECONDS;
  for (let round = -WARM_UP; round < MIN_ROUNDS || (round < MAX_ROUNDS && performance.now() < end); round++) {
    for (const [side, run] of runners.entries()) {
      const started = performance.now();
      await run();
      if (round >= 0) times[side].push(performance.now() - started);
    }
  }
  // The clock is too coarse for the median of a small model's times.
  const faster = (list) => list.sort((a, b) => a - b).slice(0, Math.ceil(0.8 * list.length));
  return { times: times.map(faster).map((list) => list.reduce((a, b) => a + b) / list.length) };
}

test("every ONNX model beside onnxruntime-web", async ({ page }) => {
  test.setTimeout(0);
  const [base, ratios] = [`http://127.0.0.1:${(server.address() as AddressInfo).port}`, []];
  for (const [index, folder] of CASES.entries()) {
    const files = readdirSync(folder);
    for (const file of files.filter((file) => file.endsWith(".onnx"))) {
      await page.goto(base);
      const given = JSON.stringify([base, index, file, files.filter((other) => other.startsWith(`${file}.`))]);
      const script = `(${race})(...${given}).then(postMessage, (error) => postMessage({ error: String(error) }))`;
      const { times, error } = await page.evaluate(
        (script) =>
          new Promise(
            (resolve) => (new Worker(URL.createObjectURL(new Blob([script]))).onmessage = ({ data }) => resolve(data)),
          ),
        script,
      );
      const name = `${basename(folder)}/${file}`.padEnd(50);
      expect.soft(error, name).toBeUndefined();
      if (times) ratios.push(times[1] / times[0]);
      const figures = times && [...times, ratios.at(-1)].map((figure) => figure.toFixed(2).padStart(9)).join("");
      console.log(`${name} ${figures ?? error ?? "onnxruntime-web does not run it"}`);
    }
  }
  const mean = Math.exp(ratios.reduce((sum, ratio) => sum + Math.log(ratio), 0) / ratios.length);
  const slower = ratios.filter((ratio) => ratio < 1).length;
  console.log(`${mean.toFixed(2)} times as fast, by the geometric mean; slower on ${slower} of ${ratios.length}`);
  expect(mean).toBeGreaterThanOrEqual(2);
  expect(slower).toBe(0);
});
