import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Calibration, DataOptions, Fusion, Placement, Recipe, Sampling, Scheme } from "../engine/builds";
import { counted } from "../numbers";
import { Check, Choice, Count, Options, Text, type Values } from "./fields";

export const SCHEMES: Record<Scheme, string> = {
  "8a8w": "8a8w",
  "16a8w": "16a8w",
  "16a16w": "16a16w",
  "16a4w": "16a4w",
  fp16: "fp16",
  int8: "int8, symmetric",
  w8: "int8, weights only",
  w4: "int4 in blocks, weights only",
  float: "float",
};
const PLACEMENTS: Record<Placement, string> = {
  auto: "Automatic",
  "every-tensor": "Every tensor (NPU)",
  inputs: "Conv and MatMul inputs (CPU)",
};
const CALIBRATIONS: Record<Calibration, string> = {
  "min-max": "Min-max",
  "moving-average": "Moving average",
  percentile: "Percentile",
  mse: "Least squared error",
};
const SPLITS: Record<Sampling, string> = { shuffled: "Shuffled", first: "The first" };
const FUSIONS: Record<Fusion, string> = { activations: "Any activation", clamps: "Relu and Clip only" };

/** There is always an empty row to add to. */
function Overrides({ overrides = [] }: Pick<Recipe, "overrides">): VNode {
  const [count, setCount] = useState(overrides.length + 1);
  const row = (index: number): VNode => (
    <div key={index} class="rule">
      <input
        name="nodes"
        aria-label={`Nodes of override ${index + 1}`}
        placeholder="A node's name, a pattern like *layer.0*, or op:Softmax"
        defaultValue={overrides[index]?.nodes}
        onInput={() => setCount(Math.max(count, index + 2))}
      />
      <Options
        name="nodes_scheme"
        aria-label={`Scheme of override ${index + 1}`}
        options={SCHEMES}
        value={overrides[index]?.scheme ?? "float"}
      />
    </div>
  );
  return <>{Array.from({ length: count }, (_, index) => row(index))}</>;
}

export function RecipeFields({ recipe }: { recipe: Recipe }): VNode {
  const [isOpen, setOpen] = useState(
    [recipe.overrides, recipe.layers, recipe.pin_dims, recipe.pin_inputs].some((list) => list?.length),
  );
  return (
    <>
      <Choice label="Scheme" name="scheme" options={SCHEMES} value={recipe.scheme} />
      <Choice
        label="Quantizers"
        name="placement"
        title="Automatic is the inputs for a model with attention, and else every tensor"
        options={PLACEMENTS}
        value={recipe.placement}
      />
      <Choice label="Calibration method" name="calibration" options={CALIBRATIONS} value={recipe.calibration} />
      <Count
        label="Calibrate on"
        name="calibration_samples"
        title="So many samples. The others give the scores."
        placeholder={recipe.split === "first" ? "all" : "3 in 4"}
        value={recipe.calibration_samples}
      />
      <Choice label="Split" name="split" title="How those are chosen" options={SPLITS} value={recipe.split} />
      <Check label="Weights per tensor" name="per_tensor" value={recipe.per_tensor} />
      <Check label="Embeddings in float" name="float_embeddings" value={recipe.float_embeddings} />
      <details open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
        <summary>Overrides, pins and more</summary>
        <div class="more">
          <Overrides overrides={recipe.overrides} />
          <Text
            label="Pin sizes"
            name="pin_dims"
            placeholder="batch=1; length=128"
            value={recipe.pin_dims?.join("; ")}
          />
          <Text
            label="Pin inputs"
            name="pin_inputs"
            placeholder="use_cache=false"
            value={recipe.pin_inputs?.join("; ")}
          />
          <Choice label="Fuse layers with" name="fuse" options={FUSIONS} value={recipe.fuse} />
          <Count label="Percentile" name="percentile" step="any" value={recipe.percentile} />
          <Count label="Block size" name="block_size" value={recipe.block_size} />
          <Count
            label="Mask constant's size"
            name="mask_size"
            step="any"
            placeholder="as it is"
            value={recipe.mask_size}
          />
          <Check label="Quantize masks and unlike outputs" name="quantize_all" value={recipe.quantize_all} />
          <Check label="Headroom" name="headroom" value={recipe.headroom} />
          <Check label="Equalize channels" name="equalize" value={recipe.equalize} />
          <Check label="Correct biases" name="correct_bias" value={recipe.correct_bias} />
          {Boolean(recipe.layers?.length) && (
            <Check
              label={`Keep the choices for ${counted(recipe.layers?.length ?? 0, "layer")}`}
              name="layers"
              value={true}
            />
          )}
        </div>
      </details>
    </>
  );
}

export function readRecipe(values: Values, old: Recipe, { images, text, task }: DataOptions): Recipe {
  const schemes = values.all("nodes_scheme") as Scheme[];
  return {
    ...old,
    scheme: values.choice("scheme", SCHEMES),
    placement: values.choice("placement", PLACEMENTS),
    calibration: values.choice("calibration", CALIBRATIONS),
    fuse: values.choice("fuse", FUSIONS),
    calibration_samples: values.number("calibration_samples"),
    split: values.choice("split", SPLITS),
    percentile: values.number("percentile") ?? old.percentile,
    block_size: values.number("block_size") ?? old.block_size,
    per_tensor: values.has("per_tensor"),
    float_embeddings: values.has("float_embeddings"),
    mask_size: values.number("mask_size"),
    quantize_all: values.has("quantize_all"),
    headroom: values.has("headroom"),
    equalize: values.has("equalize"),
    correct_bias: values.has("correct_bias"),
    layers: values.has("layers") ? old.layers : [],
    overrides: values
      .all("nodes")
      .map((nodes, index) => ({ nodes, scheme: schemes[index] ?? "float" }))
      .filter(({ nodes }) => nodes),
    pin_dims: values.list("pin_dims") ?? [],
    pin_inputs: values.list("pin_inputs") ?? [],
    images,
    text,
    task,
  };
}
