import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { build, defineConfig, type InlineConfig, type Plugin, type Rolldown } from "vite";
import { pathsOf, PROVIDERS, RUNTIME_FOLDER, type Provider } from "./src/device/providers.ts";
import { DEMOS } from "./build/demos.ts";

type Files = Record<string, string | Uint8Array>;

const here = (path: string): string => join(import.meta.dirname, path);

// Classic scripts and classic Blob workers: `file://` allows neither modules nor worker URLs.
function script(entry: string, name: string): InlineConfig {
  return {
    worker: { format: "iife" },
    define: {
      DEMOS: JSON.stringify(
        Object.fromEntries(Object.entries(DEMOS).map(([demo, files]) => [demo, files.map(([path]) => path)])),
      ),
    },
    build: {
      lib: {
        entry: here(entry),
        formats: ["iife"],
        name: "quantscope",
        fileName: () => `${name}.js`,
        cssFileName: name,
      },
    },
  };
}

function filesOf(output: (Rolldown.OutputChunk | Rolldown.OutputAsset)[], folder = ""): Files {
  return Object.fromEntries(
    output.map((file) => [folder + file.fileName, file.type === "chunk" ? file.code : file.source]),
  );
}

async function bundled(config: InlineConfig, folder?: string): Promise<Files> {
  const results = await build({
    ...config,
    configFile: false,
    root: here("."),
    publicDir: false,
    logLevel: "warn",
    build: { ...config.build, write: false },
  });
  return filesOf(
    [results].flat().flatMap((result) => ("output" in result ? result.output : [])),
    folder,
  );
}

/** What the page loads when it needs it. */
async function assets(): Promise<Files> {
  const copied = [
    ...["simd128", "relaxed-simd"].map((flavour) => [`engine/${flavour}.wasm`, here(`pkg/${flavour}/engine_bg.wasm`)]),
    ["engine/decoders.wasm", here("pkg/decoders/decoders_bg.wasm")],
    ["report/viewer.wasm", here("pkg/viewer/viewer_bg.wasm")],
    ...Object.entries(DEMOS).flatMap(([demo, files]) => files.map(([name, path]) => [`demo/${demo}/${name}`, path])),
  ] as [string, string][];
  const alias = [{ find: /.*\/pkg\/simd128\/engine\.js$/, replacement: here("pkg/viewer/viewer.js") }];
  const report = await bundled({ ...script("src/report.tsx", "report"), resolve: { alias } }, "report/");
  if (Object.values(report).some((text) => /<\/(script|style)|<!--/i.test(String(text))))
    throw new Error("The report's script and style must be able to stand inside a page.");
  return { ...report, ...Object.fromEntries(copied.map(([name, path]) => [name, readFileSync(path)])) };
}

/** onnxruntime-web, as its makers ship it. */
function runtime(): Files {
  const shipped = (name: string): Uint8Array => readFileSync(here(`node_modules/onnxruntime-web/dist/${name}`));
  return Object.fromEntries(
    (Object.keys(PROVIDERS) as Provider[]).flatMap((provider) => [
      [pathsOf(provider).script, shipped(`ort.${provider}.bundle.min.mjs`)],
      [pathsOf(provider).binary, shipped(PROVIDERS[provider].binary)],
    ]),
  );
}

function serviceWorker(files: Files): Promise<Files> {
  const version = Object.values(files)
    .reduce((hash, content) => hash.update(content), createHash("sha256"))
    .digest("hex")
    .slice(0, 16);
  const paths = Object.keys(files).filter((path) => !/^index\.html$|simd.*\.wasm$/.test(path));
  const isFirst = (path: string): boolean => /^(app\.|icon\.|demo\/digits\/)/.test(path);
  const onUse = paths.filter((path) => path.startsWith(RUNTIME_FOLDER));
  const rest = paths.filter((path) => !isFirst(path) && !onUse.includes(path));
  const site = { version, first: ["./", ...paths.filter(isFirst)], rest, onUse };
  return bundled({ ...script("src/sw.ts", "sw"), define: { SITE: JSON.stringify(site) } });
}

function site(): Plugin {
  return {
    name: "site",
    enforce: "post",
    async generateBundle(_, app) {
      const loaded = await assets();
      const pages = {
        "index.html": "src/index.html",
        "icon.svg": "src/icon.svg",
        "gallery.html": "../docs/gallery.html",
        "screenshot.png": "../docs/screenshot.png",
        "screenshot-dark.png": "../docs/screenshot-dark.png",
      };
      const files = {
        ...loaded,
        ...runtime(),
        ...(await bundled(script("src/embed.ts", "embed"))),
        ...Object.fromEntries(Object.entries(pages).map(([name, path]) => [name, readFileSync(here(path))])),
      };
      // On `file://` a page may not fetch, so each asset is also a script.
      const copies = Object.entries(loaded).map(
        ([name, content]) =>
          [
            `${name}.js`,
            `document.currentScript.dataset.base64="${Buffer.from(content).toString("base64")}";`,
          ] as const,
      );
      for (const [fileName, source] of [
        ...Object.entries({ ...files, ...(await serviceWorker({ ...files, ...filesOf(Object.values(app)) })) }),
        ...copies,
      ]) {
        this.emitFile({ type: "asset", fileName, source });
      }
    },
  };
}

export default defineConfig({ ...script("src/main.tsx", "app"), plugins: [site()] });
