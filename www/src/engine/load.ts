import { loadAsset } from "../assets";
import { start, type Api, type Compiled } from "./builds";

export interface Engine {
  compiled: Compiled;
  /** The main thread's own instance, which draws and exports. */
  api: Api;
}

/** A module whose one function uses `i8x16.relaxed_swizzle`. */
const RELAXED_SIMD_PROBE = new Uint8Array([
  0, 97, 115, 109, 1, 0, 0, 0, 1, 5, 1, 96, 0, 1, 123, 3, 2, 1, 0, 10, 15, 1, 13, 0, 65, 0, 253, 15, 65, 0, 253, 15,
  253, 128, 2, 11,
]);

async function compile(name: string): Promise<WebAssembly.Module> {
  return WebAssembly.compile(await (await loadAsset(`engine/${name}.wasm`)).arrayBuffer());
}

/** Loads at the first call, and again only after a failure. */
function once<T>(load: () => Promise<T>): () => Promise<T> {
  let loading: Promise<T> | undefined;
  return () =>
    (loading ??= load().catch((error: unknown) => {
      loading = undefined;
      throw error;
    }));
}

export const loadEngine = once(async (): Promise<Engine> => {
  const flavour = WebAssembly.validate(RELAXED_SIMD_PROBE) ? "relaxed-simd" : "simd128";
  const compiled: Compiled = { flavour, module: await compile(flavour) };
  return { compiled, api: await start(compiled) };
});

export const loadDecoders = once(() => compile("decoders"));
