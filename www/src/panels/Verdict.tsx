import type { VNode } from "preact";
import type { OutputLine, Summary } from "../viewer/store";

const OUTPUTS_SHOWN = 3;

/** The lowest first. */
const rankOf = ({ total, worst, device }: OutputLine): number =>
  Math.min(total.rank, worst?.[1].rank ?? Infinity, device?.rank ?? Infinity);

function Output({ line: { tensor, total, device, worst, is_stand_in } }: { line: OutputLine }): VNode {
  return (
    <>
      <div>
        <dt title={tensor}>
          SQNR of <code>{tensor}</code>
        </dt>
        <dd>{total.text}</dd>
      </div>
      {worst && (
        <div class="part">
          <dt title={worst[0]}>
            {is_stand_in ? "judged by" : "worst part"} <code>{worst[0]}</code>
          </dt>
          <dd>{worst[1].text}</dd>
        </div>
      )}
      {device && (
        <div class="part">
          <dt>on the device</dt> <dd>{device.text}</dd>
        </div>
      )}
    </>
  );
}

/** The grade, the task's figure, and the worst outputs. */
export function Verdict({ summary, outputs }: { summary: Summary; outputs: OutputLine[] }): VNode | null {
  const { verdict, headline, fix, fix_sentences, data_warnings } = summary;
  if (!verdict) return null;
  const { label, float, quantized, device } = headline ?? {};
  const lines = outputs
    .toSorted((a, b) => rankOf(a) - rankOf(b))
    .map((line) => <Output key={line.tensor} line={line} />);
  return (
    <section class={`verdict ${verdict.grade}`} aria-label="Verdict">
      <h2>{verdict.grade}</h2>
      <dl class="figures">
        {label && (
          <div class="main">
            <dt>{label}</dt>{" "}
            <dd>
              {float && <span class="muted">{float} → </span>}
              {quantized}
            </dd>
          </div>
        )}
        {device && (
          <div class="part">
            <dt>on the device</dt> <dd>{device}</dd>
          </div>
        )}
        {lines.slice(0, OUTPUTS_SHOWN)}
      </dl>
      {lines.length > OUTPUTS_SHOWN && (
        <details>
          <summary>The other outputs ({lines.length - OUTPUTS_SHOWN})</summary>
          <dl class="figures">{lines.slice(OUTPUTS_SHOWN)}</dl>
        </details>
      )}
      <p>{verdict.summary}</p>
      {fix && <p class={fix.met ? "good" : "bad"}>{fix_sentences.join(" ")}</p>}
      {data_warnings.map((warning) => (
        <p key={warning} class="warning">
          {warning}
        </p>
      ))}
    </section>
  );
}
