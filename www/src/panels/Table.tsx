import type { VNode } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Reading } from "../engine/builds";
import { Chip } from "./Chip";

export type Cell = string | number | Reading;

export interface Row {
  /** The tensor of the graph that a click selects. */
  target: string;
  cells: Cell[];
}

export interface Column {
  title: string;
  /** Its CSS class, which sets its width. */
  kind: "index" | "name" | "op" | "reading" | "text";
}

interface Props {
  label: string;
  columns: Column[];
  rows: Row[];
  /** The column that is sorted by at first. */
  sortBy: number;
  selected: string | undefined;
  select: (tensor: string) => void;
}

const collator = new Intl.Collator(undefined, { numeric: true });

function order(a: Cell = "", b: Cell = ""): number {
  if (typeof a === "string" && typeof b === "string") return collator.compare(a, b);
  const rank = (cell: Cell): number => (typeof cell === "object" ? cell.rank : Number(cell));
  return Math.sign(rank(a) - rank(b));
}

function show(cell: Cell): VNode {
  if (typeof cell !== "object") return <bdi title={String(cell)}>{cell}</bdi>;
  return <Chip paint={cell.paint} text={cell.passes === undefined ? cell.text : `${cell.text} ${cell.passes ? "✓" : "✗"}`} />;
}

export function Table({ label, columns, rows, sortBy, selected, select }: Props): VNode {
  const [sort, setSort] = useState({ column: sortBy, direction: 1 });
  const body = useRef<HTMLTableSectionElement>(null);
  const sorted = useMemo(() => rows.toSorted((a, b) => sort.direction * order(a.cells[sort.column], b.cells[sort.column])), [rows, sort]);

  useLayoutEffect(() => setSort({ column: sortBy, direction: 1 }), [sortBy]);
  useLayoutEffect(() => body.current?.querySelector(".selected")?.scrollIntoView({ block: "nearest" }), [selected]);

  const step = (event: KeyboardEvent): void => {
    const direction = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    const isSelected = ({ target }: Row): boolean => target === selected;
    const next = sorted[(direction > 0 ? sorted.findLastIndex(isSelected) : sorted.findIndex(isSelected)) + direction];
    if (next) select(next.target);
  };

  return (
    <div class="table" tabIndex={0} onKeyDown={step}>
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ title, kind }, column) => (
              <th key={column} class={kind} aria-sort={column !== sort.column ? "none" : sort.direction > 0 ? "ascending" : "descending"}>
                <button onClick={() => setSort({ column, direction: column === sort.column ? -sort.direction : 1 })}>{title}</button>
              </th>
            ))}
          </tr>
        </thead>
        <tbody ref={body}>
          {sorted.map(({ target, cells }, index) => (
            <tr key={index} class={target === selected ? "selected" : ""} onClick={() => select(target)}>
              {cells.map((cell, column) => <td key={column} class={columns[column]?.kind}>{show(cell)}</td>)}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length === 0 && <p class="muted">None.</p>}
    </div>
  );
}
