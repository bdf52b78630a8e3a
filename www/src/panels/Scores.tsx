import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { TextTable } from "../viewer/store";

const FIRST_SHOWN = 10;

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
