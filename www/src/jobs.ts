import { diagnoseOn, fixOn, quantizeOn, runOn, type DeviceChoice } from "./bridge/client";
import type { Pairing } from "./bridge/pairing";
import { somewhere } from "./bridge/placement";
import type { Goal, LayerChoice, Report } from "./engine/builds";
import type { Engine } from "./engine/load";
import { diagnose, fix, openVisq, quantize, type Compared, type Progress, type Request } from "./engine/pool";
import { canCompare, canQuantize, has, isModel, type Entry } from "./files/entries";
import { madeName, originOf, withMadeModel, withoutMadeModel, type History } from "./files/made";
import { withoutStaleRun, withRun } from "./files/ran";
import type { Settings } from "./session";
import { describe, type Result, type Status } from "./status";

/** What a job gets from the session. */
export interface Host {
  engine: Engine;
  signal: AbortSignal;
  /** The result that is on the page meanwhile. */
  kept?: Result;
  adopt: (files: Entry[], chosen: Settings) => void;
  show: (status: Status) => void;
  pairing: () => Pairing;
}

let results = 0;

/** Why these files cannot be compared yet. */
function obstacle(entries: Entry[]): Status | undefined {
  if (canCompare(entries) && !entries.some(({ problem }) => problem && entries.filter(isModel).length < 2)) return undefined;
  const problems = entries.flatMap(({ problem }) => problem ?? []);
  if (problems.length > 0) return { state: "error", message: problems.join("\n") };
  if (entries[0] && entries.every(({ role }) => role === "unused")) {
    return { state: "error", message: `${entries[0].path}: it is not a model or input data. Drop a float model, and its quantized twin if you have one.` };
  }
  const twin = `Now add its quantized twin${canQuantize(entries) ? ", or quantize it here" : ""}.`;
  const hint = has(entries, "float") ? twin : has(entries, "quantized") ? "Now add the float model, or a device's dump." : "Now add the model.";
  return { state: "idle", hint };
}

function requestFor({ engine, signal, kept, adopt, show }: Host, entries: Entry[], chosen: Settings, skip = 0): Request {
  adopt(entries, chosen);
  return { compiled: engine.compiled, entries, options: { ...chosen.options, skip }, signal, onProgress: (progress) => show({ state: "running", progress, result: kept }) };
}

function resultOf(engine: Engine, { json, scene }: Compared): Result {
  return { key: String(++results), json, report: JSON.parse(json) as Report, viewer: new engine.api.Viewer(json, scene), engine };
}

function revised(result: Result, json: string): Result {
  result.viewer.setReport(json);
  return { ...result, json, report: JSON.parse(json) as Report };
}

function statusOf(result: Result): Status {
  const { problems } = result.report;
  return problems.length > 0 ? { state: "error", message: problems.join("\n"), result } : { state: "done", result };
}

/** Shows the comparison as soon as there is one, and goes on to the diagnosis. */
export async function measure(host: Host, given: Entry[], chosen: Settings): Promise<Status> {
  const [files, { engine, signal }] = [withoutStaleRun(given), host];
  const origin = originOf(files);
  const comparing = requestFor(host, files, chosen, origin?.skip);
  if (has(files, "visq") && files.some(isModel) && !canCompare(files)) {
    const [json, scene, visq] = await openVisq(comparing);
    return { state: "done", result: { ...resultOf(engine, { json, scene }), visq } };
  }
  const blocked = obstacle(files);
  if (blocked) return blocked;

  const history = origin?.history;
  const withFix = (json: string): string => (history?.fix && !history.change ? engine.api.withFix(json, history.fix) : json);
  let compared: Result | undefined;
  const onProgress = (progress: Progress): void => (compared ? host.show(statusOf({ ...compared, diagnosing: progress })) : comparing.onProgress(progress));
  const onCompared = ({ json, scene }: Compared): void => {
    compared ??= { ...resultOf(engine, { json: withFix(json), scene }), made: origin?.files, history };
    onProgress({ doing: "Estimating harm", done: 0, samples: 0 });
  };
  const request = { ...comparing, onProgress };
  try {
    const json = await somewhere(host.pairing(), () => diagnose(request, origin?.summary, onCompared), (bridge) => diagnoseOn(bridge, request, origin?.summary, onCompared));
    signal.throwIfAborted();
    return compared ? statusOf(revised(compared, withFix(json))) : { state: "idle" };
  } catch (error) {
    if (!compared) throw error;
    return statusOf({ ...compared, undiagnosed: describe(error) });
  }
}

export async function make(host: Host, files: Entry[], chosen: Required<Settings>, history: History = { earlier: [] }): Promise<Status> {
  // A change that fails must leave the settings as they were.
  const [{ recipe }, quiet] = [chosen, host.kept ? { ...host, adopt: () => undefined } : host];
  const request = { ...requestFor(quiet, files, chosen), entries: withoutMadeModel(files) };
  const name = madeName(files, history.fix ? "fixed" : recipe.scheme);
  const made = await somewhere(host.pairing(), () => quantize(request, recipe), (bridge) => quantizeOn(bridge, request, recipe, `${name}.data`));
  return measure({ ...host, kept: undefined }, withMadeModel(files, name, made, history), chosen);
}

export async function changeLayer(host: Host, files: Entry[], settings: Settings, choice: LayerChoice): Promise<Status> {
  const { report, viewer, history } = host.kept ?? {};
  const { recipe, cost } = report?.quantization ?? {};
  if (!recipe || !cost || !viewer) throw new Error("Only a model that was made here can be changed.");
  const layers = [...(recipe.layers ?? []).filter(({ tensor }) => tensor !== choice.tensor), choice];
  const step = { what: history?.change ?? "As it was made", quality: viewer.quality(history?.fix?.metric), cost };
  const next = { ...history, earlier: [...(history?.earlier ?? []), step], change: `${choice.tensor}: ${choice.scheme ?? ""}` };
  return make(host, files, { ...settings, recipe: { ...recipe, layers } }, next);
}

export async function repair(host: Host, files: Entry[], settings: Settings, goal: Goal): Promise<Status> {
  const [request, summary, name] = [requestFor(host, files, settings), originOf(files)?.summary, madeName(files, "fixed")];
  const fixed = await somewhere(host.pairing(), () => fix(request, goal, summary), (bridge) => fixOn(bridge, request, goal, summary, `${name}.data`));
  if (fixed.made) {
    const next = withMadeModel(files, name, fixed.made, { goal, fix: fixed.fix, earlier: [] });
    return measure({ ...host, kept: undefined }, next, { ...settings, recipe: fixed.made.summary.recipe });
  }
  host.signal.throwIfAborted();
  if (!host.kept || !fixed.exported) throw new Error("The search gave no result.");
  const [[ending, text], result] = [fixed.exported, revised(host.kept, host.engine.api.withFix(host.kept.json, fixed.fix))];
  return statusOf({ ...result, exported: { name: `${result.report.float_model.replace(/\.\w+$/, "")}.${ending}`, text } });
}

export async function runOnDevice(host: Host, files: Entry[], settings: Settings, choice: DeviceChoice): Promise<Status> {
  const [origin, { bridge }] = [originOf(files), host.pairing()];
  if (!bridge) throw new Error("No bridge is connected.");
  const request = requestFor(host, files, settings, origin?.skip);
  request.onProgress({ doing: "Preparing the device", done: 0, samples: 0 });
  return measure(host, withRun(files, choice.device, await runOn(bridge, request, choice, origin?.summary)), settings);
}
