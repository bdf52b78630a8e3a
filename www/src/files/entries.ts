import type { Compiled, FileRole, Identified, NamedBlob, Recipe } from "../engine/builds";
import { withWorkers } from "../engine/remote";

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
  weights: "External weights",
  unused: "Not used",
};

const SINGLE_ROLES: FileRole[] = ["labels", "classes", "tokenizer", "recipe", "encodings", "program"];
const SAMPLE_ROLES: FileRole[] = ["data", "labels", "dump"];

/** For a file that the page made itself. */
export function madeEntry(path: string, blob: Blob, role: FileRole, description: string): Entry {
  return { path, blob, role, description, weight_bytes: 0, format: undefined, tools: [], problem: undefined, medium: undefined };
}

export const isModel = ({ role }: Entry): boolean => role === "float" || role === "quantized";

export const has = (entries: Entry[], wanted: FileRole): boolean => entries.some(({ role }) => role === wanted);

export const canQuantize = (entries: Entry[]): boolean => entries.some(({ role, format }) => role === "float" && format === "onnx");

/** Two sides are needed: a second model, encodings for the float one, or a dump. */
export function canCompare(entries: Entry[]): boolean {
  const isPair = has(entries, "float") && (has(entries, "quantized") || has(entries, "encodings"));
  return isPair || (entries.some(isModel) && has(entries, "dump"));
}

/**
 * What stays when more files are dropped. A pair of models starts afresh, one model replaces its
 * like, and data replaces data that lacked nothing. Anything else, such as a list or a table of labels, adds to what is there.
 */
function kept(old: Entry[], fresh: Entry[], lacksFiles: boolean): Entry[] {
  const models = fresh.filter((entry) => isModel(entry) || entry.problem);
  if (models.length > 1 && old.some(isModel)) return [];
  const complete = has(old, "float") && has(old, "quantized");
  const paths = new Set(fresh.map(({ path }) => path));
  const hasImages = old.some(({ medium }) => medium === "image");
  const isCompanion = ({ path, medium }: Entry): boolean => path.endsWith(".txt") || (medium === "table" && hasImages);
  const bringsData = fresh.some((entry) => entry.role === "data" && !isCompanion(entry));
  const replaced = (entry: Entry): boolean => {
    if (isModel(entry)) return complete && has(fresh, entry.role);
    if (SINGLE_ROLES.includes(entry.role) && has(fresh, entry.role)) return true;
    if (entry.role === "dump" && has(fresh, "dump") && !lacksFiles) return true;
    return SAMPLE_ROLES.includes(entry.role) && bringsData && !lacksFiles;
  };
  return old.filter((entry) => !entry.problem && !replaced(entry) && !paths.has(entry.path));
}

/** Two files picked from different folders may have the same name. */
function withDistinctPaths(files: NamedBlob[]): NamedBlob[] {
  const seen = new Map<string, number>();
  return files.map(({ path, blob }) => {
    const count = (seen.get(path) ?? 0) + 1;
    seen.set(path, count);
    return { path: count > 1 ? `(${count})/${path}` : path, blob };
  });
}

export function addFiles(compiled: Compiled, old: Entry[], dropped: NamedBlob[], lacksFiles: boolean, signal: AbortSignal): Promise<Entry[]> {
  return withWorkers(signal, async (spawn) => {
    const worker = spawn();
    const identify = async (files: NamedBlob[]): Promise<Entry[]> => {
      const found = await worker.call("identify", compiled, files);
      return files.flatMap(({ path, blob }, index) => (found[index] ? [{ path, blob, ...found[index] }] : []));
    };
    const fresh = await identify(withDistinctPaths(dropped));
    // A model with the name of one that waits for its twin is that twin, from another folder.
    const waiting = old.filter(isModel).length === 1 ? old.find(isModel) : undefined;
    for (const entry of fresh) {
      if (isModel(entry) && entry.path === waiting?.path && entry.role !== waiting.role) entry.path = `(2)/${entry.path}`;
    }
    const staying = kept(old, fresh, lacksFiles);
    return staying.length > 0 ? identify([...staying, ...fresh]) : fresh;
  });
}

/** There is one model of each kind, so the one that had the role takes this file's old one. */
export function withRole(entries: Entry[], changed: Entry, role: FileRole): Entry[] {
  return entries.map((entry) => {
    if (entry === changed) return { ...entry, role };
    return isModel(entry) && entry.role === role ? { ...entry, role: isModel(changed) ? changed.role : "unused" } : entry;
  });
}

export function readRecipe(compiled: Compiled, { path, blob }: Entry, signal: AbortSignal): Promise<Recipe> {
  return withWorkers(signal, (spawn) => spawn().call("readRecipe", compiled, { files: [{ path, blob }], roles: ["recipe"] }));
}
