import { readFileSync } from "node:fs";
import { defineConfig, type Plugin } from "vite";

const ASSETS = {
  "engine/simd128.wasm": "pkg/simd128/engine_bg.wasm",
  "engine/relaxed-simd.wasm": "pkg/relaxed-simd/engine_bg.wasm",
  "engine/decoders.wasm": "pkg/decoders/decoders_bg.wasm",
  "demo/digits.onnx": "demo/digits.onnx",
  "demo/digits_int8.onnx": "demo/digits_int8.onnx",
  "demo/digits.npz": "demo/digits.npz",
};

/** Writes each asset as it is, and as a script for `file://`, where a page may not fetch. */
function assets(): Plugin {
  return {
    name: "assets",
    generateBundle() {
      for (const [fileName, path] of Object.entries(ASSETS)) {
        const bytes = readFileSync(new URL(path, import.meta.url));
        const script = `document.currentScript.dataset.base64="${bytes.toString("base64")}";`;
        this.emitFile({ type: "asset", fileName, source: bytes });
        this.emitFile({ type: "asset", fileName: `${fileName}.js`, source: script });
      }
    },
  };
}

// One classic script and classic Blob workers: `file://` allows neither modules nor worker URLs.
export default defineConfig({
  plugins: [assets()],
  worker: { format: "iife" },
  build: {
    lib: { entry: "src/main.tsx", formats: ["iife"], name: "quantscope", fileName: () => "app.js", cssFileName: "app" },
  },
});
