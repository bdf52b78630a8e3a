import { start, type Compiled, type DataOptions, type FileRole, type Identified, type Job, type NamedBlob } from "./builds";

export interface Task {
  files: NamedBlob[];
  roles: FileRole[];
  options: DataOptions;
}

let prepared: Job | undefined;

function job(): Job {
  if (!prepared) throw new Error("The worker has no job.");
  return prepared;
}

const methods = {
  async identify(compiled: Compiled, files: NamedBlob[]): Promise<Identified[]> {
    return (await start(compiled)).identify(files);
  },
  /** Returns the number of samples. */
  async prepare(compiled: Compiled, { files, roles, options }: Task): Promise<number> {
    const api = await start(compiled);
    prepared = new api.Job(files, roles, options);
    return prepared.samples();
  },
  measure: (sample: number): unknown => job().measure(sample),
  add: (sample: number, scores: unknown): void => job().add(sample, scores),
  scene: (): unknown => job().scene(),
  report: (): string => job().report(),
};

export type Methods = typeof methods;

export interface Call {
  id: number;
  method: keyof Methods;
  parameters: unknown[];
}

/** `crashed` means that the engine stopped without a message of its own. */
export type Reply = { id: number; result: unknown } | { id: number; error: string; crashed: boolean };

async function answer({ id, method, parameters }: Call): Promise<Reply> {
  try {
    return { id, result: await (methods[method] as (...parameters: unknown[]) => unknown)(...parameters) };
  } catch (error) {
    const crashed = error instanceof WebAssembly.RuntimeError || error instanceof RangeError;
    return { id, error: error instanceof Error ? error.message : String(error), crashed };
  }
}

addEventListener("message", (event: MessageEvent<Call>) => {
  void answer(event.data).then((reply) => postMessage(reply));
});
