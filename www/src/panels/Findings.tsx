import type { VNode } from "preact";
import type { Session } from "../session";
import type { Result } from "../status";
import { Running } from "./Running";

interface Props {
  result: Result;
  session: Session | undefined;
  select: (tensor: string) => void;
  /** The button that starts a search. */
  children: VNode | null;
}

/** The answer in words: what a search achieved, what is wrong, and how the harm is shared out. */
export function Findings({
  result: { summary, diagnosing, undiagnosed, isOutline },
  session,
  select,
  children,
}: Props): VNode {
  const { findings, fix } = summary;
  const running = session?.status.state === "running" ? session.status : diagnosing && { progress: diagnosing };
  return (
    <section class="findings" aria-label="Findings">
      <div tabIndex={0}>
        {fix && <p class={fix.met ? "good" : "bad"}>{summary.fix_sentences.join(" ")}</p>}
        {findings?.map(([{ cause, tensor, layer }, [message, ...more]], index) => (
          <details key={index} open={index === 0 && !fix}>
            <summary>
              <strong class="cause">{cause}</strong> at <code>{tensor}</code>. {message}
            </summary>
            {more.map((sentence) => (
              <p key={sentence}>{sentence}</p>
            ))}
            <button class="link" onClick={() => select(layer)}>
              Show the layer
            </button>
          </details>
        ))}
        {findings && (
          <p class="muted">
            {[...(findings.length === 0 ? ["No finding."] : []), ...summary.harm_sentences].join(" ")}
          </p>
        )}
        {!findings && !diagnosing && !isOutline && <p class="muted">Harm was not measured. {undiagnosed}</p>}
        {running && session && <Running progress={running.progress} cancel={session.cancel} />}
      </div>
      {children}
    </section>
  );
}
