// Every setting: its label, its line of help, and how it is typed.
import type {
  Arithmetic,
  Calibration,
  ChannelOrder,
  DataOptions,
  Fusion,
  ImageLayout,
  ImageOptions,
  Interpolation,
  Placement,
  Preset,
  Recipe,
  Rounding,
  Sampling,
  Scheme,
  TaskKind,
  Teacher,
  TextOptions,
  Tuning,
} from "../engine/builds";
import { has, isMedia } from "../files/entries";
import type { Slots } from "../files/slots";

/** A record is a choice, whose first option is the default. */
export type Kind =
  "count" | "index" | "number" | "numbers" | "size" | "text" | "list" | "check" | Record<string, string>;

export type Key =
  | `options.${keyof DataOptions}`
  | `images.${keyof ImageOptions}`
  | `text.${keyof TextOptions}`
  | `recipe.${keyof Recipe}`
  | `tuning.${keyof Tuning}`
  | "diagnose.samples";

export interface Field {
  key: Key;
  label: string;
  help: string;
  kind: Kind;
  placeholder?: string;
  /** Whether it applies to these files. One that has a value is shown anyway. */
  applies?: (slots: Slots) => boolean;
}

export const SCHEMES: Record<Scheme, string> = {
  "8a8w": "8a8w",
  "8a4w": "8a4w",
  "16a8w": "16a8w",
  "16a16w": "16a16w",
  "16a4w": "16a4w",
  fp16: "fp16",
  int8: "int8, symmetric",
  w8: "int8, weights only",
  w4: "int4 in blocks, weights only",
  dynamic: "int8, dynamic",
  float: "float",
};
const TASKS: Record<TaskKind, string> = {
  auto: "Automatic",
  classification: "Classification",
  qa: "Question answering",
  embedding: "Embedding",
  "language-model": "Language model",
  detection: "Detection",
  segmentation: "Segmentation",
  speech: "Speech recognition",
  none: "None",
};
const ARITHMETICS: Record<Arithmetic, string> = {
  auto: "Usual for the format",
  integer: "Integer, as LiteRT",
  float: "Simulated, as visq",
};
const PRESETS: Record<Preset | "", string> = { "": "None", imagenet: "ImageNet", yolo: "YOLO" };
const INTERPOLATIONS: Record<Interpolation, string> = { bilinear: "Bilinear", bicubic: "Bicubic", nearest: "Nearest" };
const CHANNELS: Record<ChannelOrder, string> = { rgb: "RGB", bgr: "BGR" };
const LAYOUTS: Record<ImageLayout | "", string> = { "": "As the model's", nchw: "NCHW", nhwc: "NHWC" };
const PLACEMENTS: Record<Placement, string> = {
  auto: "Automatic",
  "every-tensor": "Every tensor (NPU)",
  inputs: "Conv and MatMul inputs (CPU)",
};
const CALIBRATIONS: Record<Calibration, string> = {
  "min-max": "Min-max",
  "moving-average": "Moving average",
  percentile: "Percentile",
  mse: "MSE",
};
const ROUNDINGS: Record<Rounding, string> = { auto: "Automatic", nearest: "Nearest", optimized: "Optimized" };
const TEACHERS: Record<Teacher, string> = { auto: "Automatic", labels: "The labels", float: "The float model" };
const SPLITS: Record<Sampling, string> = { shuffled: "Shuffled", first: "The first" };
const FUSIONS: Record<Fusion, string> = { activations: "Any activation", clamps: "Relu and Clip only" };

const hasImages = ({ data }: Slots): boolean => data.some(({ medium }) => medium === "image");
const hasTexts = ({ data }: Slots): boolean =>
  !data.some(isMedia) &&
  (has(data, "tokenizer") || (data.length > 0 && data.every(({ medium }) => medium === "table" || medium === "text")));
const hasArrays = (slots: Slots): boolean => slots.data.length > 0 && !slots.data.some(isMedia) && !hasTexts(slots);
const isLite = ({ float, quantized }: Slots): boolean =>
  [...float, ...quantized].some(({ model }) => model?.format === "lite");

const field = (key: Key, label: string, kind: Kind, help: string, more?: Partial<Field>): Field => ({
  key,
  label,
  kind,
  help,
  ...more,
});

export const DATA_FIELDS = [
  field("options.samples", "Samples", "count", "Use only the first so many.", { placeholder: "all" }),
  field("diagnose.samples", "Samples for harm", "count", "Harm is measured on so many of those.", {
    placeholder: "16",
  }),
  field("options.task", "Task", TASKS, "The accuracy that the verdict goes by."),
  field(
    "options.outputs",
    "Judged outputs",
    "list",
    "Only these count for the verdict. * matches anything; put ; between several.",
    {
      placeholder: "all but caches",
    },
  ),
  field("options.confidence", "Box confidence", "number", "A detector's box counts from this score on.", {
    placeholder: "0.25; DETR 0.5",
    applies: (slots) => hasArrays(slots) || hasImages(slots),
  }),
  field(
    "options.shapes",
    "Input shape",
    "list",
    "For raw files and random inputs. One size may be -1. Put ; between several.",
    {
      placeholder: "name=1,3,224,224",
      applies: (slots) => !slots.data.some(isMedia) && !hasTexts(slots),
    },
  ),
  field("options.dtypes", "Data type", "list", "What raw files hold, like float16 or ids=int32.", {
    placeholder: "the model's",
    applies: hasArrays,
  }),
  field(
    "options.inputs",
    "Files by input",
    "list",
    "Which file or folder feeds which input, if their names do not say.",
    {
      placeholder: "ids=a.npy; mask=b.npy",
      applies: (slots) => hasArrays(slots) && slots.data.length > 1,
    },
  ),
  field("images.layout", "Layout", LAYOUTS, "Where arrays have their channels, or where the model wants an image's.", {
    applies: (slots) => hasArrays(slots) || hasImages(slots),
  }),
  field("options.whole", "Feed arrays whole", "check", "Do not split them into samples along their first axis.", {
    applies: hasArrays,
  }),
  field("options.arithmetic", "Arithmetic", ARITHMETICS, "How a TFLite or Circle model computes.", { applies: isLite }),
  field("options.signature", "Signature", "text", "Which of a TFLite model's signatures is run.", {
    placeholder: "serving_default",
    applies: isLite,
  }),
];

export const IMAGE_FIELDS = [
  field(
    "images.preset",
    "Preset",
    PRESETS,
    "ImageNet resizes to 256, crops 224, and sets the mean and std. YOLO letterboxes.",
  ),
  field("images.mean", "Mean", "numbers", "Subtracted from the pixels: one number, or one for each channel."),
  field("images.std", "Std", "numbers", "The pixels are then divided by it."),
  field("images.pixel_max", "Pixel scale", "number", "The value of white, before the mean is subtracted.", {
    placeholder: "1 or 255",
  }),
  field("images.resize", "Resize", "size", "The shorter side, or HEIGHTxWIDTH.", { placeholder: "the model's size" }),
  field("images.crop", "Centre crop", "size", "The side, or HEIGHTxWIDTH.", { placeholder: "the model's size" }),
  field("images.letterbox", "Letterbox", "check", "Keep the image's shape, and fill the rest with grey."),
  field("images.interpolation", "Interpolation", INTERPOLATIONS, "The filter for resizing."),
  field("images.channels", "Channel order", CHANNELS, "The order that the model was trained on."),
].map((one) => ({ ...one, applies: hasImages }));

export const TEXT_FIELDS = [
  field("text.columns", "Text columns", "list", "One, or two with ; between for a pair of texts.", {
    placeholder: "usual names",
    applies: hasTexts,
  }),
  field("text.label_column", "Label column", "text", "The column of labels or answers.", {
    placeholder: "usual names",
    applies: ({ data }) => data.some(({ medium, role }) => medium === "table" || role === "labels"),
  }),
  field("text.length", "Sequence length", "count", "Cut or pad every sample to so many tokens.", {
    placeholder: "the model's",
    applies: hasTexts,
  }),
  field("text.overlap", "Window overlap", "index", "Tokens that the windows of a long passage share.", {
    placeholder: "128",
    applies: hasTexts,
  }),
];

export const RECIPE_FIELDS = [
  field("recipe.scheme", "Scheme", SCHEMES, "The bits of activations (a) and of weights (w)."),
  field(
    "recipe.placement",
    "Quantizer placement",
    PLACEMENTS,
    "Automatic is the inputs for a model with attention, and else every tensor.",
  ),
  field(
    "recipe.rounding",
    "Rounding",
    ROUNDINGS,
    "Optimized rounding learns from the data. It is automatic for 4-bit weights.",
  ),
  field("recipe.calibration", "Calibration method", CALIBRATIONS, "How the range of each activation is found."),
  field("recipe.calibration_samples", "Calibration samples", "count", "The other samples give the scores.", {
    placeholder: "3 in 4",
  }),
  field("recipe.per_tensor", "Per-tensor weights", "check", "One scale for each weight, and not one for each channel."),
];

export const MORE_RECIPE_FIELDS = [
  field("recipe.split", "Calibration split", SPLITS, "How the calibration samples are chosen."),
  field("recipe.percentile", "Percentile", "number", "For calibration by percentile.", { placeholder: "99.99" }),
  field("recipe.block_size", "Block size", "count", "So many 4-bit weights share a scale.", { placeholder: "32" }),
  field("recipe.zero_points", "Zero points for blocks", "check", "Each of those blocks gets one."),
  field("recipe.matmul_nbits", "MatMulNBits", "check", "Write those blocks as onnxruntime's own operator."),
  field("recipe.narrow_range", "Narrow range", "check", "4-bit weights go from -7, and not from -8."),
  field("recipe.max_size", "Size to fill, MB", "number", "The most harmful 4-bit weights get 8 bits, up to this size."),
  field("recipe.fuse", "Fuse activations", FUSIONS, "These get no quantizer between them and the layer before."),
  field("recipe.mask_size", "Mask constant", "number", "Cut the constant that masks a softmax to this size.", {
    placeholder: "as it is",
  }),
  field("recipe.pin_dims", "Fixed dimensions", "list", "Give dynamic sizes a value.", {
    placeholder: "batch=1; length=128",
  }),
  field("recipe.pin_inputs", "Constant inputs", "list", "Turn inputs into constants.", {
    placeholder: "use_cache=false",
  }),
  field("recipe.float_embeddings", "Embeddings in float", "check", "Leave embedding tables unquantized."),
  field(
    "recipe.quantize_all",
    "Quantize masks too",
    "check",
    "And outputs that join unlike ranges. They are otherwise left in float.",
  ),
  field("recipe.headroom", "Headroom", "check", "Widen the ranges for samples that go further than those seen."),
  field(
    "recipe.equalize",
    "Cross-layer equalization",
    "check",
    "Give channels like ranges, by moving factors between layers.",
  ),
  field(
    "recipe.correct_bias",
    "Bias correction",
    "check",
    "Take the mean of each weight's error out through its bias.",
  ),
  field(
    "recipe.int8_to_uint8",
    "Store int8 as uint8",
    "check",
    "The same values, which do not saturate on x86 without VNNI.",
  ),
];

export const TUNING_FIELDS = [
  field("tuning.learn_from", "Learn from", TEACHERS, "Automatic is the labels, if the data has them."),
  field("tuning.epochs", "Epochs", "count", "The best one on held-out samples is kept.", { placeholder: "3" }),
  field("tuning.learning_rate", "Learning rate", "number", "AdamW's, at its peak.", { placeholder: "0.00005" }),
  field("tuning.batch_size", "Batch size", "count", "In samples.", { placeholder: "16" }),
];

export const MORE_TUNING_FIELDS = [
  field("tuning.accumulation", "Gradient accumulation", "count", "So many batches make one step.", {
    placeholder: "1",
  }),
  field("tuning.warmup_steps", "Warm-up steps", "index", "The rate rises from zero over these.", {
    placeholder: "1 in 10",
  }),
  field("tuning.decay_power", "Power of the decay", "number", "1 is linear, and 0 keeps the rate.", {
    placeholder: "1",
  }),
  field("tuning.weight_decay", "Weight decay", "number", "Biases and norms have none.", { placeholder: "0.01" }),
  field("tuning.max_grad_norm", "Gradient clipping", "number", "The largest norm. 0 clips nothing.", {
    placeholder: "1",
  }),
  field("tuning.train", "Layers to train", "list", "Names of nodes or weights, patterns or op:Gemm, with ; between.", {
    placeholder: "all",
  }),
  field("tuning.freeze", "Layers to freeze", "list", "These are not trained."),
  field("tuning.fixed_scales", "Fixed scales", "check", "Do not learn the quantizers' scales."),
  field("tuning.no_shuffle", "In order", "check", "Do not shuffle the samples."),
  field("tuning.seed", "Seed", "index", "Of the shuffle.", { placeholder: "0" }),
];

export const OPTION_FIELDS = [...DATA_FIELDS, ...IMAGE_FIELDS, ...TEXT_FIELDS];
export const ALL_RECIPE_FIELDS = [...RECIPE_FIELDS, ...MORE_RECIPE_FIELDS];
