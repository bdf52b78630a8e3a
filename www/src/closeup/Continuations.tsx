import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Continuation } from "../engine/builds";
import { describe } from "../failure";
import { type Probe } from "../status";

const NEW_TOKENS = 20;
const SIDES = ["float", "quantized"] as const;

const isWhole = (own: Continuation | undefined): boolean =>
  Boolean(own && (own.has_ended || own.ids.length >= NEW_TOKENS));

/** Up to the word where the two part. */
function sharedStart(own: string, other: string): string {
  const parting = own.split("").findIndex((unit, at) => at < other.length && unit !== other[at]);
  return parting < 0 ? own : own.slice(0, parting).replace(/\S*$/, "");
}

/** Both models' greedy continuations of the sample's start. They grow a token at a time. */
export function Continuations({ probe, sample, row }: { probe: Probe; sample: number; row: number }): VNode {
  const [both, setBoth] = useState<(Continuation | undefined)[]>([undefined, undefined]);
  const [problem, setProblem] = useState<string>();
  const lengths = both.map((own) => (isWhole(own) ? Infinity : (own?.ids.length ?? -1)));
  const next = both.every(isWhole) ? -1 : lengths.indexOf(Math.min(...lengths));
  useEffect(() => {
    const side = SIDES[next];
    if (side)
      probe.call("continuation", sample, row, side, both[next]?.ids ?? []).then(
        (longer) => setBoth(both.with(next, longer)),
        (error: unknown) => setProblem(describe(error)),
      );
  }, [both]);
  if (problem) return <p class="bad">{problem}</p>;
  return (
    <div class="continuations" role="group" aria-label="Greedy continuations" aria-busy={next >= 0}>
      {SIDES.map((side, index) => {
        const { prompt = "", text = "" } = both[index] ?? {};
        const shared = sharedStart(text, both[1 - index]?.text ?? "");
        return (
          <figure key={side}>
            <figcaption>The {side} model continues</figcaption>
            <p>
              <span class="muted">{prompt}</span>
              {shared}
              <mark>{text.slice(shared.length)}</mark>
              {!isWhole(both[index]) && <span class="muted"> …</span>}
            </p>
          </figure>
        );
      })}
    </div>
  );
}
