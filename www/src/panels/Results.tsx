import type { VNode } from "preact";
import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import type { Goal } from "../engine/builds";
import { Inspector } from "../inspector/Inspector";
import type { Session } from "../session";
import type { Result } from "../status";
import type { TableKind } from "../viewer/store";
import { useViewState } from "../viewer/viewState";
import { Details } from "./Details";
import { Findings } from "./Findings";
import { Graph } from "./Graph";
import { Generated } from "./Generated";
import { Outputs } from "./Outputs";
import { Repair, usualGoal } from "./Repair";
import { Table } from "./Table";
import { Tabs } from "./Tabs";
import { Task } from "./Task";
import { Toolbar } from "./Toolbar";

const TABLES: TableKind[] = ["Layers", "Quantizers", "Weights", "Unpaired"];

type Tab = TableKind | "Task" | "Recipe" | "Repair";

const isTable = (tab: Tab): tab is TableKind => TABLES.includes(tab as TableKind);

/** With no session, there is nothing to run. */
export function Results({ result, session }: { result: Result; session?: Session }): VNode {
  const { summary, source } = result;
  const viewState = useViewState(result);
  const { screen, select } = viewState;
  const life = useMemo(() => new AbortController(), []);
  const probe = useMemo(() => source?.probe(life.signal), [source]);
  const [tab, setTab] = useState<Tab>((result.history?.fix ?? result.history?.change) ? "Repair" : "Layers");
  const [isInspecting, setInspecting] = useState(false);
  const [chosenGoal, setGoal] = useState<Goal | undefined>(result.history?.goal);
  const tools = source?.tools ?? [];
  const usual = useMemo(() => usualGoal(result, tools), [summary]);
  const goal = usual && (chosenGoal ?? usual);

  useLayoutEffect(() => {
    addEventListener(
      "keydown",
      (event) => {
        if (
          event.ctrlKey ||
          event.metaKey ||
          event.altKey ||
          (event.target as Element).matches("input:not([type=checkbox]), select")
        )
          return;
        const shortcuts: Record<string, (() => void) | undefined> = {
          n: () => viewState.act({ worst_by: 1 }),
          p: () => viewState.act({ worst_by: -1 }),
          i: () => setInspecting((old) => !old),
          "/": () => document.querySelector<HTMLElement>("input[type=search]")?.focus(),
        };
        shortcuts[event.key]?.();
        if (shortcuts[event.key]) event.preventDefault();
      },
      life,
    );
    return () => life.abort();
  }, []);

  const contents: Record<Tab, unknown> = {
    Layers: true,
    Quantizers: summary.comparisons.includes("harm"),
    Weights: true,
    Unpaired: true,
    Task: summary.task_scores,
    Recipe: summary.quantization,
    Repair: goal ?? summary.fix,
  };
  const tabs = (Object.keys(contents) as Tab[]).filter((name) => contents[name]);
  const showTab = (name: Tab): void => {
    setTab(name);
    if (isTable(name)) viewState.choose({ table: name, sort: undefined });
  };
  const fix = (chosen: Goal): void => {
    setTab("Repair");
    session?.fix(chosen);
  };
  const inspected = isInspecting ? screen.details : undefined;

  return (
    <main class={inspected ? "results inspecting" : "results"}>
      <Findings {...{ result, session, select }}>
        {goal ? (
          <button
            class={summary.fix ? "" : "primary"}
            disabled={session?.status.state === "running"}
            onClick={() => fix(goal)}
          >
            Fix to {goal.target} {goal.metric ?? "dB"}
          </button>
        ) : null}
      </Findings>
      {!result.isOutline && <Outputs result={result} lines={screen.outputs} />}
      <Toolbar {...{ result, viewState }} isSaved={!session} />
      <Graph viewState={viewState} />
      {inspected && (
        <Inspector
          details={inspected}
          comparison={viewState.view.comparison}
          close={() => setInspecting(false)}
          {...{ probe, result }}
        />
      )}
      <div class="side">
        <Tabs
          names={tabs}
          chosen={tab}
          choose={showTab}
          label={(name) => (isTable(name) ? `${name} (${summary.counts[TABLES.indexOf(name)] ?? 0})` : name)}
        >
          {isTable(tab) && (
            <Table
              key={tab}
              label={tab}
              viewState={viewState}
              empty={result.isOutline ? "Scores come once every sample has run." : "None."}
            />
          )}
          {isTable(tab) && !result.isOutline && (
            <Details {...{ result, isInspecting, setInspecting }} details={screen.details} change={session?.change} />
          )}
          {tab === "Repair" && <Repair {...{ result, tools, goal, setGoal }} />}
          {tab === "Task" && <Task tables={summary.task_tables} />}
          {tab === "Recipe" && <Generated summary={summary} select={select} />}
        </Tabs>
      </div>
    </main>
  );
}
