import type { FileRole, Identified } from "../engine/builds";

export interface NamedBlob {
  path: string;
  blob: Blob;
}

export type Entry = NamedBlob & Identified;

export const ROLE_LABELS: Record<FileRole, string> = {
  float: "Float model",
  quantized: "Quantized model",
  data: "Input data",
  labels: "Labels",
  classes: "Class names",
  tokenizer: "Tokenizer",
  dump: "Device dump",
  program: "Device program",
  encodings: "AIMET encodings",
  recipe: "Recipe",
  visq: "visq result",
  report: "Saved report",
  weights: "External weights",
  unused: "Not used",
};

/** For a file that the page made itself. */
export function generatedEntry(path: string, blob: Blob, role: FileRole, description: string): Entry {
  return {
    path,
    blob,
    role,
    description,
    weight_bytes: 0,
    format: undefined,
    tools: [],
    problem: undefined,
    medium: undefined,
  };
}

export const isModel = ({ role }: Entry): boolean => role === "float" || role === "quantized";

export const has = (entries: Entry[], wanted: FileRole): boolean => entries.some(({ role }) => role === wanted);

export const canQuantize = (entries: Entry[]): boolean =>
  entries.some(({ role, format }) => role === "float" && format === "onnx");

/** Two sides are needed: a second model, encodings for the float one, or a dump. */
export function canCompare(entries: Entry[]): boolean {
  const isPair = has(entries, "float") && (has(entries, "quantized") || has(entries, "encodings"));
  return isPair || (entries.some(isModel) && has(entries, "dump"));
}

/** There is one model of each kind, so the one that had the role takes this file's old one. */
export function withRole(entries: Entry[], changed: Entry, role: FileRole): Entry[] {
  return entries.map((entry) => {
    if (entry === changed) return { ...entry, role };
    return isModel(entry) && entry.role === role
      ? { ...entry, role: isModel(changed) ? changed.role : "unused" }
      : entry;
  });
}
