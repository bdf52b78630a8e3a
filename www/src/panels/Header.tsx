import type { ComponentChildren, VNode } from "preact";
import { switchTheme, useIsDark } from "../theme";

export function Header({ subject, children }: { subject: VNode; children?: ComponentChildren }): VNode {
  const other = useIsDark() ? "Light theme" : "Dark theme";
  return (
    <header>
      <h1>Quantscope</h1>
      {subject}
      <div class="actions">
        {children}
        <button aria-label={other} title={other} onClick={switchTheme}>
          ◐
        </button>
      </div>
    </header>
  );
}
