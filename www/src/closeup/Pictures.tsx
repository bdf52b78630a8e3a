import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { DrawnBox, Side } from "../engine/builds";
import type { ShownCloseup } from "../engine/worker";
import { Picture } from "../panels/Picture";

const SIDES: Record<Side, string> = { float: "Float", quantized: "Quantized", label: "Labels" };
/** With more boxes, only those that the models disagree on are named. */
const FEW_BOXES = 16;

function Box({ box, isNamed }: { box: DrawnBox; isNamed: boolean }): VNode {
  const [left, top, right, bottom] = box.corners.map(
    (end) => 100 * Math.min(1, Math.max(0, end)),
  ) as typeof box.corners;
  const fault = box.is_matched ? "" : box.side === "float" ? ", missed" : ", false";
  const words = `${box.name} ${box.confidence?.toFixed(2) ?? ""}${fault}`;
  return (
    <div
      class={`box ${box.side} ${box.is_matched ? "" : "unmatched"}`}
      style={{ inset: `${top}% ${100 - right}% ${100 - bottom}% ${left}%` }}
      title={`${SIDES[box.side]}: ${words}`}
    >
      {isNamed && <span>{words}</span>}
    </div>
  );
}

/** A detector's boxes on the image, or a segmentation's maps side by side. */
export function Pictures({ pictures, boxes }: ShownCloseup): VNode {
  const [hidden, setHidden] = useState<Side[]>(["label"]);
  const shown = boxes.filter(({ side }) => !hidden.includes(side));
  const faults = shown.filter(({ is_matched }) => !is_matched).slice(0, FEW_BOXES);
  const count = (wanted: Side): number => boxes.filter(({ side }) => side === wanted).length;
  const sides = (Object.keys(SIDES) as Side[]).filter((side) => (side === "label" ? count(side) : boxes.length) > 0);
  return (
    <>
      <p class="swatches">
        {sides.map((side) => (
          <label key={side} class={side}>
            <input
              type="checkbox"
              checked={!hidden.includes(side)}
              onChange={() =>
                setHidden(hidden.includes(side) ? hidden.filter((other) => other !== side) : [...hidden, side])
              }
            />
            {SIDES[side]}: {count(side)}
          </label>
        ))}
        {pictures.length === 1 && boxes.length === 0 && <span class="muted">Neither model finds a box.</span>}
        {faults.length > 0 && <span class="muted">A dashed box is one that the other model lacks.</span>}
      </p>
      <div class="pictures">
        {pictures.map(([title, image], index) => (
          <figure key={title} style={{ "--aspect": image.width / image.height }}>
            {pictures.length > 1 && <figcaption>{title}</figcaption>}
            <div>
              <Picture image={image} name={title} />
              {index === 0 &&
                shown.map((box, at) => (
                  <Box key={at} box={box} isNamed={shown.length <= FEW_BOXES || faults.includes(box)} />
                ))}
            </div>
          </figure>
        ))}
      </div>
    </>
  );
}
