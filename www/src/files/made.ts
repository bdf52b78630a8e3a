import type { Quantization, Recipe } from "../engine/builds";
import type { Made } from "../engine/pool";
import { madeEntry, type Entry } from "./entries";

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

export function madeName(entries: Entry[], { scheme }: Recipe): string {
  return `${entries.find(({ role }) => role === "float")?.path.replace(/^.*\/|\.onnx$/gi, "") ?? "model"}_${scheme ?? "quantized"}.onnx`;
}

export function withMadeModel(entries: Entry[], { blob, weights, summary }: Made): Entry[] {
  const others = withoutMadeModel(entries);
  const name = madeName(entries, summary.recipe);
  const path = others.some((other) => other.path === name) ? `made/${name}` : name;
  const made = [madeEntry(path, blob, "quantized", "ONNX model, quantized here")];
  if (weights) made.push(madeEntry(`${path}.data`, weights, "weights", "external weights"));
  const origin = { summary, float: blobsOf(entries, "float")[0], calibration: new Set(blobsOf(entries, "data")) };
  for (const entry of made) origins.set(entry.blob, origin);
  return [...others, ...made.map((entry): Entry => (entry.blob === blob ? { ...entry, format: "onnx", weight_bytes: summary.bytes } : entry))];
}

/** How the quantized model was made, if that was here and from this float model, and how many samples went to calibration. */
export function originOf(entries: Entry[]): { files: Entry[]; summary: Quantization; skip: number } | undefined {
  const model = entries.find(({ role }) => role === "quantized");
  const origin = model && origins.get(model.blob);
  if (!origin || origin.float !== blobsOf(entries, "float")[0]) return undefined;
  const data = blobsOf(entries, "data");
  const held_out = data.length > 0 && !data.some((blob) => origin.calibration.has(blob));
  const isSameData = data.length === origin.calibration.size && data.every((blob) => origin.calibration.has(blob));
  return { files: entries.filter(({ blob }) => origins.has(blob)), summary: { ...origin.summary, held_out }, skip: isSameData ? (origin.summary.recipe.calibration_samples ?? 0) : 0 };
}
