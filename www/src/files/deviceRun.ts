import { generatedEntry, type Entry } from "./entries";

/** The dumps that a bridge made, each with the files that the device was given. */
const sources = new WeakMap<Blob, Set<Blob>>();

const RUN_ROLES: Entry["role"][] = ["float", "quantized", "program", "data", "tokenizer"];

const runFiles = (entries: Entry[]): Blob[] =>
  entries.filter(({ role }) => RUN_ROLES.includes(role)).map(({ blob }) => blob);

export const isFromRun = ({ blob }: Entry): boolean => sources.has(blob);

/** A dump from elsewhere stays in the list, unused. */
export function withRun(entries: Entry[], device: string, blob: Blob): Entry[] {
  sources.set(blob, new Set(runFiles(entries)));
  const others = entries
    .filter((entry) => !isFromRun(entry))
    .map((entry): Entry => (entry.role === "dump" ? { ...entry, role: "unused" } : entry));
  // A report names its dump, and should not hold a phone's serial number.
  const name = `${device.startsWith("adb") ? "adb" : device.replace(/\W+/g, "_")}_run.zip`;
  const path = others.some((other) => other.path === name) ? `made/${name}` : name;
  return [...others, generatedEntry(path, blob, "dump", "dump, from the bridge")];
}

/** The dump of another model would put the blame on the backend. */
export function withoutStaleRun(entries: Entry[]): Entry[] {
  const now = runFiles(entries);
  return entries.filter(({ blob }) => {
    const then = sources.get(blob);
    return !then || (then.size === now.length && now.every((file) => then.has(file)));
  });
}
