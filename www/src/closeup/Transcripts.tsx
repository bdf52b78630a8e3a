import { Fragment, type VNode } from "preact";

const plain = (word: string): string => word.toLowerCase().replace(/\p{P}/gu, "");

/** Each model's text. Words that the first one lacks are marked. */
export function Transcripts({ transcripts }: { transcripts: [string, string][] }): VNode {
  const known = new Set(["", ...(transcripts[0]?.[1].split(/\s+/).map(plain) ?? [])]);
  return (
    <dl class="transcripts">
      {transcripts.map(([title, text]) => (
        <Fragment key={title}>
          <dt>{title}</dt>
          <dd>
            {text
              .split(/(\s+)/)
              .map((word, at) => (known.has(plain(word.trim())) ? word : <mark key={at}>{word}</mark>))}
            {!text && <span class="muted">no words</span>}
          </dd>
        </Fragment>
      ))}
    </dl>
  );
}
