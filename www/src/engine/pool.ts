import { isModel, type Entry } from "../files/entries";
import { Crash, Lasting, retryingCrash, type Caller } from "../workers/remote";
import type { DataOptions, Fix, Goal, Quantization, Recipe, Round, Work } from "./builds";
import { spawn, taskOf, withWorkers, type Engine } from "./spawn";
import type { Finished, Methods } from "./worker";

const GIB = 2 ** 30;
/** Wasm has 4 GiB in all, and activations need their share. */
const MOST_WEIGHT_BYTES = 3 * GIB;
/** What two models keep packed for their products. */
const MOST_PACKED_BYTES = GIB / 6;
const MOST_WORKERS = 8;
/** Painting more often would take a core from the workers. */
const PROGRESS_EVERY_MS = 250;

export type Command = "compare" | "diagnose" | "quantize" | "fix" | "run";

export interface Progress {
  doing: string;
  done: number;
  samples: number;
  isOnBridge?: boolean;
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
  entries: Entry[];
  options: DataOptions;
  onProgress: (progress: Progress) => void;
  signal: AbortSignal;
}

/** Reports on the way to a diagnosis, as JSON: the graph alone, and then with the layers' scores. */
export interface Stages {
  onOutline: (json: Blob) => void;
  onCompared: (json: Blob) => void;
}

/** Takes the lead's task through all of its rounds. */
type Drive = () => Promise<Finished>;

const weightBytes = (entries: Entry[]): number => entries.filter(isModel).reduce((sum, model) => sum + model.weight_bytes, 0);
const modelNames = (entries: Entry[]): string => entries.filter(isModel).map(({ path }) => path).join(" and ");

/** Every worker holds the models, so memory limits the pool as well as the cores. */
function poolSize(entries: Entry[]): number {
  const memory = ((navigator as { deviceMemory?: number }).deviceMemory ?? 4) * GIB;
  const weights = weightBytes(entries);
  const fitting = Math.floor(memory / 2 / (1.5 * weights + Math.min(2 * weights, MOST_PACKED_BYTES) + GIB / 4));
  return Math.max(1, Math.min(navigator.hardwareConcurrency, MOST_WORKERS, fitting));
}

export async function prepared({ entries, options }: Pick<Request, "entries" | "options">, work: Work, signal: AbortSignal, onNote?: Engine["onNote"]): Promise<Engine> {
  if (weightBytes(entries) > MOST_WEIGHT_BYTES) {
    const size = (weightBytes(entries) / GIB).toFixed(1);
    throw new TooLarge(`${modelNames(entries)}: the weights take ${size} GiB, which is too large for a browser tab (3 GiB).`, Object.keys(work)[0] as Command);
  }
  const engine = await spawn(signal, entries);
  engine.onNote = onNote;
  await engine.call("prepare", taskOf(entries, options), work);
  return engine;
}

/** The lead handles its calls in order, so it has every outcome before it is asked what comes next. */
function shareRound(lead: Engine, helpers: Promise<Caller<Methods> | undefined>[], round: Round, onProgress: Request["onProgress"]): Promise<void> {
  const progress = { doing: round.doing, done: 0, samples: round.samples };
  onProgress({ ...progress });
  return new Promise((resolve, reject) => {
    let next = 0;
    let shownAt = 0;
    const work = async (worker?: Caller<Methods>): Promise<void> => {
      if (next < progress.samples) await worker?.call("begin", round);
      while (worker && next < progress.samples) {
        const index = next++;
        lead.call("add", index, await worker.call("measure", index)).catch(reject);
        progress.done++;
        if (performance.now() - shownAt < PROGRESS_EVERY_MS) continue;
        shownAt = performance.now();
        onProgress({ ...progress });
      }
      if (progress.done === progress.samples) resolve();
    };
    for (const worker of [Promise.resolve(lead), ...helpers]) worker.then(work).catch(reject);
  });
}

/** A helper that crashes is replaced. If the lead does, or a replacement too, the job starts again in one worker. */
function shareOut<T>(request: Request, work: Work, conclude: (drive: Drive, lead: Engine) => Promise<T>): Promise<T> {
  const attempt = (size: number) => () =>
    withWorkers(request.signal, async (signal) => {
      let round: Round | undefined;
      const startHelper = async (): Promise<Engine> => {
        const helper = await prepared(request, work, signal);
        if (round) await helper.call("begin", round);
        return helper;
      };
      const starting = prepared(request, work, signal, (doing) => request.onProgress({ doing, done: 0, samples: 0 }));
      // The lead reports any fault in the files. A helper that cannot start just takes no samples.
      const helpers = Array.from({ length: size - 1 }, () => new Lasting(startHelper)).map((helper) => helper.ready().then(() => helper, () => undefined));
      const lead = await starting;
      return conclude(async () => {
        for (let next = await lead.call("proceed"); ; next = await lead.call("proceed")) {
          if ("done" in next) return next.done;
          await shareRound(lead, helpers, (round = next.round), request.onProgress);
        }
      }, lead);
    });
  return retryingCrash(attempt(poolSize(request.entries)), attempt(1)).catch((error: unknown) => {
    const command = Object.keys(work)[0] as Command;
    if (error instanceof Error && error.message.includes("too large for a browser tab")) throw new TooLarge(error.message, command);
    if (!(error instanceof Crash)) throw error;
    throw new TooLarge(`${modelNames(request.entries)}: the engine stopped twice (${error.message}), most likely because the tab ran out of memory.`, command);
  });
}

/** The same workers compare and then diagnose. Returns the last report. */
export function diagnose(request: Request, made: Quantization | undefined, { onOutline, onCompared }: Stages): Promise<Blob> {
  return shareOut(request, { compare: { made } }, async (drive, lead) => {
    onOutline(await lead.call("outline"));
    onCompared((await drive()).report);
    await lead.call("diagnose");
    return (await drive()).report;
  });
}

function madeOf({ model, summary }: Finished): Made {
  if (!model || !summary) throw new Error("No model was made.");
  return { blob: model, summary };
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
