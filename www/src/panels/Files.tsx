import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { FileRole } from "../engine/builds";
import { has, ROLE_LABELS, withRole } from "../files/entries";
import type { Session } from "../session";

const ROLES = Object.keys(ROLE_LABELS) as FileRole[];
const FIRST_SHOWN = 12;

function formatSize(bytes: number): string {
  return bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

/** What each file was taken for, which the user can correct, and how the data is read. */
export function Files({ session }: { session: Session }): VNode {
  const { entries, options, status, run } = session;
  const [showAll, setShowAll] = useState(false);
  const order = (role: FileRole, description: string): number => ROLES.indexOf(role) + (description.includes("ONNX") ? 0 : ROLES.length);
  const sorted = entries.toSorted((a, b) => order(a.role, a.description) - order(b.role, b.description));

  const submit = (form: HTMLFormElement): void => {
    const field = (name: string): HTMLInputElement => form.elements.namedItem(name) as HTMLInputElement;
    const shapes = field("shapes").value.split(";").map((shape) => shape.trim()).filter(Boolean);
    run(entries, { samples: field("samples").valueAsNumber || undefined, whole: field("whole").checked, shapes });
  };

  return (
    <div class="files">
      <table aria-label="Files">
        <tbody>
          {sorted.slice(0, showAll ? undefined : FIRST_SHOWN).map((entry) => (
            <tr key={entry.path}>
              <td class="name" title={entry.path}>{entry.path}</td>
              <td class={entry.problem ? "bad" : "muted"} title={entry.problem}>{entry.description}</td>
              <td class="number muted">{formatSize(entry.blob.size)}</td>
              <td>
                <select
                  aria-label={`Role of ${entry.path}`}
                  value={entry.role}
                  onChange={(event) => run(withRole(entries, entry, event.currentTarget.value as FileRole), options)}
                >
                  {ROLES.map((role) => <option key={role} value={role}>{ROLE_LABELS[role]}</option>)}
                </select>
              </td>
            </tr>
          ))}
        </tbody>
      </table>
      {!showAll && entries.length > FIRST_SHOWN && <button onClick={() => setShowAll(true)}>Show all {entries.length} files</button>}
      <form
        key={JSON.stringify(options)}
        onSubmit={(event) => {
          event.preventDefault();
          submit(event.currentTarget);
        }}
      >
        <label>Samples <input name="samples" type="number" min={1} max={1e9} placeholder="all" defaultValue={options.samples?.toString()} /></label>
        <label title="For raw files and random inputs. Separate several with semicolons. One size may be -1.">
          Shape <input name="shapes" placeholder="name=1,3,224,224" defaultValue={options.shapes.join("; ")} />
        </label>
        <label><input name="whole" type="checkbox" defaultChecked={options.whole} /> Feed arrays whole</label>
        <button class="primary" disabled={status.state === "running" || !has(entries, "float") || !has(entries, "quantized")}>Compare</button>
      </form>
    </div>
  );
}
