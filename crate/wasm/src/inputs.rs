//! Dropped files, each with the role that the user has confirmed.

use crate::decoders::Loaded;
use crate::error::Thrown;
use crate::files::{self, NamedContent};
use crate::{from_js, to_js};
use quantscope_core::api::{self, DataOptions, FileRole};
use std::sync::Arc;
use wasm_bindgen::prelude::*;

#[wasm_bindgen(unchecked_return_type = "Identified[]")]
pub fn identify(files: Vec<NamedContent>) -> Result<JsValue, Thrown> {
    to_js(&api::identify(&files::open(&files)))
}

/// The paths and contents of the files in a zip. There are none if it is no zip, or is read as it is.
#[wasm_bindgen(unchecked_return_type = "[string, Uint8Array<ArrayBuffer>][]")]
pub fn unpack(file: NamedContent) -> Result<Vec<js_sys::Array>, Thrown> {
    let members = api::members_of(&files::open(&[file])[0])?.unwrap_or_default();
    let read = |member: &quantscope_exec::source::File| {
        let bytes = member
            .read_all()
            .map_err(|error| error.within(&member.path))?;
        Ok(js_sys::Array::of2(
            &member.path.as_str().into(),
            &js_sys::Uint8Array::from(&bytes[..]),
        ))
    };
    members.iter().map(read).collect()
}

#[wasm_bindgen]
pub struct Inputs(pub(crate) api::Inputs);

#[wasm_bindgen]
impl Inputs {
    #[wasm_bindgen(constructor)]
    pub fn new(
        files: Vec<NamedContent>,
        #[wasm_bindgen(unchecked_param_type = "FileRole[]")] roles: JsValue,
    ) -> Result<Inputs, Thrown> {
        let roles: Vec<FileRole> = from_js(roles)?;
        Ok(Inputs(api::Inputs::from_roles(
            files::open(&files),
            &roles,
            Arc::new(Loaded),
        )))
    }

    /// A report that has the model's graph alone, and what visq's files say of it.
    #[wasm_bindgen(unchecked_return_type = "[string, [Visq, ...Visq[]]]")]
    pub fn visq(
        &self,
        #[wasm_bindgen(unchecked_param_type = "DataOptions")] options: JsValue,
    ) -> Result<JsValue, Thrown> {
        let (report, results) = self
            .0
            .read_visq_results(&from_js::<DataOptions>(options)?)?;
        to_js(&(report.to_json()?, results))
    }

    #[wasm_bindgen(js_name = savedReport)]
    pub fn saved_report(&self) -> Result<String, Thrown> {
        Ok(self.0.read_saved_report()?)
    }

    #[wasm_bindgen(unchecked_return_type = "Recipe")]
    pub fn recipe(&self) -> Result<JsValue, Thrown> {
        to_js(&self.0.read_recipe()?)
    }
}
