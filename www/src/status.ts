import type { Report, Viewer, Visq } from "./engine/builds";
import type { Engine } from "./engine/load";
import type { Progress } from "./engine/pool";
import type { Entry } from "./files/entries";
import type { History } from "./files/made";

export interface Result {
  /** It stays the same while a report is added to. */
  key: string;
  json: string;
  report: Report;
  viewer: Viewer;
  engine: Engine;
  /** The quantized model's files, if it was made here. */
  made?: Entry[];
  history?: History;
  /** A repair for another quantizer. */
  exported?: { name: string; text: string };
  /** Harm and findings are still to come. */
  diagnosing?: Progress;
  /** Why they did not. */
  undiagnosed?: string;
  /** If there is only a model and what visq said of it. The report then has nothing but the graph. */
  visq?: [Visq, ...Visq[]];
}

export type Status =
  | { state: "idle"; hint?: string }
  | { state: "running"; progress?: Progress; result?: Result }
  | { state: "done"; result: Result }
  /** With an unsupported operator, there is a result for the layers before it. */
  | { state: "error"; message: string; result?: Result };

export const describe = (error: unknown): string => (error instanceof Error ? error.message : String(error));
