import type { ComponentChildren, VNode } from "preact";
import { useId } from "preact/hooks";

interface Props {
  label: string;
  help: string;
  /** It is shown in place of the help. */
  problem?: string;
  children: (ids: { id: string; "aria-describedby": string }) => ComponentChildren;
}

/** A control with its label, and a line of help. */
export function Labelled({ label, help, problem, children }: Props): VNode {
  const id = useId();
  return (
    <div class="setting">
      <label for={id}>{label}</label>
      {children({ id, "aria-describedby": `${id}-help` })}
      <p id={`${id}-help`} class={problem ? "bad" : "muted"}>
        {problem ?? help}
      </p>
    </div>
  );
}

export function OptionList({ options }: { options: Record<string, string> }): VNode {
  return (
    <>
      {Object.entries(options).map(([key, text]) => (
        <option key={key} value={key}>
          {text}
        </option>
      ))}
    </>
  );
}
