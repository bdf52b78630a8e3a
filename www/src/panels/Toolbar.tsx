import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import { download } from "../assets";
import type { Against, Metric, View, VisqMetric } from "../engine/builds";
import type { Result } from "../status";

const VISQ_METRICS: VisqMetric[] = ["MPEIR", "MSE", "TAE", "SRMSE"];

interface Props {
  result: Result;
  view: View;
  setView: (view: View) => void;
  query: string;
  setQuery: (query: string) => void;
  nextMatch: () => void;
}

export function Toolbar({ result: { json, report, viewer, engine }, view, setView, query, setQuery, nextMatch }: Props): VNode {
  const metrics = useMemo(() => engine.api.metricInfo(), [engine]);
  const offered = (metric: Metric): number => metrics.find(({ key }) => key === metric)?.offered_threshold ?? 0;
  const judging = view.threshold !== undefined;
  const stem = `${report.quantized_model.replace(/\.(onnx|tflite|circle)$/i, "")}.quantscope`;

  // Harm has no metric but SQNR.
  const setComparison = (comparison: Against): void =>
    setView(comparison === "harm" && view.metric !== "sqnr_db" ? { ...view, comparison, metric: "sqnr_db", threshold: undefined } : { ...view, comparison });

  const saveVisq = ({ currentTarget: menu }: { currentTarget: HTMLSelectElement }): void => {
    const metric = VISQ_METRICS.find((own) => own === menu.value);
    menu.value = "";
    menu.setCustomValidity("");
    try {
      if (metric) download(`${report.float_model.replace(/\.\w+$/, "")}.${metric.toLowerCase()}.visq.json`, "application/json", viewer.visqJson(metric));
    } catch (error) {
      menu.setCustomValidity((error as Error).message);
      menu.reportValidity();
    }
  };

  return (
    <div class="toolbar">
      <label>
        Comparison
        <select value={view.comparison} onChange={(event) => setComparison(event.currentTarget.value as Against)}>
          {report.harm && <option value="harm">Harm: its effect on the output</option>}
          <option value="own">Own: what the layer adds</option>
          <option value="total">Total: all error so far</option>
          {report.device && <option value="device">Device: all error so far</option>}
          {report.device && <option value="device_own">Device own: what the backend adds</option>}
        </select>
      </label>
      <label>
        Metric
        <select
          value={view.metric}
          onChange={(event) => {
            const metric = event.currentTarget.value as Metric;
            setView({ ...view, metric, comparison: view.comparison === "harm" ? "own" : view.comparison, threshold: judging ? offered(metric) : undefined });
          }}
        >
          {metrics.map(({ key, label }) => <option key={key} value={key}>{label}</option>)}
        </select>
      </label>
      <label title="Nine equal steps, from yellow to red">
        <input type="checkbox" checked={view.palette === "visq"} onChange={({ currentTarget }) => setView({ ...view, palette: currentTarget.checked ? "visq" : "usual" })} />
        visq's colours
      </label>
      <label>
        <input type="checkbox" checked={judging} onChange={() => setView({ ...view, threshold: judging ? undefined : offered(view.metric) })} />
        Pass threshold
      </label>
      {judging && (
        <input
          key={view.metric}
          type="number"
          step="any"
          aria-label="Threshold value"
          defaultValue={String(offered(view.metric))}
          onInput={({ currentTarget: { valueAsNumber } }) => {
            if (Number.isFinite(valueAsNumber)) setView({ ...view, threshold: valueAsNumber });
          }}
        />
      )}
      <input
        type="search"
        aria-label="Search"
        placeholder="Search names and operators"
        value={query}
        onInput={(event) => setQuery(event.currentTarget.value)}
        onKeyDown={(event) => {
          if (event.key === "Enter") nextMatch();
        }}
      />
      <span class="buttons" role="group" aria-label="Export">
        <span class="muted">Export</span>
        <button onClick={() => download(`${stem}.json`, "application/json", json)}>JSON</button>
        <button onClick={() => download(`${stem}.csv`, "text/csv", viewer.csv())}>CSV</button>
        <button onClick={() => download(`${stem}.svg`, "image/svg+xml", viewer.svg())}>SVG</button>
        <select aria-label="Export for visq" onChange={saveVisq}>
          <option value="">visq…</option>
          {VISQ_METRICS.map((metric) => <option key={metric}>{metric}</option>)}
        </select>
      </span>
    </div>
  );
}
