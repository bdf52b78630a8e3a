import type { VNode } from "preact";
import { download } from "../assets";
import type { Result } from "../status";

export function Downloads({ result: { made, report, engine, exported } }: { result: Result }): VNode | null {
  if (exported) return <button class="primary" onClick={() => download(exported.name, "application/json", exported.text)}>Download {exported.name}</button>;
  const recipe = report.quantization?.recipe;
  if (!made || !recipe) return null;
  const name = report.quantized_model;
  return (
    <span class="buttons">
      <button class="primary" onClick={() => made.forEach(({ path, blob }) => download(path.replace(/^.*\//, ""), "application/octet-stream", blob))}>Download model</button>
      <button onClick={() => download(name.replace(/onnx$/, "recipe.json"), "application/json", engine.api.recipeJson(recipe))}>Save recipe</button>
    </span>
  );
}

/** What the quantizer used, and all that it changed. */
export function Made({ result: { report, viewer }, select }: { result: Result; select: (tensor: string) => void }): VNode {
  const drawn = new Set(report.graph.map(({ tensor }) => tensor));
  return (
    <section class="sheet" aria-label="Recipe">
      <div>{viewer.sentences().map((sentence) => <p key={sentence}>{sentence}</p>)}</div>
      <div>
        {report.quantization?.changes.map(({ what, names }) => (
          <details key={what}>
            <summary>{what} ({names.length})</summary>
            <ul>
              {names.map((name) => (
                <li key={name}>{drawn.has(name) ? <button onClick={() => select(name)}><code>{name}</code></button> : <code>{name}</code>}</li>
              ))}
            </ul>
          </details>
        ))}
      </div>
    </section>
  );
}
