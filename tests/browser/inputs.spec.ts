// What is in the slots is exactly what is computed.
import { expect, test } from "@playwright/test";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DIGITS, fault, give, giveFolder, pageReport, press, python, reaches, region, ROOT, slot } from "./page";

const FIXTURES = join(ROOT, "tests/fixtures");
const [FLOAT, QUANTIZED, DATA] = fault("device-mismatch");
const dump = (name: string) => join(FLOAT, "..", name);
const notice = (page) => page.getByRole("status", { name: "Notice" });
const blamed = async (page) =>
  (await pageReport(page)).layers.filter((layer) => layer.backend_fault).map((layer) => layer.tensor);
const renamed = (name: string, path: string, length?: number) => ({
  name,
  mimeType: "application/octet-stream",
  buffer: readFileSync(path).subarray(0, length),
});

let folder: string;
const made = (name: string) => join(folder, name);

test.beforeAll(() => {
  folder = mkdtempSync(join(tmpdir(), "quantscope-"));
  python(join(import.meta.dirname, "make_dumps.py"), folder);
});
test.afterAll(() => rmSync(folder, { recursive: true }));
test.beforeEach(({ page }) => page.goto("/"));

test("of two quantized models, the later is compared", async ({ page }) => {
  await give(page, renamed("earlier.onnx", fault("clipping")[1]), "idle");
  await give(page, fault("healthy"));
  await expect(notice(page)).toContainText("quant.onnx replaces earlier.onnx as the quantized model.");
  expect(await pageReport(page)).toMatchObject({ quantized_model: "quant.onnx", verdict: { grade: "sound" } });
});

for (const moment of ["idle", "running", "cancelled", "done"]) {
  test(`later data replaces earlier data when the page is ${moment}`, async ({ page }) => {
    if (moment === "running" || moment === "cancelled")
      await page.evaluate(() => {
        const post = Worker.prototype.postMessage;
        Worker.prototype.postMessage = function (call) {
          if (call.method !== "measure" || window.isReleased) post.call(this, call);
        };
      });
    const state = { idle: "idle", done: "done" }[moment] ?? "running";
    await give(page, [made("noise.npz"), ...DIGITS.slice(0, moment === "idle" ? 1 : 2)], state);
    if (state === "running") await expect(page.getByText("Comparing: 0 of 4")).toBeVisible();
    if (moment === "cancelled") await press(page, "Cancel");
    await page.evaluate(() => (window.isReleased = true));
    await give(page, DIGITS.slice(moment === "idle" ? 1 : 2));
    await expect(notice(page)).toContainText("digits.npz replaces noise.npz as the data.");
    expect((await pageReport(page)).samples).toBe(64);
  });
}

test("adding to the data is a deliberate act, and a drop can be undone", async ({ page }) => {
  await give(page, DIGITS);
  await give(page, made("noise.npz"));
  await press(page, "Undo");
  await reaches(page, "done");
  expect((await pageReport(page)).samples).toBe(64);
  await give(page, made("noise.npz"));
  await press(page, "Use both");
  await reaches(page, "done");
  expect((await pageReport(page)).samples).toBe(68);

  await slot(page, "Data").getByRole("button").first().click();
  const chooser = page.waitForEvent("filechooser");
  await press(page, "Add files…");
  await (await chooser).setFiles(renamed("more.npz", made("noise.npz")));
  await reaches(page, "done");
  expect((await pageReport(page)).samples).toBe(72);
});

test("a second case's dump is held against its own ETRecord", async ({ page }) => {
  await giveFolder(page, join(FIXTURES, "executorch/conv_qnn_8a8w"));
  await giveFolder(page, join(FIXTURES, "executorch/conv_qnn_8a8w_clipped"));
  const { device, findings } = await pageReport(page);
  expect([await blamed(page), findings[0].cause]).toEqual([[], "input-range"]);
  // qnn_sqnr.csv is beside it, and is not taken for inputs.
  expect(device.notes.join()).not.toContain("other inputs");
  await expect(slot(page, "Data")).toContainText("the dump's own");
});

test("the dump stays when its inputs are corrected", async ({ page }) => {
  await give(page, [FLOAT, QUANTIZED, made("reversed.npz")]);
  await giveFolder(page, dump("dump_faulty"), "error");
  await expect(page.getByRole("alert")).toContainText("Give the inputs that it was fed");
  await give(page, DATA);
  expect(await blamed(page)).toEqual(["conv_2"]);
});

test("a dump is set aside when another model takes the place of the one that made it", async ({ page }) => {
  const changes = [
    async () => {
      await press(page, "Settings");
      await page.getByRole("combobox", { name: "Scheme", exact: true }).selectOption("16a4w");
      await press(page, "Quantize");
      await reaches(page, "done");
    },
    () => give(page, renamed("other.onnx", QUANTIZED)),
    () =>
      give(page, {
        name: "m.encodings",
        mimeType: "text/plain",
        buffer: Buffer.from(
          '{"version": "2.0.0", "encodings": [{"name": "conv_2", "output_dtype": "int8", "y_scale": 0.1}]}',
        ),
      }),
  ];
  for (const change of changes) {
    await page.goto("/");
    await give(page, [FLOAT, QUANTIZED, DATA]);
    await giveFolder(page, dump("dump_clean"));
    await change();
    await expect(notice(page)).toContainText("Set aside dump_clean: the dump belongs to the model that made it.");
    await expect(slot(page, "Device dump")).toContainText("+ Add");
    expect((await pageReport(page)).device).toBeUndefined();
  }
});

test("a role that was set by hand stays", async ({ page }) => {
  await give(page, [renamed("a.onnx", DIGITS[0]), renamed("longer.onnx", DIGITS[0])]);
  await slot(page, "Quantized").getByRole("button").first().click();
  await page.getByLabel("Role of longer.onnx").selectOption("float");
  await page.keyboard.press("Escape");
  await give(page, DIGITS[2]);
  expect(await pageReport(page)).toMatchObject({ float_model: "longer.onnx", quantized_model: "a.onnx", samples: 64 });
});

test("a truncated model on a result is an error that names it", async ({ page }) => {
  await give(page, DIGITS);
  await give(page, renamed("cut.onnx", DIGITS[1], 3000), "error");
  await expect(page.getByRole("alert")).toContainText("cut.onnx: it is cut short");
  await expect(slot(page, "Quantized")).toContainText("digits_int8.onnx");
});

test("a setting applies as it is typed", async ({ page }) => {
  const samples = page.getByLabel("Samples", { exact: true });
  await give(page, [DIGITS[0], DIGITS[2]], "idle");
  await samples.fill("2");
  await give(page, DIGITS[1]);
  expect((await pageReport(page)).samples).toBe(2);
  await press(page, "Settings");
  await samples.fill("2.5");
  await reaches(page, "error");
  await expect(page.getByRole("alert")).toHaveText("Samples must be a whole number from 1.");
  await samples.fill("5");
  await reaches(page, "done");
  expect((await pageReport(page)).samples).toBe(5);
});

test("the demo's button may be clicked twice", async ({ page }) => {
  await page
    .getByRole("button", { name: "Try the demo" })
    .evaluate((button: HTMLElement) => [button.click(), button.click()]);
  await reaches(page, "done");
  expect((await pageReport(page)).samples).toBe(64);
  await expect(notice(page)).toHaveCount(0);
});

for (const [form, data] of [
  ["runs", DATA],
  ["arrays", DATA],
  ["phone", "first.npz"],
]) {
  test(`a dump as in ${form}/ is a dump, before or after its model`, async ({ page }) => {
    const inputs = data === DATA ? DATA : made(data);
    await give(page, [FLOAT, QUANTIZED, inputs]);
    await giveFolder(page, made(form));
    expect(await blamed(page)).toEqual(["conv_2"]);

    await press(page, "Start over");
    await giveFolder(page, made(form), "idle");
    await give(page, [FLOAT, QUANTIZED, inputs]);
    expect(await blamed(page)).toEqual(["conv_2"]);
  });
}

test("two dumps are a question", async ({ page }) => {
  await give(page, [FLOAT, QUANTIZED, DATA]);
  await giveFolder(page, made("both"));
  const question = page.getByRole("group", { name: "Which is the device dump?" });
  await question.getByRole("button", { name: "dump_faulty" }).click();
  await reaches(page, "done");
  expect(await blamed(page)).toEqual(["conv_2"]);
});

test("a zip that also holds the ETRecord is enough", async ({ page }) => {
  await give(page, made("pulled.zip"));
  await expect(region(page, "Verdict")).toContainText("on the device 41.7 dB");
});

test("five encodings are a question", async ({ page }) => {
  await giveFolder(page, join(FIXTURES, "aimet"), "idle");
  const options = page
    .getByRole("group", { name: "Which is the quantized model?" })
    .getByRole("button", { name: /encodings$/ });
  await expect(options).toHaveCount(5);
  await options.getByText("tiny_v1.0.0").click();
  await reaches(page, "done");
  expect(await pageReport(page)).toMatchObject({
    quantized_model: "tiny_v1.0.0.encodings",
    device: { dump: expect.any(String) },
  });
});

test("a file that is dropped on a slot goes into that one", async ({ page }) => {
  await give(page, DIGITS);
  const dataTransfer = await page.evaluateHandle(
    (bytes) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([new Uint8Array(bytes)], "copy.onnx"));
      return transfer;
    },
    [...readFileSync(DIGITS[0])],
  );
  await slot(page, "Quantized").dispatchEvent("drop", { dataTransfer });
  await reaches(page, "done");
  expect(await pageReport(page)).toMatchObject({ float_model: "digits.onnx", quantized_model: "copy.onnx" });
});
