import type { Real } from "./engine/builds";

export const toNumber = (value: Real): number =>
  typeof value === "number" ? value : { inf: Infinity, "-inf": -Infinity, nan: NaN }[value];

export function brief(value: Real, digits = 4): string {
  if (typeof value !== "number") return value;
  const rounded = Number(value.toPrecision(digits));
  return rounded !== 0 && (Math.abs(rounded) >= 1e6 || Math.abs(rounded) < 1e-4)
    ? rounded.toExponential()
    : String(rounded);
}

export const decibels = (value: Real): string =>
  typeof value === "number" ? `${value.toFixed(1)} dB` : value === "inf" ? "exact" : value;

export const counted = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? "" : "s"}`;
