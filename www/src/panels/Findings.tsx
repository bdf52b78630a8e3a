import type { VNode } from "preact";
import { counted } from "../numbers";
import type { Result } from "../status";
import type { Leader, ShownFinding } from "../viewer/store";

function ShareBar({ share }: { share: number }): VNode {
  return (
    <span class="share">
      <span style={{ width: `${100 * share}%` }} />
    </span>
  );
}

/** A long name may break after any of its parts. */
export function Name({ name }: { name: string }): VNode {
  return <code class="name">{name.split(/(?<=[./])/).flatMap((part, index) => [part, <wbr key={index} />])}</code>;
}

function Finding({
  shown,
  isFirst,
  show,
}: {
  shown: ShownFinding;
  isFirst: boolean;
  show: (tensor: string) => void;
}): VNode {
  const { finding, name, share, sentences } = shown;
  const [message, evidence, repair] = sentences;
  return (
    <li>
      <details open={isFirst}>
        <summary onClick={() => show(finding.layer)}>
          <span>
            <strong class="cause">{finding.cause}</strong> at <Name name={name} />
          </span>
          {share && (
            <span class="portion">
              <ShareBar share={Number(finding.share)} /> <strong>{share}</strong> <span class="muted">of the loss</span>
            </span>
          )}
        </summary>
        <p>{message}</p>
        <p class="muted">{evidence}</p>
        <p>{repair}</p>
        <button class="link" onClick={() => show(finding.layer)}>
          Show the layer
        </button>
      </details>
    </li>
  );
}

interface Props {
  result: Result;
  leaders: Leader[];
  selected: string | undefined;
  show: (tensor: string) => void;
}

/** What is wrong, by its share of the loss, and the layers where the loss is. */
export function Findings({ result: { summary, undiagnosed }, leaders, selected, show }: Props): VNode {
  const { findings, harm_sentences, fix } = summary;
  return (
    <section class="findings" aria-label="Findings">
      {findings && <h3>Findings</h3>}
      {findings?.length === 0 && <p class="muted">No finding. No quantizer has a known fault that does real harm.</p>}
      {findings && findings.length > 0 && (
        <ol>
          {findings.map((shown, index) => (
            <Finding key={index} {...{ shown, show }} isFirst={index === 0 && !fix} />
          ))}
        </ol>
      )}
      {undiagnosed && <p class="muted">Harm was not measured. {undiagnosed}</p>}
      {leaders.length > 0 && (
        <>
          <h3>Share of the loss, by layer</h3>
          <div class="leaders">
            {leaders.map(({ tensor, name, label, reading }) => (
              <button key={tensor} title={name} aria-current={tensor === selected} onClick={() => show(tensor)}>
                <code>{label}</code> <ShareBar share={reading.share ?? 0} /> <span class="number">{reading.text}</span>
              </button>
            ))}
          </div>
        </>
      )}
      {harm_sentences.length > 0 && <p class="muted">{harm_sentences.join(" ")}</p>}
    </section>
  );
}

/** How the data and the dump were read. */
export function Notes({ result: { summary } }: { result: Result }): VNode {
  const { samples, data, signature, arithmetic, device_sentences, has_backend_fault } = summary;
  return (
    <section class="notes" aria-label="Notes">
      <h3>What was measured</h3>
      {device_sentences.length > 0 && <p class={has_backend_fault ? "bad" : ""}>{device_sentences.join(" ")}</p>}
      <p class="muted">
        {counted(samples, "sample")}; {data}
      </p>
      {signature && <p class="muted">Signature: {signature}.</p>}
      {arithmetic && <p class="muted">Arithmetic: {arithmetic}.</p>}
    </section>
  );
}
