//! The coloured graph as a standalone SVG file.

use crate::Report;
use crate::printable;
use crate::scene::{BASELINES, FONT, FONT_SIZE, Outline, PADDING, Scene};
use crate::view::Scale;

/// Every picture has this right after its root, and is known by it.
pub const BACKGROUND_AND_TITLE: &str = "<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n<text x=\"24\" y=\"22\" font-weight=\"bold\">";

/// XML cannot hold control characters at all, so they go first.
pub(super) fn escape(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

pub fn render(report: &Report, (outline, scene): (&Outline, &Scene), scale: &Scale) -> String {
    const HEADER: f64 = 56.0;
    const CHIP: f64 = 112.0;
    let legend = scale.legend(report);
    let random = if report.random_inputs {
        ", on random inputs"
    } else {
        ""
    };
    let title = format!(
        "{} of {} against {}{random}",
        scale.title(),
        report.quantized_model,
        report.float_model
    );
    let header_width =
        (legend.len() as f64 * CHIP).max(title.chars().count() as f64 * 0.61 * FONT_SIZE) + 48.0;
    let (width, height) = (
        scene.size[0].max(header_width).ceil(),
        (scene.size[1] + HEADER).ceil(),
    );
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="{FONT}" font-size="{FONT_SIZE}">"#
        ),
        format!("{BACKGROUND_AND_TITLE}{}</text>", escape(&title)),
    ];
    for (index, entry) in legend.iter().enumerate() {
        let (x, paint) = (24.0 + index as f64 * CHIP, entry.paint);
        lines.push(format!(
            r#"<rect x="{x}" y="32" width="{}" height="20" rx="3" fill="{}"/>"#,
            CHIP - 4.0,
            paint.fill
        ));
        lines.push(format!(
            r#"<text x="{}" y="46" fill="{}">{}</text>"#,
            x + 6.0,
            paint.ink,
            escape(&entry.label)
        ));
    }
    lines.push(format!(r#"<g transform="translate(0 {HEADER})">"#));
    let (theme, readings) = (scale.theme, scale.read_graph(report));
    for edge in &scene.edges {
        let points: Vec<String> = edge
            .points
            .iter()
            .map(|[x, y]| format!("{x:.1},{y:.1}"))
            .collect();
        lines.push(format!(
            r#"<polyline points="{}" fill="none" stroke="{}"/>"#,
            points.join(" "),
            theme.edge
        ));
    }
    for placed in &scene.boxes {
        let reading = outline.reading(placed, scale, &readings);
        let (paint, value) = (reading.as_ref()).map_or((theme.unscored, ""), |reading| {
            (reading.paint, &reading.text)
        });
        let ([x, y, width, height], [first, second]) = (placed.frame, BASELINES);
        let rectangle = |height: f64, fill: &str| {
            format!(
                r#"<rect width="{width}" height="{height}" rx="5" fill="{fill}" stroke="{}"/>"#,
                theme.edge
            )
        };
        lines.push(format!(
            r#"<g transform="translate({x:.1} {y:.1})" fill="{}"><title>{}</title>"#,
            paint.ink,
            escape(&placed.name)
        ));
        lines.extend(placed.is_open.then(|| rectangle(height, "none")));
        lines.extend([
            rectangle(placed.face()[3], paint.fill),
            format!(
                r#"<text x="{PADDING}" y="{first}" font-weight="bold">{}</text>"#,
                escape(&placed.heading())
            ),
            format!(
                r#"<text x="{}" y="{}" text-anchor="end">{}</text>"#,
                width - PADDING,
                placed.value_baseline(),
                escape(value)
            ),
        ]);
        lines.extend(placed.caption(value).map(|name| {
            format!(
                r#"<text x="{PADDING}" y="{second}">{}</text>"#,
                escape(&name)
            )
        }));
        lines.extend(placed.stub.iter().map(|stub| {
            format!(
                r#"<text x="{}" y="-4" fill="{}">{}</text>"#,
                width / 2.0 + PADDING,
                theme.unscored.ink,
                escape(stub)
            )
        }));
        lines.push("</g>".into());
    }
    lines.push("</g></svg>\n".into());
    lines.join("\n")
}
