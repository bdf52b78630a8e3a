// A repair's goal as it is typed, and what it means to the engine.
import type { Backend, Goal, TaskMetric, Technique, Tool } from "../engine/builds";

export interface TypedGoal {
  metric?: TaskMetric;
  /** These three may be empty. */
  target: string;
  maxSize: string;
  keep: string;
  backend: Backend;
  without: Technique[];
  tool: Tool;
}

export const TECHNIQUES: Record<Technique, [label: string, help: string]> = {
  float: ["Float tensors", "The most harmful layers may be left unquantized."],
  "16-bit": ["16 bits", "They may get 16-bit activations or weights."],
  "per-channel": ["Per-channel weights", "Each output channel may have its own scale."],
  equalization: ["Cross-layer equalization", "Factors may be moved between layers, to give channels like ranges."],
  "bias-correction": ["Bias correction", "The mean of a weight's error may be taken out through its bias."],
  "optimized-rounding": ["Optimized rounding", "Weights may be rounded so that their errors cancel on this data."],
  "smaller-mask": ["A smaller mask constant", "The constant that masks a softmax may be cut to what is needed."],
  "int8-to-uint8": ["uint8 in place of int8", "The same values may be stored as uint8, if x86 would saturate on int8."],
};
export const BACKENDS: Record<Backend, string> = {
  any: "Any",
  "onnxruntime-cpu": "onnxruntime, CPU",
  xnnpack: "XNNPACK",
  nnapi: "NNAPI",
  tensorrt: "TensorRT",
  "qnn-htp": "Qualcomm HTP",
  "ethos-u": "Arm Ethos-U",
  "edge-tpu": "Edge TPU",
};
export const TOOLS: Record<Tool, string> = {
  quantscope: "A repaired model",
  onnxruntime: "Settings for onnxruntime",
  aimet: "Encodings for AIMET",
  executorch: "A skip list for ExecuTorch",
  tflite: "A skip list for TFLite",
  one: "An mpq file for ONE",
};

export const usualGoal = (tool: Tool): TypedGoal => ({
  target: "",
  maxSize: "",
  keep: "",
  backend: "any",
  without: [],
  tool,
});

/** `undefined` if it is empty. */
function numberIn(text: string, label: string, takesPercent = false): number | undefined {
  const typed = text.trim();
  const isPercent = takesPercent && /.%$/.test(typed);
  const value = isPercent ? Number(typed.slice(0, -1)) / 100 : Number(typed);
  if (!Number.isFinite(value)) throw new Error(`${label} must be a number, and not "${typed}".`);
  return typed ? value : undefined;
}

/** It throws for a field that cannot be read. */
export function goalOf({ metric, target, maxSize, keep, backend, without, tool }: TypedGoal): Goal {
  const [aim, percent] = [numberIn(target, "The target", Boolean(metric)), numberIn(keep, "The share to keep")];
  if (percent !== undefined && (percent < 0 || percent > 100))
    throw new Error("The share to keep must be from 0 to 100%.");
  return {
    metric: aim === undefined ? undefined : metric,
    target: aim,
    max_size: tool === "quantscope" ? numberIn(maxSize, "The largest size") : undefined,
    keep: percent === undefined ? undefined : percent / 100,
    backend,
    without,
    tool,
  };
}

/** Like `30 dB`, or nothing. */
export const targetWords = ({ metric, target }: TypedGoal): string =>
  target.trim() && `${target.trim()} ${metric ?? "dB"}`;

export function goalWords(goal: TypedGoal): string {
  const { maxSize, backend, without, tool } = goal;
  const parts = [
    targetWords(goal) || "Best",
    tool === "quantscope" ? maxSize.trim() && `up to ${maxSize.trim()} MB` : TOOLS[tool],
    backend !== "any" && `for ${BACKENDS[backend]}`,
    without.length > 0 && `without ${without.join(", ")}`,
  ];
  return parts.filter(Boolean).join("; ");
}
