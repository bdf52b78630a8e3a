import type { FileRole } from "../engine/builds";
import { withWorker } from "../engine/spawn";
import { has, isModel, type Entry, type NamedBlob } from "./entries";

const SINGLE_ROLES: FileRole[] = ["labels", "classes", "tokenizer", "recipe", "encodings", "program", "report"];
const SAMPLE_ROLES: FileRole[] = ["data", "labels", "dump"];

/**
 * What stays when more files are dropped. A pair of models or a lone report starts afresh, one model replaces its
 * like, and data replaces data that lacked nothing. Anything else, such as a list or a table of labels, adds to what is there.
 */
function kept(old: Entry[], fresh: Entry[], lacksFiles: boolean): Entry[] {
  if (fresh.length === 1 && has(fresh, "report")) return [];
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

export function addFiles(
  old: Entry[],
  dropped: NamedBlob[],
  lacksFiles: boolean,
  signal: AbortSignal,
): Promise<Entry[]> {
  return withWorker(signal, async (worker) => {
    const identify = async (files: NamedBlob[]): Promise<Entry[]> => {
      const found = await worker.call("identify", files);
      return files.flatMap(({ path, blob }, index) => (found[index] ? [{ path, blob, ...found[index] }] : []));
    };
    const fresh = await identify(withDistinctPaths(dropped));
    // A second model with the name of a lone first one is its counterpart, from another folder.
    const waiting = old.filter(isModel).length === 1 ? old.find(isModel) : undefined;
    for (const entry of fresh) {
      if (isModel(entry) && entry.path === waiting?.path && entry.role !== waiting.role)
        entry.path = `(2)/${entry.path}`;
    }
    const staying = kept(old, fresh, lacksFiles);
    return staying.length > 0 ? identify([...staying, ...fresh]) : fresh;
  });
}
