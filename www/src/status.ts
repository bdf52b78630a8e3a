import type { Tool } from "./engine/builds";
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

/** A repair for another quantizer. */
export interface Exported {
  name: string;
  text: string;
}

export interface Result extends Opened {
  /** It stays the same while a report is added to. */
  key: number;
  /** A saved report has none. */
  source?: Source;
  /** There is only the graph so far. */
  isOutline?: boolean;
  /** It is of the first of so many samples. */
  provisionalOf?: number;
  /** The quantized model's files, if it was made here. */
  generated?: Entry[];
  history?: History;
  exported?: Exported;
  /** Why there are no harm and findings. */
  undiagnosed?: string;
}

export interface Running {
  progress?: Progress;
  /** The comparison is there, and harm and findings are still to come. */
  isDiagnosing?: boolean;
  /** The user started it with a button. */
  isRequested?: boolean;
}

export interface Status {
  running?: Running;
  /** Dropped files are being read. */
  isReading?: boolean;
  failure?: string;
  result?: Result;
  /** The result is of other files or settings than those that are there now. */
  isStale?: boolean;
}

export const isPartial = ({ isOutline, provisionalOf }: Result): boolean =>
  Boolean(isOutline) || Boolean(provisionalOf);

export const resultOf = (opened: Opened): Result => ({ ...opened, key: opened.sheet.id });

/** With an unsupported operator, there is a result for the layers before it, and an error too. */
export function errorOf({ failure, result, isStale }: Status): string | undefined {
  return failure ?? ((!isStale && result?.summary.problems.join("\n")) || undefined);
}

/** Scripts wait for these attributes. */
export function publish(status: Status): void {
  const { running, isReading, result, isStale } = status;
  const isBusy = isReading === true || (running && !running.isDiagnosing);
  document.body.dataset.state = isBusy ? "running" : errorOf(status) ? "error" : result && !isStale ? "done" : "idle";
  document.body.dataset.harm = isBusy || running ? "running" : "done";
}
