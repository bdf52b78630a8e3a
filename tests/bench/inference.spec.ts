// One float inference on one thread, by our engine and by onnxruntime-web, in turns in the same worker.
import { expect, test } from "@playwright/test";
import { createReadStream } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { ROOT } from "../browser/page";

const FOLDERS = {
  engine: join(ROOT, "www/pkg/relaxed-simd"),
  ort: join(ROOT, "tests/node_modules/onnxruntime-web/dist"),
  zoo: process.env.QUANTSCOPE_ZOO,
};

const server = createServer((request, response) => {
  const [, folder, ...rest] = new URL(request.url, "http://localhost").pathname.split("/");
  if (!FOLDERS[folder]) return response.writeHead(200, { "content-type": "text/html" }).end();
  response.writeHead(200, { "content-type": request.url.endsWith("js") ? "text/javascript" : "application/wasm" });
  createReadStream(join(FOLDERS[folder], ...rest)).pipe(response);
});
test.beforeAll(() => new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve)));
test.afterAll(() => void server.close());

async function race(base: string, name: string) {
  const ROUNDS = 30;
  const load = new Function("url", "return import(url)");
  const [engine, ort] = [await load(`${base}/engine/engine.js`), await load(`${base}/ort/ort.wasm.min.mjs`)];
  const fetched = async (path: string) => ({ path, blob: await (await fetch(`${base}/zoo/${name}/${path}`)).blob() });
  const [model, data] = [await fetched("fp32.onnx"), await fetched("data.npz")];
  await engine.default({ module_or_path: `${base}/engine/engine_bg.wasm` });
  const ours = new engine.Inference(new engine.Inputs([model, data], ["float", "data"]));

  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(await model.blob.arrayBuffer());
  const feeds = {};
  session.inputMetadata.forEach(({ name, type }, index) => {
    const values = type === "int64" ? BigInt64Array.from(ours.input(index), BigInt) : ours.input(index);
    feeds[name] = new ort.Tensor(type, values, [...ours.inputShape(index)]);
  });

  const runners = [async () => ours.run(), async () => (await session.run(feeds))[session.outputNames[0]].data];
  const [times, outputs] = [[[], []], []];
  for (let round = 0; round < ROUNDS; round++) {
    for (const [side, run] of runners.entries()) {
      const started = performance.now();
      outputs[side] = await run();
      times[side].push(performance.now() - started);
    }
  }
  const sum = (term) => outputs[1].reduce((total, value, index) => total + term(value, outputs[0][index]), 0);
  const medians = times.map((list) => list.sort((a, b) => a - b)[ROUNDS / 2]);
  return {
    medians,
    sqnr: 10 * Math.log10(sum((f) => f * f) / sum((f, q) => (f - q) ** 2)),
    simd: engine.instructionSet(),
  };
}

for (const name of ["resnet18", "mobilenetv2", "minilm"]) {
  test(`${name} beside onnxruntime-web`, async ({ page }) => {
    const base = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
    await page.goto(base);
    const script = `(${race})("${base}", "${name}").then(postMessage, (error) => postMessage({ error: String(error) }))`;
    const { medians, sqnr, simd, error } = await page.evaluate(
      (script) =>
        new Promise(
          (resolve) => (new Worker(URL.createObjectURL(new Blob([script]))).onmessage = ({ data }) => resolve(data)),
        ),
      script,
    );
    expect(error).toBeUndefined();
    const [ours, peer] = medians;
    console.log(
      `${name}: ours ${ours.toFixed(1)} ms (${simd}), onnxruntime-web ${peer.toFixed(1)} ms, ${(peer / ours).toFixed(2)}×; outputs agree to ${sqnr.toFixed(0)} dB`,
    );
    expect(sqnr).toBeGreaterThan(80);
  });
}
