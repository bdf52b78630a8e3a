import type { VNode } from "preact";
import { useEffect, useMemo, useRef } from "preact/hooks";
import type { Result } from "../status";
import { WINDOW_ROWS, type Action, type Cell, type TableKind } from "../viewer/store";
import type { ViewState } from "../viewer/viewState";
import { Chip } from "./Chip";

const HEADER_HEIGHT = 29;
const PAGE_ROWS = 10;
/** Of the names' font, in pixels. */
const CHARACTER_WIDTH = 7.3;
const TABLES: TableKind[] = ["Layers", "Quantizers", "Weights", "Unpaired"];

function show(cell: Cell): VNode {
  if (typeof cell !== "object") return <bdi title={String(cell)}>{cell}</bdi>;
  if ("name" in cell) return <bdi title={cell.name}>{cell.label}</bdi>;
  return (
    <Chip paint={cell.paint} text={cell.passes === undefined ? cell.text : `${cell.text} ${cell.passes ? "✓" : "✗"}`} />
  );
}

/** Only the rows near the view are on the page, so all have one height. */
function Table({
  label,
  viewState: { screen, choices, choose, act, scrollTo },
  empty,
}: {
  label: string;
  viewState: ViewState;
  empty: string;
}): VNode {
  const { columns, rows, sort, selected, selected_row, first_row, row_count } = screen;
  const frame = useRef<HTMLDivElement>(null);
  const height = columns.at(-1)?.kind === "text" ? 44 : 28;

  const follow = (): void => {
    const { scrollTop = 0, clientHeight = 0 } = frame.current ?? {};
    const [top, shown] = [Math.floor(scrollTop / height), Math.ceil(clientHeight / height)];
    const isCovered =
      first_row <= Math.max(0, top - PAGE_ROWS) &&
      first_row + WINDOW_ROWS >= Math.min(row_count, top + shown + PAGE_ROWS);
    if (!isCovered) scrollTo(Math.max(0, top - Math.floor((WINDOW_ROWS - shown) / 2)));
  };
  useEffect(() => frame.current?.scrollTo({ top: 0 }), [sort.column, sort.is_reversed, choices.search]);
  useEffect(() => {
    if (!frame.current || selected_row === undefined) return;
    const [top, { scrollTop, clientHeight }] = [selected_row * height, frame.current];
    frame.current.scrollTop = Math.min(top, Math.max(scrollTop, top + height + HEADER_HEIGHT - clientHeight));
  }, [selected, screen.place.visits]);
  useEffect(follow, [screen]);
  // The report store cuts the names to fit, since only it can keep them distinct.
  useEffect(() => {
    const observer = new ResizeObserver(([entry]) => {
      const width = Math.max(12, Math.floor(((entry?.contentRect.width ?? 0) - 16) / CHARACTER_WIDTH));
      choose({ name_width: width - (width % 2) });
    });
    const heading = frame.current?.querySelector("th.name");
    if (heading) observer.observe(heading);
    return () => observer.disconnect();
  }, []);

  const step = (event: KeyboardEvent): void => {
    const actions: Record<string, Action | undefined> = {
      ArrowDown: { row_by: 1 },
      ArrowUp: { row_by: -1 },
      PageDown: { row_by: PAGE_ROWS },
      PageUp: { row_by: -PAGE_ROWS },
      Home: { row: 0 },
      End: { row: row_count },
    };
    const action = actions[event.key];
    if (action) event.preventDefault();
    if (action) act(action);
  };
  const sizes = {
    "--row": `${height}px`,
    "--above": `${first_row * height}px`,
    "--below": `${(row_count - first_row - rows.length) * height}px`,
  };
  // Progress renders the page many times a second.
  const body = useMemo(
    () => (
      <tbody>
        {rows.map(({ target, cells }, index) => (
          <tr
            key={first_row + index}
            aria-rowindex={first_row + index + 2}
            class={target === selected ? "selected" : ""}
            onClick={() => act({ row: first_row + index })}
          >
            {cells.map((cell, column) => (
              <td key={column} class={columns[column]?.kind}>
                {show(cell)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    ),
    [screen],
  );

  return (
    <div
      ref={frame}
      class="table"
      tabIndex={0}
      role="group"
      aria-label="Rows, which the arrow keys select"
      onKeyDown={step}
      onScroll={follow}
    >
      <table aria-label={label} aria-rowcount={row_count + 1} style={sizes}>
        <thead>
          <tr>
            {columns.map(({ title, kind }, column) => (
              <th
                key={column}
                class={kind}
                aria-sort={column !== sort.column ? "none" : sort.is_reversed ? "descending" : "ascending"}
              >
                <button
                  onClick={() => choose({ sort: { column, is_reversed: column === sort.column && !sort.is_reversed } })}
                >
                  {title}
                </button>
              </th>
            ))}
          </tr>
        </thead>
        {body}
      </table>
      {row_count === 0 && <p class="muted">{empty}</p>}
    </div>
  );
}

export function Tables({ result: { summary, isOutline }, viewState }: { result: Result; viewState: ViewState }): VNode {
  const { choices, choose } = viewState;
  const isOffered = (kind: TableKind): boolean => kind !== "Quantizers" || summary.comparisons.includes("harm");
  return (
    <div class="tables">
      {choices.visq === undefined && (
        <div class="kinds" role="group" aria-label="Tables">
          {TABLES.map(
            (kind, index) =>
              isOffered(kind) && (
                <button
                  key={kind}
                  aria-pressed={kind === choices.table}
                  onClick={() => choose({ table: kind, sort: undefined })}
                >
                  {kind} <span class="muted">{summary.counts[index]}</span>
                </button>
              ),
          )}
        </div>
      )}
      <Table
        key={choices.table}
        label={choices.table}
        viewState={viewState}
        empty={isOutline ? "Scores come once every sample has run." : "None."}
      />
    </div>
  );
}
