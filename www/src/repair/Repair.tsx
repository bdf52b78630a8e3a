import type { VNode } from "preact";
import type { FixStep } from "../engine/builds";
import { qualityOf } from "../files/generated";
import { counted } from "../numbers";
import { Scores } from "../panels/Scores";
import type { Session } from "../session";
import { isPartial, type Result } from "../status";
import { stepTable } from "../viewer/store";
import { Attempts } from "./Attempts";
import type { TypedGoal } from "./goal";
import { GoalForm } from "./GoalForm";
import { layerSchemes } from "./jobs";
import { Plot } from "./Plot";

export function canRepair(result: Result): boolean {
  const { summary, source } = result;
  const lacks = summary.weights_unseen || summary.random_inputs || summary.is_of_another_model;
  const isTaught = summary.quantization?.training?.tuning.learn_from === "labels";
  return !isTaught && Boolean(source?.tools.length) && !isPartial(result) && !lacks && summary.problems.length === 0;
}

interface Props {
  result: Result;
  session: Session | undefined;
  canRun: boolean;
  /** A saved report has none. */
  goal: TypedGoal | undefined;
  setGoal: (goal: TypedGoal) => void;
}

/** The results so far, the user's own changes, what a search may use, and what the last one did. */
export function Repair({ result, session, canRun, goal, setGoal }: Props): VNode {
  const { summary, history, generated } = result;
  const [fix, { cost }, before] = [summary.fix ?? history?.fix, summary, generated?.[0]?.origin?.before];
  const userSteps: FixStep[] =
    history?.change && cost
      ? [...history.earlier, { what: history.change, quality: qualityOf(summary, fix?.metric), cost }]
      : [];
  const table = (title: string, steps: FixStep[]): VNode => (
    <Scores {...stepTable(title, JSON.stringify(steps), fix?.metric)} />
  );
  return (
    <section class="sheet" aria-label="Repair" tabIndex={0}>
      {session && <Attempts attempts={session.attempts()} {...{ session, canRun }} />}
      {userSteps.length > 0 &&
        table(`Your changes, in orange, on the ${counted(summary.samples, "scored sample")}`, userSteps)}
      {before && (
        <p>
          <button disabled={!canRun} onClick={() => session?.show(before)}>
            Undo the last change
          </button>
        </p>
      )}
      {goal && <GoalForm {...{ result, goal, setGoal }} />}
      {(fix !== undefined || userSteps.length > 0) && (
        <Plot
          series={[
            { kind: "search", steps: fix?.steps ?? [] },
            { kind: "own", steps: userSteps },
          ]}
          target={fix?.target === undefined ? undefined : Number(fix.target)}
          unit={fix?.metric ?? "SQNR, dB"}
        />
      )}
      {fix && table(`The search, on its own ${counted(fix.search_samples, "sample")}`, fix.steps)}
      {fix && fix.promoted.length > 0 && (
        <details>
          <summary>Promoted by the search ({fix.promoted.length})</summary>
          <ul>
            {fix.promoted.map((line) => (
              <li key={line}>
                <code>{line}</code>
              </li>
            ))}
          </ul>
        </details>
      )}
      {fix?.script && (
        <details>
          <summary>The Python that applies it</summary>
          <pre>{fix.script}</pre>
        </details>
      )}
      {goal && session && layerSchemes(session.state.inputs.slots) && (
        <p class="muted">To change one layer, select it in the graph and choose its scheme on the right.</p>
      )}
    </section>
  );
}
