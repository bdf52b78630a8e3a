//! The summary for a terminal.

use super::sentences::NO_FINDINGS;
use crate::choice::Choice;
use crate::printable;
use crate::scene::shorten;
use crate::task::{Task, TextTable};
use crate::view::{Against, Metric, Scale, in_decibels};
use crate::words::Count;
use crate::{Change, Finding, Fix, Harm, Metrics, Output, Quantization, Report};

/// The first `left` columns are aligned to the left, and the others to the right.
fn table(title: String, rows: Vec<Vec<String>>, left: usize) -> Vec<String> {
    let rows: Vec<Vec<String>> = rows
        .iter()
        .map(|row| row.iter().map(|cell| shorten(cell, 72)).collect())
        .collect();
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0))
        .map(width)
        .collect();
    let cell = |(column, cell): (usize, &String)| match widths[column] {
        width if column < left => format!("  {cell:width$}"),
        width => format!("  {cell:>width$}"),
    };
    let lines = rows.iter().map(|row| {
        String::from_iter(row.iter().enumerate().map(cell))
            .trim_end()
            .to_string()
    });
    [String::new(), title].into_iter().chain(lines).collect()
}

fn remark(metrics: &Metrics) -> String {
    match metrics.non_finite_count() {
        0 if metrics.unmasked.is_some() => "unmasked values".into(),
        0 => String::new(),
        count => format!("{count} not finite"),
    }
}

fn output_rows(output: &Output, prefix: &str) -> Vec<Vec<String>> {
    let row = |name: String, metrics: &Metrics| {
        let shown = Metric::ALL
            .iter()
            .take(if metrics.is_discrete() { 1 } else { 5 });
        [name]
            .into_iter()
            .chain(shown.map(|metric| metric.format(metrics)))
            .chain([remark(metrics)])
            .collect()
    };
    let parts = output
        .parts
        .iter()
        .map(|part| row(format!("  part {}", part.tensor), &part.total));
    let stand_ins = output
        .stand_ins
        .iter()
        .flat_map(|other| output_rows(other, "  also judged by "));
    [row(format!("{prefix}{}", output.tensor), &output.total)]
        .into_iter()
        .chain(
            output
                .device
                .iter()
                .map(|device| row("  on the device".into(), device)),
        )
        .chain(parts)
        .chain(stand_ins)
        .collect()
}

fn quantization_lines(quantization: &Quantization) -> Vec<String> {
    const NAMES_SHOWN: usize = 2;
    let mut lines = quantization.sentences();
    for Change { what, names } in &quantization.changes {
        let shown: Vec<String> = names
            .iter()
            .take(NAMES_SHOWN)
            .map(|name| shorten(name, 48))
            .collect();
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

fn header(names: &[&str]) -> Vec<Vec<String>> {
    vec![names.iter().map(|name| name.to_string()).collect()]
}

fn finding_lines(findings: &[Finding]) -> Vec<String> {
    let described = findings.iter().enumerate().flat_map(|(index, finding)| {
        let title = format!(
            "Finding {}: {} at \"{}\"",
            index + 1,
            finding.cause.key(),
            finding.tensor
        );
        [title]
            .into_iter()
            .chain(
                finding
                    .sentences()
                    .into_iter()
                    .map(|line| format!("  {line}")),
            )
            .chain([String::new()])
    });
    if findings.is_empty() {
        vec![NO_FINDINGS.into(), String::new()]
    } else {
        described.collect()
    }
}

fn harm_lines(report: &Report, top: usize) -> Vec<String> {
    let harm = report.harm.as_deref().unwrap_or_default();
    let row = |harm: &Harm| {
        let stored = harm.stored_as.as_ref().map_or("float".into(), |stored_as| {
            format!("{} {}", stored_as.dtype, stored_as.granularity)
        });
        let [whole, worst] = [harm.sqnr_db, harm.worst_sqnr_db].map(|sqnr| {
            format!(
                "{}{}",
                if harm.exact { "" } else { "~" },
                in_decibels(sqnr.0)
            )
        });
        vec![
            harm.tensor.clone(),
            harm.kind.key().into(),
            stored,
            whole,
            worst,
        ]
    };
    let mut sorted = Vec::from_iter(harm);
    sorted.sort_by(|a, b| a.worst_sqnr_db.0.total_cmp(&b.worst_sqnr_db.0));
    let mut rows = [
        header(&["tensor", "kind", "stored as", "output", "worst part"]),
        sorted.into_iter().take(top).map(row).collect(),
    ]
    .concat();
    if harm.iter().all(|harm| harm.sqnr_db == harm.worst_sqnr_db) {
        rows.iter_mut().for_each(|row| row.truncate(4));
    }
    let title = format!(
        "Most harmful {} of {} quantizers: the SQNR with each alone (~ is an estimate)",
        rows.len() - 1,
        harm.len()
    );
    let table = if harm.is_empty() {
        Vec::new()
    } else {
        table(title, rows, 3)
    };
    [table, report.harm_sentences()].concat()
}

pub fn fix_lines(fix: &Fix) -> Vec<String> {
    let TextTable { title, rows } = fix.table();
    let promoted = fix.promoted.iter().map(|line| format!("  {line}"));
    let promoted = Vec::from_iter(
        [String::new(), "Promoted".into()]
            .into_iter()
            .chain(promoted)
            .filter(|_| !fix.promoted.is_empty()),
    );
    [
        fix.sentences(),
        table(title, rows, 1),
        promoted,
        vec![String::new()],
    ]
    .concat()
}

fn layer_lines(report: &Report, scale: &Scale, top: usize) -> Vec<String> {
    let metric = scale.view.metric;
    let mut layers: Vec<_> = report
        .layers
        .iter()
        .map(|layer| (scale.read_layer(layer), layer))
        .collect();
    layers.sort_by(|a, b| a.0.rank.total_cmp(&b.0.rank));
    let mut shown = report.comparisons();
    shown.swap(0, 1);
    let rows = layers.iter().take(top).map(|(reading, layer)| {
        let verdict = reading
            .passes
            .map_or("", |passes| if passes { "pass" } else { "FAIL" });
        let scores = shown.iter().map(|against| {
            against.of(layer).map_or(String::new(), |metrics| {
                if *against == Against::Harm {
                    in_decibels(metrics.sqnr_db.0)
                } else {
                    metric.format(&metrics)
                }
            })
        });
        let steps = report.device.as_ref().map(|_| {
            layer
                .device_steps
                .map_or(String::new(), |steps| format!("{:.2}", steps.0))
        });
        let fault = if layer.backend_fault {
            "BACKEND FAULT"
        } else {
            ""
        };
        let remarks = format!("{verdict} {} {fault}", remark(&layer.total))
            .trim()
            .into();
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
    let title = format!(
        "Worst {} of {} layers, by {}",
        top.min(layers.len()),
        layers.len(),
        scale.title()
    );
    table(
        title,
        header(&Vec::from_iter(columns))
            .into_iter()
            .chain(rows)
            .collect(),
        2,
    )
}

fn weight_lines(report: &Report, scale: &Scale, top: usize) -> Vec<String> {
    if report.weights.is_empty() {
        return Vec::new();
    }
    let mut weights: Vec<_> = report
        .weights
        .iter()
        .map(|weight| (scale.read(&weight.total), weight))
        .collect();
    weights.sort_by(|a, b| a.0.rank.total_cmp(&b.0.rank));
    let rows = weights.iter().take(top).map(|(reading, weight)| {
        let stored = weight
            .quantizer
            .as_ref()
            .map_or("float".into(), |quantizer| {
                format!("{} {}", quantizer.dtype, quantizer.granularity)
            });
        vec![weight.tensor.clone(), stored, reading.text.clone()]
    });
    let title = format!("Worst {} of {} weights", rows.len(), weights.len());
    table(
        title,
        header(&["tensor", "stored as", scale.view.metric.label()])
            .into_iter()
            .chain(rows)
            .collect(),
        2,
    )
}

fn closing_lines(report: &Report, scale: &Scale) -> Vec<String> {
    let mut lines = vec![String::new()];
    if let Some(threshold) = scale.view.threshold {
        let failed = report
            .layers
            .iter()
            .filter(|layer| scale.read_layer(layer).passes == Some(false))
            .count();
        lines.push(format!(
            "{} failed the threshold of {threshold} on {}.",
            Count(failed, "layer"),
            scale.title()
        ));
    }
    let rescaled = report.layers.iter().filter(|layer| layer.rescaled).count();
    lines.extend((rescaled > 0).then(|| {
        format!(
            "{} had rescaled channels, which was undone before scoring.",
            Count(rescaled, "layer")
        )
    }));
    let fused = report
        .layers
        .iter()
        .map(|layer| layer.fused.len())
        .sum::<usize>();
    let unpaired = report.unmatched.len() + report.unmatched_quantized.len();
    lines.push(match unpaired {
        0 => "Every tensor is paired.".into(),
        _ => format!(
            "{} went unpaired, with {fused} fused into a layer; --json lists each with the reason.",
            Count(unpaired, "tensor")
        ),
    });
    lines
}

/// Shows the `top` worst layers and weights.
pub fn render(report: &Report, scale: &Scale, top: usize) -> String {
    let reference = if report.weights_unseen {
        "itself, unrounded"
    } else {
        &report.float_model
    };
    let mut lines = report.findings.as_deref().map_or(Vec::new(), finding_lines);
    lines.extend(report.fix.iter().flat_map(fix_lines));
    lines.extend(report.quantization.iter().flat_map(quantization_lines));
    lines.extend([
        format!(
            "{} against {reference}, on {}",
            report.quantized_model,
            Count(report.samples, "sample")
        ),
        format!("Data: {}", report.data),
    ]);
    lines.extend(report.data_warnings());
    lines.extend(
        report
            .signature
            .iter()
            .map(|name| format!("Signature: {name}.")),
    );
    lines.extend(
        report
            .arithmetic
            .iter()
            .map(|note| format!("Arithmetic: {note}.")),
    );
    lines.extend(report.device_sentences());
    if report.random_inputs {
        lines.push("RANDOM INPUTS: errors on real data will differ. Give some with --data.".into());
    }
    let outputs = report
        .outputs
        .iter()
        .flat_map(|output| output_rows(output, ""));
    lines.extend(table(
        "Outputs".into(),
        header(&[&["tensor"], &Metric::ALL.map(Metric::label)[..]].concat())
            .into_iter()
            .chain(outputs)
            .collect(),
        1,
    ));

    for (index, TextTable { title, mut rows }) in
        report.task.iter().flat_map(Task::tables).enumerate()
    {
        // Every score, and the first few classes and samples.
        rows.truncate(if index == 0 {
            usize::MAX
        } else {
            top.div_ceil(2) + 1
        });
        lines.extend(
            Some(rows)
                .filter(|rows| rows.len() > 1)
                .into_iter()
                .flat_map(|rows| table(title.clone(), rows, 1)),
        );
    }

    lines.extend(harm_lines(report, top));

    lines.extend(layer_lines(report, scale, top));
    lines.extend(weight_lines(report, scale, top.div_ceil(2)));
    lines.extend(closing_lines(report, scale));
    lines.iter().map(|line| printable(line) + "\n").collect()
}
