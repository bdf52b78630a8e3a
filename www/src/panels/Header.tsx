import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect } from "preact/hooks";
import type { Result, Status } from "../status";
import { switchTheme, useIsDark } from "../theme";

function subjectOf({ summary: { quantized_model, float_model, weights_unseen, dump }, visq }: Result): string {
  const isAlone = weights_unseen || visq !== undefined || float_model === quantized_model;
  return `${quantized_model}${isAlone ? "" : ` against ${float_model}`}${dump ? `, with ${dump}` : ""}`;
}

/** The top bar, and an error under it. It also keeps the body's state, which scripts wait for. */
export function Header({ status, children }: { status: Status; children?: ComponentChildren }): VNode {
  const result = "result" in status ? status.result : undefined;
  const isDark = useIsDark();
  useLayoutEffect(() => {
    document.body.dataset.state = status.state;
    document.body.dataset.harm = status.state === "running" || result?.diagnosing ? "running" : "done";
  }, [status]);
  return (
    <>
      <header>
        <h1>Quantscope</h1>
        <span class="subject">{result ? subjectOf(result) : "See where a quantized model loses accuracy"}</span>
        {children}
        <button onClick={switchTheme}>{isDark ? "Light theme" : "Dark theme"}</button>
      </header>
      {status.state === "error" && (
        <p class="error" role="alert" tabIndex={0}>
          {status.message}
        </p>
      )}
    </>
  );
}
