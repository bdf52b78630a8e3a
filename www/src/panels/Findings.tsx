import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { counted } from "../numbers";
import { describe } from "../failure";
import { type Result } from "../status";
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

/** Saves a zip with the smallest pair of models that shows a finding. */
function SaveReproducer({ save }: { save: () => Promise<void> }): VNode {
  const [[isBusy, setBusy], [failure, setFailure]] = [useState(false), useState<string>()];
  const click = (): void => {
    setBusy(true);
    setFailure(undefined);
    save()
      .catch((error: unknown) => setFailure(describe(error)))
      .finally(() => setBusy(false));
  };
  return (
    <>
      <button
        class="link"
        disabled={isBusy}
        title="A zip with the layers that show it, their weights, and one input"
        onClick={click}
      >
        {isBusy ? "Cutting the models…" : "Save a reproducer"}
      </button>
      {failure && (
        <p class="bad" role="alert">
          {failure}
        </p>
      )}
    </>
  );
}

interface FindingProps {
  shown: ShownFinding;
  isFirst: boolean;
  show: (tensor: string) => void;
  reproduce?: () => Promise<void>;
}

function Finding({ shown, isFirst, show, reproduce }: FindingProps): VNode {
  const { finding, title, place, share, sentences } = shown;
  const [[message, evidence, repair], [first, last]] = [sentences, place];
  return (
    <li>
      <details open={isFirst}>
        <summary onClick={() => finding.layer && show(finding.layer)}>
          <span>
            <strong class="cause">{title}</strong>
            {first !== undefined && (
              <>
                {last === undefined ? " at " : " between "}
                <Name name={first} />
              </>
            )}
            {last !== undefined && (
              <>
                {" and "}
                <Name name={last} />
              </>
            )}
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
        <div class="links">
          {finding.layer && (
            <button class="link" onClick={() => show(finding.layer)}>
              Show the layer
            </button>
          )}
          {reproduce && <SaveReproducer save={reproduce} />}
        </div>
      </details>
    </li>
  );
}

/** What emulated backends would lose. */
function Risks({ risks }: Pick<Result["summary"], "risks">): VNode {
  return (
    <>
      <h3>Risks on some hardware</h3>
      <ul aria-label="Risks">
        {risks.map(({ risk, sentence }) => (
          <li key={risk.mechanism}>
            <details>
              <summary>
                <span>
                  <strong>{risk.mechanism}</strong> on {risk.hardware}
                </span>
              </summary>
              <p>{sentence}</p>
            </details>
          </li>
        ))}
      </ul>
    </>
  );
}

interface Props {
  result: Result;
  leaders: Leader[];
  selected: string | undefined;
  show: (tensor: string) => void;
  /** With none, the models are not at hand. */
  reproduce?: (finding: number) => Promise<void>;
}

/** What is wrong, by its share of the loss, and the layers where the loss is. */
export function Findings({ result: { summary, undiagnosed }, leaders, selected, show, reproduce }: Props): VNode {
  const { findings, no_finding, risks, harm_sentences, fix } = summary;
  return (
    <section class="findings" aria-label="Findings">
      {findings && <h3>Findings</h3>}
      {no_finding && <p class="muted">{no_finding}</p>}
      {findings && findings.length > 0 && (
        <ol>
          {findings.map((shown, index) => (
            <Finding
              key={index}
              {...{ shown, show }}
              isFirst={index === 0 && !fix}
              reproduce={reproduce && (() => reproduce(index))}
            />
          ))}
        </ol>
      )}
      {risks.length > 0 && <Risks risks={risks} />}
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
