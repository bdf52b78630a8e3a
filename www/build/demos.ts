import { readdirSync } from "node:fs";
import { join, relative } from "node:path";

const ROOT = join(import.meta.dirname, "../..");
const FAULTS = join(ROOT, "tests/fixtures/faults");

function filesIn(folder: string, wanted: RegExp): [string, string][] {
  const paths = readdirSync(folder, { recursive: true, encoding: "utf8" }).map((path) => join(folder, path));
  return paths
    .map((path): [string, string] => [relative(folder, path).replaceAll("\\", "/"), path])
    .filter(([name]) => wanted.test(name));
}

/** Each demo's files: their names on the page, and where they are kept. */
export const DEMOS: Record<string, [string, string][]> = {
  digits: filesIn(join(ROOT, "www/demo"), /\.(onnx|npz)$/),
  ...Object.fromEntries(
    readdirSync(FAULTS).map((name) => [name, filesIn(join(FAULTS, name), /\.(onnx|npz)$|^dump_faulty.*\.raw$/)]),
  ),
  qnn: filesIn(join(ROOT, "tests/fixtures/executorch/conv_qnn_8a8w_clipped"), /\.(bin|etdp|etrecord)$/),
};
