// Runs a model on onnxruntime-web, in this tab.
import { loadAsset } from "../assets";
import type { Request } from "../engine/scheduler";
import { spawn, taskOf, withWorkers } from "../engine/spawn";
import { Crash, Remote } from "../workers/remote";
import { findAdapter } from "./gpu";
import { pathsOf, type Provider } from "./providers";
import type { Methods } from "./worker";
import RuntimeWorker from "./worker?worker&inline";

async function run(
  provider: Provider,
  dumps: boolean,
  { entries, settings, onProgress, signal }: Request,
): Promise<Blob> {
  const engine = await spawn(signal, entries);
  const { samples, ...subject } = await engine.call("startRun", taskOf(entries), settings);
  const plain = await engine.call("runModel", false);

  onProgress({ doing: "Loading onnxruntime-web", done: 0, samples: 0 });
  const paths = pathsOf(provider);
  // The worker imports the script itself. Loading it here too gives a failure our message, and the offline copy the file.
  const [binary] = await Promise.all([loadAsset(paths.binary), loadAsset(paths.script)]);
  const runtime = new Remote<Methods>(new RuntimeWorker(), signal);
  await runtime.call("start", provider, new URL(paths.script, location.href).href, binary, subject);
  await runtime.call("open", plain);
  if (dumps) await runtime.call("open", await engine.call("runModel", true));

  for (let sample = 0; sample < samples; sample++) {
    onProgress({ doing: "Running on the device", done: sample, samples, isOfSamples: true });
    const [outputs = [], tapped] = await runtime.call("run", sample, await engine.call("runInputs", sample));
    await engine.call("record", sample, outputs, tapped);
  }
  return engine.call("finishRun", await runtime.call("summary"));
}

/** Returns the dump, as a zip. With `dumps` it has intermediate outputs. */
export async function runInTab(provider: Provider, dumps: boolean, request: Request): Promise<Blob> {
  if (location.protocol === "file:")
    throw new Error(
      "A page that was opened from a file cannot load onnxruntime-web. Host the site, or run `quantscope serve`.",
    );
  // Before its runtime is fetched for nothing.
  if (provider === "webgpu") await findAdapter();
  return withWorkers(request.signal, (signal) => run(provider, dumps, { ...request, signal })).catch(
    (error: unknown) => {
      if (!(error instanceof Crash)) throw error;
      throw new Error(
        `The run on ${provider} stopped (${error.message}), most likely because the tab ran out of memory.`,
        { cause: error },
      );
    },
  );
}
