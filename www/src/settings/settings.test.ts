import { expect, test } from "vitest";
import { ALL_RECIPE_FIELDS, OPTION_FIELDS } from "./fields";
import { DEFAULT_SETTINGS, forAnotherModel, optionsOf, recipeOf, withRecipe, type Settings } from "./settings";

const typing = (typed: Settings["typed"]): Settings => ({ ...DEFAULT_SETTINGS, typed });

test("a list may be pasted from Python", () => {
  for (const mean of ["[0.485, 0.456, 0.406]", " (0.485,0.456,0.406,) ", "0.485 0.456 0.406"])
    expect(optionsOf(typing({ "images.mean": mean })).options.images.mean).toEqual([0.485, 0.456, 0.406]);
  for (const size of ["224x320", "224 × 320", "(224, 320)"])
    expect(optionsOf(typing({ "images.resize": size })).options.images.resize).toEqual([224, 320]);
});

test("a value that cannot be read is named, and never passed over", () => {
  for (const samples of ["0", "2.5", "two", "1e30"])
    expect(() => optionsOf(typing({ "options.samples": samples }))).toThrow("Samples must be a whole number from 1.");
  expect(() => optionsOf(typing({ "images.std": "0.2, x" }))).toThrow("Std must be one number");
});

test("a recipe comes back from the fields as it went in", () => {
  const recipe = {
    scheme: "16a8w" as const,
    per_tensor: true,
    percentile: 99.9,
    pin_dims: ["a=1", "b=2"],
    overrides: [{ nodes: "op:Gemm", scheme: "float" as const }],
    images: { mean: [0.5], resize: [4, 6] },
  };
  const settings = withRecipe(
    typing({ "recipe.headroom": "true", "options.shapes": "1,4" }),
    { ...recipe, samples: 8 },
    true,
  );
  expect(recipeOf(settings)).toEqual({ ...recipe, layers: [], text: {}, task: "auto" });
  expect(optionsOf(settings).options).toMatchObject({ samples: 8, shapes: ["1,4"] });
});

test("another model keeps the number of samples, and not the preprocessing", () => {
  expect(forAnotherModel(typing({ "options.samples": "2", "images.mean": "0.5" }))).toEqual(
    typing({ "options.samples": "2" }),
  );
  expect(forAnotherModel(typing({ "options.samples": "2", "images.mean": "" }))).toBeUndefined();
});

test("no two settings have one label", () => {
  const labels = [...OPTION_FIELDS, ...ALL_RECIPE_FIELDS].map(({ label }) => label);
  expect(new Set(labels).size).toBe(labels.length);
});
