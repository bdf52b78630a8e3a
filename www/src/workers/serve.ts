import type { ErrorKind } from "../engine/builds";
import { describe } from "../failure";

export type Methods = Record<string, (...parameters: never[]) => unknown>;

export interface Call {
  id: number;
  method: string;
  parameters: unknown[];
}

/** `crashed` means that the wasm module stopped without a message of its own. */
export type Reply = { id: number; result: unknown } | { id: number; error: string; kind?: ErrorKind; crashed: boolean };

/** What a worker says in the middle of a call. */
export interface Note {
  note: string;
}

export const note = (text: string): void => postMessage({ note: text } satisfies Note);

/** Bytes change hands, since copying a large model's scores would stall the main thread. */
export const moving = (values: unknown[]): StructuredSerializeOptions => ({
  transfer: values.flatMap((value) => (value instanceof Uint8Array ? [value.buffer] : [])),
});

/** The worker's side: answers a `Remote`'s calls. */
export function serve(methods: Methods): void {
  const answer = async ({ id, method, parameters }: Call): Promise<Reply> => {
    try {
      return { id, result: await methods[method]?.(...(parameters as never[])) };
    } catch (error) {
      const crashed = error instanceof WebAssembly.RuntimeError || error instanceof RangeError;
      return {
        id,
        error: describe(error),
        kind: (error as { kind?: ErrorKind } | undefined)?.kind,
        crashed,
      };
    }
  };
  addEventListener(
    "message",
    (event: MessageEvent<Call>) =>
      void answer(event.data).then((reply) => postMessage(reply, moving("result" in reply ? [reply.result] : []))),
  );
}
