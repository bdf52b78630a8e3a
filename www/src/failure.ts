import type { ErrorKind } from "./engine/builds";

/** An error from the engine, in a worker or on the bridge. */
export class Failure extends Error {
  constructor(
    message: string,
    readonly kind?: ErrorKind,
  ) {
    super(message);
  }
}

export const kindOf = (error: unknown): ErrorKind | undefined => (error instanceof Failure ? error.kind : undefined);

export const describe = (error: unknown): string => (error instanceof Error ? error.message : String(error));
