//! The core, for browsers. [`job`] runs in workers; [`viewer`] and its canvas run on the main thread.

mod canvas;
mod decoders;
mod files;
mod given;
mod job;
mod paint;
mod recipe;
mod viewer;

use serde::Serialize;
use serde::de::DeserializeOwned;
use wasm_bindgen::prelude::*;

#[wasm_bindgen(js_name = instructionSet)]
pub fn instruction_set() -> String {
    quantscope_core::instruction_set().into()
}

#[wasm_bindgen]
pub fn version() -> String {
    env!("CARGO_PKG_VERSION").into()
}

fn to_js(value: &impl Serialize) -> Result<JsValue, JsError> {
    Ok(serde_wasm_bindgen::to_value(value)?)
}

fn from_js<T: DeserializeOwned>(value: JsValue) -> Result<T, JsError> {
    Ok(serde_wasm_bindgen::from_value(value)?)
}
