import type { VNode } from "preact";
import { download } from "../assets";
import type { Result } from "../status";
import { recipeJson, type Summary } from "../viewer/store";

export function Downloads({ result: { generated, summary, exported } }: { result: Result }): VNode | null {
  if (exported)
    return (
      <button class="primary" onClick={() => download(exported.name, "application/json", exported.text)}>
        Download {exported.name}
      </button>
    );
  const recipe = summary.quantization?.recipe;
  if (!generated || !recipe) return null;
  const name = summary.quantized_model;
  return (
    <>
      <button
        class="primary"
        onClick={() =>
          generated.forEach(({ path, blob }) => download(path.replace(/^.*\//, ""), "application/octet-stream", blob))
        }
      >
        Download model
      </button>
      <button
        onClick={() =>
          download(name.replace(/onnx$/, "recipe.json"), "application/json", recipeJson(JSON.stringify(recipe)))
        }
      >
        Save recipe
      </button>
    </>
  );
}

/** What the quantizer used, and all that it changed. */
export function Generated({ summary, select }: { summary: Summary; select: (tensor: string) => void }): VNode {
  return (
    <section class="sheet" aria-label="Recipe" tabIndex={0}>
      <div>
        {summary.made_sentences.map((sentence) => (
          <p key={sentence}>{sentence}</p>
        ))}
      </div>
      <div>
        {summary.quantization?.changes.map(({ what, names }) => (
          <details key={what}>
            <summary>
              {what} ({names.length})
            </summary>
            <ul>
              {names.map((name) => (
                <li key={name}>
                  <button onClick={() => select(name)}>
                    <code>{name}</code>
                  </button>
                </li>
              ))}
            </ul>
          </details>
        ))}
      </div>
    </section>
  );
}
