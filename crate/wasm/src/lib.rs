//! The engine: the core, for a worker or for Node.js.

// One module has both, since two would each carry the code that they share.
extern crate quantscope_viewer;

mod decoders;
mod device;
mod error;
mod files;
mod inference;
mod inputs;
mod job;

use error::Thrown;
use serde::Serialize;
use serde::de::DeserializeOwned;
use wasm_bindgen::prelude::*;

#[wasm_bindgen(js_name = instructionSet)]
pub fn instruction_set() -> String {
    quantscope_kernels::instruction_set().into()
}

#[wasm_bindgen(start)]
fn start() {
    #[cfg(all(feature = "relaxed-simd", target_arch = "wasm32"))]
    quantscope_relaxed::enable();
}

fn to_js(value: &impl Serialize) -> Result<JsValue, Thrown> {
    Ok(serde_wasm_bindgen::to_value(value)?)
}

fn from_js<T: DeserializeOwned>(value: JsValue) -> Result<T, Thrown> {
    Ok(serde_wasm_bindgen::from_value(value)?)
}
