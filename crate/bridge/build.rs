//! Puts the page inside the command, if it has been built.

use std::error::Error;
use std::path::Path;

fn main() -> Result<(), Box<dyn Error>> {
    let site = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../www/dist");
    println!("cargo::rerun-if-changed={}", site.display());
    let mut entries = String::new();
    for entry in walkdir::WalkDir::new(&site)
        .sort_by_file_name()
        .into_iter()
        .flatten()
    {
        let path = entry.path();
        // An asset's script form serves only `file://`.
        let is_a_copy = path.extension().is_some_and(|extension| extension == "js")
            && path.with_extension("").is_file();
        // A service worker would outlive the bridge on its port.
        if path.is_file() && !is_a_copy && !path.ends_with("sw.js") {
            let name = path
                .strip_prefix(&site)?
                .to_string_lossy()
                .replace('\\', "/");
            entries += &format!("({name:?}, include_bytes!({path:?})),");
        }
    }
    Ok(std::fs::write(
        Path::new(&std::env::var("OUT_DIR")?).join("site.rs"),
        format!("&[{entries}]"),
    )?)
}
