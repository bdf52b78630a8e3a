import { useRef, useState } from "preact/hooks";
import type { DataOptions, NamedBlob, Report, Viewer } from "./engine/builds";
import { loadEngine, type Engine } from "./engine/load";
import { compare, type Progress } from "./engine/pool";
import { addFiles, has, type Entry } from "./files/entries";

export interface Result {
  json: string;
  report: Report;
  viewer: Viewer;
  engine: Engine;
}

export type Status =
  | { state: "idle"; hint?: string }
  | { state: "running"; progress?: Progress }
  | { state: "done"; result: Result }
  /** With an unsupported operator, there is a result for the layers before it. */
  | { state: "error"; message: string; result?: Result };

export interface Session {
  entries: Entry[];
  options: DataOptions;
  status: Status;
  add: (files: Promise<NamedBlob[]> | NamedBlob[]) => void;
  run: (entries: Entry[], options: DataOptions) => void;
  cancel: () => void;
  clear: () => void;
}

const DEFAULT_OPTIONS: DataOptions = { samples: undefined, whole: false, shapes: [] };

/** Why these files cannot be compared yet. */
function obstacle(entries: Entry[]): Status | undefined {
  const [float, quantized] = [has(entries, "float"), has(entries, "quantized")];
  if (float && quantized) return undefined;
  const problems = entries.flatMap(({ problem }) => problem ?? []);
  if (problems.length > 0) return { state: "error", message: problems.join("\n") };
  if (entries[0] && entries.every(({ role }) => role === "unused")) {
    return { state: "error", message: `${entries[0].path}: it is not an ONNX model or input data. Drop two .onnx files.` };
  }
  const missing = float ? "its quantized twin" : quantized ? "the float model" : "the float model and its quantized twin";
  return { state: "idle", hint: `Now add ${missing}.` };
}

/** Whether the next files are likely to complete those that are there, and not to replace them. */
function lacksFiles(status: Status): boolean {
  return status.state === "error" ? status.message.includes("is missing") : status.state !== "done";
}

/** The files, the run and its result. Starting anything cancels what was running. */
export function useSession(): Session {
  const [entries, setEntries] = useState<Entry[]>([]);
  const [options, setOptions] = useState(DEFAULT_OPTIONS);
  const [status, setStatus] = useState<Status>({ state: "idle" });
  const running = useRef(new AbortController());
  // Files that were dropped but not yet identified, which a quick second drop must not lose.
  const arriving = useRef<Promise<NamedBlob[]>[]>([]);

  const show = (next: Status): void => {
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

  const measure = async (files: Entry[], settings: DataOptions, engine: Engine, signal: AbortSignal): Promise<Status> => {
    signal.throwIfAborted();
    arriving.current = [];
    setEntries(files);
    setOptions(settings);
    const blocked = obstacle(files);
    if (blocked) return blocked;
    const { json, scene } = await compare(engine.compiled, files, settings, (progress) => show({ state: "running", progress }), signal);
    const result = { json, report: JSON.parse(json) as Report, viewer: new engine.api.Viewer(json, scene), engine };
    const { problems } = result.report;
    return problems.length > 0 ? { state: "error", message: problems.join("\n"), result } : { state: "done", result };
  };

  return {
    entries,
    options,
    status,
    add(files) {
      const drops = (arriving.current = [...arriving.current, Promise.resolve(files)]);
      begin(async (engine, signal) => {
        const all = await addFiles(engine.compiled, entries, (await Promise.all(drops)).flat(), lacksFiles(status), signal);
        const sameModel = all.some(({ role, blob }) => role === "float" && entries.some((old) => old.blob === blob));
        return measure(all, sameModel ? options : DEFAULT_OPTIONS, engine, signal);
      });
    },
    run: (files, settings) => begin((engine, signal) => measure(files, settings, engine, signal)),
    cancel: () => stop({ state: "idle", hint: "Cancelled." }),
    clear() {
      stop({ state: "idle" });
      setEntries([]);
      setOptions(DEFAULT_OPTIONS);
    },
  };
}
