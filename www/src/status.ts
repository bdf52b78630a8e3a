import type { ErrorKind, Tool } from "./engine/builds";
import type { Progress } from "./engine/scheduler";
import type { Methods } from "./engine/worker";
import type { Entry } from "./files/entries";
import type { History } from "./files/generated";
import type { Opened } from "./viewer/store";
import type { Caller } from "./workers/remote";

/** A worker with both models, which runs samples again. It starts at its first call. */
export type Probe = Caller<Methods>;

/** What a report was measured from. */
export interface Source {
  /** Those that a repair can be written for. */
  tools: Tool[];
  probe: (signal: AbortSignal) => Probe;
}

export interface Result extends Opened {
  /** It stays the same while a report is added to. */
  key: number;
  /** A saved report has none. */
  source?: Source;
  /** There is only the graph so far. */
  isOutline?: boolean;
  /** The quantized model's files, if it was made here. */
  generated?: Entry[];
  history?: History;
  /** A repair for another quantizer. */
  exported?: { name: string; text: string };
  /** Harm and findings are still to come. */
  diagnosing?: Progress;
  /** Why they did not. */
  undiagnosed?: string;
  /** If there is only a model and what visq said of it: each file's metric, and how many tensors it has. */
  visq?: { metric: string; tensors: number }[];
}

export type Status =
  | { state: "idle"; hint?: string }
  | { state: "running"; progress?: Progress; result?: Result }
  | { state: "done"; result: Result }
  /** With an unsupported operator, there is a result for the layers before it. */
  | { state: "error"; message: string; kind?: ErrorKind; result?: Result };

export const describe = (error: unknown): string => (error instanceof Error ? error.message : String(error));

export const resultOf = (opened: Opened): Result => ({ ...opened, key: opened.sheet.id });

export function statusOf(result: Result): Status {
  const { problems } = result.summary;
  return problems.length > 0 ? { state: "error", message: problems.join("\n"), result } : { state: "done", result };
}
