import type { ComponentChildren, VNode } from "preact";

interface Props<T> {
  names: T[];
  chosen: T;
  choose: (name: T) => void;
  /** What shares their row. */
  beside: ComponentChildren;
  /** The chosen one's content. */
  children: ComponentChildren;
}

export function Tabs<T extends string>({ names, chosen, choose, beside, children }: Props<T>): VNode {
  const step = (event: KeyboardEvent & { currentTarget: HTMLElement }): void => {
    const way = { ArrowRight: 1, ArrowLeft: names.length - 1 }[event.key];
    if (way === undefined) return;
    const next = event.currentTarget.querySelectorAll("button")[(names.indexOf(chosen) + way) % names.length];
    next?.focus();
    next?.click();
  };
  return (
    <>
      <div class="toolbar">
        <div class="tabs" role="tablist" onKeyDown={step}>
          {names.map((name) => (
            <button
              key={name}
              role="tab"
              aria-selected={name === chosen}
              tabIndex={name === chosen ? 0 : -1}
              onClick={() => choose(name)}
            >
              {name}
            </button>
          ))}
        </div>
        {beside}
      </div>
      <div class="panel" role="tabpanel" aria-label={`${chosen} tab`}>
        {children}
      </div>
    </>
  );
}
