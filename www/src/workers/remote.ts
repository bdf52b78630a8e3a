import { Failure } from "../failure";
import { moving, type Call, type Methods, type Note, type Reply } from "./serve";

export class Crash extends Error {}

export interface Caller<M extends Methods> {
  call: <K extends keyof M & string>(method: K, ...parameters: Parameters<M[K]>) => Promise<Awaited<ReturnType<M[K]>>>;
}

/** One worker. It serves one job, since wasm memory is only given back when its worker ends. */
export class Remote<M extends Methods> implements Caller<M> {
  private readonly waiting = new Map<number, { resolve: (result: unknown) => void; reject: (error: Error) => void }>();
  onNote?: (text: string) => void;
  private calls = 0;
  private ending?: Error;

  /** The worker ends when `signal` aborts, and at a crash. */
  constructor(
    private readonly worker: Worker,
    signal: AbortSignal,
  ) {
    worker.onmessage = ({ data }: MessageEvent<Reply | Note>) => {
      if ("note" in data) {
        this.onNote?.(data.note);
        return;
      }
      if ("crashed" in data && data.crashed) this.end(new Crash(data.error));
      else if ("result" in data) this.waiting.get(data.id)?.resolve(data.result);
      else this.waiting.get(data.id)?.reject(new Failure(data.error, data.kind));
      this.waiting.delete(data.id);
    };
    worker.onerror = (event) => {
      event.preventDefault();
      this.end(new Crash(event.message));
    };
    const cancel = (): void => this.end(new Error("Cancelled."));
    if (signal.aborted) cancel();
    signal.addEventListener("abort", cancel);
  }

  call<K extends keyof M & string>(method: K, ...parameters: Parameters<M[K]>): Promise<Awaited<ReturnType<M[K]>>> {
    return new Promise((resolve, reject) => {
      if (this.ending) throw this.ending;
      const call: Call = { id: this.calls++, method, parameters };
      this.waiting.set(call.id, { resolve: resolve as (result: unknown) => void, reject });
      this.worker.postMessage(call, moving(parameters));
    });
  }

  get hasEnded(): boolean {
    return this.ending !== undefined;
  }

  /** Ends it as a crash would, so that whoever still calls it starts another. */
  retire(): void {
    this.end(new Crash("retired"));
  }

  private end(reason: Error): void {
    this.worker.terminate();
    this.ending ??= reason;
    for (const call of this.waiting.values()) call.reject(this.ending);
  }
}

/** A worker that is replaced if it crashes. The call that met the crash is made once more. */
export class Lasting<M extends Methods> implements Caller<M> {
  private current?: Promise<Remote<M>>;

  /** `start` brings a new worker to where the old one was. */
  constructor(private readonly start: () => Promise<Remote<M>>) {}

  ready(): Promise<Remote<M>> {
    return (this.current ??= this.start());
  }

  call<K extends keyof M & string>(method: K, ...parameters: Parameters<M[K]>): Promise<Awaited<ReturnType<M[K]>>> {
    const attempt = async (): Promise<Awaited<ReturnType<M[K]>>> => {
      const used = this.ready();
      const forget = (error: unknown, isLost: boolean): never => {
        if (isLost && this.current === used) this.current = undefined;
        throw error;
      };
      const remote = await used.catch((error: unknown) => forget(error, true));
      return remote.call(method, ...parameters).catch((error: unknown) => forget(error, error instanceof Crash));
    };
    return retryingCrash(attempt, attempt);
  }
}

export function retryingCrash<T>(first: () => Promise<T>, second: () => Promise<T>): Promise<T> {
  return first().catch((error: unknown) => {
    if (error instanceof Crash) return second();
    throw error;
  });
}
