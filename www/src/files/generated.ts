import type { Fix, FixStep, Goal, Quality, Quantization, TaskMetric } from "../engine/builds";
import type { Generated } from "../engine/scheduler";
import type { Summary } from "../viewer/store";
import { nameOf, sideOf, type Entry } from "./entries";
import { areSame, type Slots } from "./slots";

/** What led to a model: a search, and then the user's own changes. */
export interface History {
  goal?: Goal;
  fix?: Fix;
  /** The models before this one, and what was last changed to make this one. */
  earlier: FixStep[];
  change?: string;
}

/** How a model was made on this page. */
export interface Origin {
  history: History;
  summary: Quantization;
  calibration: Entry[];
}

export const qualityOf = ({ sqnr_db, task_scores }: Summary, metric: TaskMetric | undefined): Quality => ({
  sqnr_db,
  score: task_scores?.find((score) => score.metric === metric)?.quantized,
});

const samplesIn = ({ data }: Slots): Entry[] => data.filter(({ role }) => role === "data");

export function generatedName({ float }: Slots, suffix: string): string {
  return `${nameOf(sideOf(float)?.path ?? "model").replace(/\.onnx$/i, "")}_${suffix}.onnx`;
}

export function generatedFiles(
  slots: Slots,
  path: string,
  { blob, weights, summary }: Generated,
  history: History,
): Entry[] {
  const origin = { history, summary, calibration: samplesIn(slots) };
  const model: Entry = {
    path,
    blob,
    origin,
    role: "quantized",
    description: "ONNX model, quantized here",
    model: {
      format: "onnx",
      precision: "integer",
      is_record: false,
      tools: [],
      weight_bytes: summary.bytes,
      weights: [],
    },
  };
  return weights
    ? [
        model,
        {
          path: `${path}.data`,
          blob: weights,
          origin,
          role: "weights",
          description: "external weights",
          owners: [blob],
        },
      ]
    : [model];
}

/** The figures in it are of the data that the model was made from, so with other data there is none. */
export function historyOf(slots: Slots): History | undefined {
  const origin = sideOf(slots.quantized)?.origin;
  return origin && areSame(origin.calibration, samplesIn(slots)) ? origin.history : undefined;
}

export function runFile(device: string, blob: Blob): Entry {
  // A report names its dump, and should not hold a phone's serial number.
  const path = `${device.startsWith("adb") ? "adb" : device.replace(/\W+/g, "_")}_run.zip`;
  return { path, blob, role: "dump", description: "dump, from the bridge", isRun: true };
}
