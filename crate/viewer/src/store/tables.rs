//! The report's lists, as rows.

use super::details::read_harm;
use quantscope_report::choice::Choice;
use quantscope_report::names::{Names, shorten_all};
use quantscope_report::view::{Against, Reading, Scale, View};
use quantscope_report::visq::Visq;
use quantscope_report::{QuantizerInfo, Report};
use serde::{Deserialize, Serialize};
use std::cmp::Ordering;
use std::collections::HashMap;
use tsify::Tsify;

#[derive(Clone, Copy, PartialEq, Deserialize, Tsify)]
pub enum TableKind {
    Layers,
    Quantizers,
    Weights,
    Unpaired,
}

#[derive(Serialize, Tsify)]
pub struct Column {
    title: String,
    /// Its CSS class, which sets its width.
    kind: &'static str,
}

#[derive(Serialize, Tsify)]
#[serde(untagged)]
pub enum Cell {
    Number(usize),
    Text(String),
    /// With the form of it that fits.
    Name {
        name: String,
        label: String,
    },
    Reading(Reading),
}

#[derive(Serialize, Tsify)]
pub struct Row {
    /// The tensor of the graph that a click selects.
    pub target: String,
    pub cells: Vec<Cell>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, Tsify)]
pub struct Sort {
    pub column: usize,
    is_reversed: bool,
}

pub struct Table {
    pub columns: Vec<Column>,
    pub default_sort: Sort,
    pub rows: Vec<Row>,
}

impl Sort {
    pub fn order(self, a: &Row, b: &Row) -> Ordering {
        let order = match (&a.cells[self.column], &b.cells[self.column]) {
            (Cell::Number(a), Cell::Number(b)) => a.cmp(b),
            (Cell::Text(a), Cell::Text(b))
            | (Cell::Name { name: a, .. }, Cell::Name { name: b, .. }) => {
                natord::compare_ignore_case(a, b)
            }
            (Cell::Reading(a), Cell::Reading(b)) => a.rank.total_cmp(&b.rank),
            _ => Ordering::Equal,
        };
        if self.is_reversed {
            order.reverse()
        } else {
            order
        }
    }
}

fn table(name: &str, more: &[(&str, &'static str)], column: usize, rows: Vec<Row>) -> Table {
    let columns = [("#", "index"), (name, "name")]
        .into_iter()
        .chain(more.iter().copied());
    Table {
        columns: columns
            .map(|(title, kind)| Column {
                title: title.into(),
                kind,
            })
            .collect(),
        default_sort: Sort {
            column,
            is_reversed: false,
        },
        rows,
    }
}

fn row(index: usize, [target, name, about]: [&str; 3], readings: &[Reading]) -> Row {
    let texts = [
        Cell::Number(index + 1),
        Cell::Name {
            name: name.into(),
            label: String::new(),
        },
        Cell::Text(about.into()),
    ];
    Row {
        target: target.into(),
        cells: texts
            .into_iter()
            .chain(readings.iter().cloned().map(Cell::Reading))
            .collect(),
    }
}

pub fn shorten_names(rows: &mut [Row], width: usize) {
    let names = rows
        .iter_mut()
        .flat_map(|row| &mut row.cells)
        .filter_map(|cell| match cell {
            Cell::Name { name, label } => Some((&**name, label)),
            _ => None,
        });
    let (names, labels): (Vec<&str>, Vec<&mut String>) = names.unzip();
    labels
        .into_iter()
        .zip(shorten_all(&names, width))
        .for_each(|(label, short)| *label = short);
}

pub fn stored_as(quantizer: Option<&QuantizerInfo>) -> String {
    quantizer.map_or("float".into(), |quantizer| {
        format!("{} {}", quantizer.dtype, quantizer.granularity)
    })
}

/// Its name, without its layer's.
pub fn weight_label<'a>(weight: &'a str, names: &Names<'a>) -> &'a str {
    let rest = weight
        .strip_prefix(names.of(weight))
        .and_then(|rest| rest.strip_prefix('.'));
    rest.filter(|rest| rest.starts_with(char::is_alphabetic))
        .unwrap_or(weight)
}

/// Each tensor that has no score, and why.
pub fn unpaired(report: &Report) -> impl Iterator<Item = (&str, String)> {
    let unread = report.device.iter().flat_map(|device| &device.unread);
    let unranked = report
        .harm_summary
        .iter()
        .flat_map(|summary| &summary.unranked);
    (report
        .unmatched
        .iter()
        .chain(&report.unmatched_quantized)
        .chain(unread))
    .map(|unmatched| (&*unmatched.tensor, unmatched.reason.clone()))
    .chain(unranked.map(|unmatched| {
        (
            &*unmatched.tensor,
            format!("no harm measured: {}", unmatched.reason),
        )
    }))
}

fn layers(report: &Report, scale: &Scale) -> Table {
    let shown = match scale.view.comparison {
        Against::Harm => [Against::Harm, Against::Own],
        Against::Device | Against::DeviceOwn => [Against::DeviceOwn, Against::Device],
        Against::Own | Against::Total => [Against::Own, Against::Total],
    };
    let scales = shown.map(|comparison| {
        Scale::new(
            report,
            View {
                comparison,
                ..scale.view
            },
        )
        .in_theme(scale.theme)
    });
    let rows = report.layers.iter().enumerate().map(|(index, layer)| {
        row(
            index,
            [&layer.tensor, &layer.name, &layer.operators()],
            &scales.each_ref().map(|scale| scale.read_layer(layer)),
        )
    });
    let columns = [
        ("Operator", "op"),
        (shown[0].label(), "reading"),
        (shown[1].label(), "reading"),
    ];
    table(
        "Layer",
        &columns,
        3 + usize::from(shown[1] == scale.view.comparison),
        rows.collect(),
    )
}

pub fn of_report(report: &Report, scale: &Scale, kind: TableKind) -> Table {
    let names = Names::new(report);
    match kind {
        TableKind::Layers => layers(report, scale),
        TableKind::Quantizers => {
            let scale = Scale::new(
                report,
                View {
                    comparison: Against::Harm,
                    ..scale.view
                },
            )
            .in_theme(scale.theme);
            let rows = report.harm.iter().flatten().map(|harm| {
                let about = format!(
                    "{}, {}",
                    harm.kind.key(),
                    stored_as(harm.stored_as.as_ref())
                );
                row(
                    harm.quantizer,
                    [&harm.layer, names.of(&harm.layer), &about],
                    &[read_harm(&scale, harm)],
                )
            });
            table(
                "Layer",
                &[("Quantizer", "kind"), ("Harm", "reading")],
                3,
                rows.collect(),
            )
        }
        TableKind::Weights => {
            let rows = report.weights.iter().enumerate().map(|(index, weight)| {
                row(
                    index,
                    [
                        &weight.layer,
                        names.of(&weight.layer),
                        &format!(
                            "{}, {}",
                            weight_label(&weight.tensor, &names),
                            stored_as(weight.quantizer.as_ref())
                        ),
                    ],
                    &[scale.read(&weight.total)],
                )
            });
            table(
                "Layer",
                &[("Weight", "kind"), ("Error", "reading")],
                3,
                rows.collect(),
            )
        }
        TableKind::Unpaired => {
            let fused = report.layers.iter().flat_map(|layer| {
                layer
                    .fused
                    .iter()
                    .map(|part| (&*part.tensor, &*layer.tensor))
            });
            let fused = HashMap::<&str, &str>::from_iter(fused);
            let rows = unpaired(report)
                .enumerate()
                .map(|(index, (tensor, reason))| {
                    row(
                        index,
                        [fused.get(tensor).unwrap_or(&tensor), tensor, &reason],
                        &[],
                    )
                });
            table("Tensor", &[("Reason", "text")], 0, rows.collect())
        }
    }
}

pub fn of_visq(report: &Report, visq: &Visq, readings: &[Option<Reading>]) -> Table {
    let rows =
        report
            .graph
            .iter()
            .zip(readings)
            .enumerate()
            .filter_map(|(index, (node, reading))| {
                Some(row(
                    index,
                    [&node.tensor, &node.name, &node.op],
                    std::slice::from_ref(reading.as_ref()?),
                ))
            });
    table(
        "Layer",
        &[("Operator", "op"), (&visq.metric, "reading")],
        3,
        rows.collect(),
    )
}
