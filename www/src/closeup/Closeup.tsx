import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Changed, TaskKind } from "../engine/builds";
import type { ShownCloseup } from "../engine/worker";
import { describe } from "../failure";
import { type Probe } from "../status";
import { Continuations } from "./Continuations";
import { Pictures } from "./Pictures";
import { Tokens } from "./Tokens";
import { Transcripts } from "./Transcripts";

export const TASKS_WITH_CLOSEUPS: TaskKind[] = ["language-model", "detection", "segmentation", "speech"];

/** What both models make of one sample. They are run on it again, and none of this is in a report. */
export function Closeup({ item: { name, sample = 0, row = 0 }, probe }: { item: Changed; probe: Probe }): VNode {
  const [closeup, setCloseup] = useState<ShownCloseup>();
  const [problem, setProblem] = useState<string>();
  useEffect(() => {
    probe.call("closeup", sample, row).then(setCloseup, (error: unknown) => setProblem(describe(error)));
  }, [probe, sample, row]);
  return (
    <div class="closeup" role="group" aria-label="Close-up" aria-busy={!closeup && !problem}>
      <h2>{name}</h2>
      {!closeup && <p class={problem ? "bad" : "muted"}>{problem ?? "Running both models on it…"}</p>}
      {closeup && closeup.tokens.length > 0 && <Tokens tokens={closeup.tokens} />}
      {closeup?.continues && <Continuations {...{ probe, sample, row }} />}
      {closeup && closeup.pictures.length > 0 && <Pictures {...closeup} />}
      {closeup && closeup.transcripts.length > 0 && <Transcripts transcripts={closeup.transcripts} />}
    </div>
  );
}
