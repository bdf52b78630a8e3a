//! Node data for Google's Model Explorer, which colours the float model's graph by it.

use crate::Report;
use crate::view::Scale;
use serde_json::{Map, Value, json};

/// It names no graph, so it applies to the one that is open. Results go by output tensor.
pub fn render(report: &Report, scale: &Scale) -> String {
    let results = report.layers.iter().filter_map(|layer| {
        let metrics = scale.view.comparison.of(layer)?;
        let (reading, number) = (scale.read_layer(layer), scale.view.metric.judge(&metrics).0);
        let number = reading.share.unwrap_or(number);
        let value = if number.is_finite() && !metrics.is_discrete() {
            json!(number)
        } else {
            json!(reading.text)
        };
        Some((
            layer.tensor.clone(),
            json!({"value": value, "bgColor": reading.paint.fill, "textColor": reading.paint.ink}),
        ))
    });
    format!(
        "{:#}\n",
        json!({"name": scale.title(), "results": Value::Object(Map::from_iter(results))})
    )
}
