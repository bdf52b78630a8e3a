import type { Fix, FixStep, Quality, Quantization, TaskMetric } from "../engine/builds";
import type { Generated } from "../engine/scheduler";
import type { Summary } from "../viewer/store";
import { nameOf, sideOf, type Entry } from "./entries";
import { areSame, type Slots } from "./slots";

/** What led to a model: a search, and then the user's own changes. */
export interface History {
  fix?: Fix;
  /** The models before this one, and what was last changed to make this one. */
  earlier: FixStep[];
  change?: string;
}

/** What a model comes from. */
export interface Lineage {
  history: History;
  /** The model that was repaired or edited to make it. */
  own?: Entry[];
  /** The model before the last change to a layer. */
  before?: Entry[];
  /** What it was calibrated on, if not the data that is in the slot. */
  data?: Entry[];
}

/** How a model was made on this page. */
export interface Origin extends Lineage {
  summary: Quantization;
  /** The samples that the figures in its history are of. */
  scored: Entry[];
}

/** The user's own quantized model, also while a repair of it is in the slot. */
export const ownModel = ({ quantized }: Slots): Entry[] => sideOf(quantized)?.origin?.own ?? quantized;

export const qualityOf = ({ sqnr_db, task_scores }: Summary, metric: TaskMetric | undefined): Quality => ({
  sqnr_db,
  score: task_scores?.find((score) => score.metric === metric)?.quantized,
});

const samplesIn = ({ data }: Slots): Entry[] => data.filter(({ role }) => role === "data");

/** An edited model keeps the format of `source`. */
export function generatedName({ float }: Slots, suffix: string, source: Entry[]): string {
  const stem = nameOf(sideOf(float)?.path ?? "model").replace(/\.(onnx|ort|tflite)$/i, "");
  return `${stem}_${suffix}.${sideOf(source)?.model?.format === "lite" ? "tflite" : "onnx"}`;
}

export function generatedFiles(
  slots: Slots,
  path: string,
  { blob, weights, summary }: Generated,
  lineage: Lineage,
): Entry[] {
  const origin = { ...lineage, data: lineage.data ?? slots.data, summary, scored: samplesIn(slots) };
  const isLite = path.endsWith(".tflite");
  const model: Entry = {
    path,
    blob,
    origin,
    role: "quantized",
    description: `${isLite ? "TFLite" : "ONNX"} model, ${lineage.own ? "repaired" : "quantized"} here`,
    model: {
      format: isLite ? "lite" : "onnx",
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

/** With other data than its figures are of, there is none. */
export function historyOf(slots: Slots): History | undefined {
  const origin = sideOf(slots.quantized)?.origin;
  return origin && areSame(origin.scored, samplesIn(slots)) ? origin.history : undefined;
}

export function runFile(device: string, blob: Blob): Entry {
  // A report names its dump, and should not hold a phone's serial number.
  const path = `${device.startsWith("adb") ? "adb" : device.replace(/\W+/g, "_")}_run.zip`;
  return { path, blob, role: "dump", description: "dump, from a device", isRun: true };
}
