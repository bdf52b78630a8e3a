import type { Fix, FixStep, Goal, Quality, Quantization, TaskMetric } from "../engine/builds";
import type { Generated } from "../engine/scheduler";
import type { Summary } from "../viewer/store";
import { generatedEntry, type Entry } from "./entries";

/** What led to a model: a search, and then the user's own changes. */
export interface History {
  goal?: Goal;
  fix?: Fix;
  /** The models before this one, and what was last changed to make this one. */
  earlier: FixStep[];
  change?: string;
}

export const qualityOf = ({ sqnr_db, task_scores }: Summary, metric: TaskMetric | undefined): Quality => ({
  sqnr_db,
  score: task_scores?.find((score) => score.metric === metric)?.quantized,
});

interface Origin {
  history: History;
  summary: Quantization;
  float: Blob | undefined;
  calibration: Set<Blob>;
}

/** The models that were made on this page. An entry is identified afresh at every drop, but keeps its blob. */
const origins = new WeakMap<Blob, Origin>();

const blobsOf = (entries: Entry[], wanted: Entry["role"]): Blob[] =>
  entries.filter(({ role }) => role === wanted).map(({ blob }) => blob);

/** A quantized model from elsewhere stays in the list, unused. */
export function withoutGeneratedModel(entries: Entry[]): Entry[] {
  return entries
    .filter(({ blob }) => !origins.has(blob))
    .map((entry) => (entry.role === "quantized" ? { ...entry, role: "unused" } : entry));
}

export function generatedName(entries: Entry[], suffix: string | undefined): string {
  return `${entries.find(({ role }) => role === "float")?.path.replace(/^.*\/|\.onnx$/gi, "") ?? "model"}_${suffix ?? "quantized"}.onnx`;
}

export function withGeneratedModel(
  entries: Entry[],
  name: string,
  { blob, weights, summary }: Generated,
  history: History,
): Entry[] {
  // The dump of another model would put the blame on the backend.
  const others = withoutGeneratedModel(entries).map((entry): Entry =>
    entry.role === "dump" && history.fix ? { ...entry, role: "unused" } : entry,
  );
  const path = others.some((other) => other.path === name) ? `made/${name}` : name;
  const generated = [generatedEntry(path, blob, "quantized", "ONNX model, quantized here")];
  if (weights) generated.push(generatedEntry(`${path}.data`, weights, "weights", "external weights"));
  const origin = {
    history,
    summary,
    float: blobsOf(entries, "float")[0],
    calibration: new Set(blobsOf(entries, "data")),
  };
  for (const entry of generated) origins.set(entry.blob, origin);
  return [
    ...others,
    ...generated.map((entry): Entry =>
      entry.blob === blob ? { ...entry, format: "onnx", weight_bytes: summary.bytes } : entry,
    ),
  ];
}

/** How the quantized model was made, if that was here and from this float model. */
export function originOf(entries: Entry[]): { files: Entry[]; summary: Quantization; history?: History } | undefined {
  const model = entries.find(({ role }) => role === "quantized");
  const origin = model && origins.get(model.blob);
  if (!origin || origin.float !== blobsOf(entries, "float")[0]) return undefined;
  const data = blobsOf(entries, "data");
  const isSameData = data.length === origin.calibration.size && data.every((blob) => origin.calibration.has(blob));
  return {
    files: entries.filter(({ blob }) => origins.has(blob)),
    summary: origin.summary,
    history: isSameData ? origin.history : undefined,
  };
}
