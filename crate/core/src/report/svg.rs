//! The coloured graph as a standalone SVG file.

use super::Report;
use super::scene::{BASELINES, EDGE_COLOUR, FONT, FONT_SIZE, NODE_HEIGHT, NODE_WIDTH, PADDING, Scene};
use super::text::printable;
use super::view::{Scale, UNSCORED};

/// XML cannot hold control characters at all, so they go first.
fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn render(report: &Report, scene: &Scene, scale: &Scale) -> String {
    const HEADER: f64 = 56.0;
    const CHIP: f64 = 112.0;
    let legend = scale.legend(report);
    let random = if report.random_inputs { ", on random inputs" } else { "" };
    let title =
        format!("{} of {} against {}{random}", scale.title(), report.quantized_model, report.float_model);
    let header_width =
        (legend.len() as f64 * CHIP).max(title.chars().count() as f64 * 0.61 * FONT_SIZE) + 48.0;
    let (width, height) = (scene.width.max(header_width).ceil(), (scene.height + HEADER).ceil());
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="{FONT}" font-size="{FONT_SIZE}">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        format!(r#"<text x="24" y="22" font-weight="bold">{}</text>"#, escape(&title)),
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
    for edge in &scene.edges {
        let points: Vec<String> = edge.points.iter().map(|[x, y]| format!("{x:.1},{y:.1}")).collect();
        lines
            .push(format!(r#"<polyline points="{}" fill="none" stroke="{EDGE_COLOUR}"/>"#, points.join(" ")));
    }
    for ((node, described), reading) in scene.nodes.iter().zip(&report.graph).zip(scale.read_graph(report)) {
        let (paint, value) =
            reading.map_or((UNSCORED, String::new()), |reading| (reading.paint, reading.text));
        let [first, second] = BASELINES;
        lines.extend([
            format!(r#"<g transform="translate({:.1} {:.1})" fill="{}"><title>{}</title>"#, node.x, node.y, paint.ink, escape(&described.tensor)),
            format!(r#"<rect width="{NODE_WIDTH}" height="{NODE_HEIGHT}" rx="5" fill="{}" stroke="{EDGE_COLOUR}"/>"#, paint.fill),
            format!(r#"<text x="{PADDING}" y="{first}" font-weight="bold">{}</text>"#, escape(&node.heading(&value))),
            format!(r#"<text x="{}" y="{first}" text-anchor="end">{}</text>"#, NODE_WIDTH - PADDING, escape(&value)),
            format!(r#"<text x="{PADDING}" y="{second}">{}</text>"#, escape(&node.name)),
        ]);
        lines.extend(node.stub.iter().map(|stub| {
            format!(
                r#"<text x="{}" y="-4" fill="{}">{}</text>"#,
                NODE_WIDTH / 2.0 + PADDING,
                UNSCORED.ink,
                escape(stub)
            )
        }));
        lines.push("</g>".into());
    }
    lines.push("</g></svg>\n".into());
    lines.join("\n")
}
