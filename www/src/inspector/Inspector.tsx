import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { download } from "../assets";
import type { Inspection, Spot } from "../engine/builds";
import { brief, counted, decibels } from "../numbers";
import { Facts } from "../panels/Details";
import { COMPARISONS } from "../panels/Toolbar";
import { describe } from "../failure";
import { type Probe } from "../status";
import type { Against, Details } from "../viewer/store";
import { HeatMap } from "./HeatMap";
import { Channels, Histograms, Scatter, type Sides } from "./plots";

type Seen = Exclude<Against, "harm">;

const SIDES: Record<Seen, Sides> = {
  own: ["float", "quantized"],
  total: ["float", "quantized"],
  device: ["float", "device"],
  device_own: ["quantized", "device"],
};

interface Answer {
  spot: Spot;
  inspection?: Inspection;
  problem?: string;
}

/** One run at a time. Spots that the user has passed over meanwhile are not run. */
function useInspection(probe: Probe | undefined, spot: Spot | undefined): Answer | undefined {
  const [answer, setAnswer] = useState<Answer>();
  const queue = useRef(Promise.resolve());
  useEffect(() => {
    if (!probe || !spot) return;
    let isWanted = true;
    queue.current = queue.current
      .then(async () => (isWanted ? setAnswer({ spot, inspection: await probe.call("inspect", spot) }) : undefined))
      .catch((error: unknown) => setAnswer({ spot, problem: describe(error) }));
    return () => void (isWanted = false);
  }, [probe, JSON.stringify(spot)]);
  return answer;
}

interface Props {
  probe: Probe | undefined;
  /** When there will be plots, if no sample may be run now. */
  pause: string | undefined;
  samples: number;
  details: Details;
  /** The one that colours the graph. */
  comparison: Against;
  /** Until one is chosen, it is each layer's worst. */
  sample: number | undefined;
  setSample: (sample: number) => void;
}

/** The selected layer's values on one sample. */
export function Inspector({
  probe,
  pause,
  samples,
  details: { tensor, name, layer },
  comparison: coloured,
  sample: chosenSample,
  setSample,
}: Props): VNode {
  const [chosen, choose] = useState<{ comparison?: Seen; axis?: number }>({});
  const [typed, setTyped] = useState<string>();
  const [failure, setFailure] = useState<string>();
  const offered = (Object.keys(SIDES) as Seen[]).filter((against) => layer?.[against]);
  const comparison =
    [chosen.comparison, coloured].find((kind): kind is Seen => offered.includes(kind as Seen)) ?? "own";
  const worst = layer?.worst_samples?.[comparison] ?? [];
  const sample = chosenSample ?? worst[0]?.sample ?? 0;
  const spot = layer && { tensor, sample, comparison, axis: chosen.axis };
  const answer = useInspection(pause ? undefined : probe, spot);
  const isCurrent = JSON.stringify(answer?.spot) === JSON.stringify(spot);
  // Another layer's plots must not stand under this one's name.
  const { inspection, problem } = (answer?.spot.tensor === tensor && typed === undefined ? answer : undefined) ?? {};
  const sides = SIDES[(answer?.spot.comparison ?? comparison) as Seen];

  const save = (side: number): void => {
    setFailure(undefined);
    if (!spot) return;
    probe
      ?.call("exportSides", spot)
      .then((blobs) =>
        download(
          `${name.replace(/[^\w.-]+/g, "_")}.${comparison}.${sample}.${SIDES[comparison][side] ?? ""}.npy`,
          "application/octet-stream",
          blobs[side] ?? "",
        ),
      )
      .catch((error: unknown) => setFailure(describe(error)));
  };
  // What is no sample's number stays as typed, with no plots under it.
  const type = ({ currentTarget: input }: { currentTarget: HTMLInputElement }): void => {
    const isValid = input.value !== "" && input.checkValidity();
    setTyped(isValid ? undefined : input.value);
    if (isValid) setSample(input.valueAsNumber);
  };
  useEffect(() => setTyped(undefined), [sample]);

  return (
    <section class="inspector" aria-label="Inspector" aria-busy={Boolean(probe) && !isCurrent}>
      {layer && (
        <div class="buttons">
          <select
            aria-label="Inspected sides"
            value={comparison}
            onChange={({ currentTarget }) => choose({ ...chosen, comparison: currentTarget.value as Seen })}
          >
            {offered.map((key) => (
              <option key={key} value={key}>
                {COMPARISONS[key]}
              </option>
            ))}
          </select>
          {probe && (
            <label>
              Sample <input type="number" min={0} max={samples - 1} value={typed ?? sample} onInput={type} />
            </label>
          )}
        </div>
      )}
      {typed && <p class="bad">The samples are numbered from 0 to {samples - 1}.</p>}
      {(problem ?? failure) && <p class="bad">{problem ?? failure}</p>}
      {inspection && (
        <div class="plots">
          <Histograms {...{ inspection, sides }} />
          <Channels inspection={inspection} setAxis={(axis) => choose({ ...chosen, axis })} />
          <Scatter {...{ inspection, sides }} />
          <HeatMap inspection={inspection} />
        </div>
      )}
      {probe && !inspection && !problem && typed === undefined && (
        <p class="muted placeholder">{pause ? `Values are plotted ${pause}.` : "Running the sample…"}</p>
      )}
      {worst.length > 0 && (
        <div class="buttons worst" role="group" aria-label="Worst samples">
          <span class="muted">Worst, dB</span>
          {worst.map((entry) => (
            <button
              key={entry.sample}
              aria-pressed={probe && entry.sample === sample}
              disabled={!probe}
              onClick={() => {
                setTyped(undefined);
                setSample(entry.sample);
              }}
            >
              <span class="muted">#{entry.sample}</span> {decibels(entry.sqnr_db).replace(" dB", "")}
            </button>
          ))}
        </div>
      )}
      <Facts
        facts={[
          ["Sample", inspection?.sample],
          [
            "SQNR",
            inspection &&
              inspection.metrics.agreement === undefined &&
              `${decibels(inspection.metrics.sqnr_db)} on this sample`,
          ],
          [
            "Clipped",
            inspection?.clipped !== undefined &&
              `${brief(100 * inspection.clipped, 3)}% of the ${sides[0]} values lie outside the range`,
          ],
          ["Levels", inspection && counted(inspection.levels, `different ${sides[1]} value`)],
          ["Masked", !!inspection?.masked && `${inspection.masked} values, which the plots leave out`],
          [
            "Not finite",
            !!inspection?.metrics.non_finite &&
              `${inspection.metrics.non_finite} ${sides[1]} values, which the first two plots leave out`,
          ],
        ]}
      />
      {probe && (
        <div class="buttons">
          {" "}
          {SIDES[comparison].map((name, side) => (
            <button key={name} class="link" title="Download this side" onClick={() => save(side)}>
              ↓ {name}.npy
            </button>
          ))}
        </div>
      )}
      {!probe && (
        <p class="muted">A report holds no values. To see them, drop the models and the inputs on Quantscope's page.</p>
      )}
    </section>
  );
}
