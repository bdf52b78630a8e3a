import type { VNode } from "preact";
import type { Layer, Metrics, Quantizer, Reading, Scheme } from "../engine/builds";
import type { Result } from "../status";
import { SCHEMES } from "../settings/RecipeFields";
import { Chip } from "./Chip";

const brief = (value: number | string): string => (typeof value === "number" ? String(Number(value.toPrecision(4))) : value);

export function describeQuantizer(quantizer: Quantizer | undefined): string {
  return quantizer ? `${quantizer.dtype} ${quantizer.granularity}` : "float";
}

function describeGrid(quantizer: Quantizer): string {
  const { scale, zero_point, range } = quantizer;
  const grid = scale === undefined ? [] : [`scale ${brief(scale)}`, `zero point ${zero_point ?? 0}`];
  return [describeQuantizer(quantizer), ...grid, ...(range ? [`range ${range.map(brief).join(" to ")}`] : [])].join(", ");
}

function describeDevice({ backend, device_time, device_steps, backend_fault }: Layer): string {
  const time = device_time === undefined ? "" : `${brief(device_time)} ticks`;
  const steps = device_steps === undefined ? "" : `${brief(device_steps)} steps from the simulated layer`;
  return [backend, time, steps, backend_fault && "more than rounding explains"].filter(Boolean).join(", ");
}

interface Props {
  result: Result;
  tensor: string | undefined;
  /** One for each of the report's. */
  harm: Reading[];
  change: (tensor: string, scheme: Scheme) => void;
}

export function Details({ result: { report, viewer, engine, made }, tensor, harm, change }: Props): VNode {
  if (tensor === undefined) return <section class="details muted" aria-label="Details">Select a layer in the graph or the table.</section>;
  const layer = report.layers.find((layer) => layer.tensor === tensor);
  const weights = report.weights.filter((weight) => weight.layer === tensor);
  const parts = report.outputs.flatMap((output) => [output, ...output.stand_ins]).find((output) => output.tensor === tensor)?.parts ?? [];
  const facts: [string, string | false | undefined][] = [
    ["Unpaired", [...report.unmatched, ...report.unmatched_quantized].find((other) => !layer && other.tensor === tensor)?.reason],
    ["Operator", layer && [layer.op, layer.node && `node ${layer.node}`, layer.attributes].filter(Boolean).join(", ")],
    ["Tensor", layer && `${layer.dtype} [${layer.shape.join(", ")}], paired with ${layer.quantized_tensor}`],
    ["Includes", layer?.fused.map(({ tensor, op }) => `${tensor} (${op})`).join(", ")],
    ["Quantizer", layer && (layer.quantizers.map(describeGrid).join("; ") || "none")],
    ["Harm", report.harm?.flatMap((own, index) => (own.layer === tensor ? [`${own.kind} ${harm[index]?.text ?? ""}`] : [])).join(", ")],
    ["Device", layer && describeDevice(layer)],
    ["Rescaled", layer?.rescaled && "Its channels were rescaled in the quantized model, which was undone before scoring."],
    ["Not finite", !!layer?.total.non_finite && `${layer.total.non_finite} values in the quantized model`],
    ["Not finite", !!layer?.total.non_finite_reference && `${layer.total.non_finite_reference} values in the float model`],
    ["Unscored", !!layer?.total.unscored_samples && `${layer.total.unscored_samples} samples, on which the two shapes differ`],
  ];
  const scored = (label: string, metrics: Metrics): [string, Metrics] => [label, metrics];
  const scores = [
    ...(layer ? [scored("Own", layer.own), scored("Total", layer.total)] : []),
    ...(layer?.device && layer.device_own ? [scored("Device own", layer.device_own), scored("Device", layer.device)] : []),
    ...parts.map((part) => scored(`Part ${part.tensor}`, part.total)),
    ...weights.map((weight) => scored(`${weight.tensor} (${describeQuantizer(weight.quantizer)})`, weight.total)),
  ];

  return (
    <section class="details" aria-label="Details">
      <div class="title">
        <h2>{tensor}</h2>
        {made && layer && layer.op !== "Input" && (
          <select aria-label="Scheme of this layer" value="" onChange={({ currentTarget }) => change(tensor, currentTarget.value as Scheme)}>
            <option value="" disabled>Change to…</option>
            {Object.entries(SCHEMES).map(([key, label]) => <option key={key} value={key}>{label}</option>)}
          </select>
        )}
      </div>
      {scores.length > 0 && (
        <table aria-label="Metrics">
          <thead>
            <tr><td />{engine.api.metricInfo().map(({ label }) => <th key={label} class="number">{label}</th>)}</tr>
          </thead>
          <tbody>
            {scores.map(([label, metrics], row) => {
              const [sqnr, ...others] = viewer.read(metrics);
              return (
                <tr key={row}>
                  <th title={label}>{label}</th>
                  <td class="number">{sqnr && <Chip {...sqnr} />}</td>
                  {others.map(({ text }, index) => <td key={index} class="number">{metrics.agreement === undefined && text}</td>)}
                </tr>
              );
            })}
          </tbody>
        </table>
      )}
      <dl>{facts.map(([term, text], index) => text && <div key={index}><dt>{term}</dt><dd>{text}</dd></div>)}</dl>
    </section>
  );
}
