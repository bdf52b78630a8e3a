import type { VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { LegendEntry } from "../engine/builds";
import type { Result } from "../status";
import { Chip } from "./Chip";

interface Props {
  result: Result;
  legend: LegendEntry[];
  selected: string | undefined;
  select: (tensor: string | undefined) => void;
  /** The nodes that a search has found. */
  found: number[] | undefined;
}

export function Graph({ result: { report, viewer }, legend, selected, select, found }: Props): VNode {
  const canvas = useRef<HTMLCanvasElement>(null);

  useLayoutEffect(() => {
    if (!canvas.current) return;
    viewer.attach(canvas.current, (node) => select(report.graph[node]?.tensor));
    const observer = new ResizeObserver(() => viewer.zoom(1));
    observer.observe(canvas.current);
    return () => observer.disconnect();
  }, [viewer]);

  useLayoutEffect(() => {
    const node = report.graph.findIndex(({ tensor }) => tensor === selected);
    viewer.select(node < 0 ? undefined : node);
  }, [viewer, selected]);

  useLayoutEffect(() => viewer.highlight(found && Uint32Array.from(found)), [viewer, found]);

  return (
    <div class="graph">
      <canvas ref={canvas} tabIndex={0} role="img" aria-label="The model's graph, coloured by error. The table lists the same layers." />
      <div class="zoom">
        <button aria-label="Zoom in" title="Zoom in (Ctrl and wheel)" onClick={() => viewer.zoom(1.4)}>+</button>
        <button aria-label="Zoom out" title="Zoom out (Ctrl and wheel)" onClick={() => viewer.zoom(1 / 1.4)}>−</button>
        <button onClick={() => viewer.fit()}>Fit</button>
      </div>
      <div class="legend" role="group" aria-label="Legend">
        {legend.map(({ label, paint }) => <Chip key={label} text={label} paint={paint} />)}
      </div>
    </div>
  );
}
