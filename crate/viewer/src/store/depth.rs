//! Error along the network's depth. Taller is worse, whatever the metric.

use quantscope_report::Report;
use quantscope_report::view::{Against, Metric, Reading, Scale, View, percent, short};
use quantscope_report::visq::Visq;
use serde::Serialize;
use tsify::Tsify;

const MAX_BARS: usize = 320;
/// Errors further below the median than this many decades of energy are all alike.
const DECADES: f64 = 1.5;

#[derive(Serialize, Tsify)]
pub struct Depth {
    /// What the bars show, and the line if there is one.
    titles: Vec<String>,
    /// The values at the bottom and the top.
    ends: [String; 2],
    /// The same for the line, if the bars are shares and it has an axis of its own.
    line_ends: Option<[String; 2]>,
    /// The worst of so many nodes stands for them.
    pub nodes_per_bar: usize,
    bars: Vec<Option<Bar>>,
    /// All error so far, beside bars of what each layer adds.
    line: Vec<Option<f64>>,
}

#[derive(Serialize, Tsify)]
struct Bar {
    tensor: String,
    name: String,
    reading: Reading,
    /// From 0 to 1.
    height: f64,
}

/// The logarithm of the error that a reading's rank stands for.
fn level(metric: Metric, rank: f64) -> f64 {
    match metric {
        Metric::SqnrDb => -rank / 10.0,
        Metric::Cosine => (1.0 - rank).max(0.0).log10(),
        _ => (-rank).max(0.0).log10(),
    }
}

fn label(metric: Metric, level: f64) -> String {
    match metric {
        Metric::SqnrDb => format!("{} dB", 0.0 - 10.0 * level),
        Metric::Cosine => format!("{:.*}", (-level).max(0.0) as usize, 1.0 - 10f64.powf(level)),
        _ => short(10f64.powf(level)),
    }
}

impl Depth {
    pub fn new(
        report: &Report,
        scale: &Scale,
        readings: &[Option<Reading>],
        visq: Option<&Visq>,
    ) -> Depth {
        let (metric, theme) = (
            if visq.is_some() {
                Metric::Mse
            } else {
                scale.view.metric
            },
            scale.theme,
        );
        let so_far = match scale.view.comparison {
            Against::Own | Against::Harm if visq.is_none() => Some(Against::Total),
            Against::DeviceOwn => Some(Against::Device),
            _ => None,
        };
        let so_far = so_far.map(|comparison| {
            Scale::new(
                report,
                View {
                    comparison,
                    ..scale.view
                },
            )
            .in_theme(theme)
        });
        let nodes_per_bar = readings.len().div_ceil(MAX_BARS).max(1);
        let worst_of_each = |readings: &[Option<Reading>]| {
            let worst = |start: usize| {
                let own = (start..readings.len())
                    .take(nodes_per_bar)
                    .filter_map(|node| Some((node, readings[node].as_ref()?)));
                let scored = own.filter(|(_, reading)| {
                    ![theme.unscored, theme.discrete].contains(&reading.paint)
                });
                scored
                    .min_by(|a, b| a.1.rank.total_cmp(&b.1.rank))
                    .map(|(node, reading)| (node, reading.clone()))
            };
            Vec::from_iter((0..readings.len()).step_by(nodes_per_bar).map(worst))
        };
        let bars = worst_of_each(readings);
        let line = so_far
            .as_ref()
            .map_or(Vec::new(), |scale| worst_of_each(&scale.read_graph(report)));

        // An exact or ruined layer has an extreme rank, and goes to an end of the axis.
        let levels = || {
            bars.iter()
                .chain(&line)
                .flatten()
                .filter(|(_, reading)| reading.share.is_none())
                .map(|(_, reading)| level(metric, reading.rank))
                .filter(|level| level.abs() < 100.0)
        };
        let mut levels = Vec::from_iter(levels());
        tiny_sort::stable::sort_by(&mut levels, f64::total_cmp);
        let [least, median, most] = [0, 1, 2].map(|half| {
            levels
                .get(levels.len().saturating_sub(1) * half / 2)
                .copied()
                .unwrap_or(0.0)
        });
        let (top, bottom) = (most.ceil(), (least - 0.2).max(median - DECADES).floor());
        let shares = bars
            .iter()
            .flatten()
            .filter_map(|(_, reading)| reading.share);
        let top_share = shares.reduce(f64::max).map(|share| share.max(0.01));
        let height = |reading: &Reading| match reading.share.zip(top_share) {
            Some((share, top)) => share / top,
            None => ((level(metric, reading.rank) - bottom) / (top - bottom)).clamp(0.0, 1.0),
        };
        let ends = [bottom, top].map(|level| label(metric, level));
        let bar = |(node, reading): (usize, Reading)| Bar {
            tensor: report.graph[node].tensor.clone(),
            name: report.graph[node].name.clone(),
            height: height(&reading),
            reading,
        };
        Depth {
            titles: [visq.map_or_else(|| scale.title(), |visq| visq.metric.clone())]
                .into_iter()
                .chain(so_far.map(|scale| scale.title()))
                .collect(),
            line_ends: top_share.map(|_| ends.clone()),
            ends: top_share.map_or(ends, |top| [0.0, top].map(percent)),
            nodes_per_bar,
            line: line
                .iter()
                .map(|point| point.as_ref().map(|(_, reading)| height(reading)))
                .collect(),
            bars: bars.into_iter().map(|cell| cell.map(bar)).collect(),
        }
    }
}
