import { kindOf } from "../failure";
import { isModel, type Entry } from "../files/entries";
import { Crash, Lasting, retryingCrash, type Caller } from "../workers/remote";
import type { Export, Fix, Operation, Pass, Quantization, RequestSettings } from "./builds";
import { spawn, taskOf, withWorkers, type Engine } from "./spawn";
import type { EpochEnd, Finished, Methods } from "./worker";

const GIB = 2 ** 30;
/** Wasm has 4 GiB in all, and activations need their share. */
const MAX_WEIGHT_BYTES = 3 * GIB;
/** What two models keep packed for their products. */
const MAX_PACKED_BYTES = GIB / 6;
const MAX_WORKERS = 8;
/** Painting more often would take a core from the workers. */
const PROGRESS_EVERY_MS = 250;
/** A comparison is shown early if so much of it is left. */
const WORTH_WAITING_MS = 1500;
/** Each provisional report has so many times the samples of the one before. */
const PROVISIONAL_GROWTH = 4;

export interface Progress {
  doing: string;
  done: number;
  samples: number;
  /** Otherwise it counts parts of some other work. */
  isOfSamples?: boolean;
  isOnBridge?: boolean;
}

export interface Generated {
  blob: Blob;
  /** If they are too large to be inside the model. */
  weights?: Blob;
  summary: Quantization;
}

/** What a job gives, in the tab or on the bridge. */
export interface Results {
  /** As JSON. It is empty unless the job compares. */
  report: Blob;
  generated?: Generated;
  fix?: Fix;
  exported?: Export;
}

/** A job that the tab has no room for. */
export class TooLarge extends Error {
  constructor(
    message: string,
    readonly command: string,
  ) {
    super(message);
  }
}

/** What every job needs. */
export interface Request {
  entries: Entry[];
  settings: RequestSettings;
  onProgress: (progress: Progress) => void;
  onEpoch?: (end: EpochEnd) => void;
  signal: AbortSignal;
}

type Loaded = Pick<Request, "entries" | "settings">;

/** Reports on the way to a diagnosis, as JSON: the graph alone, and then with the layers' scores on some samples, and on all. */
export interface Stages {
  onOutline: (json: Blob) => void;
  onProvisional: (json: Blob, allSamples: number) => void;
  onCompared: (json: Blob) => void;
}

/** The lead of the last diagnosis, with the models loaded and aligned. The inspector and a repair go on with it. */
let lastLead: { engine: Engine; request: Loaded } | undefined;

const weightBytes = (entries: Entry[]): number =>
  entries.filter(isModel).reduce((sum, { model }) => sum + (model?.weight_bytes ?? 0), 0);
const modelNames = (entries: Entry[]): string =>
  entries
    .filter(isModel)
    .map(({ path }) => path)
    .join(" and ");

/** Every worker holds the models, so memory limits the pool as well as the cores. */
function poolSize(entries: Entry[], bytesPerSample = 0): number {
  const memory = ((navigator as { deviceMemory?: number }).deviceMemory ?? 4) * GIB;
  const weights = weightBytes(entries);
  const each = 1.5 * weights + Math.min(2 * weights, MAX_PACKED_BYTES) + Math.max(bytesPerSample, GIB / 4);
  const fitting = Math.floor(memory / 2 / each);
  return Math.max(1, Math.min(navigator.hardwareConcurrency, MAX_WORKERS, fitting));
}

const commandOf = (operation: Operation): string => Object.keys(operation).join();

export function releaseLead(): void {
  lastLead?.engine.retire();
  lastLead = undefined;
}

function leadFor({ entries, settings }: Loaded): Engine | undefined {
  if (!lastLead || lastLead.engine.hasEnded) return undefined;
  const { engine, request } = lastLead;
  const hasSameFiles =
    entries.length === request.entries.length &&
    entries.every(
      ({ blob, role }, index) => blob === request.entries[index]?.blob && role === request.entries[index].role,
    );
  const loading = ({ options, generated }: RequestSettings): string => JSON.stringify([options, generated]);
  return hasSameFiles && loading(settings) === loading(request.settings) ? engine : undefined;
}

async function prepared(
  { entries, settings }: Loaded,
  operation: Operation,
  signal: AbortSignal,
  onNote?: Engine["onNote"],
): Promise<Engine> {
  if (weightBytes(entries) > MAX_WEIGHT_BYTES) {
    const size = (weightBytes(entries) / GIB).toFixed(1);
    throw new TooLarge(
      `${modelNames(entries)}: the weights take ${size} GiB, which is too large for a browser tab (3 GiB).`,
      commandOf(operation),
    );
  }
  const engine = await spawn(signal, entries);
  engine.onNote = onNote;
  await engine.call("prepare", taskOf(entries), operation, settings);
  return engine;
}

/** A worker that can run a sample of the comparison again. */
export async function inspecting(request: Loaded, signal: AbortSignal): Promise<Engine> {
  return leadFor(request) ?? prepared(request, { compare: {} }, signal);
}

/** Returns what to call after each sample. */
function showingEarly(lead: Engine, { samples }: Pass, stages: Stages): (done: number) => void {
  const started = performance.now();
  let due = 1;
  return (done) => {
    if (done < due || ((performance.now() - started) / done) * (samples - done) < WORTH_WAITING_MS) return;
    due = done * PROVISIONAL_GROWTH;
    const show = (json: Blob | undefined): void => {
      // The first sample may still be with another worker.
      if (json) stages.onProvisional(json, samples);
      else due = 1;
    };
    lead.call("provisional").then(show, () => undefined);
  };
}

/** The lead handles its calls in order, so it has every result before it is asked what comes next. */
function sharePass(
  lead: Engine,
  helpers: Promise<Caller<Methods> | undefined>[],
  pass: Pass,
  onProgress: Request["onProgress"],
  onSample?: (done: number) => void,
): Promise<void> {
  const progress = { doing: pass.doing, done: 0, samples: pass.samples, isOfSamples: pass.is_of_samples };
  onProgress({ ...progress });
  return new Promise((resolve, reject) => {
    let next = 0;
    let shownAt = 0;
    const work = async (worker?: Caller<Methods>): Promise<void> => {
      if (next < progress.samples) await worker?.call("begin", pass);
      while (worker && next < progress.samples) {
        const index = next++;
        lead.call("add", index, await worker.call("measure", index)).catch(reject);
        progress.done++;
        onSample?.(progress.done);
        if (performance.now() - shownAt < PROGRESS_EVERY_MS) continue;
        shownAt = performance.now();
        onProgress({ ...progress });
      }
      if (progress.done === progress.samples) resolve();
    };
    for (const worker of [Promise.resolve(lead), ...helpers]) worker.then(work).catch(reject);
  });
}

async function drive(
  request: Request,
  operation: Operation,
  lead: Promise<Engine>,
  helperCount: number,
  stages?: Stages,
): Promise<Finished> {
  return withWorkers(request.signal, async (signal) => {
    let pass: Pass | undefined;
    const startHelper = async (): Promise<Engine> => {
      const helper = await prepared(request, operation, signal);
      if (pass && !pass.is_local) await helper.call("begin", pass);
      return helper;
    };
    // The lead reports any fault in the files. A helper that cannot start just takes no samples.
    const helpers = Array.from({ length: helperCount }, () => new Lasting(startHelper)).map((helper) =>
      helper.ready().then(
        () => helper,
        () => undefined,
      ),
    );
    const engine = await lead;
    stages?.onOutline(await engine.call("outline"));
    for (let step = await engine.call("proceed"); ; step = await engine.call("proceed")) {
      if ("done" in step) return step.done;
      if ("compared" in step) stages?.onCompared(step.compared);
      else if ("epoch" in step) request.onEpoch?.(step.epoch);
      else {
        pass = step.pass;
        const fitting = helpers.slice(0, pass.is_local ? 0 : poolSize(request.entries, pass.bytes_per_sample) - 1);
        const onSample = stages && pass.compares_layers ? showingEarly(engine, pass, stages) : undefined;
        await sharePass(engine, fitting, pass, request.onProgress, onSample);
      }
    }
  });
}

/** Only the lead of a diagnosis that has finished lives on. */
async function attempt(request: Request, operation: Operation, workers: number, stages?: Stages): Promise<Finished> {
  request.signal.throwIfAborted();
  const [loaded, life] = ["fix" in operation ? leadFor(request) : undefined, new AbortController()];
  if (!loaded) releaseLead();
  const end = (): void => {
    life.abort();
    loaded?.retire();
  };
  request.signal.addEventListener("abort", end);
  const lead = loaded
    ? loaded.call("continueWith", operation).then(() => loaded)
    : prepared(request, operation, life.signal, (doing) => request.onProgress({ doing, done: 0, samples: 0 }));
  try {
    const finished = await drive(request, operation, lead, workers - 1, stages);
    if ("diagnose" in operation) lastLead = { engine: await lead, request };
    else end();
    return finished;
  } catch (error) {
    end();
    throw error;
  } finally {
    request.signal.removeEventListener("abort", end);
  }
}

/** A helper that crashes is replaced. If the lead does, or a replacement too, the job starts again in one worker. */
export async function computeInTab(request: Request, operation: Operation, stages?: Stages): Promise<Results> {
  const withCount = (workers: number) => () => attempt(request, operation, workers, stages);
  const {
    report,
    model,
    summary,
    fix,
    export: exported,
  } = await retryingCrash(withCount(poolSize(request.entries)), withCount(1)).catch((error: unknown) => {
    if (!(error instanceof Error)) throw error;
    if (kindOf(error) === "out_of_memory")
      throw new TooLarge(
        `${error.message.replace(/\.$/, "")}. It is too large for a browser tab.`,
        commandOf(operation),
      );
    if (!(error instanceof Crash)) throw error;
    throw new TooLarge(
      `${modelNames(request.entries)}: the engine stopped twice (${error.message}), most likely because the tab ran out of memory.`,
      commandOf(operation),
    );
  });
  return { report, generated: model && summary && { blob: model, summary }, fix, exported };
}
