//! Recipes and repairs, as the main thread needs them.

use crate::{from_js, to_js};
use quantscope_core::fix::Goal;
use quantscope_core::recipe::Recipe;
use quantscope_core::report::Report;
use wasm_bindgen::prelude::*;

#[wasm_bindgen(js_name = defaultRecipe, unchecked_return_type = "Recipe")]
pub fn default_recipe() -> Result<JsValue, JsError> {
    to_js(&Recipe::default())
}

/// As the command line saves it.
#[wasm_bindgen(js_name = recipeJson)]
pub fn recipe_json(
    #[wasm_bindgen(unchecked_param_type = "Recipe")] recipe: JsValue,
) -> Result<String, JsError> {
    Ok(from_js::<Recipe>(recipe)?.to_json()?)
}

#[wasm_bindgen(js_name = usualKeep)]
pub fn usual_keep() -> f64 {
    Goal::USUAL_KEEP
}

#[wasm_bindgen(js_name = withFix)]
pub fn with_fix(
    report: &str,
    #[wasm_bindgen(unchecked_param_type = "Fix")] fix: JsValue,
) -> Result<String, JsError> {
    Ok(Report::from_json(report)?.with_fix(from_js(fix)?).to_json()?)
}
