import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { describe } from "../failure";
import { useIsDark } from "../theme";
import {
  store,
  WINDOW_ROWS,
  type Action,
  type Choices,
  type Look,
  type Opened,
  type Place,
  type Screen,
  type View,
} from "./store";
import type { Export } from "./worker";

export interface ViewState {
  screen: Screen;
  choices: Choices;
  /** The chosen one, which the screen may have yet to follow. */
  view: View;
  problem?: string;
  choose: (changes: Partial<Choices>) => void;
  act: (action: Action) => void;
  select: (tensor: string) => void;
  /** Brings the table's rows from this one on to the page. */
  scrollTo: (row: number) => void;
  exported: (what: Export) => Promise<Blob>;
}

/** Asks the report store for a new screen after each change. Changes that come while it works go in one request. */
export function useViewState(opened: Opened): ViewState {
  const [changes, setChanges] = useState<Partial<Choices>>({});
  const [firstRow, scrollTo] = useState(0);
  const [screen, setScreen] = useState(opened.screen);
  const [problem, setProblem] = useState<string>();
  const choices = { ...opened.choices, ...changes, is_dark: useIsDark() };
  const { current: state } = useRef({
    place: undefined as Place | undefined,
    actions: [] as Action[],
    isBusy: false,
    isStale: false,
    isUntouched: true,
    opened,
    choices,
    firstRow,
  });
  Object.assign(state, { opened, choices, firstRow });

  const look = (actions: Action[]): Look => ({
    choices: state.choices,
    place: state.place,
    actions,
    rows: { start: state.firstRow, end: state.firstRow + WINDOW_ROWS },
  });
  const refresh = (): void => {
    [state.isStale, state.isUntouched] = [state.isBusy, false];
    if (state.isBusy) return;
    state.isBusy = true;
    store
      .call("look", state.opened.sheet, look(state.actions.splice(0)))
      .then((answer) => {
        state.place = answer.place;
        setScreen(answer);
        setProblem(undefined);
      })
      .catch((error: unknown) => setProblem(describe(error)))
      .finally(() => {
        state.isBusy = false;
        if (state.isStale) refresh();
      });
  };

  useLayoutEffect(() => {
    const isAsOpened =
      state.isUntouched &&
      firstRow === 0 &&
      Object.keys(changes).length === 0 &&
      choices.is_dark === opened.choices.is_dark;
    if (isAsOpened) setScreen(opened.screen);
    else refresh();
  }, [opened.sheet, changes, firstRow, choices.is_dark]);

  const act = (action: Action): void => {
    state.actions.push(action);
    refresh();
  };
  return {
    screen,
    choices,
    view: choices.view ?? screen.view,
    problem,
    choose: (more) => setChanges((old) => ({ ...old, ...more })),
    act,
    select(tensor) {
      // A filter could hide it.
      if (choices.search) setChanges((old) => ({ ...old, search: "" }));
      act({ select: tensor });
    },
    scrollTo,
    exported: (what) => store.call("export", opened.sheet, look([]), what),
  };
}
