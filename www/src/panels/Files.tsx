import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { FileRole } from "../engine/builds";
import { ROLE_LABELS, withRole, type Entry } from "../files/entries";
import type { Session } from "../session";

const ROLES = Object.keys(ROLE_LABELS) as FileRole[];
const FIRST_SHOWN = 6;

function formatSize(bytes: number): string {
  return bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

/** What each file was taken for, which the user can correct. */
export function Files({ session }: { session: Session }): VNode {
  const { entries, settings, compare } = session;
  const [showAll, setShowAll] = useState(false);
  const order = ({ role, format }: Entry): number =>
    // Data and what is not used may be thousands of files, so those come last.
    ROLES.indexOf(role) + (format || !["data", "dump", "unused"].includes(role) ? 0 : ROLES.length);
  const sorted = entries.toSorted((a, b) => order(a) - order(b));

  return (
    <div class="files">
      <table aria-label="Files">
        <tbody>
          {sorted.slice(0, showAll ? undefined : FIRST_SHOWN).map((entry) => (
            <tr key={entry.path}>
              <td class="name" title={entry.path}>
                {entry.path}
              </td>
              <td class={entry.problem ? "bad" : "muted"} title={entry.problem}>
                {entry.description}
              </td>
              <td class="number muted">{formatSize(entry.blob.size)}</td>
              <td>
                <select
                  aria-label={`Role of ${entry.path}`}
                  value={entry.role}
                  onChange={(event) =>
                    compare(withRole(entries, entry, event.currentTarget.value as FileRole), settings)
                  }
                >
                  {ROLES.map((role) => (
                    <option key={role} value={role}>
                      {ROLE_LABELS[role]}
                    </option>
                  ))}
                </select>
              </td>
            </tr>
          ))}
        </tbody>
      </table>
      {!showAll && entries.length > FIRST_SHOWN && (
        <button onClick={() => setShowAll(true)}>Show all {entries.length} files</button>
      )}
    </div>
  );
}
