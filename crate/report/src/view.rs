//! How a report is looked at: which metric of which comparison, and how that turns into text and colour.

use crate::choice::Choice;
pub use crate::number::{in_decibels, percent, short};
use crate::paint::{LIGHT_THEME, Paint, Theme};
pub use crate::reading::{LegendEntry, Reading};
use crate::visq::{Bins, Visq, VisqMetric};
use crate::{Grade, Layer, Metrics, Real, Report};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

choices! {
    pub enum Metric {
        #[default]
        SqnrDb = "sqnr_db",
        Cosine = "cosine",
        Mse = "mse",
        Mpeir = "mpeir",
        Tae = "tae",
    }

    pub enum Palette {
        #[default]
        Usual = "usual",
        /// Nine equal steps.
        Visq = "visq",
    }

    pub enum Against {
        Total = "total",
        #[default]
        Own = "own",
        Device = "device",
        DeviceOwn = "device_own",
        /// It is shown as a share of the loss, and a threshold judges its SQNR.
        Harm = "harm",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
pub struct View {
    pub metric: Metric,
    pub comparison: Against,
    /// With one, layers pass or fail in place of being shaded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threshold: Option<f64>,
    pub palette: Palette,
}

impl Metric {
    pub fn label(self) -> &'static str {
        ["SQNR", "Cosine", "MSE", "MPEIR", "TAE"][self as usize]
    }

    pub fn explanation(self) -> &'static str {
        [
            "Signal over error, in decibels. Higher is better: 40 dB is an error of 1%, and 20 dB of 10%.",
            "How well the two tensors point the same way. 1 is perfect; it does not see a wrong scale.",
            "The mean squared difference, in the tensor's own units. Lower is better.",
            "The largest single difference, as a share of the float tensor's range. Lower is better.",
            "The sum of all absolute differences, so it grows with the tensor's size. Lower is better.",
        ][self as usize]
    }

    pub fn offered_threshold(self) -> Option<f64> {
        [Some(10.0), Some(0.95), Some(0.001), None, None][self as usize]
    }

    pub fn of(self, metrics: &Metrics) -> Real {
        [
            metrics.sqnr_db,
            metrics.cosine,
            metrics.mse,
            metrics.mpeir,
            metrics.tae,
        ][self as usize]
    }

    fn higher_is_better(self) -> bool {
        matches!(self, Metric::SqnrDb | Metric::Cosine)
    }

    /// The value with a sign that makes higher better.
    fn merit(self, value: f64) -> f64 {
        if self.higher_is_better() {
            value
        } else {
            -value
        }
    }

    pub fn format(self, metrics: &Metrics) -> String {
        let judged = metrics.judged();
        let number = match self.of(judged).0 {
            _ if judged.unscored_samples > 0 => "unscored".into(),
            value if self == Metric::SqnrDb => in_decibels(value),
            value if !value.is_finite() => Real(value).to_string(),
            value if self == Metric::Cosine => format!("{value:.5}"),
            value => short(value),
        };
        let Some(Real(share)) = metrics.agreement.filter(|share| share.0.is_finite()) else {
            return number;
        };
        let agreement = format!("{:.1}% agree", (share * 1000.0).floor() / 10.0);
        match self {
            _ if metrics.is_discrete() || share == 0.0 => agreement,
            Metric::SqnrDb if share < 1.0 => format!("{number}, {agreement}"),
            _ => number,
        }
    }

    /// What a tensor is ranked and coloured by.
    pub fn judge(self, metrics: &Metrics) -> Real {
        if self == Metric::SqnrDb && metrics.matched.is_some() {
            metrics.gate_db()
        } else {
            self.of(metrics.judged())
        }
    }
}

impl Against {
    pub fn label(self) -> &'static str {
        ["Total", "Own", "Device", "Device own", "Harm"][self as usize]
    }

    /// The one to look at first: with a dump, the backend's own error if it has any, and else the device's whole error.
    pub fn first_for(report: &Report) -> Against {
        match report.device {
            _ if report.layers.iter().any(|layer| layer.backend_fault) => Against::DeviceOwn,
            None if report.harm.as_ref().is_some_and(|harm| !harm.is_empty()) => Against::Harm,
            None => Against::Own,
            _ => Against::Device,
        }
    }

    pub fn of(self, layer: &Layer) -> Option<Metrics> {
        let harm = layer.harm_sqnr_db.map(Metrics::of_sqnr);
        [
            Some(&layer.total),
            Some(&layer.own),
            layer.device.as_ref(),
            layer.device_own.as_ref(),
            harm.as_ref(),
        ][self as usize]
            .cloned()
    }
}

impl Metrics {
    pub fn of_sqnr(sqnr_db: Real) -> Metrics {
        Metrics {
            sqnr_db,
            ..Metrics::default()
        }
    }

    /// On either side, among the values that are judged.
    pub fn non_finite_count(&self) -> u64 {
        self.judged().non_finite + self.judged().non_finite_reference
    }
}

/// A view applied to one report.
pub struct Scale {
    pub view: View,
    /// Where one shade gives way to the next, from good to bad.
    steps: [f64; 4],
    /// The same for shares of the loss, if those are shown.
    share_steps: Option<&'static [f64]>,
    /// In their place, for visq's palette. Higher is worse in these.
    bins: Option<Bins>,
    pub theme: &'static Theme,
}

/// visq's own range where it has one, and else that of the values.
fn visq_bins(
    report: &Report,
    View {
        metric, comparison, ..
    }: View,
) -> Bins {
    let own = VisqMetric::from_key(metric.label())
        .filter(|_| comparison == Against::Total || metric == Metric::Mpeir);
    let errors = own
        .and_then(|metric| Visq::of(report, metric).ok())
        .filter(|visq| !visq.errors.is_empty());
    errors.map_or_else(
        || {
            let values = report
                .layers
                .iter()
                .filter_map(|layer| Some(-metric.merit(metric.judge(&comparison.of(layer)?).0)));
            let widen = |[low, high]: [f64; 2], value: f64| [low.min(value), high.max(value)];
            Bins::even(
                values
                    .filter(|value| value.is_finite())
                    .fold([f64::INFINITY, f64::NEG_INFINITY], widen),
            )
        },
        |visq| visq.bins,
    )
}

impl Scale {
    pub fn new(report: &Report, mut view: View) -> Scale {
        if view.comparison == Against::Harm && view.metric != Metric::SqnrDb {
            (view.metric, view.threshold) = (Metric::SqnrDb, None);
        }
        let steps = match view.metric {
            Metric::SqnrDb => [40.0, 30.0, 20.0, 10.0],
            Metric::Cosine => [0.9999, 0.999, 0.99, 0.95],
            Metric::Mpeir => [0.01, 0.03, 0.1, 0.3],
            // These have the tensor's units, so their steps are decades below a high value of this report.
            Metric::Mse | Metric::Tae => {
                let values = report
                    .layers
                    .iter()
                    .filter_map(|layer| Some(view.metric.judge(&view.comparison.of(layer)?).0));
                let mut values: Vec<f64> = values.filter(|value| value.is_normal()).collect();
                tiny_sort::stable::sort_by(&mut values, f64::total_cmp);
                let top = values
                    .get(values.len() * 9 / 10)
                    .map_or(0, |high| high.log10().round() as i32);
                [3, 2, 1, 0].map(|below| format!("1e{}", top - below).parse().unwrap_or(1.0))
            }
        };
        let shows_shares = view.comparison == Against::Harm
            && view.threshold.is_none()
            && view.palette == Palette::Usual;
        // Some layer has the largest share even of a harmless loss, and should not look alarming for that.
        let is_sound = report
            .verdict
            .as_ref()
            .is_some_and(|verdict| verdict.grade == Grade::Sound);
        Scale {
            view,
            steps,
            share_steps: shows_shares.then_some(if is_sound {
                &[0.1, 0.4]
            } else {
                &[0.03, 0.1, 0.2, 0.4]
            }),
            bins: (view.palette == Palette::Visq).then(|| visq_bins(report, view)),
            theme: &LIGHT_THEME,
        }
    }

    pub fn in_theme(self, theme: &'static Theme) -> Scale {
        Scale { theme, ..self }
    }

    pub fn shows_shares(&self) -> bool {
        self.share_steps.is_some()
    }

    pub fn title(&self) -> String {
        if self.shows_shares() {
            return "share of the loss".into();
        }
        format!(
            "{} {}",
            self.view.comparison.key(),
            self.view.metric.label()
        )
    }

    pub fn read(&self, metrics: &Metrics) -> Reading {
        let View {
            metric, threshold, ..
        } = self.view;
        let value = metric.judge(metrics).0;
        let merit = Real(metric.merit(value)).nan_lowest();
        let broken = metrics.non_finite_count() > 0 || value.is_nan() && !metrics.is_discrete();
        let judged = threshold.filter(|_| broken || !metrics.is_discrete());
        let passes = judged.map(|threshold| !broken && merit >= metric.merit(threshold));
        let (paint, rank) = match (metrics.agreement.filter(|_| metrics.is_discrete()), passes) {
            _ if broken => (self.theme.not_finite, f64::MIN),
            (Some(share), _) => (
                self.theme.discrete,
                1e300 * (1.0 + share.nan_lowest().max(0.0)),
            ),
            (_, Some(passes)) => (
                if passes {
                    self.theme.shades[0]
                } else {
                    self.theme.fail
                },
                merit,
            ),
            _ if let Some(bins) = &self.bins => (bins.paint(-merit), merit),
            _ => (
                self.theme.shades[self
                    .steps
                    .iter()
                    .filter(|&&step| merit < metric.merit(step))
                    .count()],
                merit,
            ),
        };
        Reading {
            text: metric.format(metrics),
            rank: rank.clamp(f64::MIN, f64::MAX),
            paint,
            passes,
            share: None,
        }
    }

    /// `None` unless shares are shown.
    pub fn read_share(&self, share: f64) -> Option<Reading> {
        // As it is rounded in its text.
        let shade = self
            .share_steps?
            .iter()
            .filter(|&&step| share + 0.005 >= step)
            .count();
        Some(Reading {
            text: percent(share),
            rank: -share,
            paint: self.theme.shades[shade],
            passes: None,
            share: Some(share),
        })
    }

    /// For several layers together: the sum of their shares, or else the worst.
    pub fn read_together<'a>(
        &self,
        readings: impl Iterator<Item = &'a Reading> + Clone,
    ) -> Option<Reading> {
        let share = readings
            .clone()
            .filter_map(|reading| reading.share)
            .reduce(|a, b| a + b);
        let summed = share.and_then(|share| self.read_share(share.min(1.0)));
        summed.or_else(|| readings.min_by(|a, b| a.rank.total_cmp(&b.rank)).cloned())
    }

    pub fn read_layer(&self, layer: &Layer) -> Reading {
        let text = if self.view.comparison == Against::Harm {
            "not ranked"
        } else {
            "not dumped"
        };
        let absent = || Reading {
            text: text.into(),
            rank: f64::MAX,
            paint: self.theme.unscored,
            passes: None,
            share: None,
        };
        let share = layer.harm_share.and_then(|share| self.read_share(share.0));
        share
            .or_else(|| Some(self.read(&self.view.comparison.of(layer)?)))
            .unwrap_or_else(absent)
    }

    /// One for each node of the graph; `None` where it is not compared.
    pub fn read_graph(&self, report: &Report) -> Vec<Option<Reading>> {
        let layers: HashMap<&str, &Layer> = report
            .layers
            .iter()
            .map(|layer| (&*layer.tensor, layer))
            .collect();
        report
            .graph
            .iter()
            .map(|node| Some(self.read_layer(layers.get(&*node.tensor)?)))
            .collect()
    }

    /// The shades, and then whichever other paints this report uses.
    pub fn legend(&self, report: &Report) -> Vec<LegendEntry> {
        let metric = self.view.metric;
        let (good, bad) = if metric.higher_is_better() {
            ("≥", "<")
        } else {
            ("≤", ">")
        };
        let number = |value: f64| match metric {
            Metric::SqnrDb => format!("{value} dB"),
            _ if value == 0.0 || (1e-4..1e5).contains(&value.abs()) => value.to_string(),
            _ => format!("{value:e}"),
        };
        let mut entries: Vec<(String, Paint)> = match self.view.threshold {
            Some(limit) => vec![
                (
                    format!("pass {good} {}", number(limit)),
                    self.theme.shades[0],
                ),
                (format!("fail {bad} {}", number(limit)), self.theme.fail),
            ],
            None if let Some(steps) = self.share_steps => {
                let bounds = steps.iter().map(|&step| format!("≥ {}", percent(step)));
                [format!("< {}", percent(steps[0]))]
                    .into_iter()
                    .chain(bounds)
                    .zip(self.theme.shades)
                    .collect()
            }
            None if let Some(bins) = &self.bins => bins
                .legend(-metric.merit(1.0))
                .into_iter()
                .map(|entry| (entry.label, entry.paint))
                .collect(),
            None => {
                let bounds = self
                    .steps
                    .iter()
                    .map(|&step| format!("{good} {}", number(step)));
                bounds
                    .chain([format!("{bad} {}", number(self.steps[3]))])
                    .zip(self.theme.shades)
                    .collect()
            }
        };
        let used: Vec<Paint> = self
            .read_graph(report)
            .iter()
            .map(|reading| {
                reading
                    .as_ref()
                    .map_or(self.theme.unscored, |reading| reading.paint)
            })
            .collect();
        let others = [
            ("not finite", self.theme.not_finite),
            ("discrete", self.theme.discrete),
            ("not compared", self.theme.unscored),
        ];
        entries.extend(
            others
                .into_iter()
                .filter(|(_, paint)| used.contains(paint))
                .map(|(label, paint)| (label.into(), paint)),
        );
        entries
            .into_iter()
            .map(|(label, paint)| LegendEntry { label, paint })
            .collect()
    }
}

impl Report {
    /// The comparisons that it has.
    pub fn comparisons(&self) -> Vec<Against> {
        let simulated = Against::ALL[..if self.device.is_some() { 4 } else { 2 }]
            .iter()
            .copied();
        simulated
            .chain(self.harm.as_ref().map(|_| Against::Harm))
            .collect()
    }
}
