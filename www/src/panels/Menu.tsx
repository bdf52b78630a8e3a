import type { ComponentChildren, VNode } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";

const MARGIN = 8;

interface Props {
  /** What its button shows. */
  label: ComponentChildren;
  /** Of the panel that opens. */
  name: string;
  class?: string;
  title?: string;
  /** It is called only while the menu is open. */
  children: (close: () => void) => ComponentChildren;
}

/** A button, and a panel under it. The browser closes that on Escape, or on a click elsewhere. */
export function Menu({ label, name, children, ...button }: Props): VNode {
  const [id, [isOpen, setOpen]] = [useId(), useState(false)];
  const [opener, panel] = [useRef<HTMLButtonElement>(null), useRef<HTMLDivElement>(null)];
  useLayoutEffect(() => {
    if (!isOpen || !opener.current || !panel.current) return;
    const [{ left, bottom }, { style, offsetWidth }] = [opener.current.getBoundingClientRect(), panel.current];
    style.left = `${Math.max(MARGIN, Math.min(left, innerWidth - offsetWidth - MARGIN))}px`;
    style.top = `${bottom + 4}px`;
    style.maxHeight = `${innerHeight - bottom - 2 * MARGIN}px`;
  });
  return (
    <>
      <button ref={opener} popovertarget={id} aria-expanded={isOpen} {...button}>
        {label}
      </button>
      <div
        ref={panel}
        id={id}
        class="menu"
        popover="auto"
        role="group"
        aria-label={name}
        onToggle={({ newState }) => setOpen(newState === "open")}
      >
        {isOpen && children(() => panel.current?.hidePopover())}
      </div>
    </>
  );
}
