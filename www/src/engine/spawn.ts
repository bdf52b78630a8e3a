import { has, isMedia, type Entry } from "../files/entries";
import { Remote, retryingCrash } from "../workers/remote";
import { loadDecoders, loadEngine } from "./load";
import type { Methods, Task } from "./worker";
import EngineWorker from "./worker?worker&inline";

export type Engine = Remote<Methods>;

export const taskOf = (entries: Entry[]): Task => ({
  files: entries.map(({ path, blob }) => ({ path, blob })),
  roles: entries.map(({ role }) => role),
});

/** A worker with the engine started, and with the decoders if these files need them. */
export async function spawn(signal: AbortSignal, entries: Entry[] = []): Promise<Engine> {
  const needsDecoders =
    has(entries, "tokenizer") ||
    entries.some((entry) => entry.role !== "unused" && (isMedia(entry) || entry.medium === "hdf5"));
  const engine = new Remote<Methods>(new EngineWorker(), signal);
  await engine.call("start", ...(await Promise.all([loadEngine(), needsDecoders ? loadDecoders() : undefined])));
  return engine;
}

/** Ends the workers that `work` spawns with the signal that it is lent, once it is done, fails or is cancelled. */
export async function withWorkers<T>(signal: AbortSignal, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  signal.throwIfAborted();
  const finished = new AbortController();
  try {
    return await work(AbortSignal.any([signal, finished.signal]));
  } finally {
    finished.abort();
  }
}

export function withWorker<T>(signal: AbortSignal, work: (engine: Engine) => Promise<T>): Promise<T> {
  const attempt = (): Promise<T> => withWorkers(signal, async (lent) => work(await spawn(lent)));
  return retryingCrash(attempt, attempt);
}
