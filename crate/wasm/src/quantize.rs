//! Quantizing, in a pool of workers.

use crate::given::{Given, TOO_LARGE, explain};
use crate::{from_js, to_js};
use quantscope_core::quantize::{Quantized, Quantizer, Statistics};
use quantscope_core::recipe::Recipe;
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

/// Every worker builds the same job and observes some samples. One of them also merges those, and writes the model.
#[wasm_bindgen]
pub struct QuantizeJob {
    quantizer: Quantizer,
    statistics: Statistics,
}

#[wasm_bindgen]
impl QuantizeJob {
    #[wasm_bindgen(constructor)]
    pub fn new(
        given: &Given,
        #[wasm_bindgen(unchecked_param_type = "Recipe")] recipe: JsValue,
    ) -> Result<QuantizeJob, JsError> {
        let quantizer = given.0.quantizer(&from_js(recipe)?).map_err(explain)?;
        Ok(QuantizeJob { quantizer, statistics: Statistics::default() })
    }

    pub fn samples(&self) -> usize {
        self.quantizer.samples()
    }

    #[wasm_bindgen(unchecked_return_type = "unknown")]
    pub fn measure(&self, sample: usize) -> Result<JsValue, JsError> {
        to_js(&self.quantizer.observe(sample).map_err(explain)?)
    }

    pub fn add(
        &mut self,
        sample: usize,
        #[wasm_bindgen(unchecked_param_type = "unknown")] seen: JsValue,
    ) -> Result<(), JsError> {
        self.statistics.add(sample, from_js(seen)?);
        Ok(())
    }

    #[wasm_bindgen(unchecked_return_type = "[Uint8Array<ArrayBuffer>, Quantization]")]
    pub fn finish(&self) -> Result<JsValue, JsError> {
        let Quantized { encoded, summary } = self.quantizer.finish(&self.statistics, "").map_err(explain)?;
        if encoded.external.is_some() {
            return Err(JsError::new(&format!("The result is past 2 GiB. {TOO_LARGE}")));
        }
        Ok(js_sys::Array::of2(&js_sys::Uint8Array::from(&encoded.model[..]), &to_js(&summary)?).into())
    }
}
