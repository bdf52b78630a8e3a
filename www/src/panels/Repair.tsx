import type { VNode } from "preact";
import type { FixStep, Goal, Technique, TaskMetric, Tool } from "../engine/builds";
import { qualityOf } from "../files/generated";
import { counted } from "../numbers";
import type { Result } from "../status";
import { stepTable } from "../viewer/store";
import { Plot } from "./Plot";
import { Scores } from "./Task";

const TECHNIQUES: Record<Technique, string> = {
  float: "Float tensors",
  "16-bit": "16 bits",
  "per-channel": "Weights per channel",
  equalization: "Equalizing channels",
  "bias-correction": "Bias correction",
  "smaller-mask": "A smaller mask",
};
const TOOLS: Record<Tool, string> = {
  quantscope: "An ONNX model",
  onnxruntime: "Overrides for onnxruntime",
  aimet: "Encodings for AIMET",
  executorch: "A skip list for ExecuTorch",
  tflite: "A skip list for TFLite",
  one: "An mpq file for ONE",
};
const DEFAULT_TARGET_DB = 30;

/** `undefined` if these files cannot be repaired. */
export function usualGoal({ summary, basics, isOutline }: Result, [tool]: Tool[]): Goal | undefined {
  if (!tool || isOutline || summary.weights_unseen || summary.random_inputs || summary.problems.length > 0)
    return undefined;
  const now = Number(summary.sqnr_db);
  const higher = Number.isFinite(now) ? Math.max(DEFAULT_TARGET_DB, Math.ceil(now) + 3) : DEFAULT_TARGET_DB;
  const { metric, target = higher } = summary.fix ?? {};
  return { metric, target: Number(target), without: [], keep: basics.keep, tool };
}

interface Props {
  result: Result;
  tools: Tool[];
  /** A saved report has none. */
  goal: Goal | undefined;
  setGoal: (goal: Goal) => void;
}

function GoalFields({ result: { summary }, tools, goal, setGoal }: Props): VNode | null {
  if (!goal) return null;
  const setMetric = (metric: TaskMetric | undefined): void => {
    const float = Number(summary.task_scores?.find((score) => score.metric === metric)?.float);
    setGoal({ ...goal, metric, target: metric ? Math.floor(99 * float) / 100 : DEFAULT_TARGET_DB });
  };
  const number = (value: number, set: (value: number) => void): object => ({
    type: "number",
    step: "any",
    defaultValue: String(value),
    onInput: ({ currentTarget }: { currentTarget: HTMLInputElement }) =>
      Number.isFinite(currentTarget.valueAsNumber) && set(currentTarget.valueAsNumber),
  });
  const labels = summary.task_tables[0]?.rows.slice(1) ?? [];
  return (
    <div class="goal">
      <label>
        Aim at
        <select
          value={goal.metric ?? ""}
          onChange={({ currentTarget }) => setMetric((currentTarget.value || undefined) as TaskMetric | undefined)}
        >
          <option value="">Output SQNR, dB</option>
          {summary.task_scores?.map(({ metric }, index) => (
            <option key={metric} value={metric}>
              {labels[index]?.[0] ?? metric}
            </option>
          ))}
        </select>
      </label>
      <label>
        Target <input key={goal.metric} {...number(goal.target, (target) => setGoal({ ...goal, target }))} />
      </label>
      <label title="At least this share of the multiply-accumulates is not promoted to more bits">
        Minimum MACs kept at 8 bits, %{" "}
        <input min={0} max={100} {...number(100 * goal.keep, (keep) => setGoal({ ...goal, keep: keep / 100 }))} />
      </label>
      <label>
        Write
        <select
          value={goal.tool}
          onChange={({ currentTarget }) => setGoal({ ...goal, tool: currentTarget.value as Tool })}
        >
          {tools.map((tool) => (
            <option key={tool} value={tool}>
              {TOOLS[tool]}
            </option>
          ))}
        </select>
      </label>
      <div role="group" aria-label="Allowed">
        {(Object.keys(TECHNIQUES) as Technique[])
          .slice(0, goal.tool === "quantscope" ? undefined : 3)
          .map((technique) => (
            <label key={technique}>
              <input
                type="checkbox"
                checked={!goal.without.includes(technique)}
                onChange={({ currentTarget }) =>
                  setGoal({
                    ...goal,
                    without: currentTarget.checked
                      ? goal.without.filter((other) => other !== technique)
                      : [...goal.without, technique],
                  })
                }
              />
              {TECHNIQUES[technique]}
            </label>
          ))}
      </div>
    </div>
  );
}

/** What a search may use, what the last one did, and the user's own changes since. */
export function Repair(props: Props): VNode {
  const { summary, history } = props.result;
  const [fix, cost] = [summary.fix ?? history?.fix, summary.quantization?.cost];
  const userSteps: FixStep[] =
    history?.change && cost
      ? [...history.earlier, { what: history.change, quality: qualityOf(summary, fix?.metric), cost }]
      : [];
  return (
    <section class="sheet" aria-label="Repair" tabIndex={0}>
      <GoalFields {...props} />
      {(fix !== undefined || userSteps.length > 0) && (
        <Plot
          series={[
            { kind: "search", steps: fix?.steps ?? [] },
            { kind: "own", steps: userSteps },
          ]}
          target={fix && Number(fix.target)}
          unit={fix?.metric ?? "SQNR, dB"}
        />
      )}
      {userSteps.length > 0 && (
        <Scores
          {...stepTable(
            `Your changes, in orange, on the ${counted(summary.samples, "scored sample")}`,
            JSON.stringify(userSteps),
          )}
        />
      )}
      {fix && (
        <Scores
          {...stepTable(`The search, on its own ${counted(fix.search_samples, "sample")}`, JSON.stringify(fix.steps))}
        />
      )}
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
      {props.result.generated && (
        <p class="muted">To change one layer, select it and choose its scheme under Layers.</p>
      )}
    </section>
  );
}
