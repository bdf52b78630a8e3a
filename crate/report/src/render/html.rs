//! A report and the page that shows it, as one file that loads nothing.

use super::svg::escape;
use crate::Report;
use crate::error::Result;
use crate::view::View;
use base64::prelude::{BASE64_STANDARD, Engine};

const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline' 'wasm-unsafe-eval'; worker-src blob:; \
                      style-src 'unsafe-inline'; connect-src data:; base-uri 'none'; form-action 'none'";

const TITLE_END: &str = ": Quantscope report</title>";
const REPORT_START: &str = r#"<script type="application/json" id="report">"#;

/// By the start of a file.
pub fn is_report(head: &str) -> bool {
    head.contains(TITLE_END)
}

/// The report that a page holds.
pub fn json_in(page: &str) -> Result<&str> {
    let found = page
        .split_once(REPORT_START)
        .and_then(|(_, rest)| rest.split_once("</script>"));
    Ok(found
        .ok_or_else(|| invalid!("it is not a whole Quantscope report"))?
        .0)
}

/// The files in the site's folder `report`.
pub struct Page<'a> {
    pub script: &'a str,
    pub style: &'a str,
    pub viewer: &'a [u8],
}

pub fn render(
    report: &Report,
    view: View,
    Page {
        script,
        style,
        viewer,
    }: Page,
) -> Result<String> {
    let (title, viewer) = (
        escape(&report.quantized_model),
        BASE64_STANDARD.encode(viewer),
    );
    let view = serde_json::to_string_pretty(&view).map_err(|error| invalid!("{error}"))?;
    // With no `<`, no name can end the element that holds it.
    let report =
        String::from_iter(report.to_json()?.lines().map(str::trim_start)).replace('<', "\\u003c");
    Ok(format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}{TITLE_END}
<style>{style}</style>
{REPORT_START}{report}</script>
<script type="application/json" id="view">{view}</script>
<script type="text/plain" id="viewer">{viewer}</script>
</head>
<body data-state="running">
<noscript>This report needs JavaScript.</noscript>
<script>{script}</script>
</body>
</html>
"#
    ))
}
