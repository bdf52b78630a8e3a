import type { VNode } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import type { Against, Goal, Layer, Readings, Report, View } from "../engine/builds";
import type { Session } from "../session";
import type { Result } from "../status";
import { describeQuantizer, Details } from "./Details";
import { Findings } from "./Findings";
import { Graph } from "./Graph";
import { Made } from "./Made";
import { Outputs } from "./Outputs";
import { Repair, toolsOf, usualGoal } from "./Repair";
import { Table, type Column, type Row } from "./Table";
import { Task } from "./Task";
import { Toolbar } from "./Toolbar";

const COLUMNS = {
  Layers: [
    { title: "#", kind: "index" },
    { title: "Tensor", kind: "name" },
    { title: "Operator", kind: "op" },
  ],
  Quantizers: [
    { title: "#", kind: "index" },
    { title: "Tensor", kind: "name" },
    { title: "Kind", kind: "text" },
    { title: "Harm", kind: "reading" },
  ],
  Weights: [
    { title: "#", kind: "index" },
    { title: "Weight", kind: "name" },
    { title: "Stored as", kind: "text" },
    { title: "Error", kind: "reading" },
  ],
  Unpaired: [
    { title: "#", kind: "index" },
    { title: "Tensor", kind: "name" },
    { title: "Reason", kind: "text" },
  ],
} satisfies Record<string, Column[]>;

type TableTab = keyof typeof COLUMNS;
type Tab = TableTab | "Task" | "Recipe" | "Repair";

const isTable = (tab: Tab): tab is TableTab => tab in COLUMNS;

/** The layers' two columns of scores. */
function scoresOf({ comparison }: View): [Against, Against] {
  return comparison === "harm" ? ["harm", "own"] : comparison.startsWith("device") ? ["device_own", "device"] : ["own", "total"];
}

const TITLES: Record<Against, string> = { harm: "Harm", own: "Own", total: "Total", device_own: "Device own", device: "Device" };

function columnsOf(tab: TableTab, view: View): Column[] {
  const scores = tab === "Layers" ? scoresOf(view).map((against): Column => ({ title: TITLES[against], kind: "reading" })) : [];
  return [...COLUMNS[tab], ...scores];
}

function rowsOf(report: Report, readings: Readings, view: View): Record<TableTab, Row[]> {
  const fusedInto = new Map(report.layers.flatMap(({ tensor, fused }) => fused.map((part) => [part.tensor, tensor])));
  return {
    Layers: report.layers.map(({ tensor, op, fused }, index) => {
      const operators = [...fused.map((part) => part.op), op].join("+");
      const reading = readings.layers[index];
      const scores = reading ? scoresOf(view).map((against) => reading[against]) : [];
      return { target: tensor, cells: [index + 1, tensor, operators, ...scores] };
    }),
    Quantizers: (report.harm ?? []).map(({ tensor, layer, quantizer, kind, stored_as }, index) => ({
      target: layer,
      cells: [quantizer + 1, tensor, `${kind}, ${describeQuantizer(stored_as)}`, readings.harm[index] ?? ""],
    })),
    Weights: report.weights.map(({ tensor, layer, quantizer }, index) => ({
      target: layer,
      cells: [index + 1, tensor, describeQuantizer(quantizer), readings.weights[index] ?? ""],
    })),
    Unpaired: [...report.unmatched, ...report.unmatched_quantized, ...(report.device?.unread ?? []), ...(report.harm_summary?.unranked.map(({ tensor, reason }) => ({ tensor, reason: `no harm measured: ${reason}` })) ?? [])].map(({ tensor, reason }, index) => ({
      target: fusedInto.get(tensor) ?? tensor,
      cells: [index + 1, tensor, reason],
    })),
  };
}

function worstLayer(report: Report, { layers }: Readings, view: View): string | undefined {
  const ranks = layers.map((layer) => layer[view.comparison].rank);
  return report.layers[ranks.indexOf(ranks.reduce((a, b) => Math.min(a, b), Infinity))]?.tensor;
}

export function Results({ result, session }: { result: Result; session: Session }): VNode {
  const { report, viewer } = result;
  // Until the user chooses, the view and the selection follow the report, which gains harm after a while.
  const [chosenView, setView] = useState<View>();
  const view = useMemo<View>(() => chosenView ?? { metric: "sqnr_db", comparison: viewer.firstComparison(), threshold: undefined, palette: "usual" }, [chosenView, report]);
  const [tab, setTab] = useState<Tab>(result.history?.fix ?? result.history?.change ? "Repair" : "Layers");
  const [query, setQuery] = useState("");
  const readings = useMemo(() => viewer.setView(view), [report, view]);
  const [chosenLayer, select] = useState<string>();
  const firstLayer = useMemo(() => report.findings?.[0]?.layer ?? worstLayer(report, readings, view), [report]);
  const selected = chosenLayer ?? firstLayer;
  const [chosenGoal, setGoal] = useState<Goal | undefined>(result.history?.goal);
  const tools = toolsOf(session.entries);
  const usual = useMemo(() => usualGoal(result, tools), [report]);
  const goal = usual && (chosenGoal ?? usual);
  useEffect(() => () => viewer.free(), [viewer]);

  const needle = query.trim().toLowerCase();
  const matches = (...texts: unknown[]): boolean => texts.some((text) => typeof text === "string" && text.toLowerCase().includes(needle));
  const hasMatchingPart = ({ node, fused }: Layer): boolean => matches(node, ...fused.map(({ tensor }) => tensor));
  const byNode = useMemo(() => new Set(report.layers.filter(hasMatchingPart).map(({ tensor }) => tensor)), [report, needle]);
  const found = useMemo(
    () => (needle ? report.graph.flatMap(({ tensor, op }, node) => (matches(tensor, op) || byNode.has(tensor) ? [node] : [])) : undefined),
    [report, needle],
  );
  const tables = useMemo(() => rowsOf(report, readings, view), [report, readings]);
  const rows = useMemo(
    () => (isTable(tab) ? tables[tab] : []).filter(({ target, cells }) => matches(...cells) || byNode.has(target)),
    [tables, tab, needle],
  );
  const contents: Record<Tab, unknown> = { Layers: true, Quantizers: report.harm, Weights: true, Unpaired: true, Task: report.task, Recipe: report.quantization, Repair: goal };
  const tabs = (Object.keys(contents) as Tab[]).filter((name) => contents[name]);
  const fix = (chosen: Goal): void => {
    setTab("Repair");
    session.fix(chosen);
  };
  const nextMatch = (): void => {
    const tensors = (found ?? []).map((node) => report.graph[node]?.tensor);
    if (tensors.length > 0) select(tensors[(tensors.indexOf(selected) + 1) % tensors.length]);
  };
  const failing = readings.layers.filter((layer) => layer[view.comparison].passes === false).length;

  return (
    <main class="results">
      <Findings {...{ result, session, select }}>
        {goal ? <button class={report.fix ? "" : "primary"} disabled={session.status.state === "running"} onClick={() => fix(goal)}>Fix to {goal.target} {goal.metric ?? "dB"}</button> : null}
      </Findings>
      <Outputs result={result} />
      <Toolbar {...{ result, view, setView, query, setQuery, nextMatch }} />
      <Graph {...{ result, selected, select, found }} legend={readings.legend} />
      <aside>
        <div class="tabs">
          <span role="tablist">
            {tabs.map((name) => (
              <button key={name} role="tab" aria-selected={name === tab} onClick={() => setTab(name)}>
                {isTable(name) ? `${name} (${tables[name].length})` : name}
              </button>
            ))}
          </span>
          {view.threshold !== undefined && <span class={failing > 0 ? "bad" : "muted"}>{failing} of {report.layers.length} layers fail</span>}
        </div>
        {isTable(tab) && (
          <Table
            key={tab}
            label={tab}
            columns={columnsOf(tab, view)}
            sortBy={{ Layers: 3 + scoresOf(view).indexOf(view.comparison), Quantizers: 3, Weights: 3, Unpaired: 0 }[tab]}
            {...{ rows, selected, select }}
          />
        )}
        {isTable(tab) && <Details result={result} tensor={selected} harm={readings.harm} change={session.change} />}
        {tab === "Repair" && goal && <Repair {...{ result, tools, goal, setGoal }} />}
        {tab === "Task" && <Task result={result} />}
        {tab === "Recipe" && <Made result={result} select={select} />}
      </aside>
    </main>
  );
}
