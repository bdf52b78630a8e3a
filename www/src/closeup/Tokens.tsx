import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { TokenChange } from "../engine/builds";
import { brief, toNumber } from "../numbers";

/** In nats. Each is where a darker shade starts. */
const SHADES = [0.01, 0.1, 0.3, 1];

const klOf = ({ kl }: TokenChange): number => (kl === undefined ? 0 : toNumber(kl));

/** NaN has the darkest. */
const shadeOf = (kl: number): string => `shade-${SHADES.filter((least) => !(kl < least)).length}`;

const Token = ({ text = "" }: { text?: string }): VNode => <code>{text.replaceAll("\n", "↵")}</code>;

/** Each token shaded by how far the two models' predictions of it are apart. */
export function Tokens({ tokens }: { tokens: TokenChange[] }): VNode {
  const [pointed, point] = useState<TokenChange>();
  const shown = pointed ?? tokens.reduce((worst, token) => (klOf(token) > klOf(worst) ? token : worst));
  return (
    <>
      <p class="tokens" onPointerLeave={() => point(undefined)}>
        {tokens.map((token, index) => (
          <span
            key={index}
            class={`${shadeOf(klOf(token))} ${token.float === token.quantized ? "" : "flipped"}`}
            onPointerEnter={() => point(token)}
          >
            {token.text}
          </span>
        ))}
      </p>
      <p class="swatches">
        <span>KL from</span>
        {SHADES.map((least) => (
          <span key={least} class={shadeOf(least)}>
            {least}
          </span>
        ))}
        <span class="flipped">another top token</span>
      </p>
      <p class="pointed">
        {pointed ? "At" : "Worst, at"} <Token text={shown.text} />
        {shown.kl === undefined ? (
          ": nothing predicts it."
        ) : (
          <>
            : KL {brief(shown.kl, 3)}. The float model expects <Token text={shown.float} />, and the quantized one{" "}
            <Token text={shown.quantized} />.
          </>
        )}
      </p>
    </>
  );
}
