// The two ways in which files come: dropped on the window, or chosen in the browser's dialog.
import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { fromDrop, fromInput } from "../files/gather";
import type { Drop } from "../files/inputs";
import { SLOTS } from "../files/slots";
import type { Session } from "../session";

type Aim = Pick<Drop, "into" | "adds">;

export type Picker = (what: "files" | "folder", aim?: Aim) => void;

/** The whole window is the drop zone, and each slot one of its own. Returns whether files are over it. */
export function useDropping(session: Session): boolean {
  const [isDragging, setDragging] = useState(false);
  useLayoutEffect(() => {
    const listening = new AbortController();
    const carriesFiles = (event: DragEvent): boolean => event.dataTransfer?.types.includes("Files") ?? false;
    const slotUnder = ({ target }: DragEvent): HTMLElement | null =>
      target instanceof Element ? target.closest("[data-slot]") : null;
    const hover = (event: DragEvent): void => {
      if (carriesFiles(event)) event.preventDefault();
      const isOver = carriesFiles(event) && event.type === "dragover";
      slotUnder(event)?.toggleAttribute("data-aimed", isOver);
      setDragging(isOver);
    };
    const drop = (event: DragEvent): void => {
      hover(event);
      const into = SLOTS.find((slot) => slot === slotUnder(event)?.dataset.slot);
      if (event.dataTransfer && carriesFiles(event)) session.add(fromDrop(event.dataTransfer), { into });
    };
    addEventListener("dragover", hover, listening);
    addEventListener("dragleave", hover, listening);
    addEventListener("drop", drop, listening);
    return () => listening.abort();
  }, []);
  return isDragging;
}

/** Returns what opens a dialog, and the inputs that it needs on the page. */
export function usePicker(session: Session): [Picker, VNode] {
  const inputs = { files: useRef<HTMLInputElement>(null), folder: useRef<HTMLInputElement>(null) };
  const aimed = useRef<Aim>({});
  const take = ({ currentTarget: input }: { currentTarget: HTMLInputElement }): void => {
    if (input.files?.length) session.add(fromInput(input.files), aimed.current);
    [input.value, aimed.current] = ["", {}];
  };
  const pick: Picker = (what, aim = {}) => {
    aimed.current = aim;
    inputs[what].current?.click();
  };
  const shared = { type: "file", hidden: true, onChange: take, onCancel: () => (aimed.current = {}) } as const;
  return [
    pick,
    <>
      <input ref={inputs.files} multiple {...shared} />
      <input ref={inputs.folder} {...shared} {...{ webkitdirectory: true }} />
    </>,
  ];
}
