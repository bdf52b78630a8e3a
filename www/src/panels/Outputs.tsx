import type { VNode } from "preact";
import { counted } from "../numbers";
import type { Result } from "../status";
import type { OutputLine } from "../viewer/store";
import { Chip } from "./Chip";
import { Downloads } from "./Generated";
import { TaskHeadline } from "./Task";

/** The headline: each output's SQNR, with its worst part if that is worse, and how the data was read. */
export function Outputs({ result, lines }: { result: Result; lines: OutputLine[] }): VNode {
  const {
    samples,
    data,
    random_inputs,
    arithmetic,
    signature,
    data_warnings,
    device_sentences,
    has_backend_fault,
    task_tables,
  } = result.summary;
  return (
    <section class="outputs" aria-label="Outputs" tabIndex={0}>
      {lines.map(({ tensor, total, device, worst, is_stand_in }) => (
        <span key={tensor} class="output">
          Output <code>{tensor}</code> <Chip {...total} />
          {device && (
            <>
              {" "}
              on the device <Chip {...device} />
            </>
          )}
          {worst && (
            <>
              {" "}
              {is_stand_in ? "judged by" : "worst part"} <code>{worst[0]}</code> <Chip {...worst[1]} />
            </>
          )}
        </span>
      ))}
      <TaskHeadline tables={task_tables} />
      <Downloads result={result} />
      {random_inputs && (
        <strong class="warning">Random inputs: errors on real data will differ. Drop some inputs.</strong>
      )}
      <span class="muted data" title={data}>
        {counted(samples, "sample")}; {data}
      </span>
      {data_warnings.map((warning) => (
        <p key={warning} class="verdict warning">
          {warning}
        </p>
      ))}
      {signature && <p class="verdict muted">Signature: {signature}.</p>}
      {arithmetic && <p class="verdict muted">Arithmetic: {arithmetic}.</p>}
      {device_sentences.length > 0 && (
        <p class={has_backend_fault ? "verdict bad" : "verdict"}>{device_sentences.join(" ")}</p>
      )}
    </section>
  );
}
