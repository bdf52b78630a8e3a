//! The terminal's tables.

use crate::choice::Choice;
use crate::names::{Names, shorten, shorten_all};
use crate::number::short;
use crate::task::{Task, TextTable};
use crate::view::{Against, Metric, Scale, in_decibels, percent};
use crate::words::Count;
use crate::{Change, Fix, Harm, Metrics, Output, Quantization, Report};

const WIDEST_CELL: usize = 72;

/// The first `left` columns are aligned to the left, and the others to the right.
fn table(title: String, rows: Vec<Vec<String>>, left: usize) -> Vec<String> {
    let cells = Vec::from_iter(rows.iter().flatten().map(String::as_str));
    let mut short = shorten_all(&cells, WIDEST_CELL).into_iter();
    let rows = Vec::from_iter(
        rows.iter()
            .map(|row| Vec::from_iter(short.by_ref().take(row.len()))),
    );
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
    let centred = output
        .centred_sqnr_db
        .map(|sqnr| vec!["  with each row's mean removed".into(), in_decibels(sqnr.0)]);
    let note = if output.ignored { ", not judged" } else { "" };
    [row(
        format!("{prefix}{}{note}", output.tensor),
        &output.total,
    )]
    .into_iter()
    .chain(centred)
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

pub fn change_lines(quantization: &Quantization) -> Vec<String> {
    const NAMES_SHOWN: usize = 2;
    let mut lines = Vec::new();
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
    lines
}

fn header(names: &[&str]) -> Vec<Vec<String>> {
    vec![names.iter().map(|name| name.to_string()).collect()]
}

pub fn harm_lines(report: &Report, names: &Names, top: usize) -> Vec<String> {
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
        let loss = harm
            .task_loss
            .map(|loss| format!("{}{}", if harm.exact { "" } else { "~" }, short(loss.0)));
        let leading = [
            names.of(&harm.layer).into(),
            harm.tensor.clone(),
            harm.kind.key().into(),
            stored,
            percent(harm.share.0),
        ];
        Vec::from_iter(leading.into_iter().chain(loss).chain([whole, worst]))
    };
    let mut sorted = Vec::from_iter(harm);
    sorted.sort_by(|a, b| b.share.0.total_cmp(&a.share.0));
    let loss = report
        .harm_summary
        .as_ref()
        .and_then(|summary| Some(summary.task_loss.as_ref()?.kind.label()));
    let mut rows = [
        header(&Vec::from_iter(
            ["layer", "tensor", "kind", "stored as", "share"]
                .into_iter()
                .chain(loss)
                .chain(["output", "worst part"]),
        )),
        sorted.into_iter().take(top).map(row).collect(),
    ]
    .concat();
    if harm.iter().all(|harm| harm.sqnr_db == harm.worst_sqnr_db) {
        rows.iter_mut().for_each(|row| _ = row.pop());
    }
    let title = format!(
        "Most harmful {} of {} quantizers: their share of the loss, and the SQNR with each alone (~ is an estimate)",
        rows.len() - 1,
        harm.len()
    );
    if harm.is_empty() {
        Vec::new()
    } else {
        table(title, rows, 4)
    }
}

pub fn step_lines(fix: &Fix) -> Vec<String> {
    let TextTable { title, rows } = fix.table();
    let promoted = fix.promoted.iter().map(|line| format!("  {line}"));
    let promoted = Vec::from_iter(
        [String::new(), "Promoted".into()]
            .into_iter()
            .chain(promoted)
            .filter(|_| !fix.promoted.is_empty()),
    );
    [table(title, rows, 1), promoted].concat()
}

pub fn layer_lines(report: &Report, scale: &Scale, top: usize) -> Vec<String> {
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
            against
                .of(layer)
                .map_or(String::new(), |metrics| match (against, layer.harm_share) {
                    (Against::Harm, Some(share)) if scale.view.threshold.is_none() => {
                        percent(share.0)
                    }
                    (Against::Harm, _) => in_decibels(metrics.sqnr_db.0),
                    _ => metric.format(&metrics),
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
        [layer.name.clone(), layer.operators()]
            .into_iter()
            .chain(scores)
            .chain(steps)
            .chain([remarks])
            .collect()
    });
    let columns = ["layer", "op"]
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

pub fn weight_lines(report: &Report, names: &Names, scale: &Scale, top: usize) -> Vec<String> {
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
        vec![
            names.of(&weight.layer).into(),
            weight.tensor.clone(),
            stored,
            reading.text.clone(),
        ]
    });
    let title = format!("Worst {} of {} weights", rows.len(), weights.len());
    table(
        title,
        header(&["layer", "tensor", "stored as", scale.view.metric.label()])
            .into_iter()
            .chain(rows)
            .collect(),
        3,
    )
}

pub fn output_lines(report: &Report) -> Vec<String> {
    let columns = header(&[&["tensor"], &Metric::ALL.map(Metric::label)[..]].concat());
    let rows = report
        .outputs
        .iter()
        .flat_map(|output| output_rows(output, ""));
    table(
        "Outputs".into(),
        columns.into_iter().chain(rows).collect(),
        1,
    )
}

/// Every score, and the first `top` classes and samples.
pub fn task_lines(report: &Report, top: usize) -> Vec<String> {
    let tables = report.task.iter().flat_map(Task::tables).enumerate();
    let lines = tables.flat_map(|(index, TextTable { title, mut rows })| {
        rows.truncate(if index == 0 { usize::MAX } else { top + 1 });
        if rows.len() > 1 {
            table(title, rows, 1)
        } else {
            Vec::new()
        }
    });
    lines.collect()
}

pub fn pairing_lines(report: &Report) -> Vec<String> {
    let rescaled = report.layers.iter().filter(|layer| layer.rescaled).count();
    let rescaled = (rescaled > 0).then(|| {
        format!(
            "{} had rescaled channels, which was undone before scoring.",
            Count(rescaled, "layer")
        )
    });
    let fused: usize = report.layers.iter().map(|layer| layer.fused.len()).sum();
    let paired = match report.unmatched.len() + report.unmatched_quantized.len() {
        0 => "Every tensor is paired.".into(),
        unpaired => format!(
            "{} went unpaired, with {fused} fused into a layer; --json lists each with the reason.",
            Count(unpaired, "tensor")
        ),
    };
    [String::new()]
        .into_iter()
        .chain(rescaled)
        .chain([paired])
        .collect()
}
