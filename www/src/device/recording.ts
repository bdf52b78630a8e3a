// The engine's side of a run on onnxruntime-web. It is part of the engine's worker.
import { engine, type DeviceRun, type RequestSettings, type RuntimeTensor } from "../engine/builds";
import type { Task } from "../engine/worker";
import type { Subject, Summary } from "./worker";

let started: DeviceRun | undefined;
const parts: Uint8Array<ArrayBuffer>[] = [];
/** A browser moves large blobs to disk. */
const blobs: Blob[] = [];

function run(): DeviceRun {
  if (!started) throw new Error("No run has started.");
  return started;
}

export const recording = {
  startRun({ files, roles }: Task, settings: RequestSettings): Subject & { samples: number } {
    started = new engine.DeviceRun(new engine.Inputs(files, roles), JSON.stringify(settings), parts);
    return { name: started.name(), hasNarrowFloats: started.hasNarrowFloats(), samples: started.samples() };
  },
  runModel: (isTapped: boolean): Uint8Array => run().model(isTapped),
  runInputs: (sample: number): RuntimeTensor[] => run().inputs(sample),
  record(sample: number, plain: RuntimeTensor[], tapped: RuntimeTensor[] | undefined): void {
    run().record(sample, plain, tapped);
    blobs.push(new Blob(parts.splice(0)));
  },
  finishRun({ device, declining, warnings }: Summary): Blob {
    run().finish(device, declining, warnings);
    return new Blob([...blobs, ...parts]);
  },
};
