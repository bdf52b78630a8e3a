//! What each item adds to a metric, and the metric's confidence interval from a bootstrap over the items.

use super::precision::{Matches, Ranking};
use crate::report::Real;
use crate::report::task::TaskMetric;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const RESAMPLES: usize = 200;
/// On each side of an interval.
const TAIL: f64 = 0.025;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Statistic {
    /// The metric is the sum of the first over the sum of the second. For perplexity, that is its logarithm.
    Ratio(f64, f64),
    /// Each class, with its pixels in the intersection and in the union.
    Overlaps(Vec<[u32; 3]>),
    Matches(Matches),
}

impl From<f64> for Statistic {
    fn from(value: f64) -> Statistic {
        Statistic::Ratio(value, 1.0)
    }
}

/// One side's statistics for one metric.
pub struct Series<'a> {
    metric: TaskMetric,
    items: Vec<&'a Statistic>,
    ranking: Ranking<'a>,
}

/// Student's t for [`TAIL`], by its expansion around the normal distribution's.
pub fn student(degrees: f64) -> f64 {
    [1.586, 2.556, 2.823, 2.372, 1.96]
        .into_iter()
        .fold(0.0, |sum, factor| sum / degrees + factor)
}

/// Perplexity is pooled and resampled as its logarithm.
fn reported(metric: TaskMetric, value: f64) -> f64 {
    if metric == TaskMetric::Perplexity {
        libm::exp(value)
    } else {
        value
    }
}

impl<'a> Series<'a> {
    pub fn new(metric: TaskMetric, items: Vec<&'a Statistic>) -> Series<'a> {
        let matches = items
            .iter()
            .enumerate()
            .filter_map(|(item, statistic)| match statistic {
                Statistic::Matches(matches) => Some((item, matches)),
                _ => None,
            });
        Series {
            metric,
            ranking: Ranking::new(matches),
            items,
        }
    }

    /// With each item counted so many times. For perplexity it is the logarithm.
    fn weighted(&self, weights: &[u32]) -> f64 {
        let mut sums = BTreeMap::<u32, [f64; 2]>::new();
        let mut add = |class: u32, weight: u32, parts: [f64; 2]| {
            let sums = sums.entry(class).or_default();
            *sums = [0, 1].map(|part| sums[part] + f64::from(weight) * parts[part]);
        };
        for (statistic, &weight) in self
            .items
            .iter()
            .zip(weights)
            .filter(|(_, weight)| **weight > 0)
        {
            match statistic {
                Statistic::Ratio(sum, count) => add(0, weight, [*sum, *count]),
                Statistic::Overlaps(classes) => {
                    classes.iter().for_each(|&[class, both, either]| {
                        add(class, weight, [both.into(), either.into()])
                    })
                }
                Statistic::Matches(_) => {
                    return self
                        .ranking
                        .mean_precision(weights, self.metric == TaskMetric::Map50);
                }
            }
        }
        sums.values().map(|[part, whole]| part / whole).sum::<f64>() / sums.len() as f64
    }

    fn whole(&self) -> f64 {
        self.weighted(&vec![1; self.items.len()])
    }

    pub fn value(&self) -> Real {
        Real(reported(self.metric, self.whole()))
    }

    /// Every series of as many items is resampled alike, so two can be paired.
    pub fn resampled(&self) -> Resampled {
        let count = self.items.len();
        Resampled {
            metric: self.metric,
            count,
            value: self.whole(),
            values: resample(count, |weights| self.weighted(weights)),
        }
    }
}

/// A figure with each of so many items counted some times, for each resample.
fn resample(count: usize, figure: impl Fn(&[u32]) -> f64) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(0);
    let draw = |_| {
        let mut weights = vec![0; count];
        (0..count).for_each(|_| weights[random.u64(..count as u64) as usize] += 1);
        figure(&weights)
    };
    (0..RESAMPLES).map(draw).collect()
}

fn variance(values: impl Iterator<Item = f64>) -> f64 {
    let values = Vec::from_iter(values.filter(|value| value.is_finite()));
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    values
        .iter()
        .map(|value| (value - mean).powi(2))
        .sum::<f64>()
        / values.len() as f64
}

fn reach(count: usize, variance: f64) -> f64 {
    let count = count as f64;
    student(count - 1.0) * (variance * count / (count - 1.0)).sqrt()
}

/// Half of the interval of any figure over so many items. It takes how often each is counted.
pub fn reach_of(count: usize, figure: impl Fn(&[u32]) -> f64) -> Option<f64> {
    (count > 1).then(|| reach(count, variance(resample(count, figure).into_iter())).max(0.0))
}

pub struct Resampled {
    metric: TaskMetric,
    count: usize,
    value: f64,
    values: Vec<f64>,
}

impl Resampled {
    /// Half of the interval, from the spread of these values.
    fn reach(&self, values: impl Iterator<Item = f64>) -> Option<f64> {
        if self.count < 2 || !self.value.is_finite() {
            return None;
        }
        // Items that are all alike show no spread, yet this share of others could differ.
        let unseen_share = 1.0 - libm::pow(TAIL, 1.0 / self.count as f64);
        Some(match variance(values) {
            ..1e-24 if self.metric.is_percentage() => unseen_share,
            ..1e-24 if self.metric.is_custom() => unseen_share * self.value.abs(),
            variance => reach(self.count, variance),
        })
    }

    fn ends(&self, reach: f64) -> [f64; 2] {
        let [low, high] = self.metric.range();
        [-reach, reach].map(|step| reported(self.metric, self.value + step).clamp(low, high))
    }

    pub fn interval(&self) -> Option<[Real; 2]> {
        Some(
            self.ends(self.reach(self.values.iter().copied())?)
                .map(Real),
        )
    }

    /// Of this score less another on the same items.
    pub fn change_interval(&self, from: &Resampled) -> Option<[Real; 2]> {
        let reach = self.reach(
            self.values
                .iter()
                .zip(&from.values)
                .map(|(own, other)| own - other),
        )?;
        Some(self.ends(reach).map(|end| Real(end - from.ends(0.0)[0])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resampled(metric: TaskMetric, values: impl Iterator<Item = f64>) -> Resampled {
        let statistics = Vec::from_iter(values.map(Statistic::from));
        Series::new(metric, statistics.iter().collect()).resampled()
    }

    fn is_near(interval: Option<[Real; 2]>, expected: [f64; 2], tolerance: f64) -> bool {
        interval.is_some_and(|ends| {
            ends.iter()
                .zip(expected)
                .all(|(end, expected)| (end.0 - expected).abs() < tolerance)
        })
    }

    #[test]
    fn an_accuracy_has_the_binomial_interval_and_a_paired_change_a_narrower_one() {
        let right = |count: usize| {
            resampled(
                TaskMetric::Top1,
                (0..400).map(move |item| f64::from(item < count)),
            )
        };
        // 1.96 √(p (1 - p) / n), for p of 0.5 and of 0.02.
        assert!(is_near(right(200).interval(), [0.451, 0.549], 0.007));
        assert!(is_near(
            right(200).change_interval(&right(208)),
            [-0.0337, -0.0063],
            0.002
        ));
    }

    #[test]
    fn no_miss_among_few_items_is_no_certainty() {
        // Clopper and Pearson's bound for 10 of 10.
        assert!(is_near(
            resampled(TaskMetric::Agreement, [1.0; 10].into_iter()).interval(),
            [0.6915, 1.0],
            1e-4
        ));
        assert_eq!(
            resampled(TaskMetric::Agreement, [1.0].into_iter()).interval(),
            None
        );
        assert!((student(7.0) - 2.365).abs() < 1e-3);
    }

    #[test]
    fn classes_are_pooled_over_items_before_their_mean_is_taken() {
        let items = [
            Statistic::Overlaps(vec![[0, 1, 2], [3, 0, 1]]),
            Statistic::Overlaps(vec![[0, 5, 6]]),
        ];
        assert_eq!(
            Series::new(TaskMetric::Miou, items.iter().collect())
                .value()
                .0,
            0.375
        );
    }
}
