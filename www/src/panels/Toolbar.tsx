import type { VNode } from "preact";
import type { Result } from "../status";
import type { Against, Metric, View } from "../viewer/store";
import type { ViewState } from "../viewer/viewState";
import { Exports } from "./Exports";

export const COMPARISONS: Record<Against, string> = {
  harm: "Harm: its effect on the output",
  own: "Own: what the layer adds",
  total: "Total: all error so far",
  device: "Device: all error so far",
  device_own: "Device own: what the backend adds",
};

export function Toolbar({
  result,
  viewState,
  isSaved,
}: {
  result: Result;
  viewState: ViewState;
  isSaved: boolean;
}): VNode {
  const {
    summary,
    basics: { metrics },
  } = result;
  const { view, choices, choose, act, screen, problem } = viewState;
  const setView = (next: View): void =>
    choose({ view: next, ...(next.comparison !== view.comparison && { sort: undefined }) });
  const about = (metric: Metric): (typeof metrics)[number] | undefined => metrics.find(({ key }) => key === metric);
  const offered = (metric: Metric): number => about(metric)?.offered_threshold ?? 0;
  const judging = view.threshold !== undefined;

  // Harm has no metric but SQNR.
  const setComparison = (comparison: Against): void =>
    setView(
      comparison === "harm" && view.metric !== "sqnr_db"
        ? { ...view, comparison, metric: "sqnr_db", threshold: undefined }
        : { ...view, comparison },
    );
  const setMetric = (metric: Metric): void =>
    setView({
      ...view,
      metric,
      comparison: view.comparison === "harm" ? "own" : view.comparison,
      threshold: judging ? offered(metric) : undefined,
    });

  return (
    <div class="toolbar">
      <div>
        <label>
          Comparison
          <select value={view.comparison} onChange={(event) => setComparison(event.currentTarget.value as Against)}>
            {Object.entries(COMPARISONS).map(
              ([key, label]) =>
                summary.comparisons.includes(key as Against) && (
                  <option key={key} value={key}>
                    {label}
                  </option>
                ),
            )}
          </select>
        </label>
        <label>
          Metric
          <select
            value={view.metric}
            aria-describedby="explanation"
            onChange={(event) => setMetric(event.currentTarget.value as Metric)}
          >
            {metrics.map(({ key, label }) => (
              <option key={key} value={key}>
                {label}
              </option>
            ))}
          </select>
        </label>
        <label title="Nine equal steps, from yellow to red">
          <input
            type="checkbox"
            checked={view.palette === "visq"}
            onChange={({ currentTarget }) => setView({ ...view, palette: currentTarget.checked ? "visq" : "usual" })}
          />
          visq's colours
        </label>
        <label>
          <input
            type="checkbox"
            checked={judging}
            onChange={() => setView({ ...view, threshold: judging ? undefined : offered(view.metric) })}
          />
          Pass threshold
        </label>
        {judging && (
          <input
            key={view.metric}
            type="number"
            step="any"
            aria-label="Threshold value"
            defaultValue={String(view.threshold)}
            onInput={({ currentTarget: { valueAsNumber } }) => {
              if (Number.isFinite(valueAsNumber)) setView({ ...view, threshold: valueAsNumber });
            }}
          />
        )}
        {screen.view.threshold !== undefined && (
          <span class={screen.failing > 0 ? "bad" : "muted"}>
            {screen.failing} of {summary.counts[0]} layers fail
          </span>
        )}
        <input
          type="search"
          aria-label="Search"
          placeholder="Search names and operators"
          value={choices.search}
          onInput={(event) => choose({ search: event.currentTarget.value })}
          onKeyDown={(event) => {
            if (event.key === "Enter") act("next_match");
          }}
        />
      </div>
      <div>
        <p id="explanation" class={problem ? "bad" : "muted"}>
          {problem ?? about(view.metric)?.explanation}
        </p>
        {!result.isOutline && <Exports {...{ result, viewState, isSaved }} />}
      </div>
    </div>
  );
}
