import type { VNode } from "preact";
import type { OutputLine, Summary } from "../viewer/store";

const OUTPUTS_SHOWN = 3;

/** The lowest first. */
const rankOf = ({ total, worst, device, centred }: OutputLine): number =>
  Math.min(...[total, worst?.[1], device, centred].map((reading) => reading?.rank ?? Infinity));

function Output({
  line: { tensor, total, device, worst, is_stand_in, centred, is_ignored },
}: {
  line: OutputLine;
}): VNode {
  return (
    <>
      <div>
        <dt title={tensor}>
          {is_ignored ? "Not judged:" : "SQNR of"} <code>{tensor}</code>
        </dt>
        <dd>{total.text}</dd>
      </div>
      {centred && centred.text !== total.text && (
        <div class="part">
          <dt title="A softmax ignores it">with each row's mean removed</dt> <dd>{centred.text}</dd>
        </div>
      )}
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

interface Props {
  summary: Summary;
  outputs: OutputLine[];
  provisionalOf: number | undefined;
}

/** The grade, the task's figure, and the worst outputs. */
export function Verdict({ summary, outputs, provisionalOf }: Props): VNode | null {
  const { verdict, headline, halves, fix, fix_sentences, data_warnings } = summary;
  if (!verdict) return null;
  const { label, float, quantized, device, interval } = headline ?? {};
  const lines = outputs
    .toSorted((a, b) => Number(a.is_ignored) - Number(b.is_ignored) || rankOf(a) - rankOf(b))
    .map((line) => <Output key={line.tensor} line={line} />);
  return (
    <section class={`verdict ${verdict.grade}`} aria-label="Verdict">
      <h2>
        {verdict.grade}
        {provisionalOf && <small> so far</small>}
      </h2>
      {provisionalOf && (
        <p class="warning">
          Provisional: from {summary.samples} of {provisionalOf} samples. The others may change it.
        </p>
      )}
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
        {interval && (
          <div class="part">
            <dt>95% interval</dt> <dd>{interval}</dd>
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
      {summary.training_sentences.length > 0 && <p>{summary.training_sentences.join(" ")}</p>}
      {summary.advice && <p>{summary.advice}</p>}
      {halves && <p>{halves}</p>}
      {fix && <p class={fix.met ? "good" : "bad"}>{fix_sentences.join(" ")}</p>}
      {(provisionalOf ? [] : data_warnings).map((warning) => (
        <p key={warning} class="warning">
          {warning}
        </p>
      ))}
    </section>
  );
}
