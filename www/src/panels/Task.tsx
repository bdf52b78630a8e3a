import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { TextTable } from "../viewer/store";

const FIRST_SHOWN = 10;

/** The main score: the float model's, and then the other sides'. */
export function TaskHeadline({ tables }: { tables: TextTable[] }): VNode | null {
  const [label, float, quantized, device] = tables[0]?.rows[1] ?? [];
  if (!label) return null;
  return (
    <span class="output" title="Float, then quantized">
      {label} {float} → <strong>{quantized}</strong>
      {device && (
        <>
          , on the device <strong>{device}</strong>
        </>
      )}
    </span>
  );
}

export function Scores({ title, rows: [header = [], ...rows] }: TextTable): VNode {
  const [showAll, setShowAll] = useState(false);
  return (
    <div>
      <table>
        <caption>{title}</caption>
        <thead>
          <tr>{header.map((cell) => (cell ? <th key={cell}>{cell}</th> : <td key={cell} />))}</tr>
        </thead>
        <tbody>
          {rows.slice(0, showAll ? undefined : FIRST_SHOWN).map((row, index) => (
            <tr key={index}>
              {row.map((cell, column) => (
                <td key={column}>{cell}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {!showAll && rows.length > FIRST_SHOWN && (
        <button onClick={() => setShowAll(true)}>Show all {rows.length}</button>
      )}
    </div>
  );
}

export function Task({ tables: all }: { tables: TextTable[] }): VNode {
  const tables = all.filter(({ rows }) => rows.length > 1);
  return (
    <section class="sheet" aria-label="Task" tabIndex={0}>
      {tables.map((table) => (
        <Scores key={table.title} {...table} />
      ))}
      {tables.length === 0 && <p class="muted">No task is known for this model, and no sample changed.</p>}
    </section>
  );
}
