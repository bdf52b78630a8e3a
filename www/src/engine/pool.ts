import type { Compiled, DataOptions } from "./builds";
import type { Entry } from "../files/entries";
import { Crash, withWorkers, type Remote } from "./remote";

const GIB = 2 ** 30;
/** Wasm has 4 GiB in all, and activations need their share. */
const MOST_WEIGHT_BYTES = 3 * GIB;
const MOST_WORKERS = 8;
const USE_TERMINAL = "Run `quantscope compare` in a terminal, which has no such limit.";

export interface Progress {
  done: number;
  samples: number;
}

export interface Outcome {
  json: string;
  scene: unknown;
}

/** Every worker holds both models, so memory limits the pool as well as the cores. */
function poolSize(weightBytes: number): number {
  const memory = ((navigator as { deviceMemory?: number }).deviceMemory ?? 4) * GIB;
  const fitting = Math.floor(memory / 2 / (1.5 * weightBytes + GIB / 4));
  return Math.max(1, Math.min(navigator.hardwareConcurrency, MOST_WORKERS, fitting));
}

export async function compare(
  compiled: Compiled,
  entries: Entry[],
  options: DataOptions,
  onProgress: (progress: Progress) => void,
  signal: AbortSignal,
): Promise<Outcome> {
  const models = entries.filter(({ role }) => role === "float" || role === "quantized");
  const names = models.map(({ path }) => path).join(" and ");
  const weightBytes = models.reduce((sum, model) => sum + model.weight_bytes, 0);
  if (weightBytes > MOST_WEIGHT_BYTES) {
    const size = (weightBytes / GIB).toFixed(1);
    throw new Error(`${names}: their weights take ${size} GiB, which is too large for a browser tab (3 GiB). ${USE_TERMINAL}`);
  }
  const task = { files: entries.map(({ path, blob }) => ({ path, blob })), roles: entries.map(({ role }) => role), options };

  return withWorkers(signal, async (spawn) => {
    const lead = spawn();
    const helpers = Array.from({ length: poolSize(weightBytes) - 1 }, spawn);
    // The lead reports any fault in the files. A helper that cannot start just takes no samples.
    const joining = helpers.map((helper) => helper.call("prepare", compiled, task).then(() => helper, () => undefined));
    const samples = await lead.call("prepare", compiled, task);
    const scene = lead.call("scene");
    const progress = { done: 0, samples };
    onProgress({ ...progress });

    const measured = new Promise<void>((resolve, reject) => {
      let next = 0;
      const work = async (worker?: Remote): Promise<void> => {
        while (worker && next < samples) {
          const sample = next++;
          // The lead handles its calls in order, so all of these come before the report.
          lead.call("add", sample, await worker.call("measure", sample)).catch(reject);
          onProgress({ samples, done: ++progress.done });
          if (progress.done === samples) resolve();
        }
      };
      for (const worker of [Promise.resolve(lead), ...joining]) worker.then(work).catch(reject);
    });
    const [laidOut] = await Promise.all([scene, measured]);
    return { json: await lead.call("report"), scene: laidOut };
  }).catch((error: unknown) => {
    if (!(error instanceof Crash)) throw error;
    throw new Error(`${names}: the engine stopped (${error.message}), most likely because the tab ran out of memory. ${USE_TERMINAL}`);
  });
}
