import type { VNode } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import type { Visq } from "../engine/builds";
import type { Result } from "../status";
import { Graph } from "./Graph";
import { Table, type Column } from "./Table";

/** What visq itself measured, on its model's graph. */
export function VisqResults({ result, files }: { result: Result; files: [Visq, ...Visq[]] }): VNode {
  const { report, viewer } = result;
  const [index, setIndex] = useState(0);
  const [selected, select] = useState<string>();
  const file = files[index] ?? files[0];
  const { legend, readings } = useMemo(() => viewer.showVisq(file), [viewer, file]);
  useEffect(() => () => viewer.free(), [viewer]);

  const columns: Column[] = [
    { title: "#", kind: "index" },
    { title: "Tensor", kind: "name" },
    { title: "Operator", kind: "op" },
    { title: file.metric, kind: "reading" },
  ];
  const rows = report.graph.flatMap(({ tensor, op }, node) => (readings[node] ? [{ target: tensor, cells: [node + 1, tensor, op, readings[node]] }] : []));
  return (
    <main class="results">
      <section class="outputs" aria-label="Outputs">
        <span>These figures are visq's own, for {rows.length} of the {file.errors.length} tensors in its file. Add the quantized model to measure them here.</span>
      </section>
      <div class="toolbar">
        <label>
          Metric
          <select value={index} onChange={(event) => setIndex(Number(event.currentTarget.value))}>
            {files.map(({ metric }, own) => <option key={own} value={own}>{metric}</option>)}
          </select>
        </label>
      </div>
      <Graph {...{ result, legend, selected, select }} found={undefined} />
      <aside><Table label="Layers" sortBy={3} {...{ columns, rows, selected, select }} /></aside>
    </main>
  );
}
