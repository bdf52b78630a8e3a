import type { VNode } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import type { Layer, Readings, Report, View } from "../engine/builds";
import type { Result } from "../session";
import { describeQuantizer, Details } from "./Details";
import { Graph } from "./Graph";
import { Made } from "./Made";
import { Outputs } from "./Outputs";
import { Table, type Column, type Row } from "./Table";
import { Task } from "./Task";
import { Toolbar } from "./Toolbar";



const COLUMNS = {
  Layers: [
    { title: "#", kind: "index" },
    { title: "Tensor", kind: "name" },
    { title: "Operator", kind: "op" },
    { title: "Own", kind: "reading" },
    { title: "Total", kind: "reading" },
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
type Tab = TableTab | "Task" | "Recipe";

const isTable = (tab: Tab): tab is TableTab => tab in COLUMNS;

/** The table has two columns of scores: the simulation's, or else the device's. */
const isOnDevice = ({ comparison }: View): boolean => comparison.startsWith("device");

function columnsOf(tab: TableTab, view: View): Column[] {
  const titles: Record<string, string> = tab === "Layers" && isOnDevice(view) ? { Own: "Device own", Total: "Device" } : {};
  return COLUMNS[tab].map((column) => ({ ...column, title: titles[column.title] ?? column.title }));
}

function rowsOf(report: Report, readings: Readings, view: View): Record<TableTab, Row[]> {
  const fusedInto = new Map(report.layers.flatMap(({ tensor, fused }) => fused.map((part) => [part.tensor, tensor])));
  return {
    Layers: report.layers.map(({ tensor, op, fused }, index) => {
      const operators = [...fused.map((part) => part.op), op].join("+");
      const reading = readings.layers[index];
      const scores = reading ? (isOnDevice(view) ? [reading.device_own, reading.device] : [reading.own, reading.total]) : [];
      return { target: tensor, cells: [index + 1, tensor, operators, ...scores] };
    }),
    Weights: report.weights.map(({ tensor, layer, quantizer }, index) => ({
      target: layer,
      cells: [index + 1, tensor, describeQuantizer(quantizer), readings.weights[index] ?? ""],
    })),
    Unpaired: [...report.unmatched, ...report.unmatched_quantized, ...(report.device?.unread ?? [])].map(({ tensor, reason }, index) => ({
      target: fusedInto.get(tensor) ?? tensor,
      cells: [index + 1, tensor, reason],
    })),
  };
}

function worstLayer(report: Report, { layers }: Readings, view: View): string | undefined {
  const ranks = layers.map((layer) => layer[view.comparison].rank);
  return report.layers[ranks.indexOf(ranks.reduce((a, b) => Math.min(a, b), Infinity))]?.tensor;
}

export function Results({ result }: { result: Result }): VNode {
  const { report, viewer } = result;
  const [view, setView] = useState<View>(() => ({ metric: "sqnr_db", comparison: viewer.firstComparison(), threshold: undefined, palette: "usual" }));
  const [tab, setTab] = useState<Tab>("Layers");
  const [query, setQuery] = useState("");
  const readings = useMemo(() => viewer.setView(view), [viewer, view]);
  const [selected, select] = useState(() => worstLayer(report, readings, view));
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
  const tabs = [...Object.keys(COLUMNS), ...(report.task ? ["Task"] : []), ...(report.quantization ? ["Recipe"] : [])] as Tab[];
  const nextMatch = (): void => {
    const tensors = (found ?? []).map((node) => report.graph[node]?.tensor);
    if (tensors.length > 0) select(tensors[(tensors.indexOf(selected) + 1) % tensors.length]);
  };
  const failing = readings.layers.filter((layer) => layer[view.comparison].passes === false).length;

  return (
    <main class="results">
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
            sortBy={{ Layers: view.comparison.endsWith("own") ? 3 : 4, Weights: 3, Unpaired: 0 }[tab]}
            {...{ rows, selected, select }}
          />
        )}
        {isTable(tab) && <Details result={result} tensor={selected} />}
        {tab === "Task" && <Task result={result} />}
        {tab === "Recipe" && <Made result={result} select={select} />}
      </aside>
    </main>
  );
}
