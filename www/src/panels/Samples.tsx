import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Closeup, TASKS_WITH_CLOSEUPS } from "../closeup/Closeup";
import type { Changed } from "../engine/builds";
import { decibels } from "../numbers";
import { describe } from "../failure";
import { type Probe } from "../status";
import type { Summary } from "../viewer/store";
import { Picture } from "./Picture";
import { Scores } from "./Scores";

type Preview = ImageData | string;

/** They are read from the user's files each time, and are in no report. */
function usePreviews(changed: Changed[], probe: Probe | undefined): [Preview[], string | undefined] {
  const [previews, setPreviews] = useState<Preview[]>([]);
  const [problem, setProblem] = useState<string>();
  const next = probe && !problem ? changed[previews.length] : undefined;
  useEffect(() => {
    let isWanted = true;
    if (next)
      probe?.call("preview", next.sample ?? 0, next.row ?? 0).then(
        (preview) => isWanted && setPreviews([...previews, preview]),
        (error: unknown) => isWanted && setProblem(describe(error)),
      );
    return () => void (isWanted = false);
  }, [next]);
  return [previews, problem];
}

function Answers({ item: { label, float, quantized, device } }: { item: Changed }): VNode {
  const answers = Object.entries({ Label: label, Float: float, Quantized: quantized, Device: device });
  return (
    <>
      {answers.map(
        ([side, answer], index) =>
          answer && (
            <span key={side} class="answer">
              <span class="muted">{side}</span>{" "}
              <span class={index > 1 && answer !== float ? "differs" : ""}>{answer}</span>
            </span>
          ),
      )}
    </>
  );
}

interface Props {
  summary: Summary;
  probe: Probe | undefined;
  /** When the inputs can be shown, if not now. */
  pause: string | undefined;
  /** The one whose values are plotted, if the user chose it. */
  sample: number | undefined;
  inspect: (sample: number, showsDetails: boolean) => void;
}

/** The inputs that changed most, with each model's answer, and the task's scores. */
export function Samples({ summary: { changed, task_tables, task_kind }, probe, pause, sample, inspect }: Props): VNode {
  const [previews, problem] = usePreviews(changed, pause ? undefined : probe);
  const [opened, open] = useState(0);
  const shown = task_kind && TASKS_WITH_CLOSEUPS.includes(task_kind) ? changed[opened] : undefined;
  return (
    <section class="sheet" aria-label="Samples" tabIndex={0}>
      {shown && probe && !pause && <Closeup key={opened} item={shown} probe={probe} />}
      <h2>The samples that changed most</h2>
      {changed.length === 0 && <p class="muted">No sample changed.</p>}
      {!probe && changed.length > 0 && <p class="muted">A report holds no inputs, so these have only their names.</p>}
      {pause && previews.length < changed.length && <p class="muted">The inputs are shown {pause}.</p>}
      {problem && <p class="bad">{problem}</p>}
      <ul class={typeof previews[0] === "string" ? "samples texts" : "samples"}>
        {changed.map((item, index) => {
          const preview = previews[index];
          return (
            <li key={index}>
              <button
                aria-pressed={probe && (shown ? item === shown : item.sample === sample)}
                disabled={!probe}
                title={shown ? "Look at this sample" : "Plot the selected layer on this sample"}
                onClick={({ currentTarget }) => {
                  open(index);
                  inspect(item.sample ?? 0, !shown);
                  if (shown) currentTarget.closest("section")?.scrollTo(0, 0);
                }}
              >
                {typeof preview === "string"
                  ? preview && <q>{preview}</q>
                  : preview && <Picture image={preview} name={item.name} />}
                <Answers item={item} />
                <small>
                  {item.name}, {decibels(item.sqnr_db)}
                </small>
              </button>
            </li>
          );
        })}
      </ul>
      {task_tables.map((table) => table.rows.length > 1 && <Scores key={table.title} {...table} />)}
    </section>
  );
}
