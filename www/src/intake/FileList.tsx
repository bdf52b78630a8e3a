import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { FileRole } from "../engine/builds";
import { labelOf, ROLE_LABELS, type Entry } from "../files/entries";
import { OptionList } from "../settings/controls";

/** More files of one kind than this are listed as one. */
const FEW_FILES = 3;
const MAX_ROWS = 200;

function formatSize(files: Entry[]): string {
  const bytes = files.reduce((sum, { blob }) => sum + blob.size, 0);
  return bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

function groupsOf(files: Entry[]): Entry[][] {
  const groups = new Map<string, Entry[]>();
  for (const entry of files) {
    const folder = entry.part?.dump ?? entry.path.replace(/(^|\/)[^/]*$|\/.*/, "");
    const key = entry.model ? `model ${entry.path}` : `${entry.role} ${entry.description} ${folder}`;
    groups.set(key, groups.get(key) ?? []);
    groups.get(key)?.push(entry);
  }
  return [...groups.values()].flatMap((group) =>
    group.length > FEW_FILES || group[0]?.part ? [group] : group.map((entry) => [entry]),
  );
}

interface Props {
  files: Entry[];
  areUsed: boolean;
  assign: (files: Entry[], role: FileRole) => void;
}

/** What each file was taken for, which the user can correct. */
export function FileList({ files, areUsed, assign }: Props): VNode {
  const [listsEach, setListsEach] = useState(false);
  const groups = listsEach ? files.map((entry) => [entry]) : groupsOf(files);
  const row = (group: Entry[], index: number): VNode | undefined => {
    const [first, second] = group;
    if (!first) return undefined;
    const name = second ? labelOf(group) : first.path;
    return (
      <li key={index}>
        <span>
          <code>{name}</code>
          <small>
            {first.description}, {formatSize(group)}
          </small>
        </span>
        <select
          aria-label={`Role of ${name}`}
          value={areUsed ? first.role : "unused"}
          onChange={({ currentTarget }) => assign(group, currentTarget.value as FileRole)}
        >
          <OptionList options={ROLE_LABELS} />
        </select>
      </li>
    );
  };
  return (
    <ul class="files" aria-label="Files">
      {groups.slice(0, MAX_ROWS).map(row)}
      {groups.length > MAX_ROWS && <li class="muted">And {groups.length - MAX_ROWS} more.</li>}
      {groups.length < files.length && (
        <li>
          <button class="link" onClick={() => setListsEach(true)}>
            List all {files.length} files
          </button>
        </li>
      )}
    </ul>
  );
}
