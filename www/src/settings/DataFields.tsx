import type { VNode } from "preact";
import type {
  Arithmetic,
  ChannelOrder,
  DataOptions,
  ImageLayout,
  ImageOptions,
  Interpolation,
  Preset,
  TaskKind,
  TextOptions,
} from "../engine/builds";
import { Check, Choice, Count, Text, type Values } from "./fields";

const TASKS: Record<TaskKind, string> = {
  auto: "Automatic",
  classification: "Classification",
  qa: "Question answering",
  embedding: "Embedding",
  none: "None",
};
const ARITHMETICS: Record<Arithmetic, string> = {
  auto: "As is usual for the format",
  integer: "Integer, as LiteRT",
  float: "Simulated, as visq",
};
const PRESETS: Record<Preset | "", string> = { "": "None", imagenet: "ImageNet" };
const INTERPOLATIONS: Record<Interpolation, string> = { bilinear: "Bilinear", bicubic: "Bicubic", nearest: "Nearest" };
const CHANNELS: Record<ChannelOrder, string> = { rgb: "RGB", bgr: "BGR" };
const LAYOUTS: Record<ImageLayout | "", string> = { "": "As the model shows", nchw: "NCHW", nhwc: "NHWC" };
const SIZE = String.raw`\s*\d{1,6}(\s*x\s*\d{1,6})?\s*`;
const NUMBER = String.raw`\s*-?(\d+\.?\d*|\.\d+)\s*`;
const NUMBERS = `${NUMBER}(,${NUMBER})*`;

export function SampleFields({
  options,
  hasLiteModel,
  hasArrays,
}: {
  options: DataOptions;
  hasLiteModel: boolean;
  hasArrays: boolean;
}): VNode {
  return (
    <>
      <Count label="Samples" name="samples" placeholder="all" value={options.samples} />
      <Text
        label="Shape"
        name="shapes"
        title="For raw files and random inputs. Separate several with semicolons. One size may be -1."
        placeholder="name=1,3,224,224"
        value={options.shapes.join("; ")}
      />
      {hasArrays && (
        <>
          <Text
            label="Type"
            name="dtypes"
            class="short"
            title="What raw files hold, like float16 or ids=int32. Separate several with semicolons."
            placeholder="model's"
            value={options.dtypes?.join("; ")}
          />
          <Choice
            label="Layout"
            name="array_layout"
            title="Where the files have their channels"
            options={LAYOUTS}
            value={options.images.layout}
          />
        </>
      )}
      <Check label="Feed arrays whole" name="whole" value={options.whole} />
      <Choice label="Task" name="task" options={TASKS} value={options.task} />
      {hasLiteModel && <Choice label="Arithmetic" name="arithmetic" options={ARITHMETICS} value={options.arithmetic} />}
      {hasLiteModel && (
        <Text label="Signature" name="signature" placeholder="serving_default" value={options.signature} />
      )}
    </>
  );
}

export function ImageFields({ images }: { images: ImageOptions }): VNode {
  const perChannel = "One number, or one for each channel in the model's order, with commas between";
  return (
    <fieldset>
      <legend>Images</legend>
      <Choice
        label="Preset"
        name="preset"
        title="Resize 256, crop 224, and ImageNet's mean and deviation"
        options={PRESETS}
        value={images.preset}
      />
      <Text
        label="Resize"
        name="resize"
        class="short"
        title="The shorter side, or HEIGHTxWIDTH"
        pattern={SIZE}
        value={images.resize?.join("x")}
      />
      <Text
        label="Crop"
        name="crop"
        class="short"
        title="The side, or HEIGHTxWIDTH"
        pattern={SIZE}
        value={images.crop?.join("x")}
      />
      <Choice label="Interpolation" name="interpolation" options={INTERPOLATIONS} value={images.interpolation} />
      <Text label="Mean" name="mean" title={perChannel} pattern={NUMBERS} value={images.mean?.join(", ")} />
      <Text label="Std" name="std" title={perChannel} pattern={NUMBERS} value={images.std?.join(", ")} />
      <Count
        label="Pixel scale"
        name="pixel_max"
        title="The value of a white pixel, before the mean is subtracted"
        placeholder="1 or 255"
        step="any"
        value={images.pixel_max}
      />
      <Choice label="Channels" name="channels" options={CHANNELS} value={images.channels} />
      <Choice label="Layout" name="layout" options={LAYOUTS} value={images.layout} />
    </fieldset>
  );
}

export function TableFields({ text }: { text: TextOptions }): VNode {
  return (
    <fieldset>
      <legend>Tables</legend>
      <Text
        label="Text columns"
        name="columns"
        title="One, or two with a semicolon between"
        placeholder="usual names"
        value={text.columns?.join("; ")}
      />
      <Text label="Label column" name="label_column" placeholder="usual names" value={text.label_column} />
      <Count
        label="Tokens"
        name="length"
        title="Cut or pad every sample to this length"
        placeholder="model's"
        value={text.length}
      />
      <Count
        label="Overlap"
        name="overlap"
        title="Tokens that the windows of a long passage have in common"
        placeholder="128"
        min={0}
        value={text.overlap}
      />
    </fieldset>
  );
}

/** Options whose fields are not shown stay as they were. */
export function readOptions(values: Values, old: DataOptions): DataOptions {
  const images: ImageOptions = {
    preset: values.choice("preset", PRESETS),
    resize: values.numbers("resize"),
    crop: values.numbers("crop"),
    interpolation: values.choice("interpolation", INTERPOLATIONS),
    mean: values.numbers("mean"),
    std: values.numbers("std"),
    pixel_max: values.number("pixel_max"),
    channels: values.choice("channels", CHANNELS),
    layout: values.choice("layout", LAYOUTS),
  };
  const text: TextOptions = {
    columns: values.list("columns"),
    label_column: values.text("label_column"),
    length: values.number("length"),
    overlap: values.number("overlap"),
  };
  return {
    samples: values.number("samples"),
    whole: values.has("whole"),
    shapes: values.list("shapes") ?? [],
    dtypes: values.list("dtypes") ?? [],
    signature: values.text("signature"),
    task: values.choice("task", TASKS) ?? "auto",
    arithmetic: values.choice("arithmetic", ARITHMETICS) ?? old.arithmetic,
    images: values.has("preset")
      ? images
      : {
          ...old.images,
          layout: values.has("array_layout") ? values.choice("array_layout", LAYOUTS) : old.images.layout,
        },
    text: values.has("columns") ? text : old.text,
  };
}
