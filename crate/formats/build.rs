//! Generates the FlatBuffers bindings from `schemas`.

use std::error::Error;
use std::path::Path;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schemas");
    let schemas = ["etdump", "ort", "pte", "tflite"].map(|name| format!("schemas/{name}.fbs"));
    let declarations =
        planus_translation::translate_files(&schemas).ok_or("the schemas have errors")?;
    let code = planus_codegen::generate_rust(&declarations, false)?;
    Ok(std::fs::write(
        Path::new(&std::env::var("OUT_DIR")?).join("bindings.rs"),
        code,
    )?)
}
