//! The page, from inside the command. No request names a file on disk.

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/site.rs"));

/// Its media type and its bytes.
pub fn file(path: &str) -> Option<(&'static str, &'static [u8])> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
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
