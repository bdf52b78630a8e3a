// What leaves a slot when other files come into it.
import { has, isMedia, isSameFile, labelOf, sideOf, type Entry } from "./entries";
import { PLACE_NAMES, PLACES, type Place, type Slots } from "./slots";
import type { Placement } from "./sorting";

/** Files that have left a place, and why. */
export interface Departure {
  place: Place;
  files: Entry[];
  /** A whole sentence. */
  notice: string;
  isReplaced?: boolean;
}

export interface Moves {
  slots: Slots;
  departures: Departure[];
}

/** Sets aside those of a place's files that `leaves` picks. `reason` completes a sentence about them. */
export function without(
  { slots, departures }: Moves,
  place: Place,
  reason: string,
  leaves: (entry: Entry) => boolean = () => true,
): Moves {
  const files = slots[place].filter(leaves);
  if (files.length === 0) return { slots, departures };
  const notice = `Set aside ${labelOf(files)}: ${reason}.`;
  return {
    slots: { ...slots, [place]: slots[place].filter((entry) => !leaves(entry)) },
    departures: [...departures, { place, files, notice }],
  };
}

const isSamples = ({ role }: Entry): boolean => role === "data";
const isList = ({ medium }: Entry): boolean => medium === "list";
const isTable = ({ medium }: Entry): boolean => medium === "table" || medium === "text";

/** A speech model's other half comes in a float and a quantized form. */
const hasLike = (fresh: Entry[], { role, model, path }: Entry): boolean =>
  fresh.some(
    (other) =>
      other.role === role &&
      (role !== "other_half" || (other.model?.precision === "full") === (model?.precision === "full")) &&
      (role !== "weights" || other.path === path),
  );

/** Samples replace samples and their labels. A list joins the files that it names, and a table or texts the images or clips that it labels. */
function replacedData(old: Entry[], fresh: Entry[]): (entry: Entry) => boolean {
  const [before, after] = [old.filter(isSamples), fresh.filter(isSamples)];
  const isJoinedBy = (isLike: (entry: Entry) => boolean, isNamed: (entry: Entry) => boolean): boolean =>
    (after.every(isLike) && before.some(isNamed)) || (before.every(isLike) && after.every(isNamed));
  const isArray = (entry: Entry): boolean => !entry.medium;
  const joins =
    before.length === 0 || after.length === 0 || isJoinedBy(isList, isArray) || isJoinedBy(isTable, isMedia);
  return (entry) => {
    if (entry.role === "data" && joins) return [isList, isTable].some((isLike) => isLike(entry) && after.some(isLike));
    if (entry.role === "data" || entry.role === "unused") return !joins;
    return hasLike(fresh, entry) || (entry.role === "labels" && !joins);
  };
}

/** An ETDump and its buffer may come one after the other. */
function completesDump(old: Entry[], fresh: Entry[]): boolean {
  const areAll = (files: Entry[], kind: string): boolean => files.every(({ part }) => part?.kind === kind);
  return (areAll(old, "events") && areAll(fresh, "buffer")) || (areAll(old, "buffer") && areAll(fresh, "events"));
}

function replaced(place: Place, old: Entry[], fresh: Entry[], areAdded: boolean): (entry: Entry) => boolean {
  if (place === "float" || place === "quantized") {
    // A program may be waiting for its record.
    if (sideOf(fresh)) return (entry) => entry.role !== "program" || has(fresh, "program") || Boolean(sideOf(old));
    return (entry) =>
      entry.role === "program"
        ? has(fresh, "program")
        : entry.role === "weights" && fresh.some(({ path }) => path === entry.path);
  }
  if (place === "data")
    return areAdded
      ? (entry) => !isSamples(entry) && entry.role !== "unused" && hasLike(fresh, entry)
      : replacedData(old, fresh);
  const isExtended = areAdded && !old.some(({ isRun }) => isRun);
  return () => place !== "dump" || !(isExtended || completesDump(old, fresh));
}

/** Sets aside what was made from files that are no longer there. */
export function withoutOrphans(before: Slots, moves: Moves): Moves {
  const isReplaced = (find: (slots: Slots) => Entry | undefined): boolean =>
    Boolean(find(before)) && !isSameFile(find(before), find(moves.slots));
  const isNewFloat = isReplaced(({ float }) => sideOf(float));
  if (isNewFloat) {
    moves = without(moves, "quantized", "it was made from the earlier float model", ({ origin }) => Boolean(origin));
    moves = without(moves, "visq", "it is of the earlier float model");
  }
  const [old, now] = [sideOf(before.quantized), sideOf(moves.slots.quantized)];
  const ranAnother =
    (old ? !isSameFile(old, now) : isNewFloat || Boolean(now?.origin)) ||
    isReplaced(({ quantized }) => quantized.find(({ role }) => role === "program"));
  if (ranAnother) moves = without(moves, "dump", "the dump belongs to the model that made it");
  const fed = ({ float, quantized, data }: Slots): Entry[] => [
    ...float,
    ...quantized,
    ...data.filter(({ role }) => role === "data" || role === "tokenizer"),
  ];
  const [then, current] = [fed(before), fed(moves.slots)];
  const isSameRun = then.length === current.length && then.every((entry, index) => isSameFile(entry, current[index]));
  return isSameRun
    ? moves
    : without(moves, "dump", "the device ran on the earlier files", ({ isRun }) => Boolean(isRun));
}

function withFiles(moves: Moves, place: Place, fresh: Entry[], areAdded: boolean): Moves {
  const before = moves.slots;
  // A file that comes again has not left.
  const again = new Map(fresh.map((entry) => [entry.path, entry]));
  const old = before[place].filter((entry) => !isSameFile(entry, again.get(entry.path)));
  const leaves = replaced(place, before[place], fresh, areAdded);
  const files = old.filter(leaves);
  const subject = sideOf(fresh) ?? fresh.some((entry) => isSamples(entry) || entry.role === place);
  const [newer, older] = [labelOf(fresh), labelOf(files)];
  const notice = `${newer} replaces ${newer === older ? "its namesake" : older}${subject ? ` as the ${PLACE_NAMES[place]}` : ""}.`;
  return withoutOrphans(before, {
    slots: { ...before, [place]: [...old.filter((entry) => !leaves(entry)), ...fresh] },
    departures: [...moves.departures, ...(files.length > 0 ? [{ place, files, notice, isReplaced: true }] : [])],
  });
}

export function withPlacement(moves: Moves, placement: Placement, areAdded = false): Moves {
  const places = PLACES.filter((place) => placement[place]?.length);
  // A saved report stands alone.
  for (const other of PLACES.filter((place) => places.length > 0 && (place === "report") !== places.includes("report")))
    moves = without(moves, other, other === "report" ? "there are new files" : "a saved report was opened");
  const [oldFloat, newFloat] = [sideOf(moves.slots.float), sideOf(placement.float ?? [])];
  if (oldFloat && newFloat && !isSameFile(oldFloat, newFloat) && has(placement.data ?? [], "data")) {
    const isOfModel = ({ role }: Entry): boolean =>
      ["classes", "tokenizer"].includes(role) && !has(placement.data ?? [], role);
    moves = without(moves, "data", "it came with the earlier model and data", isOfModel);
  }
  return places.reduce((moved, place) => withFiles(moved, place, placement[place] ?? [], areAdded), moves);
}
