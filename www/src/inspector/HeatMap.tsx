import type { VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Inspection } from "../engine/builds";
import { brief } from "../numbers";
import { Frame } from "./plots";

/** From no error to the most. It brightens steadily, in either theme. */
const RAMP = [
  [12, 10, 40],
  [105, 25, 110],
  [205, 65, 70],
  [250, 150, 30],
  [252, 250, 170],
];
const NOT_FINITE = [0, 210, 255];

function colourOf(share: number): number[] {
  const at = Math.min(share, 0.9999) * (RAMP.length - 1);
  const [from, to] = RAMP.slice(Math.floor(at));
  return from && to && Number.isFinite(share)
    ? from.map((part, index) => part + (at % 1) * ((to[index] ?? 0) - part))
    : NOT_FINITE;
}

export function HeatMap({ inspection: { heat, shape } }: { inspection: Inspection }): VNode {
  const canvas = useRef<HTMLCanvasElement>(null);
  const {
    axes,
    cells: [rows, columns],
    rms_error,
  } = heat;
  const top = rms_error.reduce((most, error) => (Number.isFinite(error) ? Math.max(most, error) : most), 0);

  useLayoutEffect(() => {
    const image = new ImageData(columns, rows);
    rms_error.forEach((error, cell) => image.data.set([...colourOf(error / (top || 1)), 255], 4 * cell));
    canvas.current?.getContext("2d")?.putImageData(image, 0, 0);
  }, [heat]);

  const labels = (axis: number | undefined): string[] =>
    axis === undefined ? [] : ["0", `axis ${axis}`, String((shape[axis] ?? 1) - 1)];
  const stops = RAMP.map((colour) => `rgb(${colour.join(" ")})`).join();
  const caption = (
    <>
      RMS error 0 <span class="ramp" style={{ background: `linear-gradient(to right, ${stops})` }} /> {brief(top, 3)}
    </>
  );
  return (
    <Frame label="Heat map" caption={caption} x={labels(axes[1])} y={labels(axes[0]).reverse()}>
      <canvas ref={canvas} width={columns} height={rows} aria-hidden="true" />
    </Frame>
  );
}
