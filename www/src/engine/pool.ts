import type { Compiled, DataOptions, Fix, Goal, Product, Quantization, Recipe, Visq, Work } from "./builds";
import { has, isModel, type Entry } from "../files/entries";
import { loadDecoders } from "./load";
import { Crash, withWorkers, type Remote } from "./remote";
import type { Task } from "./worker";

const GIB = 2 ** 30;
/** Wasm has 4 GiB in all, and activations need their share. */
const MOST_WEIGHT_BYTES = 3 * GIB;
const MOST_WORKERS = 8;

export type Command = "compare" | "diagnose" | "quantize" | "fix" | "run";

export interface Progress {
  doing: string;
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

export interface Fixed {
  fix: Fix;
  /** One of these two: a model, or the ending and the text of a file for another quantizer. */
  made?: Made;
  exported?: [string, string];
}

/** A job that the tab has no room for. */
export class TooLarge extends Error {
  constructor(message: string, readonly command: Command) {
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

/** Takes the lead's task through all of its rounds. `meanwhile` is called as each one starts. */
type Drive = (meanwhile?: () => void) => Promise<Product>;

const taskOf = (entries: Entry[], options: DataOptions): Task => ({ files: entries.map(({ path, blob }) => ({ path, blob })), roles: entries.map(({ role }) => role), options });

/** Every worker holds the models, so memory limits the pool as well as the cores. */
function poolSize(weightBytes: number): number {
  const memory = ((navigator as { deviceMemory?: number }).deviceMemory ?? 4) * GIB;
  const fitting = Math.floor(memory / 2 / (1.5 * weightBytes + GIB / 4));
  return Math.max(1, Math.min(navigator.hardwareConcurrency, MOST_WORKERS, fitting));
}

/** The lead handles its calls in order, so it has every outcome before it is asked what comes next. */
function shareRound(lead: Remote, workers: Promise<Remote | undefined>[], order: { doing: string; samples: number }, onProgress: Request["onProgress"]): Promise<void> {
  const progress = { doing: order.doing, done: 0, samples: order.samples };
  onProgress({ ...progress });
  return new Promise((resolve, reject) => {
    let next = 0;
    const work = async (worker?: Remote): Promise<void> => {
      if (next < progress.samples) await worker?.call("begin", order);
      while (worker && next < progress.samples) {
        const index = next++;
        lead.call("add", index, await worker.call("measure", index)).catch(reject);
        onProgress({ ...progress, done: ++progress.done });
      }
      if (progress.done === progress.samples) resolve();
    };
    for (const worker of workers) worker.then(work).catch(reject);
  });
}

async function shareOut<T>({ entries, options, onProgress, signal, ...request }: Request, work: Work, conclude: (drive: Drive, lead: Remote) => Promise<T>): Promise<T> {
  const command = Object.keys(work)[0] as Command;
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
    const joining = helpers.map((helper) => helper.call("prepare", compiled, task, work).then(() => helper, () => undefined));
    await lead.call("prepare", compiled, task, work);
    return conclude(async (meanwhile) => {
      for (let next = await lead.call("proceed"); ; next = await lead.call("proceed")) {
        if ("done" in next) return next.done;
        meanwhile?.();
        await shareRound(lead, [Promise.resolve(lead), ...joining], next.round, onProgress);
      }
    }, lead);
  }).catch((error: unknown) => {
    if (error instanceof Error && error.message.includes("too large for a browser tab")) throw new TooLarge(error.message, command);
    if (!(error instanceof Crash)) throw error;
    throw new TooLarge(`${names}: the engine stopped (${error.message}), most likely because the tab ran out of memory.`, command);
  });
}

/** `onCompared` gets the layers' scores. The same workers then go on to the diagnosis, whose report is returned. */
export function diagnose(request: Request, made: Quantization | undefined, onCompared: (compared: Compared) => void): Promise<string> {
  return shareOut(request, { compare: { made } }, async (drive, lead) => {
    let layout: Promise<unknown> | undefined;
    const { report: json = "" } = await drive(() => void (layout ??= lead.call("scene")).catch(() => undefined));
    onCompared({ json, scene: await layout });
    await lead.call("diagnose", json);
    return (await drive()).report ?? json;
  });
}

export function openVisq({ compiled, entries, options, signal }: Request): Promise<[string, unknown, [Visq, ...Visq[]]]> {
  return withWorkers(signal, (spawn) => spawn().call("visq", compiled, taskOf(entries, options)));
}

function madeOf({ model, summary }: Product): Made {
  if (!model || !summary) throw new Error("No model was made.");
  return { blob: new Blob([model]), summary };
}

export function quantize(request: Request, recipe: Recipe): Promise<Made> {
  return shareOut(request, { quantize: { recipe } }, (drive) => drive().then(madeOf));
}

export function fix(request: Request, goal: Goal, made: Quantization | undefined): Promise<Fixed> {
  return shareOut(request, { fix: { goal, made } }, async (drive) => {
    const product = await drive();
    if (!product.fix) throw new Error("The search gave no result.");
    return product.export ? { fix: product.fix, exported: product.export } : { fix: product.fix, made: madeOf(product) };
  });
}
