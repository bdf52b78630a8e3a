import { start, type Api, type Compiled } from "./builds";
import type { DataOptions, FileRole, Given, Identified, Job, NamedBlob, Recipe, Work } from "./builds";

export interface Task {
  files: NamedBlob[];
  roles: FileRole[];
  options?: DataOptions;
}

let prepared: Job | undefined;

function job(): Job {
  if (!prepared) throw new Error("The worker has no job.");
  return prepared;
}

const given = (api: Api, { files, roles, options }: Task): Given => new api.Given(files, roles, options);

const methods = {
  async identify(compiled: Compiled, files: NamedBlob[]): Promise<Identified[]> {
    return (await start(compiled)).identify(files);
  },
  async readRecipe(compiled: Compiled, task: Task): Promise<Recipe> {
    return given(await start(compiled), task).recipe();
  },
  async visq(compiled: Compiled, task: Task): Promise<ReturnType<Given["visq"]>> {
    return given(await start(compiled), task).visq();
  },
  async prepare(compiled: Compiled, task: Task, work: Work): Promise<void> {
    const api = await start(compiled);
    prepared = new api.Job(given(api, task), work);
  },
  diagnose: (report: string): void => job().diagnose(report),
  proceed: (): ReturnType<Job["proceed"]> => job().proceed(),
  begin: (order: unknown): void => job().begin(order),
  measure: (index: number): Uint8Array => job().measure(index),
  add: (index: number, outcome: Uint8Array): void => job().add(index, outcome),
  scene: (): unknown => job().scene(),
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
