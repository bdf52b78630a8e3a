// The files, the settings, the work that follows from them, and its result.
import type { DeviceChoice } from "./bridge/client";
import type { Pairing } from "./bridge/pairing";
import type { Edits, FileRole, LayerChoice } from "./engine/builds";
import { releaseLead } from "./engine/scheduler";
import { withWorker } from "./engine/spawn";
import type { EpochEnd } from "./engine/worker";
import { has, isSameFile, sideOf, type Entry, type NamedBlob } from "./files/entries";
import { ownModel } from "./files/generated";
import { identify, withContent } from "./files/identify";
import { next, NO_INPUTS, type Drop, type InputEvent, type Inputs } from "./files/inputs";
import { forgetReport, keepReport } from "./files/lastReport";
import { areSame, canCompare, canQuantize, computeAlike, hasModel, type Place, type Slots } from "./files/slots";
import { make, measure, runOnDevice, withVisq, type Host, type Outcome } from "./jobs";
import type { TypedGoal } from "./repair/goal";
import { changeLayer, repair, type Attempt } from "./repair/jobs";
import { DEFAULT_SETTINGS, forAnotherModel, readAlike, recipeOf, withRecipe, type Settings } from "./settings/settings";
import { describe } from "./failure";
import { isPartial, publish, resultOf, type Result, type Status } from "./status";
import { train, type Course } from "./training/job";
import { clearStore, open } from "./viewer/store";

/** The user may not have finished typing. */
const TYPING_PAUSE_MS = 500;

/** All that the user has given. */
export interface Setup {
  inputs: Inputs;
  settings: Settings;
}

export interface SessionState extends Setup, Status {
  /** How things were before the last event, and that event. */
  previous?: Setup & { event: InputEvent };
  /** The last event put settings back to their defaults. */
  wasReset?: boolean;
  /** The last one of the last training. */
  epoch?: EpochEnd;
}

const areAlike = (a: Setup, b: Setup): boolean =>
  computeAlike(a.inputs.slots, b.inputs.slots) &&
  (a.inputs.slots.report.length > 0 || readAlike(a.settings, b.settings));

/** Whether a repair of the one is a repair of the other. */
const repairAlike = (a: Setup, b: Setup): boolean =>
  areSame(ownModel(a.inputs.slots), ownModel(b.inputs.slots)) &&
  (["float", "data"] as const).every((slot) => areSame(a.inputs.slots[slot], b.inputs.slots[slot])) &&
  readAlike(a.settings, b.settings);

/** A dropped recipe is carried out as soon as it can be. One that edits a model waits for that, and any other gives way to one. */
function isRecipeDue(slots: Slots): boolean {
  const [side, recipe] = [sideOf(slots.quantized), slots.recipe[0]?.recipe];
  if (!recipe || !has(slots.data, "data")) return false;
  return recipe.edits ? Boolean(side && sideOf(slots.float)) : canQuantize(slots) && (!side || Boolean(side.origin));
}

/** A new float model that comes with new data is another case, for which the old preprocessing would be wrong. */
function isAnotherCase(before: Slots, after: Slots): boolean {
  const [old, now] = [sideOf(before.float), sideOf(after.float)];
  return Boolean(old && now) && !isSameFile(old, now) && !areSame(before.data, after.data);
}

/** Work that fails or is cancelled leaves the last result. Starting any cancels what was running. */
export class Session {
  state: SessionState = { inputs: NO_INPUTS, settings: DEFAULT_SETTINGS };
  /** The last result with scores, and what it is of. */
  private kept?: Setup & { result: Result };
  private repairs: (Setup & { attempt: Attempt })[] = [];
  private job = new AbortController();
  private reading = { drops: 0, queue: Promise.resolve(), life: new AbortController() };

  constructor(
    private readonly onChange: () => void,
    private readonly pairing: () => Pairing,
  ) {}

  /** Drops take effect in the order in which they were made. With `isStrict`, a file of no use is an error. */
  add(files: Promise<NamedBlob[]> | NamedBlob[], aim: Pick<Drop, "into" | "adds"> = {}, isStrict = false): void {
    const given = Promise.resolve(files);
    given.catch(() => undefined);
    this.read(async (signal) => {
      const entries = await identify(await given, this.state.inputs, signal);
      const hasList = entries.some(({ medium }) => medium === "list");
      const stray = entries.find(({ role, model, problem }) => role === "unused" && !model && !problem && !hasList);
      if (isStrict && stray) throw new Error(`${stray.path}: it is not a model, input data or a dump.`);
      return { type: "drop", files: entries, ...aim };
    });
  }

  assign(files: Entry[], role: FileRole): void {
    const [first] = files;
    if (!first || (role !== "recipe" && role !== "report")) {
      this.dispatch({ type: "assign", files, role });
      return;
    }
    this.read(async (signal) => {
      const entry = await withWorker(signal, (engine) => withContent(engine, { ...first, role }));
      if (entry.problem) throw new Error(entry.problem);
      return { type: "assign", files: [entry], role };
    });
  }

  dispatch(event: InputEvent, { inputs, settings }: Setup = this.state): void {
    const after = next(inputs, event);
    const reset = isAnotherCase(inputs.slots, after.slots) ? forAnotherModel(settings) : undefined;
    const recipe = areSame(inputs.slots.recipe, after.slots.recipe) ? undefined : after.slots.recipe[0]?.recipe;
    const chosen = recipe ? withRecipe(reset ?? settings, recipe, true) : (reset ?? settings);
    this.adopt(
      { inputs: after, settings: chosen },
      { previous: { inputs, settings, event }, wasReset: Boolean(reset) },
    );
  }

  configure(settings: Settings): void {
    if (readAlike(settings, this.state.settings)) this.update({ settings });
    else this.adopt({ inputs: { ...this.state.inputs, problems: [] }, settings }, {}, TYPING_PAUSE_MS);
  }

  /** Goes back to how things were before the last event, or else to those that the result is of. */
  restore(setup: Setup | undefined = this.kept): void {
    if (!setup) return;
    const inputs = { ...setup.inputs, departures: [], ignored: [], problems: [] };
    this.adopt({ inputs, settings: setup.settings }, { previous: undefined, wasReset: false });
  }

  dismiss(): void {
    const inputs = { ...this.state.inputs, departures: [], ignored: [], problems: [] };
    this.update({ inputs, failure: undefined, wasReset: false });
  }

  /** Works out the result of what is there, after a cancel or an error. */
  compare(pause = 0): void {
    const { slots } = this.state.inputs;
    const saved = slots.report[0]?.json;
    if (!saved && !canCompare(slots) && !(hasModel(slots) && slots.visq.length > 0)) return;
    this.begin(false, async (host) => {
      if (saved) return { result: resultOf(await open(saved)) };
      if (!canCompare(slots)) return { result: await withVisq(host) };
      await new Promise((resolve) => setTimeout(resolve, pause));
      const result = await measure(host);
      if (slots.visq.length === 0) return { result };
      host.onResult(result);
      return { result: await withVisq(host, result) };
    });
  }

  quantize(edits?: Edits): void {
    this.begin(true, (host) =>
      make(
        host,
        { ...recipeOf(host.settings), edits },
        edits && { history: { earlier: [] }, own: ownModel(host.slots) },
      ),
    );
  }

  tune(course: Course): void {
    this.update({ epoch: undefined });
    this.begin(true, (host) => train(host, course, (epoch) => this.update({ epoch })));
  }

  run(choice: DeviceChoice): void {
    this.begin(true, (host) => runOnDevice(host, choice));
  }

  fix(result: Result, goal: TypedGoal): void {
    this.begin(true, (host) => repair(host, result, goal));
  }

  /** The repairs of the model and the data that are there now. */
  attempts(): Attempt[] {
    return this.repairs.filter((setup) => repairAlike(setup, this.state)).map(({ attempt }) => attempt);
  }

  /** Puts a model in the slot that was there before. A recipe that makes it afresh goes into the settings. */
  show(quantized: Entry[]): void {
    const [{ inputs, settings }, recipe] = [this.state, sideOf(quantized)?.origin?.summary.recipe];
    const chosen = recipe && !recipe.edits ? withRecipe(settings, recipe, false) : settings;
    this.dispatch({ type: "made", placement: { quantized } }, { inputs, settings: chosen });
  }

  /** Makes the model again, with another scheme for one layer. */
  change(result: Result, choice: LayerChoice, name: string): void {
    this.begin(true, (host) => changeLayer(host, result, choice, name));
  }

  cancel(): void {
    this.reading.life.abort();
    this.reading = { drops: 0, queue: Promise.resolve(), life: new AbortController() };
    this.stop({ isReading: false });
  }

  clear(): void {
    this.kept = undefined;
    this.repairs = [];
    this.state = { inputs: NO_INPUTS, settings: DEFAULT_SETTINGS };
    this.cancel();
    forgetReport();
  }

  private update(changes: Partial<SessionState>): void {
    this.state = { ...this.state, ...changes };
    // At once, and not at the next render, so that no script sees the state of the run before.
    publish(this.state);
    this.onChange();
  }

  private read(work: (signal: AbortSignal) => Promise<InputEvent>): void {
    const { reading } = this;
    const { signal } = reading.life;
    reading.drops++;
    this.update({ isReading: true });
    reading.queue = reading.queue.then(async () => {
      const event = await work(signal).catch(describe);
      if (signal.aborted) return;
      if (typeof event === "string") this.update({ failure: event });
      else this.dispatch(event);
      this.update({ isReading: --reading.drops > 0 });
    });
  }

  /** Starts whatever the new files or settings call for. If they change nothing that is computed, work goes on. */
  private adopt(setup: Setup, more: Partial<SessionState>, pause = 0): void {
    const [before, { slots, questions, problems }] = [this.state, setup.inputs];
    const isChanged = !areAlike(before, setup);
    const isNew = (place: Place): boolean => !areSame(before.inputs.slots[place], slots[place]);
    const wasWaiting = before.inputs.questions.length + before.inputs.problems.length > 0 && !before.running;
    const current = this.kept && areAlike(this.kept, setup) ? this.kept.result : undefined;
    const stillFails = !isChanged && !current && !wasWaiting;
    const failure = problems.join("\n") || (stillFails ? before.failure : undefined);
    this.state = { ...before, ...setup, ...more, failure };
    if (isChanged) this.stop({});
    else this.update({});

    if (problems.length + questions.length > 0) return;
    const edits = slots.recipe[0]?.recipe?.edits;
    if (isRecipeDue(slots) && (isNew("recipe") || (isChanged && (edits ?? !sideOf(slots.quantized)))))
      this.quantize(edits);
    else if (isNew("visq") && current && !this.state.running && canCompare(slots))
      this.begin(false, async (host) => ({ result: await withVisq(host, current) }));
    else if (isNew("visq") || (!current && (isChanged || wasWaiting))) this.compare(pause);
  }

  private stop(changes: Partial<SessionState>): void {
    this.job.abort();
    if (!this.kept) {
      clearStore();
      releaseLead();
    }
    const isStale = this.kept && !areAlike(this.kept, this.state);
    this.update({ running: undefined, result: this.kept?.result, isStale, ...changes });
  }

  private keep(result: Result, { inputs, settings }: Setup): void {
    this.kept = { inputs, settings, result };
    if (result.summary.verdict) keepReport(result);
  }

  private begin(isRequested: boolean, work: (host: Host) => Promise<Outcome>): void {
    this.stop({ running: { isRequested }, failure: undefined });
    const [setup, { signal }] = [this.state, (this.job = new AbortController())];
    const host: Host = {
      slots: setup.inputs.slots,
      settings: setup.settings,
      signal,
      pairing: this.pairing,
      onProgress: (progress) => {
        if (!signal.aborted) this.update({ running: { ...this.state.running, progress } });
      },
      onResult: (result) => {
        if (signal.aborted) return;
        if (!isPartial(result)) this.keep(result, setup);
        this.update({ result, isStale: false, running: { ...this.state.running, isDiagnosing: !isPartial(result) } });
      },
    };
    const finish = (outcome: Outcome | string): void => {
      if (signal.aborted) return;
      if (typeof outcome === "string") {
        this.stop({ failure: outcome });
        return;
      }
      const [{ attempt }, { inputs, settings }] = [outcome, setup];
      if (attempt) this.repairs.push({ inputs, settings, attempt });
      if ("result" in outcome) {
        this.keep(outcome.result, setup);
        this.stop({});
      } else if (outcome.placement.quantized && (attempt ?? sideOf(outcome.placement.quantized)?.origin?.before))
        this.show(outcome.placement.quantized);
      else this.dispatch({ type: "made", placement: outcome.placement });
    };
    void Promise.resolve(host).then(work).catch(describe).then(finish);
  }
}
