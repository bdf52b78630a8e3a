import type { VNode } from "preact";
import type { FixStep, Goal, Technique, TaskMetric, Tool } from "../engine/builds";
import { qualityOf } from "../files/generated";
import { counted } from "../numbers";
import { Labelled } from "../settings/controls";
import type { Result } from "../status";
import { stepTable } from "../viewer/store";
import { Plot } from "./Plot";
import { Scores } from "./Scores";

const TECHNIQUES: Record<Technique, [label: string, help: string]> = {
  float: ["Float tensors", "The most harmful layers may be left unquantized."],
  "16-bit": ["16 bits", "They may get 16-bit activations or weights."],
  "per-channel": ["Per-channel weights", "Each output channel may have its own scale."],
  equalization: ["Cross-layer equalization", "Factors may be moved between layers, to give channels like ranges."],
  "bias-correction": ["Bias correction", "The mean of a weight's error may be taken out through its bias."],
  "smaller-mask": ["A smaller mask constant", "The constant that masks a softmax may be cut to what is needed."],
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
    const index = summary.task_scores?.findIndex((score) => score.metric === metric) ?? -1;
    setGoal({ ...goal, metric, target: summary.task_targets[index] ?? DEFAULT_TARGET_DB });
  };
  const number = (value: number, set: (value: number) => void): object => ({
    type: "number",
    step: "any",
    defaultValue: String(value),
    onInput: ({ currentTarget }: { currentTarget: HTMLInputElement }) =>
      Number.isFinite(currentTarget.valueAsNumber) && set(currentTarget.valueAsNumber),
  });
  const labels = summary.task_tables[0]?.rows.slice(1) ?? [];
  const toggle = (technique: Technique): void => {
    const others = goal.without.filter((other) => other !== technique);
    setGoal({ ...goal, without: others.length < goal.without.length ? others : [...others, technique] });
  };
  const techniques = (Object.keys(TECHNIQUES) as Technique[]).slice(0, goal.tool === "quantscope" ? undefined : 3);
  return (
    <div class="sections">
      <fieldset>
        <legend>Goal</legend>
        <Labelled label="Aim at" help="The figure that the search improves.">
          {(ids) => (
            <select
              {...ids}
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
          )}
        </Labelled>
        <Labelled
          label="Target"
          help={`The search stops once it is reached.${goal.metric ? " Write 75% as 0.75." : ""}`}
        >
          {(ids) => (
            <input key={goal.metric} {...ids} {...number(goal.target, (target) => setGoal({ ...goal, target }))} />
          )}
        </Labelled>
        <Labelled
          label="Minimum MACs kept at 8 bits, %"
          help="So many of the multiply-accumulates are not given more bits."
        >
          {(ids) => (
            <input
              min={0}
              max={100}
              {...ids}
              {...number(100 * goal.keep, (keep) => setGoal({ ...goal, keep: keep / 100 }))}
            />
          )}
        </Labelled>
        <Labelled label="Result" help="A repaired model, or a file that makes your own quantizer do the same.">
          {(ids) => (
            <select
              {...ids}
              value={goal.tool}
              onChange={({ currentTarget }) => setGoal({ ...goal, tool: currentTarget.value as Tool })}
            >
              {tools.map((tool) => (
                <option key={tool} value={tool}>
                  {TOOLS[tool]}
                </option>
              ))}
            </select>
          )}
        </Labelled>
      </fieldset>
      <fieldset>
        <legend>What the backend allows</legend>
        {techniques.map((technique) => (
          <Labelled key={technique} label={TECHNIQUES[technique][0]} help={TECHNIQUES[technique][1]}>
            {(ids) => (
              <input
                {...ids}
                type="checkbox"
                checked={!goal.without.includes(technique)}
                onChange={() => toggle(technique)}
              />
            )}
          </Labelled>
        ))}
      </fieldset>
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
      <GoalFields {...props} />
      {props.result.generated && (
        <p class="muted">To change one layer, select it in the graph and choose its scheme on the right.</p>
      )}
    </section>
  );
}
