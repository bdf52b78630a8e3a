//! How a tensor's values are spread. The bins follow the bits of a float, so that they need no
//! range in advance, and merge exactly.

use crate::quant_type::Range;
use quantscope_kernels::{BinTotals, bin_by_bits};
use serde::{Deserialize, Serialize};

/// The bits below those that pick a bin. There are 64 bins to each power of two.
const FINE_BITS: u32 = 17;
/// Values more than 2^20 below a sample's largest count as zeros.
const BINS: u32 = 20 << (23 - FINE_BITS);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Bin {
    coarse_bits: u32,
    count: f64,
    fine_sum: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Histogram {
    /// The magnitudes of the positive values and of the negative ones, from the largest down.
    sides: [Vec<Bin>; 2],
    count: f64,
}

impl Bin {
    fn at(&self, fine: f64) -> f64 {
        f32::from_bits(self.coarse_bits << FINE_BITS | fine as u32).into()
    }

    fn mean(&self) -> f64 {
        self.at(self.fine_sum / self.count)
    }
}

/// The bound past which these magnitudes, from the largest down, reach by `excess` in all.
fn bound_with_excess(bins: &[Bin], largest: f64, excess: f64) -> f64 {
    let (mut count, mut sum, mut bound) = (0.0, 0.0, 0.0);
    for bin in bins {
        if count > 0.0 && bound >= bin.mean() {
            break;
        }
        (count, sum) = (count + bin.count, sum + bin.count * bin.mean());
        bound = (sum - excess) / count;
    }
    // The top bin's mean lies below the largest value, which is known exactly.
    bound.max(largest - excess).clamp(0.0, largest)
}

impl Histogram {
    /// `magnitude` is the largest among the values, which must be finite.
    pub fn of(values: &[f32], magnitude: f32) -> Histogram {
        let top = magnitude.to_bits() >> FINE_BITS;
        let mut totals = vec![[BinTotals::default(); 2]; BINS as usize];
        bin_by_bits(values, top, FINE_BITS, &mut totals);
        let side = |sign: usize| {
            let filled = (0..)
                .zip(totals.iter().map(|pair| pair[sign]))
                .filter(|(_, bin)| bin.count > 0);
            filled
                .map(|(depth, bin)| Bin {
                    coarse_bits: top - depth,
                    count: bin.count.into(),
                    fine_sum: bin.fine_sum as f64,
                })
                .collect()
        };
        Histogram {
            sides: [0, 1].map(side),
            count: values.len() as f64,
        }
    }

    pub fn merge(&mut self, other: Histogram) {
        self.count += other.count;
        for (own, other) in self.sides.iter_mut().zip(other.sides) {
            join(own, other);
        }
    }

    /// Leaves out `100 - percentile` percent of the values at each end.
    pub fn percentile_range(&self, percentile: f64, extremes: Range) -> Range {
        let bound = |bins: &[Bin], largest: f32| {
            let mut left_out = self.count * (100.0 - percentile) / 100.0;
            let bin = bins.iter().find(|bin| {
                left_out -= bin.count;
                left_out < 0.0
            });
            // So few values have this sign that the percentile would remove them all.
            bin.map_or(largest, |bin| {
                largest.min(bin.at(-left_out / bin.count * f64::from((1 << FINE_BITS) - 1)) as f32)
            })
        };
        Range {
            low: -bound(&self.sides[1], -extremes.low),
            high: bound(&self.sides[0], extremes.high),
        }
    }

    /// Each value adds step²/12 by rounding, or the square of its excess by clipping. The sum is least
    /// where the excess past each bound is `count * step / (12 * steps)`, which a few rounds settle.
    pub fn least_error_range(&self, steps: f64, symmetric: bool, extremes: Range) -> Range {
        let (mut sides, mut largest) = (
            self.sides.clone(),
            [extremes.high, -extremes.low].map(f64::from),
        );
        if symmetric {
            let negative = std::mem::take(&mut sides[1]);
            join(&mut sides[0], negative);
            largest = [extremes.magnitude().into(), 0.0];
        }
        let (steps, mut bounds) = (if symmetric { steps / 2.0 } else { steps }, largest);
        for _ in 0..8 {
            let step = (bounds[0] + bounds[1]) / steps;
            // Values well under a step round to zero, with an error that the step does not change.
            let rounded = sides
                .iter()
                .flatten()
                .map(|bin| bin.count * (2.0 * bin.mean() / step).min(1.0).powi(2));
            let excess = rounded.sum::<f64>() * step / (12.0 * steps);
            bounds = [0, 1].map(|side| bound_with_excess(&sides[side], largest[side], excess));
        }
        Range {
            low: -bounds[1] as f32,
            high: bounds[0] as f32,
        }
    }
}

fn join(own: &mut Vec<Bin>, other: Vec<Bin>) {
    own.extend(other);
    tiny_sort::stable::sort_by_key(own, |bin| std::cmp::Reverse(bin.coarse_bits));
    own.dedup_by(|later, earlier| {
        let same = later.coarse_bits == earlier.coarse_bits;
        if same {
            earlier.count += later.count;
            earlier.fine_sum += later.fine_sum;
        }
        same
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_histograms_give_the_ranges_of_one_pass() {
        for seed in 0..30 {
            let mut random = fastrand::Rng::with_seed(seed);
            let values = Vec::from_iter(
                (0..5000).map(|_| (0.01 + random.f32().powi(4)) * [1.0, -0.3][random.usize(..2)]),
            );
            let (of, extremes) = (
                |values: &[f32]| Histogram::of(values, Range::of(values).magnitude()),
                Range::of(&values),
            );
            let mut merged = Histogram::default();
            values
                .chunks(random.usize(1..3000))
                .for_each(|part| merged.merge(of(part)));
            let ranges = |histogram: &Histogram| {
                [
                    histogram.percentile_range(99.0, extremes),
                    histogram.least_error_range(15.0, false, extremes),
                ]
            };
            assert_eq!(ranges(&merged), ranges(&of(&values)), "seed {seed}");
            let above = values
                .iter()
                .filter(|&&value| value > ranges(&merged)[0].high)
                .count();
            assert!((40..=60).contains(&above), "seed {seed} leaves out {above}");
        }
    }
}
