import { useRef, useState } from "preact/hooks";
import { compareOn, quantizeOn, runOn, type DeviceChoice } from "./bridge/client";
import type { Pairing } from "./bridge/pairing";
import { somewhere } from "./bridge/placement";
import type { DataOptions, NamedBlob, Recipe, Report, Viewer, Visq } from "./engine/builds";
import { loadEngine, type Engine } from "./engine/load";
import { compare, openVisq, quantize, type Progress, type Request } from "./engine/pool";
import { addFiles, canCompare, canQuantize, has, isModel, readRecipe, type Entry } from "./files/entries";
import { madeName, originOf, withMadeModel, withoutMadeModel } from "./files/made";
import { withoutStaleRun, withRun } from "./files/ran";

export interface Result {
  json: string;
  report: Report;
  viewer: Viewer;
  engine: Engine;
  /** The quantized model's files, if it was made here. */
  made?: Entry[];
  /** If there is only a model and what visq said of it. The report then has nothing but the graph. */
  visq?: [Visq, ...Visq[]];
}

export type Status =
  | { state: "idle"; hint?: string }
  | { state: "running"; progress?: Progress }
  | { state: "done"; result: Result }
  /** With an unsupported operator, there is a result for the layers before it. */
  | { state: "error"; message: string; result?: Result };

export interface Settings {
  options: DataOptions;
  /** Until one is chosen or dropped, it is the engine's default. */
  recipe?: Recipe;
}

export interface Session {
  entries: Entry[];
  settings: Settings;
  status: Status;
  add: (files: Promise<NamedBlob[]> | NamedBlob[]) => void;
  compare: (entries: Entry[], settings: Settings) => void;
  quantize: (settings: Required<Settings>) => void;
  run: (choice: DeviceChoice) => void;
  cancel: () => void;
  clear: () => void;
}

const DEFAULTS: Settings = { options: { samples: undefined, whole: false, shapes: [], images: {}, text: {}, task: "auto", arithmetic: "auto" } };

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

/** Whether the next files are likely to complete those that are there, and not to replace them. */
function lacksFiles(status: Status): boolean {
  return status.state === "error" ? status.message.includes("is missing") : status.state !== "done";
}

/** The files, the run and its result. Starting anything cancels what was running. */
export function useSession(pairing: Pairing): Session {
  const [entries, setEntries] = useState<Entry[]>([]);
  const [settings, setSettings] = useState(DEFAULTS);
  const [status, setStatus] = useState<Status>({ state: "idle" });
  const running = useRef(new AbortController());
  // Files that were dropped but not yet identified, which a quick second drop must not lose.
  const arriving = useRef<Promise<NamedBlob[]>[]>([]);

    // A bridge may connect while files are being read.
  const paired = useRef(pairing);
  paired.current = pairing;

  const show =  (next: Status): void => {
    // At once, and not at the next render, so that no script sees the state of the run before.
    if (next.state === "running") document.body.dataset.state = next.state;
    setStatus(next);
  };

  const stop = (next: Status): void => {
    running.current.abort();
    arriving.current = [];
    show(next);
  };

  const begin = (work: (engine: Engine, signal: AbortSignal) => Promise<Status>): void => {
    running.current.abort();
    const { signal } = (running.current = new AbortController());
    show({ state: "running" });
    void loadEngine()
      .then((engine) => work(engine, signal))
      .catch((error: unknown): Status => ({ state: "error", message: error instanceof Error ? error.message : String(error) }))
      .then((next) => {
        if (!signal.aborted) stop(next);
      });
  };

  const adopt = (files: Entry[], chosen: Settings, { compiled }: Engine, signal: AbortSignal): Request => {
    signal.throwIfAborted();
    arriving.current = [];
    setEntries(files);
    setSettings(chosen);
    return { compiled, entries: files, options: chosen.options, signal, onProgress: (progress) => show({ state: "running", progress }) };
  };

  const measure = async (given: Entry[], chosen: Settings, engine: Engine, signal: AbortSignal): Promise<Status> => {
    const files = withoutStaleRun(given);
    const origin = originOf(files);
    const request = { ...adopt(files, chosen, engine, signal), options: { ...chosen.options, skip: origin?.skip ?? 0 } };
    const shown = (json: string, scene: unknown): Result => ({ json, report: JSON.parse(json) as Report, viewer: new engine.api.Viewer(json, scene), engine });
    if (has(files, "visq") && files.some(isModel) && !canCompare(files)) {
      const [json, scene, visq] = await openVisq(request);
      return { state: "done", result: { ...shown(json, scene), visq } };
    }
    const blocked = obstacle(files);
    if (blocked) return blocked;
    const { json, scene } = await somewhere(paired.current, () => compare(request, origin?.summary), (bridge) => compareOn(bridge, request, origin?.summary));
    const result = { ...shown(json, scene), made: origin?.files };
    const { problems } = result.report;
    return problems.length > 0 ? { state: "error", message: problems.join("\n"), result } : { state: "done", result };
  };

  const make = async (files: Entry[], chosen: Required<Settings>, engine: Engine, signal: AbortSignal): Promise<Status> => {
    const [request, { recipe }] = [{ ...adopt(files, chosen, engine, signal), entries: withoutMadeModel(files) }, chosen];
    const weightsName = `${madeName(files, recipe)}.data`;
    const made = await somewhere(paired.current, () => quantize(request, recipe), (bridge) => quantizeOn(bridge, request, recipe, weightsName));
    return measure(withMadeModel(files, made), chosen, engine, signal);
  };

  const run = async (choice: DeviceChoice, engine: Engine, signal: AbortSignal): Promise<Status> => {
    const [origin, { bridge }] = [originOf(entries), paired.current];
    if (!bridge) throw new Error("No bridge is connected.");
    const request = { ...adopt(entries, settings, engine, signal), options: { ...settings.options, skip: origin?.skip ?? 0 } };
    request.onProgress({ command: "run", done: 0, samples: 0 });
    return measure(withRun(entries, choice.device, await runOn(bridge, request, choice, origin?.summary)), settings, engine, signal);
  };

  return {
    entries,
    settings,
    status,
    add(files) {
      const drops = (arriving.current = [...arriving.current, Promise.resolve(files)]);
      begin(async (engine, signal) => {
        const all = await addFiles(engine.compiled, entries, (await Promise.all(drops)).flat(), lacksFiles(status), signal);
        const isOld = ({ blob }: Entry): boolean => entries.some((old) => old.blob === blob);
        const isNewModel = has(entries, "float") && !all.some((entry) => entry.role === "float" && isOld(entry));
        let { options, recipe } = isNewModel ? DEFAULTS : settings;
        const dropped = all.find((entry) => entry.role === "recipe" && (!isOld(entry) || isNewModel));
        if (dropped) {
          // Listed first, so that a recipe that cannot be read costs none of the other files.
          setEntries(all);
          recipe = await readRecipe(engine.compiled, dropped, signal);
          options = { ...options, images: recipe.images ?? {}, text: recipe.text ?? {}, task: recipe.task ?? "auto" };
        }
        // A dropped recipe is carried out as soon as it can be, unless there is a twin from elsewhere to compare.
        const isDue = has(all, "recipe") && has(all, "float") && has(all, "data") && (!has(all, "quantized") || (dropped && originOf(all)));
        return isDue && recipe ? make(all, { options, recipe }, engine, signal) : measure(all, { options, recipe }, engine, signal);
      });
    },
    compare: (files, chosen) => begin((engine, signal) => measure(files, chosen, engine, signal)),
    quantize: (chosen) => begin((engine, signal) => make(entries, chosen, engine, signal)),
    run: (choice) => begin((engine, signal) => run(choice, engine, signal)),
    cancel: () => stop({ state: "idle", hint: "Cancelled." }),
    clear() {
      stop({ state: "idle" });
      setEntries([]);
      setSettings(DEFAULTS);
    },
  };
}
