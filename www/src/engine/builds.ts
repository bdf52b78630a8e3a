import * as decoders from "../../pkg/decoders/decoders";
import * as relaxed from "../../pkg/relaxed-simd/engine";
import * as plain from "../../pkg/simd128/engine";

export type * from "../../pkg/simd128/engine";

export type Api = Omit<typeof plain, "default" | "initSync">;

/** Each build has its own bindings. */
const BUILDS = { simd128: plain, "relaxed-simd": relaxed };

/** All that a thread needs to start the engine. It can be posted to a worker. */
export interface Compiled {
  flavour: keyof typeof BUILDS;
  module: WebAssembly.Module;
  /** For images and text. */
  decoders?: WebAssembly.Module;
}

export async function start({ flavour, module, decoders: decodersModule }: Compiled): Promise<Api> {
  await BUILDS[flavour].default({ module_or_path: module });
  if (decodersModule) {
    await decoders.default({ module_or_path: decodersModule });
    BUILDS[flavour].useDecoders(decoders);
  }
  return BUILDS[flavour];
}
