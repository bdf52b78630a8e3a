//! The core's errors as JavaScript's, with their kind.

use quantscope_exec::error::{Error, ErrorKind};
use wasm_bindgen::prelude::*;

#[wasm_bindgen(typescript_custom_section)]
const ERROR_KIND: &str = r#"export type ErrorKind = "invalid" | "unsupported" | "too_large" | "out_of_memory" | "missing_file";"#;

/// It is thrown as an `Error` that has a `kind`.
pub struct Thrown(Error);

impl<E: std::error::Error + 'static> From<E> for Thrown {
    fn from(error: E) -> Thrown {
        let kind = (&error as &dyn std::error::Error)
            .downcast_ref::<Error>()
            .map_or(ErrorKind::Invalid, |error| error.kind);
        Thrown(Error {
            kind,
            message: error.to_string(),
        })
    }
}

impl From<Thrown> for JsValue {
    fn from(Thrown(Error { kind, message }): Thrown) -> JsValue {
        let error = js_sys::Error::new(&message);
        _ = js_sys::Reflect::set(
            &error,
            &"kind".into(),
            &serde_wasm_bindgen::to_value(&kind).unwrap_or_default(),
        );
        error.into()
    }
}
