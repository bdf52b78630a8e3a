import type { Quantization } from "../engine/builds";
import type { Entry } from "./entries";

interface Origin {
  summary: Quantization;
  float: Blob | undefined;
  calibration: Set<Blob>;
}

/** The models that were made on this page. An entry is identified afresh at every drop, but keeps its blob. */
const origins = new WeakMap<Blob, Origin>();

const blobsOf = (entries: Entry[], wanted: Entry["role"]): Blob[] => entries.filter(({ role }) => role === wanted).map(({ blob }) => blob);

/** A twin from elsewhere stays in the list, unused. */
export function withoutMadeModel(entries: Entry[]): Entry[] {
  return entries.filter(({ blob }) => !origins.has(blob)).map((entry) => (entry.role === "quantized" ? { ...entry, role: "unused" } : entry));
}

export function withMadeModel(entries: Entry[], { blob, summary }: { blob: Blob; summary: Quantization }): Entry[] {
  const others = withoutMadeModel(entries);
  const float = entries.find(({ role }) => role === "float");
  let path = `${float?.path.replace(/^.*\/|\.onnx$/gi, "") ?? "model"}_${summary.recipe.scheme ?? "quantized"}.onnx`;
  if (others.some((other) => other.path === path)) path = `made/${path}`;
  origins.set(blob, { summary, float: float?.blob, calibration: new Set(blobsOf(entries, "data")) });
  const description = "ONNX model, quantized here";
  return [...others, { path, blob, role: "quantized", description, weight_bytes: blob.size, problem: undefined, medium: undefined }];
}

/** How the quantized model was made, if that was here and from this float model, and how many samples went to calibration. */
export function originOf(entries: Entry[]): { model: Entry; summary: Quantization; skip: number } | undefined {
  const model = entries.find(({ role }) => role === "quantized");
  const origin = model && origins.get(model.blob);
  if (!origin || origin.float !== blobsOf(entries, "float")[0]) return undefined;
  const data = blobsOf(entries, "data");
  const held_out = data.length > 0 && !data.some((blob) => origin.calibration.has(blob));
  const isSameData = data.length === origin.calibration.size && data.every((blob) => origin.calibration.has(blob));
  return { model, summary: { ...origin.summary, held_out }, skip: isSameData ? (origin.summary.recipe.calibration_samples ?? 0) : 0 };
}
