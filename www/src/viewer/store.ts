import start, {
  basics,
  type Basics,
  type Choices,
  type Screen,
  type Summary,
  type View,
  type Visq,
} from "../../pkg/simd128/engine.js";
import { once } from "../assets";
import { loadEngine } from "../engine/load";
import { isDark } from "../theme";
import { Lasting, Remote } from "../workers/remote";
import type { Methods, Sheet } from "./worker";
import ViewerWorker from "./worker?worker&inline";

export type * from "../../pkg/simd128/engine.js";
export { GraphCanvas, recipeJson, stepTable } from "../../pkg/simd128/engine.js";

/** A report that is ready to be shown. */
export interface Opened {
  sheet: Sheet;
  basics: Basics;
  summary: Summary;
  /** The metric of each of visq's files. */
  visq: string[];
  /** The first look at it. */
  choices: Choices;
  screen: Screen;
}

/** So many rows of a table are on the page at a time. */
export const WINDOW_ROWS = Math.ceil(window.screen.height / 28) + 30;

/** The main thread has an instance of its own, for the canvas. */
export const loadViewer = once(async () => {
  const module = await loadEngine();
  await start({ module_or_path: module });
  return { module, basics: basics() };
});

let [sheets, life] = [0, new AbortController()];

async function startStore(): Promise<Remote<Methods>> {
  const remote = new Remote<Methods>(new ViewerWorker(), life.signal);
  await remote.call("start", (await loadViewer()).module);
  return remote;
}

/** The worker that holds the report. */
export let store = new Lasting(startStore);

/** Gives its memory back. */
export function clearStore(): void {
  life.abort();
  [life, store] = [new AbortController(), new Lasting(startStore)];
}

export async function open(json: Blob, { view, visq = [] }: { view?: View; visq?: Visq[] } = {}): Promise<Opened> {
  const sheet = { id: sheets++, json, visq: JSON.stringify(visq) };
  const choices: Choices = {
    view,
    table: "Layers",
    search: "",
    is_dark: isDark(),
    visq: visq.length > 0 ? 0 : undefined,
    name_width: 40,
  };
  const first = store.call("look", sheet, {
    choices,
    place: undefined,
    actions: [],
    rows: { start: 0, end: WINDOW_ROWS },
  });
  const [screen, summary, { basics }] = await Promise.all([first, store.call("summary", sheet), loadViewer()]);
  return { sheet, basics, summary, choices, screen, visq: visq.map(({ metric }) => metric) };
}
