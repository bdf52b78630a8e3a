import type { VNode } from "preact";
import type { Paint } from "../viewer/store";

export function Chip({ paint, text }: { paint: Paint; text: string }): VNode {
  return (
    <span class="chip" style={{ background: paint.fill, color: paint.ink }}>
      {text}
    </span>
  );
}
