import start, { ReportStore, withFix, type Look, type Screen, type Summary } from "../../pkg/simd128/engine.js";
import { serve } from "../workers/serve";

/** A report that the worker can open at any time. */
export interface Sheet {
  id: number;
  json: Blob;
  /** visq's files, as JSON, if the graph is to show those. */
  visq: string;
}

export type Export = "csv" | "svg" | "explorer" | { visq: string } | { script: Blob; style: Blob; viewer: Blob };

/** Reading a blob with a promise would let later calls overtake this one. */
declare class FileReaderSync {
  readAsText(blob: Blob): string;
  readAsArrayBuffer(blob: Blob): ArrayBuffer;
}

const reader = new FileReaderSync();
let current: { store: ReportStore; id?: number } | undefined;

function storeFor({ id, json, visq }: Sheet): ReportStore {
  current ??= { store: new ReportStore() };
  if (current.id !== id) {
    // One that fails to open may leave the store half changed.
    current.id = undefined;
    current.store.open(reader.readAsText(json), visq);
  }
  current.id = id;
  return current.store;
}

const methods = {
  async start(module: WebAssembly.Module): Promise<void> {
    await start({ module_or_path: module });
  },
  summary: (sheet: Sheet): Summary => storeFor(sheet).summary(),
  look: (sheet: Sheet, look: Look): Screen => storeFor(sheet).look(JSON.stringify(look)),
  withFix: (json: Blob, fix: string): Blob => new Blob([withFix(reader.readAsText(json), fix)]),
  export(sheet: Sheet, look: Look, what: Export): Blob {
    methods.look(sheet, look);
    const store = storeFor(sheet);
    if (typeof what === "string") return new Blob([store[what]() ?? ""]);
    if ("visq" in what) return new Blob([store.visq(what.visq)]);
    return new Blob([
      store.html(
        reader.readAsText(what.script),
        reader.readAsText(what.style),
        new Uint8Array(reader.readAsArrayBuffer(what.viewer)),
      ),
    ]);
  },
};

export type Methods = typeof methods;

serve(methods);
