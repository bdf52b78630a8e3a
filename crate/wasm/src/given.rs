//! Dropped files, each with the role that the user has confirmed.

use crate::decoders::Loaded;
use crate::files::{self, NamedContent};
use crate::{from_js, to_js};
use quantscope_core::data::DataOptions;
use quantscope_core::intake::{self, FileRole};
use quantscope_core::recipe::Recipe;
use quantscope_core::{Error, ErrorKind, given};
use std::sync::Arc;
use wasm_bindgen::prelude::*;

#[wasm_bindgen(unchecked_return_type = "Identified[]")]
pub fn identify(files: Vec<NamedContent>) -> Result<JsValue, JsError> {
    to_js(&intake::identify(&files::open(&files)))
}

#[wasm_bindgen]
pub struct Given(pub(crate) given::Given);

#[wasm_bindgen]
impl Given {
    #[wasm_bindgen(constructor)]
    pub fn new(
        files: Vec<NamedContent>,
        #[wasm_bindgen(unchecked_param_type = "FileRole[]")] roles: JsValue,
        #[wasm_bindgen(unchecked_param_type = "DataOptions | undefined")] options: JsValue,
    ) -> Result<Given, JsError> {
        let options = from_js::<Option<DataOptions>>(options)?.unwrap_or_default();
        Ok(Given(given::Given {
            files: files::open(&files),
            roles: from_js(roles)?,
            options,
            decoders: Arc::new(Loaded),
        }))
    }

    /// A report that has the model's graph alone, and what visq's files say of it.
    #[wasm_bindgen(unchecked_return_type = "[string, [Visq, ...Visq[]]]")]
    pub fn visq(&self) -> Result<JsValue, JsError> {
        let (report, files) = self.0.visq()?;
        to_js(&(report.to_json()?, files))
    }

    #[wasm_bindgen(js_name = savedReport)]
    pub fn saved_report(&self) -> Result<String, JsError> {
        Ok(self.0.saved_report()?)
    }

    /// The file with the role of a recipe, checked and with every field filled in.
    #[wasm_bindgen(unchecked_return_type = "Recipe")]
    pub fn recipe(&self) -> Result<JsValue, JsError> {
        to_js(&self.0.read(FileRole::Recipe, |file, _| Recipe::read(file))?)
    }
}

/// The page looks for these words, to hand the job to a bridge.
pub const TOO_LARGE: &str = "It is too large for a browser tab.";

pub fn explain(error: Error) -> JsError {
    let out_of_memory = error.kind == ErrorKind::OutOfMemory;
    (if out_of_memory { error.advise(TOO_LARGE) } else { error }).into()
}
