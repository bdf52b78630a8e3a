import type { ComponentChildren, VNode } from "preact";
import type { LayerChoice, Scheme } from "../engine/builds";
import { brief } from "../numbers";
import { OptionList } from "../settings/controls";
import type { Result } from "../status";
import type { Details as Described, Layer, QuantizerInfo } from "../viewer/store";
import { Chip } from "./Chip";
import { Name } from "./Findings";

function describeQuantizer({ dtype, granularity, scale, zero_point, range }: QuantizerInfo): string {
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
  /** What the layer can be changed to. */
  schemes?: Record<string, string>;
  change?: (choice: LayerChoice, name: string) => void;
  close: () => void;
  /** Its plots. */
  children: ComponentChildren;
}

export function Details({ result: { basics, isOutline }, details, schemes, change, close, children }: Props): VNode {
  if (!details)
    return (
      <section class="details muted" aria-label="Details">
        {isOutline ? "Scores come once every sample has run." : "Select a layer in the graph or the table."}
      </section>
    );
  const { tensor, name, op, share, layer, scores } = details;
  const facts: [string, string | false | undefined][] = [
    ["Unpaired", details.unpaired.join("; ")],
    ["Operator", layer && [layer.op, layer.node && `node ${layer.node}`, layer.attributes].filter(Boolean).join(", ")],
    [
      "Tensor",
      layer ? `${tensor}: ${layer.dtype} [${layer.shape.join(", ")}], paired with ${layer.quantized_tensor}` : tensor,
    ],
    ["Weights", details.weights.join(", ")],
    ["Includes", layer?.fused.map(({ tensor, op }) => `${tensor} (${op})`).join(", ")],
    ["Quantizer", layer && (layer.quantizers.map(describeQuantizer).join("; ") || "none")],
    ["Harm", details.harm.join("\n")],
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
    ["Lengths differ", !!layer?.total.resized_samples && `on ${layer.total.resized_samples} samples`],
    [
      "Unscored",
      !!layer?.total.unscored_samples && `${layer.total.unscored_samples} samples, on which the two shapes differ`,
    ],
  ];

  return (
    <section class="details" aria-label="Details" tabIndex={0}>
      <div class="title">
        <h2>
          <Name name={name} />
        </h2>
        <button class="plain" aria-label="Close the details" title="Close (I)" onClick={close}>
          ✕
        </button>
      </div>
      <p class="about">
        {share && (
          <span>
            <Chip {...share} /> of the loss
          </span>
        )}
        <span class="muted">{op}</span>
        {schemes && layer && layer.op !== "Input" && (
          <select
            aria-label="Scheme of this layer"
            value=""
            disabled={!change}
            onChange={({ currentTarget }) => change?.({ tensor, scheme: currentTarget.value as Scheme }, name)}
          >
            <OptionList options={{ "": "Change to…", ...schemes }} />
          </select>
        )}
      </p>
      {children}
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
