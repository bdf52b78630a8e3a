import type { VNode } from "preact";

interface Labelled {
  label: string;
  name: string;
  title?: string;
}

export function Choice<T extends string>({
  label,
  name,
  title,
  options,
  value,
}: Labelled & { options: Record<T, string>; value: T | undefined }): VNode {
  return (
    <label title={title}>
      {label}
      <Options name={name} options={options} value={value} />
    </label>
  );
}

export function Options({
  options,
  value,
  ...select
}: {
  name: string;
  "aria-label"?: string;
  options: Record<string, string>;
  value: string | undefined;
}): VNode {
  // The form owns the choice, so the first one is set as an attribute that a later render leaves alone.
  const preselect = (option: HTMLOptionElement | null): void => option?.setAttribute("selected", "");
  return (
    <select {...select}>
      {Object.entries(options).map(([key, text]) => (
        <option key={key} value={key} ref={key === value ? preselect : undefined}>
          {text}
        </option>
      ))}
    </select>
  );
}

export function Text({
  label,
  title,
  value,
  ...input
}: Labelled & { value: string | undefined; placeholder?: string; pattern?: string; class?: string }): VNode {
  return (
    <label title={title}>
      {label} <input {...input} defaultValue={value} />
    </label>
  );
}

export function Count({
  label,
  title,
  value,
  ...input
}: Labelled & { value: number | undefined; placeholder?: string; min?: number; step?: "any" }): VNode {
  return (
    <label title={title}>
      {label} <input type="number" min={1} max={1e9} {...input} defaultValue={value?.toString()} />
    </label>
  );
}

export function Check({ label, name, title, value }: Labelled & { value: boolean | undefined }): VNode {
  return (
    <label title={title}>
      <input name={name} type="checkbox" defaultChecked={value} /> {label}
    </label>
  );
}

/** A form's values. One that is empty, or has no field, is undefined. */
export class Values {
  constructor(private readonly data: FormData) {}

  all(name: string): string[] {
    return this.data.getAll(name).map((value) => (typeof value === "string" ? value.trim() : ""));
  }

  text(name: string): string | undefined {
    return this.all(name)[0] || undefined;
  }

  choice<T extends string>(name: string, options: Record<T, string>): Exclude<T, ""> | undefined {
    return (Object.keys(options) as Exclude<T, "">[]).find((key) => key === this.text(name));
  }

  number(name: string): number | undefined {
    return this.numbers(name)?.[0];
  }

  numbers(name: string): number[] | undefined {
    return this.list(name, /[\s,x]/)?.map(Number);
  }

  list(name: string, separator: RegExp = /;/): string[] | undefined {
    return this.text(name)
      ?.split(separator)
      .map((item) => item.trim())
      .filter(Boolean);
  }

  has(name: string): boolean {
    return this.data.has(name);
  }
}
