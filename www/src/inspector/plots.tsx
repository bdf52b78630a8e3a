import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import type { Inspection } from "../engine/builds";
import { brief, decibels, toNumber } from "../numbers";

/** What the reference and the other side are called. */
export type Sides = [string, string];

type Ends = [number, number];

const [WIDTH, HEIGHT] = [300, 100];

const share = (value: number, [low, high]: Ends): number => (value - low) / (high - low || 1);
const across = (value: number, ends: Ends): number => WIDTH * share(value, ends);
const up = (value: number, ends: Ends): number => HEIGHT * (1 - share(value, ends));

interface FrameProps {
  label: string;
  caption: ComponentChildren;
  /** The labels at the ends of the two axes. */
  x: string[];
  y: string[];
  children: ComponentChildren;
}

export function Frame({ label, caption, x, y, children }: FrameProps): VNode {
  return (
    <figure class="chart" aria-label={label}>
      <figcaption>{caption}</figcaption>
      <div class="ends">
        {y.toReversed().map((text, index) => (
          <span key={index}>{text}</span>
        ))}
      </div>
      {children}
      <div class="ends across">
        {x.map((text, index) => (
          <span key={index}>{text}</span>
        ))}
      </div>
    </figure>
  );
}

const Area = ({ children }: { children: ComponentChildren }): VNode => (
  <svg viewBox={`0 0 ${WIDTH} ${HEIGHT}`} preserveAspectRatio="none" aria-hidden="true">
    {children}
  </svg>
);

const labels = (ends: Ends): string[] => ends.map((end) => brief(end, 3));

/** Counts are on a log scale, since the rare values are the ones that set a range. */
export function Histograms({
  inspection: { histogram, range },
  sides,
}: {
  inspection: Inspection;
  sides: Sides;
}): VNode {
  const { ends, reference, other } = histogram;
  const shownEnds = range?.filter((end) => end >= ends[0] && end <= ends[1]) ?? [];
  const most = Math.max(...reference, ...other);
  const outline = (counts: number[]): string =>
    `M0 ${HEIGHT}${counts.map((count, bin) => `V${up(Math.log1p(count), [0, Math.log1p(most)])}H${(WIDTH * (bin + 1)) / counts.length}`).join("")}V${HEIGHT}`;
  const caption = (
    <>
      Values: <span class="key reference">{sides[0]}</span> <span class="key other">{sides[1]}</span>{" "}
      {shownEnds.length > 0 && <span class="key range">range</span>}
    </>
  );
  return (
    <Frame label="Histograms" caption={caption} x={labels(ends)} y={["0", "log", brief(most)]}>
      <Area>
        <path class="other" d={outline(other)} />
        <path class="reference" d={outline(reference)} />
        {shownEnds.map((end, index) => (
          <path key={index} class="range" d={`M${across(end, ends)} 0V${HEIGHT}`} />
        ))}
      </Area>
    </Frame>
  );
}

export function Scatter({
  inspection: {
    scatter,
    histogram: { ends },
  },
  sides,
}: {
  inspection: Inspection;
  sides: Sides;
}): VNode {
  return (
    <Frame label="Scatter plot" caption={`${sides[1]} against ${sides[0]}`} x={labels(ends)} y={labels(ends)}>
      <Area>
        <path class="range" d={`M0 ${HEIGHT}L${WIDTH} 0`} />
        <path
          class="dots"
          d={scatter.map(([x, y]) => `M${across(x, ends).toFixed(1)} ${up(y, ends).toFixed(1)}h.01`).join("")}
        />
      </Area>
    </Frame>
  );
}

export function Channels({
  inspection: { channels, shape, axis },
  setAxis,
}: {
  inspection: Inspection;
  setAxis: (axis: number) => void;
}): VNode {
  // A small channel can be wiped out by an error that is no larger than the others'.
  const [isRelative, setRelative] = useState(false);
  const errors = channels.map(({ rms_error, sqnr_db }) =>
    isRelative ? 100 * 10 ** (-toNumber(sqnr_db) / 20) : toNumber(rms_error),
  );
  const top = Math.max(0, ...errors.filter(Number.isFinite));
  const width = WIDTH / channels.length;
  const worst = channels[errors.findIndex((error) => !(error < top))];
  const caption = (
    <>
      <select aria-label="Channel error" value={String(isRelative)} onChange={() => setRelative(!isRelative)}>
        <option value="false">RMS error</option>
        <option value="true">Error in %</option>
      </select>
      {" by "}
      <select
        aria-label="Channel axis"
        value={axis}
        onChange={({ currentTarget }) => setAxis(Number(currentTarget.value))}
      >
        {shape.map((length, index) => (
          <option key={index} value={index}>
            axis {index} ({length})
          </option>
        ))}
      </select>
    </>
  );
  return (
    <Frame
      label="Error per channel"
      caption={caption}
      x={["0", worst && top > 0 ? `worst: ${worst.index}` : "", String((shape[axis] ?? 1) - 1)]}
      y={labels([0, top])}
    >
      <Area>
        {channels.map(({ index, rms_error, sqnr_db }, at) => {
          const error = errors[at] ?? 0;
          const y = Number.isFinite(error) ? up(error, [0, top]) : 0;
          return (
            <rect
              key={at}
              class={Number.isFinite(error) ? "bar" : "bar broken"}
              x={at * width}
              y={y}
              width={width > 4 ? 0.85 * width : width}
              height={HEIGHT - y}
            >
              <title>{`Channel ${index}: RMS error ${brief(rms_error, 3)}, ${decibels(sqnr_db)}`}</title>
            </rect>
          );
        })}
      </Area>
    </Frame>
  );
}
