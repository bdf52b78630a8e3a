//! All that the report says of one tensor, and of the outputs.

use super::tables::{stored_as, unpaired, weight_label};
use quantscope_report::choice::Choice;
use quantscope_report::names::Names;
use quantscope_report::paint::Theme;
use quantscope_report::view::{Against, Metric, Reading, Scale, View, percent, short};
use quantscope_report::{Harm, Layer, Metrics, Output, Report, Weight};
use serde::Serialize;
use tsify::Tsify;

#[derive(Serialize, Tsify)]
pub struct Details<'a> {
    tensor: &'a str,
    name: &'a str,
    /// Its operators, like `Conv+Relu`.
    op: Option<&'a str>,
    /// Of the loss.
    share: Option<Reading>,
    weights: Vec<String>,
    layer: Option<&'a Layer>,
    /// Why it has no score.
    unpaired: Vec<String>,
    scores: Vec<Scores>,
    harm: Vec<String>,
}

#[derive(Serialize, Tsify)]
struct Scores {
    label: String,
    sqnr: Reading,
    /// The other metrics, which integers do not have.
    others: Vec<String>,
}

#[derive(Serialize, Tsify)]
pub struct OutputLine<'a> {
    tensor: &'a str,
    total: Reading,
    device: Option<Reading>,
    /// The part or the stand-in that the gate judges.
    worst: Option<(&'a str, Reading)>,
    is_stand_in: bool,
    /// Of logits, if the gate judges that.
    centred: Option<Reading>,
    is_ignored: bool,
}

fn sqnr_scale(report: &Report, theme: &'static Theme) -> Scale {
    Scale::new(report, View::default()).in_theme(theme)
}

/// An estimate is marked.
pub fn read_harm(scale: &Scale, harm: &Harm) -> Reading {
    let reading = scale.read_share(harm.share.0);
    let reading = reading.unwrap_or_else(|| scale.read(&Metrics::of_sqnr(harm.worst_sqnr_db)));
    let is_marked = !harm.exact && reading.text.starts_with(char::is_numeric);
    Reading {
        text: format!("{}{}", if is_marked { "~" } else { "" }, reading.text),
        ..reading
    }
}

fn describe_harm(report: &Report, scale: &Scale, harm: &Harm) -> String {
    let share = if harm.repeats {
        "repeats its input's rounding".into()
    } else {
        percent(harm.share.0)
    };
    let kind = report
        .harm_summary
        .as_ref()
        .and_then(|summary| summary.task_loss.as_ref());
    let loss = kind
        .zip(harm.task_loss)
        .map_or(String::new(), |(losses, loss)| {
            format!("{} {} and ", losses.kind.label(), short(loss.0))
        });
    format!(
        "{}: {share}, and {loss}{} at the output by itself",
        harm.kind.key(),
        read_harm(scale, harm).text
    )
}

impl<'a> Details<'a> {
    pub fn of(report: &'a Report, tensor: &'a str, theme: &'static Theme) -> Details<'a> {
        let (layer, scale) = (
            report.layers.iter().find(|layer| layer.tensor == tensor),
            sqnr_scale(report, theme),
        );
        let scored = |label: String, metrics: &Metrics| Scores {
            label: if metrics.unmasked.is_some() {
                format!("{label}, unmasked")
            } else {
                label
            },
            sqnr: scale.read(metrics),
            others: Metric::ALL[1..]
                .iter()
                .filter(|_| !metrics.is_discrete())
                .map(|metric| metric.format(metrics))
                .collect(),
        };
        let own = [
            Against::Own,
            Against::Total,
            Against::DeviceOwn,
            Against::Device,
        ]
        .map(|against| Some(scored(against.label().into(), &against.of(layer?)?)));
        let mut outputs = report
            .outputs
            .iter()
            .flat_map(|output| [output].into_iter().chain(&output.stand_ins));
        let parts = outputs
            .find(|output| output.tensor == tensor)
            .into_iter()
            .flat_map(|output| &output.parts);
        let weights = report
            .weights
            .iter()
            .filter(|weight| weight.layer == tensor);
        let harm = report
            .harm
            .iter()
            .flatten()
            .filter(|harm| harm.layer == tensor);
        let (node, names) = (
            report.graph.iter().find(|node| node.tensor == tensor),
            Names::new(report),
        );
        let of_shares = Scale::new(
            report,
            View {
                comparison: Against::Harm,
                ..View::default()
            },
        )
        .in_theme(theme);
        let describe = |weight: &Weight| {
            format!(
                "{} ({})",
                weight.tensor,
                stored_as(weight.quantizer.as_ref())
            )
        };
        Details {
            tensor,
            name: names.of(tensor),
            op: node.map(|node| &*node.op),
            share: layer.and_then(|layer| of_shares.read_share(layer.harm_share?.0)),
            weights: weights.clone().map(describe).collect(),
            layer,
            unpaired: unpaired(report)
                .filter(|entry| entry.0 == tensor && layer.is_none())
                .map(|entry| entry.1)
                .collect(),
            scores: (own.into_iter().flatten())
                .chain(parts.map(|part| scored(format!("Part {}", part.tensor), &part.total)))
                .chain(weights.map(|weight| {
                    scored(weight_label(&weight.tensor, &names).into(), &weight.total)
                }))
                .collect(),
            harm: harm
                .map(|harm| describe_harm(report, &scale, harm))
                .collect(),
        }
    }
}

pub fn outputs<'a>(report: &'a Report, theme: &'static Theme) -> Vec<OutputLine<'a>> {
    let scale = sqnr_scale(report, theme);
    let line = |output: &'a Output| OutputLine {
        tensor: &output.tensor,
        total: scale.read(&output.total),
        device: output.device.as_ref().map(|metrics| scale.read(metrics)),
        worst: output
            .worst_piece()
            .map(|metrics| (&*output.worst_tensor, scale.read(metrics))),
        centred: output
            .is_judged_centred()
            .then(|| scale.read(&Metrics::of_sqnr(output.worst_sqnr_db))),
        is_ignored: output.ignored,
        is_stand_in: !output
            .parts
            .iter()
            .any(|part| part.tensor == output.worst_tensor),
    };
    report.outputs.iter().map(line).collect()
}
