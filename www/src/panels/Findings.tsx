import type { VNode } from "preact";
import type { Session } from "../session";
import type { Result } from "../status";
import { Running } from "./Running";

interface Props {
  result: Result;
  session: Session;
  select: (tensor: string) => void;
  /** The button that starts a search. */
  children: VNode | null;
}

/** The answer in words: what a search achieved, what is wrong, and how the harm is shared out. */
export function Findings({ result: { report, viewer, diagnosing, undiagnosed }, session: { status, cancel }, select, children }: Props): VNode {
  const { findings, fix } = report;
  const isSearching = status.state === "running";
  return (
    <section class="findings" aria-label="Findings">
      <div>
        {fix && <p class={fix.met ? "good" : "bad"}>{viewer.fixSentences().join(" ")}</p>}
        {findings?.map(({ cause, tensor, layer }, index) => {
          const [message, ...more] = viewer.findingSentences(index);
          return (
            <details key={index} open={index === 0 && !fix}>
              <summary>
                <strong class="cause">{cause}</strong> at <code>{tensor}</code>. {message}
              </summary>
              {more.map((sentence) => <p key={sentence}>{sentence}</p>)}
              <button class="link" onClick={() => select(layer)}>Show the layer</button>
            </details>
          );
        })}
        {findings && <p class="muted">{[...(findings.length === 0 ? ["No finding."] : []), ...viewer.harmSentences()].join(" ")}</p>}
        {!findings && !diagnosing && <p class="muted">Harm was not measured. {undiagnosed}</p>}
        {(isSearching || diagnosing) && <Running progress={isSearching ? status.progress : diagnosing} cancel={cancel} />}
      </div>
      {children}
    </section>
  );
}
