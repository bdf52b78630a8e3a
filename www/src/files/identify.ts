// Finds out what dropped files are. This is all that reads them before a job does.
import { taskOf, withWorker, type Engine } from "../engine/spawn";
import { describe } from "../failure";
import { open } from "../viewer/store";
import type { Entry, NamedBlob } from "./entries";
import type { Inputs } from "./inputs";

/** Two files picked from different folders may have the same name. */
function withDistinctPaths(files: NamedBlob[]): NamedBlob[] {
  const seen = new Map<string, number>();
  return files.map(({ path, blob }) => {
    const count = (seen.get(path) ?? 0) + 1;
    seen.set(path, count);
    return { path: count > 1 ? `(${count})/${path}` : path, blob };
  });
}

async function unpacked(engine: Engine, file: NamedBlob): Promise<NamedBlob[]> {
  const members = /\.zip$/i.test(file.path) ? await engine.call("unpack", file) : [];
  return members.length > 0 ? members : [file];
}

async function identified(engine: Engine, files: NamedBlob[]): Promise<Entry[]> {
  const found = await engine.call(
    "identify",
    files.map(({ path, blob }) => ({ path, blob })),
  );
  const entries = files.flatMap(({ path, blob }, index): Entry[] =>
    found[index] ? [{ path, blob, ...found[index] }] : [],
  );
  for (const { blob, model } of entries)
    for (const weights of model?.weights.flatMap((index) => entries[index] ?? []) ?? [])
      weights.owners = [...(weights.owners ?? []), blob];
  return entries;
}

/** A recipe or a report is read at once, so that a damaged one displaces nothing. */
export async function withContent(engine: Engine, entry: Entry): Promise<Entry> {
  try {
    if (entry.role === "recipe") return { ...entry, recipe: await engine.call("readRecipe", taskOf([entry])) };
    if (entry.role !== "report") return entry;
    const json = await engine.call("readReport", taskOf([entry]));
    await open(json).catch((error: unknown) => {
      throw new Error(`${entry.path}: ${describe(error)}`);
    });
    return { ...entry, json };
  } catch (error) {
    return { ...entry, problem: describe(error) };
  }
}

/** The dropped files, and any earlier ones that a dropped model shows to be its weights or its dump. */
export function identify(dropped: NamedBlob[], { slots, aside }: Inputs, signal: AbortSignal): Promise<Entry[]> {
  return withWorker(signal, async (engine) => {
    const fresh = withDistinctPaths((await Promise.all(dropped.map((file) => unpacked(engine, file)))).flat());
    const models = [...slots.float, ...slots.quantized].filter(({ model }) => model);
    // What has been set aside for a newer file must not come back with the next.
    const earlier = [...slots.data, ...aside.filter(({ role, model }) => role === "unused" && !model)];
    const loose = earlier.filter(({ isManual, medium }) => !isManual && !medium);
    const all = await identified(engine, [...fresh, ...(models.length < 2 ? loose : []), ...models]);
    const [entries, old] = [all.slice(0, fresh.length), all.slice(fresh.length, all.length - models.length)];
    const hasModel = entries.some(({ model }) => model);
    const revised = old.filter(({ role }) => hasModel && (role === "weights" || role === "dump"));
    const isRead = ({ role }: Entry): boolean => role === "recipe" || (role === "report" && !hasModel);
    return [
      ...(await Promise.all(entries.map(async (entry) => (isRead(entry) ? withContent(engine, entry) : entry)))),
      ...revised,
    ];
  });
}
