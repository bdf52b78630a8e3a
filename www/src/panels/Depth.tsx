import type { VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { ViewState } from "../viewer/viewState";

/** Error along the network's depth. A click selects a layer, and so do the arrow keys. */
export function Depth({
  viewState: {
    screen: { depth, depth_bar, details },
    select,
  },
}: {
  viewState: ViewState;
}): VNode | null {
  const { bars, line, ends, line_ends, titles } = depth;
  const [pointed, point] = useState<number>();
  // One shape for each colour.
  const shapes = useMemo(() => {
    const byFill = new Map<string, string>();
    bars.forEach(
      (bar, x) =>
        bar &&
        byFill.set(bar.reading.paint.fill, `${byFill.get(bar.reading.paint.fill) ?? ""}M${x} 1v${-bar.height}h1V1z`),
    );
    return [...byFill].map(([fill, outline]) => (
      <path key={fill} class={bars.length < 130 ? "edged" : ""} d={outline} fill={fill} />
    ));
  }, [bars]);
  if (shapes.length === 0) return null;
  const under = ({ clientX, currentTarget }: MouseEvent & { currentTarget: Element }): number => {
    const { left, width } = currentTarget.getBoundingClientRect();
    return Math.floor(((clientX - left) / width) * bars.length);
  };
  const choose = (bar: (typeof bars)[number]): void => bar && select(bar.tensor);
  const hovered = bars[pointed ?? -1];
  const step = (event: KeyboardEvent): void => {
    const [before, after] = [
      bars.slice(0, depth_bar ?? 0).findLast(Boolean),
      bars.slice((depth_bar ?? -1) + 1).find(Boolean),
    ];
    choose({ ArrowLeft: before, ArrowRight: after }[event.key]);
  };
  return (
    <figure class="depth">
      <figcaption>
        {hovered
          ? `${hovered.reading.text} at ${hovered.name}`
          : `By depth, worse upwards: ${titles.join(" in bars, ")}${titles[1] ? " as a line" : ""}`}
      </figcaption>
      <div class="ends">
        <span>{ends[1]}</span>
        <span>{ends[0]}</span>
      </div>
      <svg
        viewBox={`0 0 ${bars.length} 1`}
        preserveAspectRatio="none"
        tabindex={0}
        role="slider"
        aria-label="Depth"
        aria-valuemin={0}
        aria-valuemax={bars.length - 1}
        aria-valuenow={depth_bar ?? 0}
        aria-valuetext={details?.name}
        onKeyDown={step}
        onClick={(event) => choose(bars[under(event)])}
        onPointerMove={(event) => point(under(event))}
        onPointerLeave={() => point(undefined)}
      >
        {shapes}
        <polyline
          points={line.flatMap((height, x) => (height === undefined ? [] : `${x + 0.5},${1 - height}`)).join(" ")}
        />
        {depth_bar !== undefined && <rect class="marker" x={depth_bar} width={1} height={1} />}
      </svg>
      <div class="ends right">
        <span>{line_ends?.[1]}</span>
        <span>{line_ends?.[0]}</span>
      </div>
    </figure>
  );
}
