import type { VNode } from "preact";
import type { Progress } from "../engine/scheduler";

function describe({ doing, done, samples, isOnBridge }: Progress): string {
  return `${doing}${isOnBridge ? " on the bridge" : ""}${samples > 0 ? `: ${done} of ${samples} samples` : "…"}`;
}

export function Running({ progress, cancel }: { progress: Progress | undefined; cancel: () => void }): VNode {
  return (
    <div class="running" role="status">
      <progress
        aria-label="Samples done"
        max={progress?.samples}
        value={progress?.samples ? progress.done : undefined}
      />
      <span>{progress ? describe(progress) : "Reading the models…"}</span>
      <button onClick={cancel}>Cancel</button>
    </div>
  );
}
