//! The summary for a terminal.

use super::scene::shorten;
use super::task::{Task, TextTable};
use super::view::{Against, Metric, Scale};
use super::{Change, Metrics, Output, Quantization, Report};
use crate::choice::Choice;

/// Replaces control characters, with which a name in a file could drive the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}

/// The first `left` columns are aligned to the left, and the others to the right.
fn table(title: String, rows: Vec<Vec<String>>, left: usize) -> Vec<String> {
    let rows: Vec<Vec<String>> =
        rows.iter().map(|row| row.iter().map(|cell| shorten(cell, 72)).collect()).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let cell = |(column, cell): (usize, &String)| match widths[column] {
        width if column < left => format!("  {cell:width$}"),
        width => format!("  {cell:>width$}"),
    };
    let lines =
        rows.iter().map(|row| String::from_iter(row.iter().enumerate().map(cell)).trim_end().to_string());
    [String::new(), title].into_iter().chain(lines).collect()
}

fn remark(metrics: &Metrics) -> String {
    match metrics.non_finite + metrics.non_finite_reference {
        0 => String::new(),
        count => format!("{count} not finite"),
    }
}

fn output_rows(output: &Output, prefix: &str) -> Vec<Vec<String>> {
    let row = |name: String, metrics: &Metrics| {
        let shown = Metric::ALL.iter().take(if metrics.agreement.is_some() { 1 } else { 5 });
        [name]
            .into_iter()
            .chain(shown.map(|metric| metric.format(metrics)))
            .chain([remark(metrics)])
            .collect()
    };
    let parts = output.parts.iter().map(|part| row(format!("  part {}", part.tensor), &part.total));
    let stand_ins = output.stand_ins.iter().flat_map(|other| output_rows(other, "  judged by "));
    [row(format!("{prefix}{}", output.tensor), &output.total)]
        .into_iter()
        .chain(output.device.iter().map(|device| row("  on the device".into(), device)))
        .chain(parts)
        .chain(stand_ins)
        .collect()
}

fn quantization_lines(quantization: &Quantization) -> Vec<String> {
    const NAMES_SHOWN: usize = 2;
    let mut lines = quantization.sentences();
    for Change { what, names } in &quantization.changes {
        let shown: Vec<String> = names.iter().take(NAMES_SHOWN).map(|name| shorten(name, 48)).collect();
        let others = if names.len() > NAMES_SHOWN {
            format!(" and {} more", names.len() - NAMES_SHOWN)
        } else {
            String::new()
        };
        lines.push(format!("  {what}: {}{others}", shown.join(", ")));
    }
    lines.push(String::new());
    lines
}

/// Shows the `top` worst layers and weights.
pub fn render(report: &Report, scale: &Scale, top: usize) -> String {
    let metric = scale.view.metric;
    let header = |names: &[&str]| vec![names.iter().map(|name| name.to_string()).collect::<Vec<_>>()];
    let reference = if report.weights_unseen { "itself, unrounded" } else { &report.float_model };
    let mut lines = report.quantization.as_ref().map_or(Vec::new(), quantization_lines);
    lines.extend([
        format!("{} against {reference}, on {} sample(s)", report.quantized_model, report.samples),
        format!("Data: {}", report.data),
    ]);
    lines.extend(report.arithmetic.iter().map(|note| format!("Arithmetic: {note}.")));
    lines.extend(report.device_sentences());
    if report.random_inputs {
        lines.push("RANDOM INPUTS: errors on real data will differ. Give some with --data.".into());
    }
    let outputs = report.outputs.iter().flat_map(|output| output_rows(output, ""));
    lines.extend(table(
        "Outputs".into(),
        header(&[&["tensor"], &Metric::ALL.map(Metric::label)[..]].concat())
            .into_iter()
            .chain(outputs)
            .collect(),
        1,
    ));

    for (index, TextTable { title, mut rows }) in report.task.iter().flat_map(Task::tables).enumerate() {
        // Every score, and the first few classes and samples.
        rows.truncate(if index == 0 { usize::MAX } else { top.div_ceil(2) + 1 });
        lines.extend(
            Some(rows)
                .filter(|rows| rows.len() > 1)
                .into_iter()
                .flat_map(|rows| table(title.clone(), rows, 1)),
        );
    }

    let mut layers: Vec<_> = report.layers.iter().map(|layer| (scale.read_layer(layer), layer)).collect();
    layers.sort_by(|a, b| a.0.rank.total_cmp(&b.0.rank));
    let shown =
        &[Against::Own, Against::Total, Against::Device, Against::DeviceOwn][..report.comparisons().len()];
    let rows = layers.iter().take(top).map(|(reading, layer)| {
        let verdict = reading.passes.map_or("", |passes| if passes { "pass" } else { "FAIL" });
        let scores = shown
            .iter()
            .map(|against| against.of(layer).map_or(String::new(), |metrics| metric.format(metrics)));
        let steps = report
            .device
            .as_ref()
            .map(|_| layer.device_steps.map_or(String::new(), |steps| format!("{:.2}", steps.0)));
        let fault = if layer.backend_fault { "BACKEND FAULT" } else { "" };
        let remarks = format!("{verdict} {} {fault}", remark(&layer.total)).trim().into();
        [layer.tensor.clone(), layer.operators()]
            .into_iter()
            .chain(scores)
            .chain(steps)
            .chain([remarks])
            .collect()
    });
    let columns = ["tensor", "op"]
        .into_iter()
        .chain(shown.iter().map(|against| against.key()))
        .chain(report.device.as_ref().map(|_| "steps"));
    let title = format!("Worst {} of {} layers, by {}", top.min(layers.len()), layers.len(), scale.title());
    lines.extend(table(title, header(&Vec::from_iter(columns)).into_iter().chain(rows).collect(), 2));

    let mut weights: Vec<_> =
        report.weights.iter().map(|weight| (scale.read(&weight.total), weight)).collect();
    weights.sort_by(|a, b| a.0.rank.total_cmp(&b.0.rank));
    let rows = weights.iter().take(top.div_ceil(2)).map(|(reading, weight)| {
        let stored = weight
            .quantizer
            .as_ref()
            .map_or("float".into(), |quantizer| format!("{} {}", quantizer.dtype, quantizer.granularity));
        vec![weight.tensor.clone(), stored, reading.text.clone()]
    });
    if !weights.is_empty() {
        let title = format!("Worst {} of {} weights", rows.len(), weights.len());
        lines.extend(table(
            title,
            header(&["tensor", "stored as", metric.label()]).into_iter().chain(rows).collect(),
            2,
        ));
    }

    lines.push(String::new());
    if let Some(threshold) = scale.view.threshold {
        let failed = layers.iter().filter(|(reading, _)| reading.passes == Some(false)).count();
        lines.push(format!("{failed} layer(s) fail the threshold of {threshold} on {}.", scale.title()));
    }
    let rescaled = report.layers.iter().filter(|layer| layer.rescaled).count();
    lines.extend(
        (rescaled > 0)
            .then(|| format!("{rescaled} layer(s) had rescaled channels, which was undone before scoring.")),
    );
    let fused = report.unmatched.iter().filter(|unmatched| unmatched.reason.starts_with("fused")).count();
    let unpaired = report.unmatched.len() + report.unmatched_quantized.len();
    lines.push(match unpaired {
        0 => "Every tensor is paired.".into(),
        _ => format!("{unpaired} tensor(s) are unpaired, {fused} of them fused into a layer; --json lists each with the reason."),
    });
    lines.iter().map(|line| printable(line) + "\n").collect()
}
