import { recording } from "../device/recording";
import { note, serve } from "../workers/serve";
import { engine, startDecoders, startEngine } from "./builds";
import type {
  Closeup,
  Continuation,
  DataOptions,
  FileRole,
  Identified,
  Inputs,
  Inspection,
  Job,
  NamedContent,
  Operation,
  Outcome,
  Pass,
  Recipe,
  RequestSettings,
  Side,
  Spot,
  Thumbnail,
} from "./builds";

export interface Task {
  files: NamedContent[];
  roles: FileRole[];
}

/** What may be large is a blob, which passes through the main thread without being copied. */
export type Finished = Omit<Outcome, "report" | "model"> & { report: Blob; model?: Blob };

/** The loss so far, as SVG, and what a training can resume from. */
export interface EpochEnd {
  plot?: string;
  checkpoint?: Blob;
}

export type ShownCloseup = Omit<Closeup, "pictures"> & { pictures: [string, ImageData][] };

let prepared: Job | undefined;

function job(): Job {
  if (!prepared) throw new Error("The worker has no job.");
  return prepared;
}

function pictureOf({ width, height, pixels }: Thumbnail): ImageData {
  const picture = new ImageData(width, height);
  picture.data.fill(255);
  pixels.forEach((level, at) => (picture.data[at + Math.floor(at / 3)] = level));
  return picture;
}

const inputsOf = ({ files, roles }: Task): Inputs => new engine.Inputs(files, roles);

const methods = {
  ...recording,
  async start(module: WebAssembly.Module, decoders?: WebAssembly.Module): Promise<void> {
    await startEngine(module);
    if (decoders) await startDecoders(decoders);
  },
  identify: (files: NamedContent[]): Identified[] => engine.identify(files),
  unpack: (file: NamedContent): { path: string; blob: Blob }[] =>
    engine.unpack(file).map(([path, bytes]) => ({ path, blob: new Blob([bytes]) })),
  readRecipe: (task: Task): Recipe => inputsOf(task).recipe(),
  readReport: (task: Task): Blob => new Blob([inputsOf(task).savedReport()]),
  visq(task: Task, options: DataOptions): { json: Blob; visq: ReturnType<Inputs["visq"]>[1] } {
    const [report, visq] = inputsOf(task).visq(options);
    return { json: new Blob([report]), visq };
  },
  prepare(task: Task, operation: Operation, settings: RequestSettings): void {
    prepared = new engine.Job(inputsOf(task), JSON.stringify(operation), JSON.stringify(settings), () =>
      note("Pairing layers"),
    );
  },
  outline: (): Blob => new Blob([job().outline()]),
  provisional(): Blob | undefined {
    const report = job().provisional();
    return report ? new Blob([report]) : undefined;
  },
  continueWith: (operation: Operation): void => job().continueWith(JSON.stringify(operation)),
  proceed(): { pass: Pass } | { compared: Blob } | { epoch: EpochEnd } | { done: Finished } {
    const next = job().proceed();
    if ("pass" in next) return next;
    if ("compared" in next) return { compared: new Blob([next.compared]) };
    if ("epoch" in next) {
      const { plot, checkpoint } = next.epoch;
      return { epoch: { plot, checkpoint: checkpoint && new Blob([checkpoint]) } };
    }
    const { report = "", model } = next.done;
    return { done: { ...next.done, report: new Blob([report]), model: model && new Blob([model]) } };
  },
  begin: ({ request }: Pass): void => job().begin(request),
  measure: (index: number): Uint8Array => job().measure(index),
  add: (index: number, result: Uint8Array): void => job().add(index, result),
  inspect: (spot: Spot): Inspection => job().inspect(spot),
  preview(sample: number, row: number): ImageData | string {
    const { image, text = "" } = job().preview(sample, row);
    return image ? pictureOf(image) : text;
  },
  closeup(sample: number, row: number): ShownCloseup {
    const closeup = job().closeup(sample, row);
    return { ...closeup, pictures: closeup.pictures.map(([title, image]) => [title, pictureOf(image)]) };
  },
  continuation: (sample: number, row: number, side: Side, ids: number[]): Continuation =>
    job().continuation(sample, row, side, Uint32Array.from(ids)),
  reproducer: (report: string, finding: number): Blob => new Blob([job().reproducer(report, finding)]),
  exportSides: (spot: Spot): Blob[] =>
    job()
      .exportSides(spot)
      .map((bytes) => new Blob([bytes])),
};

export type Methods = typeof methods;

serve(methods);
