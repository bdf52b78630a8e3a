import type { VNode } from "preact";
import { Labelled, OptionList } from "../settings/controls";
import type { Result } from "../status";
import type { Against, Metric, View } from "../viewer/store";
import type { ViewState } from "../viewer/viewState";
import { concernsVisq } from "./Exports";
import { Menu } from "./Menu";

export const COMPARISONS: Record<Against, string> = {
  harm: "Share of the loss",
  own: "Own error",
  total: "Total error",
  device: "Device error",
  device_own: "Device's own error",
};

const EXPLANATIONS: Record<Against, string> = {
  harm: "How much of the output's error each layer's quantizers cause.",
  own: "What each layer adds, given the quantized model's inputs to it.",
  total: "All error that has built up to each layer.",
  device: "All error that has built up on the device.",
  device_own: "What the backend adds, beyond the quantized model.",
};

function ColourOptions({
  result,
  viewState: { view, choices, choose },
}: {
  result: Result;
  viewState: ViewState;
}): VNode {
  const { summary, basics, visq } = result;
  const setView = (next: View): void =>
    choose({ view: next, visq: undefined, ...(next.comparison !== view.comparison && { sort: undefined }) });
  const about = (metric: Metric): (typeof basics.metrics)[number] | undefined =>
    basics.metrics.find(({ key }) => key === metric);
  const offered = (metric: Metric): number => about(metric)?.offered_threshold ?? 0;
  const isJudging = view.threshold !== undefined;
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
      threshold: isJudging ? offered(metric) : undefined,
    });
  const option = (label: string, help: string, isChosen: boolean, onChange: () => void): VNode => (
    <label key={label} class="option">
      <input type="radio" name="colour" checked={isChosen} onChange={onChange} />
      {label} <small>{help}</small>
    </label>
  );
  const hasScores = summary.counts[0] > 0;
  const comparisons = (Object.keys(COMPARISONS) as Against[]).filter(
    (key) => hasScores && summary.comparisons.includes(key),
  );
  return (
    <>
      <div role="radiogroup" aria-label="Comparison">
        {comparisons.map((key) =>
          option(COMPARISONS[key], EXPLANATIONS[key], choices.visq === undefined && key === view.comparison, () =>
            setComparison(key),
          ),
        )}
        {visq.map((metric, index) =>
          option(`visq's ${metric}`, "As its file has it.", choices.visq === index, () =>
            choose({ visq: index, sort: undefined }),
          ),
        )}
      </div>
      {hasScores && (
        <>
          <Labelled label="Metric" help={about(view.metric)?.explanation ?? ""}>
            {(ids) => (
              <select {...ids} value={view.metric} onChange={(event) => setMetric(event.currentTarget.value as Metric)}>
                <OptionList options={Object.fromEntries(basics.metrics.map(({ key, label }) => [key, label]))} />
              </select>
            )}
          </Labelled>
          <div class="setting">
            <label>
              <input
                type="checkbox"
                checked={isJudging}
                onChange={() => setView({ ...view, threshold: isJudging ? undefined : offered(view.metric) })}
              />
              Pass threshold
            </label>
            {isJudging && (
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
            <p class="muted">Layers pass or fail on the metric, in place of being shaded.</p>
          </div>
          {(concernsVisq(result) || view.palette === "visq") && (
            <div class="setting">
              <label>
                <input
                  type="checkbox"
                  checked={view.palette === "visq"}
                  onChange={({ currentTarget }) =>
                    setView({ ...view, palette: currentTarget.checked ? "visq" : "usual" })
                  }
                />
                visq's colours
              </label>
              <p class="muted">Nine equal steps, from yellow to red.</p>
            </div>
          )}
        </>
      )}
    </>
  );
}

interface Props {
  result: Result;
  viewState: ViewState;
  /** The graph or the table is shown. */
  isOfLayers: boolean;
  showsDetails: boolean;
  toggleDetails: () => void;
}

export function Toolbar({ result, viewState, isOfLayers, showsDetails, toggleDetails }: Props): VNode {
  const { view, choices, choose, act } = viewState;
  const visq = result.visq[choices.visq ?? -1];
  return (
    <div class="tools">
      {isOfLayers && !result.isOutline && (
        <Menu
          class="opens"
          name="Colours"
          label={
            <>
              <span class="muted prefix">Colour by </span>
              {visq ? `visq's ${visq}` : COMPARISONS[view.comparison]}
            </>
          }
        >
          {() => <ColourOptions {...{ result, viewState }} />}
        </Menu>
      )}
      {isOfLayers && (
        <input
          type="search"
          aria-label="Search"
          placeholder="Search"
          title="Layers, tensors, weights and operators (/)"
          value={choices.search}
          onInput={(event) => choose({ search: event.currentTarget.value })}
          onKeyDown={(event) => {
            if (event.key === "Enter") act("next_match");
          }}
        />
      )}
      {!showsDetails && (
        <button title="The selected layer's plots and scores (I)" onClick={toggleDetails}>
          Inspect
        </button>
      )}
    </div>
  );
}
