import type { RefObject, VNode } from "preact";
import { useId, useState } from "preact/hooks";
import { download, loadAsset } from "../assets";
import { describe } from "../failure";
import { type Result } from "../status";
import type { VisqMetric } from "../viewer/store";
import type { ViewState } from "../viewer/viewState";
import { Menu } from "./Menu";

export type Exporter = ViewState["exported"];

const VISQ_METRICS: VisqMetric[] = ["MPEIR", "MSE", "TAE", "SRMSE"];

/** visq reads Circle, which is converted from TFLite. */
export const concernsVisq = ({ summary, visq }: Result): boolean =>
  visq.length > 0 || summary.arithmetic !== undefined || /\.(circle|tflite)$/i.test(summary.float_model);

interface Props {
  result: Result;
  /** The graph's view fills it in. */
  exporter: RefObject<Exporter | undefined>;
  /** The report is not yet whole. */
  isWaiting?: boolean;
  isSaved?: boolean;
}

export function Exports({ result, exporter, isWaiting, isSaved }: Props): VNode {
  const [{ summary, sheet }, id, [problem, setProblem]] = [result, useId(), useState<string>()];
  const stem = `${summary.quantized_model.replace(/\.(onnx|tflite|circle)$/i, "")}.quantscope`;
  const exported: Exporter = (what) => exporter.current?.(what) ?? Promise.reject(new Error("No report is open."));
  const html = async (): Promise<Blob> => {
    const [script, style, viewer] = await Promise.all([
      loadAsset("report/report.js"),
      loadAsset("report/report.css"),
      loadAsset("report/viewer.wasm"),
    ]);
    return exported({ script, style, viewer });
  };
  const visqFile = (metric: string): string =>
    `${summary.float_model.replace(/\.\w+$/, "")}.${metric.toLowerCase()}.visq.json`;
  const json = "application/json";
  const formats = [
    {
      label: "HTML",
      help: "One interactive file, with no weights or inputs",
      name: `${stem}.html`,
      type: "text/html",
      make: html,
    },
    {
      label: "JSON",
      help: "The whole report, which opens again here",
      name: `${stem}.json`,
      type: json,
      make: () => Promise.resolve(sheet.json),
    },
    {
      label: "CSV",
      help: "A row for each layer and weight",
      name: `${stem}.csv`,
      type: "text/csv",
      make: () => exported("csv"),
    },
    {
      label: "SVG",
      help: "The graph, as it is folded now",
      name: `${stem}.svg`,
      type: "image/svg+xml",
      make: () => exported("svg"),
    },
    {
      label: "Model Explorer",
      help: "Node data for the float model",
      name: `${stem}.node_data.json`,
      type: json,
      make: () => exported("explorer"),
    },
    ...VISQ_METRICS.filter(() => concernsVisq(result)).map((metric) => ({
      label: `visq ${metric}`,
      help: "As visq writes it",
      name: visqFile(metric),
      type: json,
      make: () => exported({ visq: metric }),
    })),
  ].slice(isSaved ? 1 : 0);
  const content = (close: () => void): VNode => (
    <>
      {isWaiting && <p class="warning">The report can be saved once its findings are there.</p>}
      {!isWaiting && !summary.findings && (
        <p class="warning">This report has no findings, since harm was not measured.</p>
      )}
      {problem && (
        <p class="bad" role="alert">
          {problem}
        </p>
      )}
      {formats.map(({ label, help, name, type, make }, index) => (
        <button
          key={label}
          class="item"
          disabled={isWaiting}
          aria-label={label}
          aria-describedby={`${id}-${index}`}
          onClick={() => {
            setProblem(undefined);
            make()
              .then((blob) => download(name, type, blob))
              .then(close, (error: unknown) => setProblem(describe(error)));
          }}
        >
          {label} <small id={`${id}-${index}`}>{help}</small>
        </button>
      ))}
    </>
  );
  return (
    <Menu class="opens" label="Export" name="Export formats">
      {content}
    </Menu>
  );
}
