import { start, type Api, type Compiled } from "./builds";
import type { DataOptions, FileRole, Given, Identified, Job, NamedBlob, Quantization, QuantizeJob, Recipe } from "./builds";

export interface Task {
  files: NamedBlob[];
  roles: FileRole[];
  options?: DataOptions;
}

/** A worker has one of the two. */
const jobs: { compare?: Job; quantize?: QuantizeJob } = {};

function existing<T>(job: T | undefined): T {
  if (!job) throw new Error("The worker has no such job.");
  return job;
}

const job = (): Job | QuantizeJob => existing(jobs.compare ?? jobs.quantize);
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
  /** Returns the number of samples. */
  async prepareToCompare(compiled: Compiled, task: Task, made: Quantization | undefined): Promise<number> {
    const api = await start(compiled);
    return (jobs.compare = new api.Job(given(api, task), made)).samples();
  },
  /** Returns the number of samples. */
  async prepareToQuantize(compiled: Compiled, task: Task, recipe: Recipe): Promise<number> {
    const api = await start(compiled);
    return (jobs.quantize = new api.QuantizeJob(given(api, task), recipe)).samples();
  },
  measure: (sample: number): unknown => job().measure(sample),
  add: (sample: number, result: unknown): void => job().add(sample, result),
  scene: (): unknown => existing(jobs.compare).scene(),
  report: (): string => existing(jobs.compare).report(),
  model(): { blob: Blob; summary: Quantization } {
    const [bytes, summary] = existing(jobs.quantize).finish();
    return { blob: new Blob([bytes]), summary };
  },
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
