import type { VNode } from "preact";
import type { Scheme } from "../engine/builds";
import { brief } from "../numbers";
import { SCHEMES } from "../settings/RecipeFields";
import type { Result } from "../status";
import type { Details as Described, Layer, QuantizerInfo } from "../viewer/store";
import { Chip } from "./Chip";

export function describeQuantizer({ dtype, granularity, scale, zero_point, range }: QuantizerInfo): string {
  const parameters = scale === undefined ? [] : [`scale ${brief(scale)}`, `zero point ${zero_point ?? 0}`];
  return [
    `${dtype} ${granularity}`,
    ...parameters,
    ...(range ? [`range ${range.map((end) => brief(end)).join(" to ")}`] : []),
  ].join(", ");
}

function describeDevice({ backend, device_time, device_steps, backend_fault }: Layer): string {
  const time = device_time === undefined ? "" : `${brief(device_time)} ticks`;
  const steps = device_steps === undefined ? "" : `${brief(device_steps)} steps from the simulated layer`;
  return [backend, time, steps, backend_fault && "more than rounding explains"].filter(Boolean).join(", ");
}

export function Facts({ facts }: { facts: [string, string | false | undefined][] }): VNode {
  return (
    <dl class="facts">
      {facts.map(
        ([term, text], index) =>
          text && (
            <div key={index}>
              <dt>{term}</dt>
              <dd>{text}</dd>
            </div>
          ),
      )}
    </dl>
  );
}

interface Props {
  result: Result;
  details: Described | undefined;
  change?: (tensor: string, scheme: Scheme) => void;
  isInspecting: boolean;
  setInspecting: (value: boolean) => void;
}

export function Details({ result: { basics, generated }, details, change, isInspecting, setInspecting }: Props): VNode {
  if (!details)
    return (
      <section class="details muted" aria-label="Details">
        Select a layer in the graph or the table.
      </section>
    );
  const { tensor, layer, scores } = details;
  const facts: [string, string | false | undefined][] = [
    ["Unpaired", details.unpaired.join("; ")],
    ["Operator", layer && [layer.op, layer.node && `node ${layer.node}`, layer.attributes].filter(Boolean).join(", ")],
    ["Module", details.module],
    ["Tensor", layer && `${layer.dtype} [${layer.shape.join(", ")}], paired with ${layer.quantized_tensor}`],
    ["Includes", layer?.fused.map(({ tensor, op }) => `${tensor} (${op})`).join(", ")],
    ["Quantizer", layer && (layer.quantizers.map(describeQuantizer).join("; ") || "none")],
    ["Harm", details.harm.join(", ")],
    ["Device", layer && describeDevice(layer)],
    [
      "Rescaled",
      layer?.rescaled && "Its channels were rescaled in the quantized model, which was undone before scoring.",
    ],
    ["Not finite", !!layer?.total.non_finite && `${layer.total.non_finite} values in the quantized model`],
    [
      "Not finite",
      !!layer?.total.non_finite_reference && `${layer.total.non_finite_reference} values in the float model`,
    ],
    [
      "Unscored",
      !!layer?.total.unscored_samples && `${layer.total.unscored_samples} samples, on which the two shapes differ`,
    ],
  ];

  return (
    <section class="details" aria-label="Details" tabIndex={0}>
      <div class="title">
        <h2>{tensor}</h2>
        {generated && layer && layer.op !== "Input" && (
          <select
            aria-label="Scheme of this layer"
            value=""
            onChange={({ currentTarget }) => change?.(tensor, currentTarget.value as Scheme)}
          >
            <option value="" disabled>
              Change to…
            </option>
            {Object.entries(SCHEMES).map(([key, label]) => (
              <option key={key} value={key}>
                {label}
              </option>
            ))}
          </select>
        )}
        {layer && (
          <button
            class={isInspecting ? "" : "primary"}
            aria-expanded={isInspecting}
            title="See its values (I)"
            onClick={() => setInspecting(!isInspecting)}
          >
            Inspect
          </button>
        )}
      </div>
      {scores.length > 0 && (
        <table aria-label="Metrics">
          <thead>
            <tr>
              <td />
              {basics.metrics.map(({ label, explanation }) => (
                <th key={label} class="number" title={explanation}>
                  {label}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {scores.map(({ label, sqnr, others }, row) => (
              <tr key={row}>
                <th scope="row" title={label}>
                  {label}
                </th>
                <td class="number">
                  <Chip {...sqnr} />
                </td>
                {others.map((text, index) => (
                  <td key={index} class="number">
                    {text}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      )}
      <Facts facts={facts} />
    </section>
  );
}
