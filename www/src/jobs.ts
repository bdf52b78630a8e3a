import { runOn, type DeviceChoice } from "./bridge/client";
import type { Pairing } from "./bridge/pairing";
import { compute } from "./bridge/placement";
import type { Fix, Goal, LayerChoice } from "./engine/builds";
import { inspecting, type Progress, type Request, type Stages } from "./engine/scheduler";
import { taskOf, withWorker } from "./engine/spawn";
import { canCompare, canQuantize, has, isModel, type Entry } from "./files/entries";
import {
  generatedName,
  originOf,
  qualityOf,
  withGeneratedModel,
  withoutGeneratedModel,
  type History,
} from "./files/generated";
import { withoutStaleRun, withRun } from "./files/deviceRun";
import type { Settings } from "./session";
import { describe, resultOf, statusOf, type Result, type Source, type Status } from "./status";
import { store, open } from "./viewer/store";
import { Lasting } from "./workers/remote";

/** What a job gets from the session. */
export interface Host {
  signal: AbortSignal;
  /** The result that is on the page meanwhile. */
  kept?: Result;
  adopt: (files: Entry[], chosen: Settings) => void;
  show: (status: Status) => void;
  pairing: () => Pairing;
}

/** Why these files cannot be compared yet. */
function obstacle(entries: Entry[]): Status | undefined {
  if (canCompare(entries) && !entries.some(({ problem }) => problem && entries.filter(isModel).length < 2))
    return undefined;
  const problems = entries.flatMap(({ problem }) => problem ?? []);
  if (problems.length > 0) return { state: "error", message: problems.join("\n") };
  if (entries[0] && entries.every(({ role }) => role === "unused")) {
    return {
      state: "error",
      message: `${entries[0].path}: it is not a model or input data. Drop a float model, and its quantized version if you have one.`,
    };
  }
  const next = `Now add its quantized version${canQuantize(entries) ? ", or quantize it here" : ""}.`;
  const hint = has(entries, "float")
    ? next
    : has(entries, "quantized")
      ? "Now add the float model, or a device's dump."
      : "Now add the model.";
  return { state: "idle", hint };
}

function requestFor(
  { signal, kept, adopt, show }: Host,
  entries: Entry[],
  chosen: Settings,
  output_path = "",
): Request {
  adopt(entries, chosen);
  const settings = { options: chosen.options, generated: originOf(entries)?.summary, output_path };
  return { entries, settings, signal, onProgress: (progress) => show({ state: "running", progress, result: kept }) };
}

const withFix = async (json: Blob, fix: Fix | undefined): Promise<Blob> =>
  fix ? store.call("withFix", json, JSON.stringify(fix)) : json;

/** The files that were there stay, unless it opens. */
async function openSaved(host: Host, files: Entry[], chosen: Settings, report: Entry): Promise<Status> {
  const json = await withWorker(host.signal, (engine) => engine.call("readReport", taskOf([report])));
  const opened = await open(json).catch((error: unknown) => {
    throw new Error(`${report.path}: ${describe(error)}`);
  });
  host.adopt(files, chosen);
  return statusOf(resultOf(opened));
}

async function openVisq({ entries, signal }: Request, { options }: Settings): Promise<Status> {
  const { json, visq } = await withWorker(signal, (engine) => engine.call("visq", taskOf(entries), options));
  return {
    state: "done",
    result: {
      ...resultOf(await open(json, { visq })),
      visq: visq.map(({ metric, errors }) => ({ metric, tensors: errors.length })),
    },
  };
}

/** Shows the graph as soon as there is one, then the comparison, and goes on to the diagnosis. */
export async function measure(host: Host, given: Entry[], chosen: Settings): Promise<Status> {
  const files = withoutStaleRun(given);
  const saved = files.find(({ role }) => role === "report");
  if (saved && !files.some((entry) => isModel(entry) || entry.problem)) return openSaved(host, files, chosen, saved);
  const origin = originOf(files);
  const comparing = requestFor(host, files, chosen);
  if (has(files, "visq") && files.some(isModel) && !canCompare(files)) return openVisq(comparing, chosen);
  const blocked = obstacle(files);
  if (blocked) return blocked;

  const history = origin?.history;
  const source: Source = {
    tools: files.find(({ role }) => role === "float")?.tools ?? [],
    probe: (signal) => new Lasting(() => inspecting(comparing, signal)),
  };
  const known = { source, generated: origin?.files, history };
  const now: { result?: Result; progress?: Progress; opening: Promise<unknown> } = { opening: Promise.resolve() };
  const onProgress = (progress = now.progress): void => {
    now.progress = progress;
    host.show(
      now.result && !now.result.isOutline
        ? statusOf({ ...now.result, diagnosing: progress })
        : { state: "running", progress, result: now.result },
    );
  };
  // The engine does not wait while a report is opened.
  const take = (json: Blob, isOutline: boolean): Promise<Result> => {
    const opening = now.opening.then(async () => {
      host.signal.throwIfAborted();
      if (isOutline && now.result) return now.result;
      const opened = await open(await withFix(json, isOutline || history?.change ? undefined : history?.fix));
      return (now.result = { ...opened, ...known, isOutline, key: now.result?.key ?? opened.sheet.id });
    });
    now.opening = opening.catch(() => undefined);
    return opening;
  };
  // A report that does not open fails again at the end.
  const show = (opening: Promise<Result>): void =>
    void opening.then(
      () => onProgress(),
      () => undefined,
    );
  const stages: Stages = {
    onOutline: (json) => show(take(json, true)),
    onCompared(json) {
      now.progress = { doing: "Estimating harm", done: 0, samples: 0 };
      show(take(json, false));
    },
  };
  const request = { ...comparing, onProgress };
  try {
    const { report } = await compute(host.pairing(), request, { diagnose: {} }, stages);
    return statusOf(await take(report, false));
  } catch (error) {
    await now.opening;
    if (!now.result || now.result.isOutline) throw error;
    return statusOf({ ...now.result, undiagnosed: describe(error) });
  }
}

export async function make(
  host: Host,
  files: Entry[],
  chosen: Required<Settings>,
  history: History = { earlier: [] },
): Promise<Status> {
  // A change that fails must leave the settings as they were.
  const [{ recipe }, quiet] = [chosen, host.kept ? { ...host, adopt: () => undefined } : host];
  const name = generatedName(files, history.fix ? "fixed" : recipe.scheme);
  const { generated } = await compute(
    host.pairing(),
    { ...requestFor(quiet, files, chosen, name), entries: withoutGeneratedModel(files) },
    { quantize: { recipe } },
  );
  if (!generated) throw new Error("No model was made.");
  return measure({ ...host, kept: undefined }, withGeneratedModel(files, name, generated, history), chosen);
}

export async function changeLayer(
  host: Host,
  files: Entry[],
  settings: Settings,
  choice: LayerChoice,
): Promise<Status> {
  const { summary, history } = host.kept ?? {};
  const { recipe, cost } = summary?.quantization ?? {};
  if (!recipe || !cost || !summary) throw new Error("Only a model that was made here can be changed.");
  const layers = [...(recipe.layers ?? []).filter(({ tensor }) => tensor !== choice.tensor), choice];
  const step = { what: history?.change ?? "As it was made", quality: qualityOf(summary, history?.fix?.metric), cost };
  const next = {
    ...history,
    earlier: [...(history?.earlier ?? []), step],
    change: `${choice.tensor}: ${choice.scheme ?? ""}`,
  };
  return make(host, files, { ...settings, recipe: { ...recipe, layers } }, next);
}

export async function repair(host: Host, files: Entry[], settings: Settings, goal: Goal): Promise<Status> {
  const name = generatedName(files, "fixed");
  const fixed = await compute(host.pairing(), requestFor(host, files, settings, name), { fix: { goal } });
  if (fixed.generated) {
    const next = withGeneratedModel(files, name, fixed.generated, { goal, fix: fixed.fix, earlier: [] });
    return measure({ ...host, kept: undefined }, next, { ...settings, recipe: fixed.generated.summary.recipe });
  }
  host.signal.throwIfAborted();
  if (!host.kept || !fixed.exported) throw new Error("The search gave no result.");
  const [{ ending, text }, result] = [
    fixed.exported,
    { ...host.kept, ...(await open(await withFix(host.kept.sheet.json, fixed.fix))) },
  ];
  return statusOf({
    ...result,
    exported: { name: `${result.summary.float_model.replace(/\.\w+$/, "")}.${ending}`, text },
  });
}

export async function runOnDevice(
  host: Host,
  files: Entry[],
  settings: Settings,
  choice: DeviceChoice,
): Promise<Status> {
  const { bridge } = host.pairing();
  if (!bridge) throw new Error("No bridge is connected.");
  const request = requestFor(host, files, settings);
  request.onProgress({ doing: "Preparing the device", done: 0, samples: 0 });
  return measure(host, withRun(files, choice.device, await runOn(bridge, request, choice)), settings);
}
