import type { Compiled, DataOptions, Quantization, Recipe, Visq } from "./builds";
import { has, isModel, type Entry } from "../files/entries";
import { loadDecoders } from "./load";
import { Crash, withWorkers, type Remote } from "./remote";
import type { Task } from "./worker";

const GIB = 2 ** 30;
/** Wasm has 4 GiB in all, and activations need their share. */
const MOST_WEIGHT_BYTES = 3 * GIB;
const MOST_WORKERS = 8;

export interface Progress {
  command: "compare" | "quantize" | "run";
  done: number;
  samples: number;
  isOnBridge?: boolean;
}

export interface Compared {
  json: string;
  scene: unknown;
}

export interface Made {
  blob: Blob;
  /** If they are too large to be inside the model. */
  weights?: Blob;
  summary: Quantization;
}

/** A job that the tab has no room for. */
export class TooLarge extends Error {
  constructor(message: string, readonly command: Progress["command"]) {
    super(message);
  }
}

/** What every job needs. */
export interface Request {
  compiled: Compiled;
  entries: Entry[];
  options: DataOptions;
  onProgress: (progress: Progress) => void;
  signal: AbortSignal;
}

interface Steps<T> {
  command: Progress["command"];
  /** Returns the number of samples. */
  prepare: (worker: Remote, compiled: Compiled, task: Task) => Promise<number>;
  /** `measured` settles once every result has been sent to the lead, which handles its calls in order. */
  conclude: (lead: Remote, measured: Promise<void>) => Promise<T>;
}

const taskOf = (entries: Entry[], options: DataOptions): Task => ({ files: entries.map(({ path, blob }) => ({ path, blob })), roles: entries.map(({ role }) => role), options });

/** Every worker holds the models, so memory limits the pool as well as the cores. */
function poolSize(weightBytes: number): number {
  const memory = ((navigator as { deviceMemory?: number }).deviceMemory ?? 4) * GIB;
  const fitting = Math.floor(memory / 2 / (1.5 * weightBytes + GIB / 4));
  return Math.max(1, Math.min(navigator.hardwareConcurrency, MOST_WORKERS, fitting));
}

async function shareOut<T>({ entries, options, onProgress, signal, ...request }: Request, { command, prepare, conclude }: Steps<T>): Promise<T> {
  const models = entries.filter(isModel);
  const names = models.map(({ path }) => path).join(" and ");
  const weightBytes = models.reduce((sum, model) => sum + model.weight_bytes, 0);
  if (weightBytes > MOST_WEIGHT_BYTES) {
    const size = (weightBytes / GIB).toFixed(1);
    throw new TooLarge(`${names}: the weights take ${size} GiB, which is too large for a browser tab (3 GiB).`, command);
  }
  const needsDecoders = has(entries, "tokenizer") || entries.some(({ role, medium }) => role === "data" && medium && medium !== "table");
  const compiled = { ...request.compiled, decoders: needsDecoders ? await loadDecoders() : undefined };
  const task = taskOf(entries, options);

  return withWorkers(signal, async (spawn) => {
    const lead = spawn();
    const helpers = Array.from({ length: poolSize(weightBytes) - 1 }, spawn);
    // The lead reports any fault in the files. A helper that cannot start just takes no samples.
    const joining = helpers.map((helper) => prepare(helper, compiled, task).then(() => helper, () => undefined));
    const samples = await prepare(lead, compiled, task);
    const progress = { command, done: 0, samples };
    onProgress({ ...progress });

    const measured = new Promise<void>((resolve, reject) => {
      let next = 0;
      const work = async (worker?: Remote): Promise<void> => {
        while (worker && next < samples) {
          const sample = next++;
          lead.call("add", sample, await worker.call("measure", sample)).catch(reject);
          onProgress({ ...progress, done: ++progress.done });
        }
        if (progress.done === samples) resolve();
      };
      for (const worker of [Promise.resolve(lead), ...joining]) worker.then(work).catch(reject);
    });
    return conclude(lead, measured);
  }).catch((error: unknown) => {
    if (error instanceof Error && error.message.includes("too large for a browser tab")) throw new TooLarge(error.message, command);
    if (!(error instanceof Crash)) throw error;
    throw new TooLarge(`${names}: the engine stopped (${error.message}), most likely because the tab ran out of memory.`, command);
  });
}

export function compare(request: Request, made: Quantization | undefined): Promise<Compared> {
  return shareOut(request, {
    command: "compare",
    prepare: (worker, compiled, task) => worker.call("prepareToCompare", compiled, task, made),
    async conclude(lead, measured) {
      const [scene] = await Promise.all([lead.call("scene"), measured]);
      return { json: await lead.call("report"), scene };
    },
  });
}

export function openVisq({ compiled, entries, options, signal }: Request): Promise<[string, unknown, [Visq, ...Visq[]]]> {
  return withWorkers(signal, (spawn) => spawn().call("visq", compiled, taskOf(entries, options)));
}

export function quantize(request: Request, recipe: Recipe): Promise<Made> {
  return shareOut(request, {
    command: "quantize",
    prepare: (worker, compiled, task) => worker.call("prepareToQuantize", compiled, task, recipe),
    conclude: (lead, measured) => measured.then(() => lead.call("model")),
  });
}
