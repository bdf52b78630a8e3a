import type { RefObject, VNode } from "preact";
import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import { download } from "../assets";
import { Inspector } from "../inspector/Inspector";
import { targetWords, usualGoal, type TypedGoal } from "../repair/goal";
import { layerSchemes } from "../repair/jobs";
import { canRepair, Repair } from "../repair/Repair";
import type { Session } from "../session";
import type { Result } from "../status";
import { useViewState, type ViewState } from "../viewer/viewState";
import { Details } from "./Details";
import type { Exporter } from "./Exports";
import { Findings, Notes } from "./Findings";
import { Downloads, Generated } from "./Generated";
import { Graph } from "./Graph";
import { Samples } from "./Samples";
import { Tables } from "./Table";
import { Tabs } from "./Tabs";
import { Toolbar } from "./Toolbar";
import { Verdict } from "./Verdict";

type Tab = "Graph" | "Table" | "Samples" | "Repair" | "Recipe";

/** In a narrower window, the details cover the verdict. */
const WIDE = "(width >= 1100px)";

function useShortcuts({ act }: ViewState, toggleDetails: () => void, signal: AbortSignal): void {
  useLayoutEffect(() => {
    const shortcuts: Record<string, (() => void) | undefined> = {
      n: () => act({ worst_by: 1 }),
      p: () => act({ worst_by: -1 }),
      i: toggleDetails,
      "/": () => document.querySelector<HTMLElement>("input[type=search]")?.focus(),
    };
    const press = (event: KeyboardEvent): void => {
      const isTyping = (event.target as Element).matches("input:not([type=checkbox]), select");
      const shortcut = event.ctrlKey || event.metaKey || event.altKey || isTyping ? undefined : shortcuts[event.key];
      shortcut?.();
      if (shortcut) event.preventDefault();
    };
    addEventListener("keydown", press, { signal });
  }, []);
}

interface Props {
  result: Result;
  /** With none, there is nothing to run. */
  session?: Session;
  exporter: RefObject<Exporter | undefined>;
}

/** The verdict and the findings, the graph or another view, and the selected layer. */
export function Results({ result, session, exporter }: Props): VNode {
  const { summary, source, isOutline } = result;
  const viewState = useViewState(result);
  const { screen, select } = viewState;
  exporter.current = viewState.exported;
  const life = useMemo(() => new AbortController(), []);
  useLayoutEffect(() => () => life.abort(), []);
  const probe = useMemo(() => source?.probe(life.signal), [source]);
  const lastAttempt = session?.attempts().at(-1);
  const [tab, setTab] = useState<Tab>(
    (lastAttempt ?? result.history?.change)
      ? "Repair"
      : result.generated?.[0]?.origin?.summary.training
        ? "Recipe"
        : "Graph",
  );
  const [showsDetails, setShowsDetails] = useState(() => matchMedia(WIDE).matches);
  useLayoutEffect(
    () => matchMedia(WIDE).addEventListener("change", ({ matches }) => setShowsDetails(matches), life),
    [],
  );
  const [sample, setSample] = useState<number>();
  const toggleDetails = (): void => setShowsDetails((old) => !old);
  useShortcuts(viewState, toggleDetails, life.signal);

  const [chosenGoal, setGoal] = useState<TypedGoal | undefined>(lastAttempt?.goal);
  const goal = canRepair(result) ? (chosenGoal ?? usualGoal(source?.tools[0] ?? "quantscope")) : undefined;
  const { running, isStale } = session?.state ?? {};
  // A worker that runs samples again would slow the job, and hold the models once more.
  const pause = running ? "once the work is done" : isStale ? "only for the files that are in the slots" : undefined;
  const canRun = !isStale && (!running || running.isDiagnosing === true);

  const contents: Record<Tab, unknown> = {
    Graph: true,
    Table: true,
    Samples: summary.task_scores,
    Repair: goal ?? summary.fix ?? lastAttempt ?? result.history?.change,
    Recipe: summary.quantization,
  };
  const tabs = (Object.keys(contents) as Tab[]).filter((name) => contents[name]);
  const isOfLayers = tab === "Graph" || tab === "Table";
  const show = (tensor: string): void => {
    if (!isOfLayers) setTab("Graph");
    select(tensor);
  };
  const reproduce = async (finding: number): Promise<void> => {
    const zip = await probe?.call("reproducer", await result.sheet.json.text(), finding);
    if (zip) download(`reproducer-${finding + 1}.zip`, "application/zip", zip);
  };
  // Quantizing again cannot help a backend.
  const shownGoal = summary.findings?.[0]?.finding.cause === "device-mismatch" && tab !== "Repair" ? undefined : goal;
  const isFixDue = summary.verdict?.grade !== "sound" && !summary.fix && !result.generated;
  const hasScores = Boolean(summary.verdict) || summary.counts[0] > 0;
  const { details } = screen;

  return (
    <>
      <div class="summary">
        <div class="scrolling" role="region" aria-label="Summary" tabIndex={0}>
          <Verdict summary={summary} provisionalOf={result.provisionalOf} outputs={screen.outputs} />
          {hasScores && (
            <Findings
              {...{ result, show }}
              leaders={screen.leaders}
              selected={screen.selected}
              reproduce={probe && !pause ? reproduce : undefined}
            />
          )}
          {hasScores && <Notes result={result} />}
          {!hasScores && !isOutline && (
            <p>These figures are visq's own. Add the quantized model to measure them here.</p>
          )}
        </div>
        {(shownGoal ?? result.generated ?? result.exported) && (
          <div class="next" role="group" aria-label="Next steps">
            <Downloads {...{ result, session }} />
            {shownGoal && tab !== "Repair" && (
              <button class={isFixDue ? "primary" : ""} onClick={() => setTab("Repair")}>
                Fix…
              </button>
            )}
            {shownGoal && tab === "Repair" && (
              <button
                class={result.generated ? "" : "primary"}
                disabled={!canRun}
                onClick={() => session?.fix(result, shownGoal)}
              >
                {targetWords(shownGoal) ? `Fix to ${targetWords(shownGoal)}` : "Find the best fix"}
              </button>
            )}
          </div>
        )}
      </div>
      <div class={showsDetails ? "centre" : "centre wide"}>
        <Tabs
          names={tabs}
          chosen={tab}
          choose={setTab}
          beside={<Toolbar {...{ result, viewState, isOfLayers, showsDetails, toggleDetails }} />}
        >
          <Graph viewState={viewState} isHidden={tab !== "Graph"} />
          {tab === "Table" && <Tables {...{ result, viewState }} />}
          {tab === "Samples" && (
            <Samples
              {...{ summary, probe, pause, sample }}
              inspect={(chosen, isShown) => {
                setSample(chosen);
                if (isShown) setShowsDetails(true);
              }}
            />
          )}
          {tab === "Repair" && <Repair {...{ result, session, canRun, goal, setGoal }} />}
          {tab === "Recipe" && <Generated summary={summary} select={show} />}
        </Tabs>
      </div>
      {showsDetails && (
        <Details
          {...{ result, details }}
          schemes={session && (goal ?? result.generated) && layerSchemes(session.state.inputs.slots)}
          change={canRun ? (choice, name) => session?.change(result, choice, name) : undefined}
          close={toggleDetails}
        >
          {details?.layer && (
            <Inspector
              {...{ probe, pause, details, sample, setSample }}
              samples={summary.samples}
              comparison={viewState.view.comparison}
            />
          )}
        </Details>
      )}
    </>
  );
}
