//! The page, from inside the command. No request names a file on disk.

use anyhow::{Context, Result};
use quantscope_report::render::html::Page;

pub const MISSING: &str =
    "this build has no page inside. Get a release's binary, or run `./dev build` in a checkout.";

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/site.rs"));

/// Its media type and its bytes.
pub fn file(path: &str) -> Option<(&'static str, &'static [u8])> {
    let wanted = if path == "/" {
        "index.html"
    } else {
        path.strip_prefix('/')?
    };
    let (name, bytes) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let media_type = match name.rsplit('.').next()? {
        "html" => "text/html; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css",
        "svg" => "image/svg+xml",
        "wasm" => "application/wasm",
        _ => "application/octet-stream",
    };
    Some((media_type, bytes))
}

pub fn report_page() -> Result<Page<'static>> {
    let bytes = |path: &str| {
        let found = file(path).map(|(_, bytes)| bytes);
        found.with_context(|| {
            format!("--html needs the page, but {MISSING} Or write --json, and drop that on a hosted page.")
        })
    };
    let (script, style) = (
        str::from_utf8(bytes("/report/report.js")?)?,
        str::from_utf8(bytes("/report/report.css")?)?,
    );
    Ok(Page {
        script,
        style,
        viewer: bytes("/report/viewer.wasm")?,
    })
}
