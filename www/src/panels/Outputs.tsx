import type { VNode } from "preact";
import type { Metrics, Output } from "../engine/builds";
import type { Result } from "../status";
import { Chip } from "./Chip";
import { Downloads } from "./Made";
import { TaskHeadline } from "./Task";

function worstMetrics(output: Output): Metrics | undefined {
  const inside = [...output.parts, ...output.stand_ins.flatMap((other) => [other, ...other.parts])];
  return inside.find(({ tensor }) => tensor === output.worst_tensor)?.total;
}

/** The headline: each output's SQNR, with its worst part if that is worse, and how the data was read. */
export function Outputs({ result }: { result: Result }): VNode {
  const { report, viewer } = result;
  const sentences = viewer.deviceSentences();
  const sqnr = (metrics: Metrics): VNode[] => viewer.read(metrics).slice(0, 1).map((reading) => <Chip key="sqnr" {...reading} />);
  return (
    <section class="outputs" aria-label="Outputs">
      {report.outputs.map((output) => {
        const worst = worstMetrics(output);
        return (
          <span key={output.tensor} class="output">
            Output <code>{output.tensor}</code> {sqnr(output.total)}
            {output.device && <> on the device {sqnr(output.device)}</>}
            {worst && <> {output.stand_ins.length > 0 ? "judged by" : "worst part"} <code>{output.worst_tensor}</code> {sqnr(worst)}</>}
          </span>
        );
      })}
      <TaskHeadline result={result} />
      <Downloads result={result} />
      {report.random_inputs && <strong class="warning">Random inputs: errors on real data will differ. Drop some inputs.</strong>}
      <span class="muted data" title={report.data}>{report.samples} {report.samples === 1 ? "sample" : "samples"}; {report.data}</span>
      {report.arithmetic && <p class="verdict muted">Arithmetic: {report.arithmetic}.</p>}
      {sentences.length > 0 && <p class={report.layers.some((layer) => layer.backend_fault) ? "verdict bad" : "verdict"}>{sentences.join(" ")}</p>}
    </section>
  );
}
