import type { VNode } from "preact";
import type { Result } from "../status";
import { useViewState } from "../viewer/viewState";
import { Graph } from "./Graph";
import { Table } from "./Table";

/** What visq itself measured, on its model's graph. */
export function VisqResults({ result }: { result: Result }): VNode {
  const viewState = useViewState(result);
  const { screen, choices, choose } = viewState;
  return (
    <main class="results">
      <section class="outputs" aria-label="Outputs">
        These figures are visq's own, for {screen.row_count} of the {result.visq?.[choices.visq]?.tensors} tensors in
        its file. Add the quantized model to measure them here.
      </section>
      <div class="toolbar">
        <label>
          Metric
          <select value={choices.visq} onChange={(event) => choose({ visq: Number(event.currentTarget.value) })}>
            {result.visq?.map(({ metric }, index) => (
              <option key={index} value={index}>
                {metric}
              </option>
            ))}
          </select>
        </label>
      </div>
      <Graph viewState={viewState} />
      <div class="side">
        <Table label="Layers" viewState={viewState} empty="None." />
      </div>
    </main>
  );
}
