// The work that a session starts. A job changes no file or setting itself: it returns what it made.
import { runOn, type DeviceChoice } from "./bridge/client";
import type { Pairing } from "./bridge/pairing";
import { compute } from "./bridge/placement";
import { BROWSER_DEVICES } from "./device/providers";
import { runInTab } from "./device/run";
import type { Fix, Recipe } from "./engine/builds";
import { inspecting, type Progress, type Request, type Stages } from "./engine/scheduler";
import { taskOf, withWorker } from "./engine/spawn";
import { sideOf } from "./files/entries";
import { generatedFiles, generatedName, historyOf, runFile, type Lineage } from "./files/generated";
import { filesOf, type Slots } from "./files/slots";
import type { Placement } from "./files/sorting";
import type { Attempt } from "./repair/jobs";
import { optionsOf, type Settings } from "./settings/settings";
import { describe } from "./failure";
import { isPartial, resultOf, type Result, type Source } from "./status";
import { open, store } from "./viewer/store";
import { Lasting } from "./workers/remote";

/** What a job gets from the session. */
export interface Host {
  slots: Slots;
  settings: Settings;
  signal: AbortSignal;
  onProgress: (progress: Progress) => void;
  /** For a result that is not yet whole. */
  onResult: (result: Result) => void;
  pairing: () => Pairing;
}

/** New files for the slots, or a result of those that are there. */
export type Outcome = ({ placement: Placement } | { result: Result }) & { attempt?: Attempt };

export function requestFor({ slots, settings, signal, onProgress }: Host, output_path = ""): Request {
  const generated = sideOf(slots.quantized)?.origin?.summary;
  return {
    entries: filesOf(slots),
    settings: { options: optionsOf(settings).options, generated, output_path },
    signal,
    onProgress,
  };
}

export const withFix = async (json: Blob, fix: Fix | undefined): Promise<Blob> =>
  fix ? store.call("withFix", json, JSON.stringify(fix)) : json;

/** Adds what visq's files say to a result. With none, the result is the model's graph alone. */
export async function withVisq({ slots, settings, signal }: Host, result?: Result): Promise<Result> {
  if (result && slots.visq.length === 0) return { ...result, ...(await open(result.sheet.json)) };
  const task = taskOf([...filesOf(slots), ...slots.visq]);
  const { json, visq } = await withWorker(signal, (engine) => engine.call("visq", task, optionsOf(settings).options));
  return { ...result, ...resultOf(await open(result?.sheet.json ?? json, { visq })) };
}

/** Shows the graph as soon as there is one, then the comparison, and goes on to the diagnosis. */
export async function measure(host: Host): Promise<Result> {
  const { slots, settings, signal } = host;
  const [request, history] = [requestFor(host), historyOf(slots)];
  const source: Source = {
    tools: sideOf(slots.float)?.model?.tools ?? [],
    probe: (life) => new Lasting(() => inspecting(request, life)),
  };
  const generated = slots.quantized.filter(({ origin }) => origin);
  const known = { source, history, generated: generated.length > 0 ? generated : undefined };
  const now: { result?: Result; opening: Promise<unknown> } = { opening: Promise.resolve() };
  // The engine does not wait while a report is opened.
  const take = (json: Blob, isOutline: boolean, provisionalOf?: number): Promise<Result> => {
    const opening = now.opening.then(async () => {
      signal.throwIfAborted();
      if (now.result && (isOutline || (provisionalOf && !isPartial(now.result)))) return now.result;
      const opened = await open(await withFix(json, isOutline || history?.change ? undefined : history?.fix));
      return (now.result = { ...opened, ...known, isOutline, provisionalOf, key: now.result?.key ?? opened.sheet.id });
    });
    now.opening = opening.catch(() => undefined);
    return opening;
  };
  // A report that does not open fails again at the end.
  const show = (opening: Promise<Result>): void => void opening.then(host.onResult, () => undefined);
  const stages: Stages = {
    onOutline: (json) => show(take(json, true)),
    onProvisional: (json, allSamples) => show(take(json, false, allSamples)),
    onCompared(json) {
      host.onProgress({ doing: "Estimating harm", done: 0, samples: 0 });
      show(take(json, false));
    },
  };
  try {
    // A trained model is meant to differ from the float one, which is then no reference for a diagnosis.
    const isTrained = Boolean(request.settings.generated?.training);
    const operation = isTrained ? { compare: {} } : { diagnose: { samples: optionsOf(settings).harmSamples } };
    return await take((await compute(host.pairing(), request, operation, stages)).report, false);
  } catch (error) {
    await now.opening;
    if (!now.result || isPartial(now.result)) throw error;
    return { ...now.result, undiagnosed: describe(error) };
  }
}

/** A recipe with edits changes the model that `lineage` names. */
export async function make(
  host: Host,
  recipe: Recipe,
  lineage: Lineage = { history: { earlier: [] } },
): Promise<Outcome> {
  const quantized = recipe.edits ? (lineage.own ?? []) : [];
  const name = generatedName(host.slots, lineage.own ? "fixed" : (recipe.scheme ?? "8a8w"), quantized);
  const slots = { ...host.slots, quantized, data: lineage.data ?? host.slots.data, dump: [] };
  const { generated } = await compute(host.pairing(), requestFor({ ...host, slots }, name), { quantize: { recipe } });
  if (!generated) throw new Error("No model was made.");
  return { placement: { quantized: generatedFiles(host.slots, name, generated, lineage) } };
}

export async function runOnDevice(host: Host, choice: DeviceChoice): Promise<Outcome> {
  const [{ bridge }, request] = [host.pairing(), requestFor(host)];
  const provider = BROWSER_DEVICES.find(({ spec }) => spec === choice.device)?.provider;
  host.onProgress({ doing: "Preparing the device", done: 0, samples: 0 });
  const dump = provider
    ? await runInTab(provider, !choice.outputs_only, request)
    : bridge && (await runOn(bridge, request, choice));
  if (!dump) throw new Error("No bridge is connected.");
  return { placement: { dump: [runFile(choice.device, dump)] } };
}
