// Which slot each file of a drop is meant for, and what must be asked.
import type { FileRole, Precision } from "../engine/builds";
import { has, isMedia, labelOf, nameOf, sideOf, type Entry } from "./entries";
import { PLACE_NAMES, type Place, type Slot, type Slots } from "./slots";

export type Placement = Partial<Slots>;

export interface Question {
  text: string;
  options: { label: string; placement: Placement }[];
  /** Whichever answer is given takes this place. */
  place?: Place;
}

export interface Sorted {
  placement: Placement;
  questions: Question[];
}

const PRECISIONS: Precision[] = ["full", "half", "integer"];

const coarseness = ({ model }: Entry): number => (model ? PRECISIONS.indexOf(model.precision) : PRECISIONS.length);

const withRoles = (files: Entry[], ...roles: FileRole[]): Entry[] => files.filter(({ role }) => roles.includes(role));

/** A model or encodings in this slot, and then its weights. */
export function asSide(side: Entry, slot: "float" | "quantized", files: Entry[]): Entry[] {
  const weights = files.filter(({ owners }) => owners?.includes(side.blob));
  return [
    side.role === "encodings" ? side : { ...side, role: slot },
    ...weights.map((entry): Entry => ({ ...entry, role: "weights" })),
  ];
}

/** Places the only candidate, or asks. */
function choose(sorted: Sorted, place: Place, candidates: Entry[][]): void {
  const [first, second] = candidates;
  if (first && !second) sorted.placement[place] = first;
  if (!second) return;
  const labels = candidates.map(labelOf);
  const label = (files: Entry[], index: number): string =>
    new Set(labels).size === labels.length ? (labels[index] ?? "") : files[0]?.part?.dump || (files[0]?.path ?? "");
  const options = candidates.map((files, index) => ({ label: label(files, index), placement: { [place]: files } }));
  sorted.questions.push({ text: `Which is the ${PLACE_NAMES[place]}?`, options, place });
}

/** The candidates for the float model and for the quantized one. */
function sides(files: Entry[], slots: Slots): [Entry[], Entry[]] {
  // Of two float models, the original usually has the shorter name.
  const all = files
    .filter(({ model, role }) => (model ? role !== "other_half" : role === "encodings"))
    .toSorted((a, b) => coarseness(a) - coarseness(b) || nameOf(a.path).length - nameOf(b.path).length);
  const manual = (role: FileRole): Entry[] => all.filter((entry) => entry.isManual && entry.role === role);
  const free = all.filter(({ isManual, role }) => !isManual || role === "encodings");
  const full = free.filter((entry) => coarseness(entry) === 0 && !entry.model?.is_record);
  // A dump can be read only with its record.
  const records = free.filter(({ model }) => model?.is_record);
  const reduced = records.length > 0 ? records : free.filter((entry) => !full.includes(entry));
  const [first, second, third] = free;
  if (manual("float").length > 0) {
    const others = reduced.length > 0 ? reduced : full;
    return [manual("float"), manual("quantized").length > 0 ? manual("quantized") : others];
  }
  if (manual("quantized").length > 0) return [full, manual("quantized")];
  const isPair =
    first &&
    second &&
    !third &&
    records.length === 0 &&
    (full.length === 2 || (coarseness(first) === 1 && coarseness(second) > 1 && !sideOf(slots.float)));
  return isPair ? [[first], [second]] : [full, reduced];
}

function sortModels(sorted: Sorted, files: Entry[], slots: Slots): void {
  const [floats, quantized] = sides(files, slots);
  const [lone, old, counterpart] = [floats[0], sideOf(slots.float), sideOf(slots.quantized)];
  const isOpen = !counterpart || (coarseness(counterpart) === 0 && !counterpart.model?.is_record);
  const isSecondFloat = old && isOpen && floats.length === 1 && quantized.length === 0;
  if (lone && isSecondFloat && !lone.isManual && lone.path !== old.path) {
    sorted.questions.push({
      text: `${nameOf(lone.path)} is a float model too. What is it for?`,
      options: [
        { label: `Replace ${nameOf(old.path)}`, placement: { float: asSide(lone, "float", files) } },
        { label: `Compare it with ${nameOf(old.path)}`, placement: { quantized: asSide(lone, "quantized", files) } },
      ],
    });
    return;
  }
  choose(
    sorted,
    "float",
    floats.map((side) => asSide(side, "float", files)),
  );
  choose(
    sorted,
    "quantized",
    quantized.map((side) => asSide(side, "quantized", files)),
  );
  // The float model of a pair may have some integer weights.
  const question = sorted.questions.at(-1);
  if (question && !old && floats.length === 0 && quantized.length === 2 && quantized.every(({ model }) => model)) {
    for (const [reference, other] of [quantized, quantized.toReversed()] as [Entry, Entry][]) {
      question.options.push({
        label: `${nameOf(other.path)}, against ${nameOf(reference.path)}`,
        placement: { float: asSide(reference, "float", files), quantized: asSide(other, "quantized", files) },
      });
    }
  }
}

/** A program goes with whichever quantized model is chosen. */
function sortPrograms(sorted: Sorted, programs: Entry[]): void {
  const question = sorted.questions.find(({ place }) => place === "quantized");
  const placements = question?.options.map(({ placement }) => placement) ?? [sorted.placement];
  if (programs.length === 1)
    for (const placement of placements) placement.quantized = [...(placement.quantized ?? []), ...programs];
  else if (programs.length > 1) {
    const options = programs.map((program) => ({ label: program.path, placement: { quantized: [program] } }));
    sorted.questions.push({ text: "Which is the device's program?", options });
  }
}

/** Weights that came after their model. Of two models that name them alike, one that lacks them gets them. */
function sortLateWeights({ placement }: Sorted, files: Entry[], slots: Slots): void {
  const dropped = new Set(files.map(({ blob }) => blob));
  for (const weights of withRoles(files, "weights")) {
    if (weights.owners?.some((owner) => dropped.has(owner))) continue;
    const owners = (["float", "quantized"] as const).filter(
      (slot) => !sideOf(placement[slot] ?? []) && slots[slot].some(({ blob }) => weights.owners?.includes(blob)),
    );
    const lacking = owners.filter((slot) => !slots[slot].some(({ path }) => path === weights.path));
    for (const slot of lacking.length > 0 ? lacking : owners) placement[slot] = [...(placement[slot] ?? []), weights];
  }
}

/** Plain text is data only where something can read it, or where there is nothing else. */
function dataIn(files: Entry[], slots: Slots): Entry[] {
  const data = withRoles(files, "data", "labels", "classes", "tokenizer", "preprocessor", "other_half");
  const isLoose = ({ role, medium, isManual }: Entry): boolean => role === "data" && medium === "text" && !isManual;
  const all = [...data, ...slots.data];
  const isRead = all.some((entry) => entry.role === "tokenizer" || isMedia(entry)) || all.every(isLoose);
  const halves = withRoles(files, "other_half");
  const weights = withRoles(files, "weights").filter(({ owners }) => halves.some(({ blob }) => owners?.includes(blob)));
  return [...data.filter((entry) => isRead || !isLoose(entry)), ...weights];
}

function dumpsIn(files: Entry[], isOne: boolean): Entry[][] {
  const dumps = new Map<string | undefined, Entry[]>();
  for (const entry of withRoles(files, "dump")) {
    const key = isOne ? undefined : entry.part?.dump;
    dumps.set(key, dumps.get(key) ?? []);
    dumps.get(key)?.push(entry);
  }
  return [...dumps.values()];
}

/** The files as they are meant, if the user has aimed them at one slot. */
export function aimedAt(files: Entry[], slot: Slot): Entry[] {
  return files.map((entry): Entry => {
    const isLoose = ["data", "dump"].includes(entry.role) || (entry.role === "unused" && files.length === 1);
    const fits =
      slot === "float" || slot === "quantized" ? entry.model : isLoose && !entry.model && entry.problem === undefined;
    const part = slot === "dump" ? entry.part : undefined;
    return fits ? { ...entry, role: slot, isManual: true, part } : entry;
  });
}

export function sortDrop(files: Entry[], slots: Slots, areAdded: boolean): Sorted {
  const sorted: Sorted = { placement: {}, questions: [] };
  sortModels(sorted, files, slots);
  sortPrograms(sorted, withRoles(files, "program"));
  sortLateWeights(sorted, files, slots);

  const data = dataIn(files, slots);
  const awaitsListed = slots.data.length > 0 && slots.data.every(({ medium }) => medium === "list");
  const mayBeListed = awaitsListed || data.some(({ medium }) => medium === "list");
  const listed = withRoles(files, "unused").filter(({ model, problem }) => mayBeListed && !model && !problem);
  if (data.length + listed.length > 0) sorted.placement.data = [...data, ...listed];
  choose(sorted, "dump", dumpsIn(files, areAdded));

  const each = (role: FileRole): Entry[][] => withRoles(files, role).map((entry) => [entry]);
  choose(sorted, "recipe", each("recipe"));
  if (has(files, "visq")) sorted.placement.visq = withRoles(files, "visq");
  // A folder of models often holds an earlier report of them.
  if (Object.keys(sorted.placement).length + sorted.questions.length === 0) choose(sorted, "report", each("report"));
  return sorted;
}
