// onnxruntime-web as a device. WebGPU runs on Chromium's software adapter.
import { expect, test, type Page } from "@playwright/test";
import { join } from "node:path";
import { DIGITS, downloaded, fault, give, pageReport, press, python, reaches, region, ROOT } from "./page";

test.use({
  serviceWorkers: "block",
  launchOptions: { executablePath: process.env.CHROMIUM, args: ["--enable-unsafe-webgpu"] },
});

// The software adapter compiles each shader on a busy processor.
const RUN_TIMEOUT = 200_000;
test.describe.configure({ timeout: 2 * RUN_TIMEOUT });

async function open(page: Page, files = DIGITS) {
  await page.goto("/");
  await give(page, files);
  await press(page, "Use a device");
}

async function runOn(page: Page, provider: string, state = "done") {
  await page.getByRole("combobox", { name: "Device" }).selectOption(`ort-web:${provider}`);
  await press(page, "Run on device");
  await reaches(page, state, RUN_TIMEOUT);
}

/** Serves the runtime with this script after it, which may change `InferenceSession.create` or WebGPU. */
function tamper(page: Page, provider: string, script: string) {
  const body = `
    import { InferenceSession, env } from "./${provider}.js?real";
    export * from "./${provider}.js?real";
    const create = InferenceSession.create;
    ${script}`;
  return page
    .context()
    .route(`**/runtime/${provider}.js`, (route) => route.fulfill({ body, contentType: "text/javascript" }));
}

const blamed = (report) => report.layers.filter((layer) => layer.backend_fault).map((layer) => layer.tensor);

for (const provider of ["wasm", "webgpu"]) {
  test(`the demo on ${provider} blames no layer, and nothing leaves the tab`, async ({ page, baseURL }) => {
    const requests = [];
    page.context().on("request", (request) => requests.push(request));
    const ofRuntime = () =>
      [...new Set(requests.map((request) => request.url()).filter((url) => url.includes("/runtime/")))].sort();
    await open(page);
    expect(ofRuntime()).toEqual([]);
    await runOn(page, provider);

    await expect(region(page, "Summary")).toContainText(
      new RegExp(`No backend fault.*onnxruntime-web [\\d.]+, ${provider}`),
    );
    const report = await pageReport(page);
    expect(blamed(report)).toEqual([]);
    expect(report.layers.filter((layer) => layer.device_own).length).toBe(report.layers.length - 1);
    expect(report.outputs[0].device.sqnr_db).toBeCloseTo(report.outputs[0].total.sqnr_db, 0);
    expect(ofRuntime()).toEqual(["js", "wasm"].map((ending) => `${baseURL}/runtime/${provider}.${ending}`));
    expect(requests.filter((request) => request.method() !== "GET" || !request.url().includes(baseURL))).toEqual([]);

    const dump = await downloaded(page, "Save dump");
    expect(python("-c", "import sys, zipfile; print(zipfile.ZipFile(sys.argv[1]).testzip())", dump).trim()).toBe(
      "None",
    );
  });

  test(`a layer that is altered in ${provider}'s copy is blamed alone`, async ({ page }) => {
    const script = `
import json, sys, onnx
graph = onnx.load(sys.argv[1]).graph
conv = [node for node in graph.node if node.op_type == "Conv"][3]
codes = next(node.input[0] for node in graph.node if node.output[0] == conv.input[1])
print(json.dumps(list(onnx.numpy_helper.to_array(next(t for t in graph.initializer if t.name == codes)).tobytes())))`;
    await tamper(
      page,
      provider,
      `const weights = ${python("-c", script, DIGITS[1])};
      InferenceSession.create = (model, options) => {
        const start = model.findIndex((_, at) => weights.every((byte, index) => model[at + index] === byte));
        const copy = model.slice();
        copy.subarray(start, start + weights.length).reverse();
        return create(copy, options);
      };`,
    );
    await open(page);
    await runOn(page, provider);
    expect(blamed(await pageReport(page))).toEqual(["getitem_9"]);
  });
}

test("a result that changes when layers are asked for gets the warning", async ({ page }) => {
  await tamper(
    page,
    "wasm",
    `InferenceSession.create = async (...parameters) => {
      const session = await create(...parameters);
      const run = session.run.bind(session);
      if (session.outputNames.length > 1) return session;
      session.run = (feeds) => run(feeds).then((outputs) => ((outputs.logits.data[0] += 1), outputs));
      return session;
    };`,
  );
  await open(page);
  await runOn(page, "wasm");
  await expect(region(page, "Summary")).toContainText("Asking for intermediate outputs changed the final output");
  await page.getByLabel("Intermediate outputs").uncheck();
  await runOn(page, "wasm");
  const report = await pageReport(page);
  expect(report.layers.filter((layer) => layer.device).length).toBe(1);
  expect(report.device.notes.join()).not.toContain("Asking for");
});

const FAILURES = {
  "no WebGPU": {
    prepare: (page) => page.addInitScript(() => delete Navigator.prototype.gpu),
    message: "This browser has no WebGPU",
  },
  "no fp16": {
    files: fault("fp16-overflow"),
    prepare: (page) =>
      tamper(
        page,
        "webgpu",
        `const { get } = Object.getOwnPropertyDescriptor(GPUAdapter.prototype, "features");
        Object.defineProperty(GPUAdapter.prototype, "features", {
          get() { return new Set([...get.call(this)].filter((feature) => feature !== "shader-f16")); },
        });`,
      ),
    message: "quant.onnx: it computes in float16, which this GPU or browser does not support",
  },
  "a lost device": {
    prepare: (page) =>
      tamper(
        page,
        "webgpu",
        `const { submit } = GPUQueue.prototype;
        let count = 0;
        GPUQueue.prototype.submit = function (work) {
          if (++count === 100) env.webgpu.device.destroy();
          return submit.call(this, work);
        };`,
      ),
    message: "The GPU device was lost",
  },
  "a model that the runtime rejects": {
    prepare: (page) =>
      tamper(page, "webgpu", "InferenceSession.create = (model, options) => create(model.slice(0, 999), options);"),
    message: "digits_int8.onnx: onnxruntime-web's webgpu provider cannot load it",
  },
  "a TFLite model": {
    files: ["fp32.tflite", "quant.tflite", "inputs.h5"].map((name) =>
      join(ROOT, "tests/fixtures/tflite/cnn_int8", name),
    ),
    message: "quant.tflite: ONNX Runtime runs only ONNX models",
  },
};

for (const [name, { files, prepare, message }] of Object.entries(FAILURES)) {
  test(`${name} gets a message, and keeps the result`, async ({ page }) => {
    await prepare?.(page);
    await open(page, files);
    const report = await pageReport(page);
    await runOn(page, "webgpu", "error");
    await expect(page.getByRole("alert")).toContainText(message);
    expect(await pageReport(page)).toEqual(report);
  });
}

test.describe("offline", () => {
  test.use({ serviceWorkers: "allow" });

  test("the runtime is kept only once it has been used", async ({ page, context }) => {
    const kept = () =>
      page.evaluate(async () => {
        const cache = await caches.open((await caches.keys())[0] ?? "none yet");
        return (await cache.keys()).map(({ url }) => new URL(url).pathname);
      });
    await open(page);
    await page.evaluate(() => navigator.serviceWorker.ready.then(() => undefined));
    await expect.poll(kept).toContain("/engine/decoders.wasm");
    expect((await kept()).join()).not.toContain("runtime");
    await runOn(page, "wasm");
    await expect.poll(kept).toContain("/runtime/wasm.wasm");

    await context.setOffline(true);
    await open(page);
    await runOn(page, "wasm");
    expect((await pageReport(page)).device).toBeDefined();
    await runOn(page, "webgpu", "error");
    await expect(page.getByRole("alert")).toContainText("could not load its file runtime/webgpu");
  });
});
