/** onnxruntime-web's execution providers that the page offers, each with the build of the runtime that has it. */
export const PROVIDERS = {
  wasm: { description: "this browser, on the CPU", binary: "ort-wasm-simd-threaded.wasm" },
  webgpu: { description: "this browser, on the GPU", binary: "ort-wasm-simd-threaded.asyncify.wasm" },
};

export type Provider = keyof typeof PROVIDERS;

export const RUNTIME_FOLDER = "runtime/";

export const pathsOf = (provider: Provider): { script: string; binary: string } => ({
  script: `${RUNTIME_FOLDER}${provider}.js`,
  binary: `${RUNTIME_FOLDER}${provider}.wasm`,
});

export const BROWSER_DEVICES = (Object.keys(PROVIDERS) as Provider[]).map((provider) => ({
  provider,
  spec: `ort-web:${provider}`,
  description: PROVIDERS[provider].description,
}));
