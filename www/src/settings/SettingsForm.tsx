import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Recipe } from "../engine/builds";
import { canCompare, canQuantize } from "../files/entries";
import type { Session } from "../session";
import { loadViewer } from "../viewer/store";
import { ImageFields, readOptions, SampleFields, TableFields } from "./DataFields";
import { Values } from "./fields";
import { readRecipe, RecipeFields } from "./RecipeFields";

/** How the data is read, and how to quantize. Either button takes all of it. */
export function SettingsForm({
  session: { entries, settings, status, compare, quantize },
}: {
  session: Session;
}): VNode {
  const [defaultRecipe, setDefaultRecipe] = useState<Recipe>();
  useEffect(() => {
    // A failure is reported when there is a result to show.
    loadViewer().then(
      ({ basics }) => setDefaultRecipe(basics.recipe),
      () => undefined,
    );
  }, []);
  const { options, recipe = defaultRecipe } = settings;
  const isRunning = status.state === "running";
  const hasFloat = canQuantize(entries);
  const hasImages = entries.some(({ medium }) => medium === "image");
  const hasQuantized = canCompare(entries);

  const submit = (event: SubmitEvent & { currentTarget: HTMLFormElement }): void => {
    event.preventDefault();
    const values = new Values(new FormData(event.currentTarget, event.submitter));
    const chosen = readOptions(values, options);
    const changed = recipe && values.has("scheme") ? readRecipe(values, recipe, chosen) : recipe;
    // Enter in a field means the button of that field's box.
    const isForRecipe = values.has("quantize") || document.activeElement?.closest("fieldset")?.name === "recipe";
    if (changed && isForRecipe) quantize({ options: chosen, recipe: changed });
    else compare(entries, { options: chosen, recipe: changed });
  };

  return (
    <form class="settings" key={JSON.stringify(settings)} onSubmit={submit}>
      <fieldset>
        <legend>Data</legend>
        <SampleFields
          options={options}
          hasLiteModel={entries.some(({ format }) => format === "lite")}
          hasArrays={!hasImages && entries.some(({ role, medium }) => role === "data" && medium !== "table")}
        />
        {hasQuantized && (
          <button class="primary" disabled={isRunning}>
            Compare
          </button>
        )}
      </fieldset>
      {hasImages && <ImageFields images={options.images} />}
      {entries.some(({ medium, role }) => medium === "table" || role === "labels") && (
        <TableFields text={options.text} />
      )}
      {hasFloat && recipe && (
        <fieldset name="recipe">
          <legend>Recipe</legend>
          <RecipeFields recipe={recipe} />
          <button class={hasQuantized ? "" : "primary"} name="quantize" disabled={isRunning}>
            Quantize
          </button>
        </fieldset>
      )}
    </form>
  );
}
