// The last report, in the browser's own storage. A report holds no weights and no inputs.
import { del, get, set } from "idb-keyval";
import type { Grade } from "../engine/builds";
import type { Result } from "../status";
import { IS_EMBEDDED } from "./demos";
import type { Entry } from "./entries";

export interface LastReport {
  json: Blob;
  subject: string;
  grade?: Grade;
}

// Other copies of the page may share the origin.
const KEY = `quantscope report ${new URL(".", location.href).pathname}`;

/** A browser may withhold its storage, and a demo in someone's documentation has no business there. */
async function stored<T>(use: () => Promise<T>): Promise<T | undefined> {
  try {
    return IS_EMBEDDED ? undefined : await use();
  } catch {
    return undefined;
  }
}

export function keepReport({ sheet: { json }, summary }: Result): void {
  const report: LastReport = { json, subject: summary.quantized_model, grade: summary.verdict?.grade };
  void stored(() => set(KEY, report));
}

export const lastReport = (): Promise<LastReport | undefined> => stored(() => get<LastReport>(KEY));

export const forgetReport = (): void => void stored(() => del(KEY));

export function asEntry({ json }: LastReport): Entry {
  return { path: "the last report", blob: json, json, role: "report", description: "saved report" };
}
