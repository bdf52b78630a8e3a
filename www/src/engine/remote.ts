import type { Call, Methods, Reply } from "./worker";
import EngineWorker from "./worker?worker&inline";

export class Crash extends Error {}

/** One worker. It serves one job, since wasm memory is only given back when its worker ends. */
export class Remote {
  private readonly worker = new EngineWorker();
  private readonly waiting = new Map<number, { resolve: (result: unknown) => void; reject: (error: Error) => void }>();
  private calls = 0;

  /** The worker ends when `signal` aborts. */
  constructor(private readonly signal: AbortSignal) {
    this.worker.onmessage = ({ data }: MessageEvent<Reply>) => {
      const call = this.waiting.get(data.id);
      this.waiting.delete(data.id);
      if ("result" in data) call?.resolve(data.result);
      else call?.reject(data.crashed ? new Crash(data.error) : new Error(data.error));
    };
    this.worker.onerror = (event) => this.end(new Crash(event.message));
    signal.addEventListener("abort", () => this.end(new Error("Cancelled.")));
  }

  call<M extends keyof Methods>(method: M, ...parameters: Parameters<Methods[M]>): Promise<Awaited<ReturnType<Methods[M]>>> {
    return new Promise((resolve, reject) => {
      this.signal.throwIfAborted();
      const call: Call = { id: this.calls++, method, parameters };
      this.waiting.set(call.id, { resolve: resolve as (result: unknown) => void, reject });
      this.worker.postMessage(call);
    });
  }

  private end(reason: Error): void {
    this.worker.terminate();
    for (const call of this.waiting.values()) call.reject(reason);
  }
}

/** Lends `work` a way to start workers, and ends them all once it is done, fails or is cancelled. */
export async function withWorkers<T>(signal: AbortSignal, work: (spawn: () => Remote) => Promise<T>): Promise<T> {
  signal.throwIfAborted();
  const finished = new AbortController();
  signal.addEventListener("abort", () => finished.abort(), { signal: finished.signal });
  try {
    return await work(() => new Remote(finished.signal));
  } finally {
    finished.abort();
  }
}
