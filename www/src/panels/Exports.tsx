import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { download, loadAsset } from "../assets";
import { describe, type Result } from "../status";
import type { VisqMetric } from "../viewer/store";
import type { ViewState } from "../viewer/viewState";

const VISQ_METRICS: VisqMetric[] = ["MPEIR", "MSE", "TAE", "SRMSE"];

export function Exports({
  result: { summary, sheet },
  viewState: { exported },
  isSaved,
}: {
  result: Result;
  viewState: ViewState;
  isSaved: boolean;
}): VNode {
  const [problem, setProblem] = useState<string>();
  const stem = `${summary.quantized_model.replace(/\.(onnx|tflite|circle)$/i, "")}.quantscope`;
  const save = (name: string, type: string, content: Promise<Blob>): void => {
    setProblem(undefined);
    content.then((blob) => download(name, type, blob)).catch((error: unknown) => setProblem(describe(error)));
  };
  const html = async (): Promise<Blob> => {
    const [script, style, viewer] = await Promise.all([
      loadAsset("report/report.js"),
      loadAsset("report/report.css"),
      loadAsset("report/viewer.wasm"),
    ]);
    return exported({ script, style, viewer });
  };
  const saveVisq = ({ currentTarget: menu }: { currentTarget: HTMLSelectElement }): void => {
    save(
      `${summary.float_model.replace(/\.\w+$/, "")}.${menu.value.toLowerCase()}.visq.json`,
      "application/json",
      exported({ visq: menu.value }),
    );
    menu.value = "";
  };
  return (
    <span class="buttons" role="group" aria-label="Export">
      {problem && (
        <span class="bad" role="alert">
          {problem}
        </span>
      )}
      <span class="muted">Export</span>
      {!isSaved && (
        <button
          title="One interactive file, with no weights or inputs"
          onClick={() => save(`${stem}.html`, "text/html", html())}
        >
          HTML
        </button>
      )}
      <button
        title="The whole report, which opens again on the page"
        onClick={() => download(`${stem}.json`, "application/json", sheet.json)}
      >
        JSON
      </button>
      <button onClick={() => save(`${stem}.csv`, "text/csv", exported("csv"))}>CSV</button>
      <button
        title="The graph, as it is folded now"
        onClick={() => save(`${stem}.svg`, "image/svg+xml", exported("svg"))}
      >
        SVG
      </button>
      <button
        title="Node data for the float model"
        onClick={() => save(`${stem}.node_data.json`, "application/json", exported("explorer"))}
      >
        Model Explorer
      </button>
      <select aria-label="Export for visq" onChange={saveVisq}>
        <option value="">visq…</option>
        {VISQ_METRICS.map((metric) => (
          <option key={metric}>{metric}</option>
        ))}
      </select>
    </span>
  );
}
