import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { IS_EMBEDDED } from "../files/demos";
import { GraphCanvas } from "../viewer/store";
import type { ViewState } from "../viewer/viewState";
import { Chip } from "./Chip";
import { Depth } from "./Depth";

const HELP =
  "The model's graph, coloured by error. Arrow keys move between layers, Enter opens or closes a group, and Escape closes the one around you.";

/** It stays where it was while another view is shown. */
export function Graph({ viewState, isHidden }: { viewState: ViewState; isHidden: boolean }): VNode {
  const { screen, act, problem } = viewState;
  const canvas = useRef<HTMLCanvasElement>(null);
  const graph = useRef<GraphCanvas>(undefined);
  const [spoken, announce] = useState("");

  useLayoutEffect(() => {
    if (!canvas.current) return;
    const created = (graph.current = new GraphCanvas(canvas.current, IS_EMBEDDED, act, announce));
    const observer = new ResizeObserver(() => created.resized());
    observer.observe(canvas.current);
    return () => {
      observer.disconnect();
      created.free();
    };
  }, []);
  useLayoutEffect(() => graph.current?.show(screen.scene, screen.colouring), [screen]);
  useLayoutEffect(() => announce(screen.details?.name ?? ""), [screen.selected]);

  const [place, ranked] = screen.standing;
  return (
    <section class={isHidden ? "graph behind" : "graph"} aria-label="Graph">
      <div class="stage">
        <canvas ref={canvas} tabIndex={0} role="application" aria-label={HELP} />
        <span class="unseen" aria-live="polite">
          {spoken}
        </span>
      </div>
      <div class="controls">
        <span class="joined">
          <button
            aria-label="Previous worst"
            title="Previous worst (P)"
            disabled={ranked === 0}
            onClick={() => act({ worst_by: -1 })}
          >
            ‹
          </button>
          <button title="Next worst (N)" disabled={ranked === 0} onClick={() => act({ worst_by: 1 })}>
            Next worst{" "}
            {place !== undefined && (
              <span class="muted">
                {place + 1}/{ranked}
              </span>
            )}
          </button>
        </span>
        <span class="joined">
          <button aria-label="Zoom in" title="Zoom in (Ctrl and wheel)" onClick={() => graph.current?.zoom(1.4)}>
            +
          </button>
          <button aria-label="Zoom out" title="Zoom out (Ctrl and wheel)" onClick={() => graph.current?.zoom(1 / 1.4)}>
            −
          </button>
          <button onClick={() => graph.current?.fit()}>Fit</button>
        </span>
        {screen.has_groups && (
          <span class="joined">
            <button title="Close every group" onClick={() => act({ open_all: false })}>
              Fold
            </button>
            <button title="Open every group" onClick={() => act({ open_all: true })}>
              Unfold
            </button>
          </span>
        )}
        {problem && (
          <span class="bad" role="alert">
            {problem}
          </span>
        )}
        <div class="legend" role="group" aria-label="Legend">
          {screen.view.threshold !== undefined && (
            <span class={screen.failing > 0 ? "bad" : "muted"}>
              {screen.failing} of {screen.layer_count} layers fail
            </span>
          )}
          {screen.legend.map(({ label, paint }) => (
            <Chip key={label} text={label} paint={paint} />
          ))}
        </div>
      </div>
      <Depth viewState={viewState} />
    </section>
  );
}
