import { loadAsset } from "../assets";
import type { NamedBlob } from "./entries";

/** The build fills this in: each demo's files, under `demo/NAME/`. */
declare const DEMOS: Record<string, string[] | undefined>;

export const IS_EMBEDDED = window.parent !== window;

export async function fromDemo(name: string): Promise<NamedBlob[]> {
  const paths = new Map(Object.entries(DEMOS)).get(name);
  if (!paths) throw new Error(`There is no demo called "${name}". There are: ${Object.keys(DEMOS).join(", ")}.`);
  // With one date, a demo that is opened twice is the same files.
  const load = async (path: string): Promise<NamedBlob> => ({
    path,
    blob: new File([await loadAsset(`demo/${name}/${path}`)], path, { lastModified: 0 }),
  });
  return Promise.all(paths.map(load));
}

/** From `embed.js`, in the page around this one. Nothing goes back to it. */
function fromParent(): Promise<NamedBlob[]> {
  return new Promise((resolve, reject) => {
    addEventListener("message", ({ source, data }: MessageEvent<{ quantscope?: NamedBlob[] | string } | null>) => {
      if (source !== parent || !data?.quantscope) return;
      if (typeof data.quantscope === "string") reject(new Error(data.quantscope));
      else resolve(data.quantscope);
    });
    parent.postMessage("quantscope: ready", "*");
  });
}

/** The files that the address asks for, if any. */
export function fromAddress(): Promise<NamedBlob[]> | undefined {
  const asked = new URLSearchParams(location.search);
  const demo = asked.get("demo");
  return demo !== null ? fromDemo(demo) : asked.has("files") && IS_EMBEDDED ? fromParent() : undefined;
}
