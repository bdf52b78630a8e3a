import { useRef, useState } from "preact/hooks";
import type { DeviceChoice } from "./bridge/client";
import type { Pairing } from "./bridge/pairing";
import type { DataOptions, Goal, Recipe, Scheme } from "./engine/builds";
import { releaseLead } from "./engine/scheduler";
import { taskOf, withWorker } from "./engine/spawn";
import { kindOf } from "./failure";
import { addFiles } from "./files/adding";
import { has, type Entry, type NamedBlob } from "./files/entries";
import { originOf } from "./files/generated";
import { changeLayer, make, measure, repair, runOnDevice, type Host } from "./jobs";
import { describe, type Result, type Status } from "./status";
import { clearStore } from "./viewer/store";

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
  fix: (goal: Goal) => void;
  /** Makes the model again, with another scheme for the layer of this tensor. */
  change: (tensor: string, scheme: Scheme) => void;
  cancel: () => void;
  clear: () => void;
}

const DEFAULTS: Settings = {
  options: {
    samples: undefined,
    whole: false,
    shapes: [],
    dtypes: [],
    images: {},
    text: {},
    task: "auto",
    arithmetic: "auto",
  },
};

/** Whether the next files are likely to complete those that are there, and not to replace them. */
function lacksFiles(status: Status): boolean {
  return status.state === "error" ? status.kind === "missing_file" : status.state !== "done";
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

  const show = (next: Status): void => {
    // At once, and not at the next render, so that no script sees the state of the run before.
    if (next.state === "running") document.body.dataset.state = document.body.dataset.harm = next.state;
    setStatus(next);
  };

  const stop = (next: Status): void => {
    running.current.abort();
    arriving.current = [];
    if (!("result" in next && next.result)) {
      clearStore();
      releaseLead();
    }
    show(next);
  };

  const current = "result" in status ? status.result : undefined;
  const settled = current && !current.isOutline ? { ...current, diagnosing: undefined } : undefined;

  /** A result that is `kept` stays on the page meanwhile, and if the work fails. */
  const begin = (work: (host: Host) => Promise<Status>, kept?: Result): void => {
    running.current.abort();
    const { signal } = (running.current = new AbortController());
    const showIfCurrent = (next: Status): void => {
      if (!signal.aborted) show(next);
    };
    const adopt = (files: Entry[], chosen: Settings): void => {
      signal.throwIfAborted();
      arriving.current = [];
      setEntries(files);
      setSettings(chosen);
    };
    show({ state: "running", result: kept });
    void work({ signal, kept, adopt, show: showIfCurrent, pairing: () => paired.current })
      .catch((error: unknown): Status => ({
        state: "error",
        message: describe(error),
        kind: kindOf(error),
        result: kept,
      }))
      .then((next) => {
        if (!signal.aborted) stop(next);
      });
  };

  return {
    entries,
    settings,
    status,
    add(files) {
      const drops = (arriving.current = [...arriving.current, Promise.resolve(files)]);
      begin(async (host) => {
        const { signal } = host;
        const all = await addFiles(entries, (await Promise.all(drops)).flat(), lacksFiles(status), signal);
        const isOld = ({ blob }: Entry): boolean => entries.some((old) => old.blob === blob);
        const isNewModel = has(entries, "float") && !all.some((entry) => entry.role === "float" && isOld(entry));
        let { options, recipe } = isNewModel ? DEFAULTS : settings;
        const dropped = all.find((entry) => entry.role === "recipe" && (!isOld(entry) || isNewModel));
        if (dropped) {
          // Listed first, so that a recipe that cannot be read costs none of the other files.
          setEntries(all);
          recipe = await withWorker(signal, (engine) => engine.call("readRecipe", taskOf([dropped])));
          options = { ...options, images: recipe.images ?? {}, text: recipe.text ?? {}, task: recipe.task ?? "auto" };
        }
        // A dropped recipe is carried out as soon as it can be, unless there is a quantized model from elsewhere to compare.
        const isDue =
          has(all, "recipe") &&
          has(all, "float") &&
          has(all, "data") &&
          (!has(all, "quantized") || (dropped && originOf(all)));
        return isDue && recipe ? make(host, all, { options, recipe }) : measure(host, all, { options, recipe });
      });
    },
    compare: (files, chosen) => begin((host) => measure(host, files, chosen)),
    quantize: (chosen) => begin((host) => make(host, entries, chosen)),
    run: (choice) => begin((host) => runOnDevice(host, entries, settings, choice)),
    fix: (goal) => begin((host) => repair(host, entries, settings, goal), settled),
    change: (tensor, scheme) => begin((host) => changeLayer(host, entries, settings, { tensor, scheme }), settled),
    cancel: () => stop(settled ? { state: "done", result: settled } : { state: "idle", hint: "Cancelled." }),
    clear() {
      stop({ state: "idle" });
      setEntries([]);
      setSettings(DEFAULTS);
    },
  };
}
