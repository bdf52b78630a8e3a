//! Runs a sample again, up to one layer, and describes the two sides of one of its comparisons.

use super::Comparison;
use super::score::Score;
use crate::data::npy_bytes;
use crate::error::Result;
use crate::graph::Channels;
use crate::report::Real;
use crate::report::inspection::{Channel, HeatMap, Histogram, Inspection};
use crate::report::view::Against;
use crate::tensor::{Tensor, shape};
use quantscope_kernels::Mask;
use serde::Deserialize;
use std::ops::ControlFlow;

const BINS: usize = 96;
/// An end of a quantizer's range is off the plot if it is further from the values than so many times their span.
const FURTHEST_RANGE: f64 = 10.0;
const SCATTERED: usize = 1500;
const MAX_CHANNELS: usize = 512;
const MAX_CELLS: [usize; 2] = [128, 192];

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
pub struct Spot {
    pub tensor: String,
    pub sample: usize,
    pub comparison: Against,
    /// Of the channels, if not the usual one.
    pub axis: Option<usize>,
}

struct Values<'a> {
    shape: &'a [usize],
    reference: Vec<f64>,
    other: Vec<f64>,
    mask: Option<Mask>,
}

impl Values<'_> {
    /// Place by place, with `None` where a value is masked.
    fn places(&self) -> impl Iterator<Item = Option<(f64, f64)>> {
        self.reference.iter().zip(&self.other).map(|(&f, &q)| {
            let is_masked = self.mask.is_some_and(|mask| mask.hides(f as f32, q as f32));
            (!is_masked).then_some((f, q))
        })
    }

    /// Those that can be drawn. A mask that the other side has lost counts as error, but would flatten all else.
    fn pairs(&self) -> impl Iterator<Item = (f64, f64)> {
        let is_drawn =
            |&(f, _): &(f64, f64)| !self.mask.is_some_and(|mask| mask.hides(f as f32, f32::MIN));
        self.places().flatten().filter(is_drawn)
    }

    /// For each value in turn, its index along an axis.
    fn along(&self, axis: Option<usize>) -> impl Iterator<Item = usize> + use<> {
        let (_, length, inner) = axis.map_or((1, 1, 1), |axis| shape::around(self.shape, axis));
        (0..self.reference.len()).map(move |at| at / inner % length)
    }

    fn histogram(&self, range: Option<[f64; 2]>) -> Histogram {
        let mut sides = <[Vec<f64>; 2]>::from(self.pairs().unzip());
        sides
            .iter_mut()
            .for_each(|values| values.retain(|value| value.is_finite()));
        let [low, high] = [f64::min, f64::max]
            .map(|pick| sides.iter().flatten().copied().reduce(pick).unwrap_or(0.0));
        let reach = FURTHEST_RANGE * (high - low);
        let near = range
            .into_iter()
            .flatten()
            .filter(|end| (low - reach..=high + reach).contains(end));
        let [low, high] = near.fold([low, high], |[low, high], end| {
            [low.min(end), high.max(end)]
        });
        let ends = if low < high {
            [low, high]
        } else {
            [low - 0.5, high + 0.5]
        };
        let [reference, other] = sides.each_ref().map(|values| {
            let mut counts = vec![0; BINS];
            let bin = |value: f64| {
                (((value - ends[0]) / (ends[1] - ends[0]) * BINS as f64) as usize).min(BINS - 1)
            };
            values.iter().for_each(|&value| counts[bin(value)] += 1);
            counts
        });
        Histogram {
            ends,
            reference,
            other,
        }
    }

    /// From each stretch of the tensor, one pair by chance and the pair that differs most.
    fn scatter(&self) -> Vec<[f64; 2]> {
        let finite = Vec::from_iter(
            self.pairs()
                .filter(|(f, q)| (f - q).is_finite())
                .map(<[f64; 2]>::from),
        );
        if finite.len() <= 2 * SCATTERED {
            return finite;
        }
        let (mut random, error) = (fastrand::Rng::with_seed(0), |[f, q]: &[f64; 2]| {
            (f - q).abs()
        });
        let picks = finite
            .chunks(finite.len().div_ceil(SCATTERED))
            .flat_map(|stretch| {
                [
                    random.choice(stretch),
                    stretch.iter().max_by(|a, b| error(a).total_cmp(&error(b))),
                ]
            });
        picks.flatten().copied().collect()
    }

    fn channels(&self, axis: Option<usize>) -> Vec<Channel> {
        let mut sums = vec![[0.0; 2]; axis.map_or(1, |axis| self.shape[axis])];
        for (channel, pair) in self.along(axis).zip(self.places()) {
            let (f, q) = pair.unwrap_or_default();
            sums[channel] = [sums[channel][0] + f * f, sums[channel][1] + (f - q).powi(2)];
        }
        let count = (self.reference.len() / sums.len().max(1)) as f64;
        let all =
            Vec::from_iter(
                sums.iter()
                    .enumerate()
                    .map(|(index, &[signal, noise])| Channel {
                        index,
                        sqnr_db: Real(if noise == 0.0 {
                            f64::INFINITY
                        } else {
                            10.0 * (signal / noise).log10()
                        }),
                        rms_error: Real((noise / count).sqrt()),
                    }),
            );
        let merit = |channel: &Channel| Real(-channel.rms_error.0).nan_lowest();
        let neighbours = all.chunks(all.len().div_ceil(MAX_CHANNELS).max(1));
        neighbours
            .filter_map(|chosen| {
                chosen
                    .iter()
                    .min_by(|a, b| merit(a).total_cmp(&merit(b)))
                    .cloned()
            })
            .collect()
    }

    /// Of the last two axes that have a length, without the channels if there are more.
    fn heat(&self, channels: usize) -> HeatMap {
        let mut long = Vec::from_iter((0..self.shape.len()).filter(|&axis| self.shape[axis] > 1));
        if long.len() > 2 {
            long.retain(|&axis| axis != channels);
        }
        let (across, down) = (long.pop(), long.pop());
        let lengths = [down, across].map(|axis| axis.map_or(1, |axis| self.shape[axis]));
        let cells = [0, 1].map(|side| lengths[side].min(MAX_CELLS[side]));
        let cell = |side: usize, index: usize| {
            (index as u64 * cells[side] as u64 / lengths[side] as u64) as usize
        };
        let mut sums = vec![[0.0; 2]; cells[0] * cells[1]];
        for ((row, column), pair) in self.along(down).zip(self.along(across)).zip(self.places()) {
            let (f, q) = pair.unwrap_or_default();
            let sum = &mut sums[cell(0, row) * cells[1] + cell(1, column)];
            *sum = [sum[0] + (f - q).powi(2), sum[1] + 1.0];
        }
        let rms_error = sums
            .iter()
            .map(|[noise, count]| (noise / count).sqrt())
            .collect();
        HeatMap {
            axes: [down, across],
            cells,
            rms_error,
        }
    }

    fn levels(&self) -> usize {
        let mut values = Vec::from_iter(self.pairs().map(|(_, value)| value + 0.0));
        tiny_sort::stable::sort_by(&mut values, f64::total_cmp);
        values.dedup_by_key(|value| value.to_bits());
        values.len()
    }
}

impl Comparison {
    /// The layer's place, and its two sides.
    fn sides_at(&self, spot: &Spot) -> Result<(usize, [Tensor; 2])> {
        let missing = || {
            invalid!(
                "\"{}\" has no values to show in this comparison.",
                spot.tensor
            )
        };
        let layer = self
            .plan
            .layer_reports
            .iter()
            .position(|layer| layer.tensor == spot.tensor)
            .ok_or_else(missing)?;
        ensure!(
            spot.sample < self.samples(),
            "There are only {} samples.",
            self.samples()
        );
        let mut found = None;
        self.watch(spot.sample, &mut |own, against, sides| {
            found = ((own, against) == (layer, spot.comparison)).then(|| sides.map(Tensor::clone));
            if found.is_some() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        })?;
        Ok((layer, found.ok_or_else(missing)?))
    }

    pub fn inspect(&self, spot: &Spot) -> Result<Inspection> {
        let (layer, [reference, other]) = self.sides_at(spot)?;
        let (tap, described, shape) = (
            &self.plan.layers[layer],
            &self.plan.layer_reports[layer],
            reference.shape(),
        );
        ensure!(
            reference.count() == other.count(),
            "On this sample the two sides have the shapes {shape:?} and {:?}, so they cannot be lined up.",
            other.shape()
        );
        // The device's own error is measured in the quantized model's layout and units.
        let is_as_quantized = spot.comparison == Against::DeviceOwn;
        let graph = &self.models[usize::from(is_as_quantized)].graph;
        let usual = match graph.channel_places()[tap.values[usize::from(is_as_quantized)]] {
            Some(Channels::First) if shape.len() > 1 => 1,
            _ => shape.len().saturating_sub(1),
        };
        let axis = spot
            .axis
            .filter(|&axis| axis < shape.len())
            .unwrap_or(usual);
        let range = described
            .quantizers
            .iter()
            .rev()
            .find_map(|quantizer| quantizer.range);
        let range = range.map(|range| range.map(|end| end.0)).filter(|range| {
            range.iter().all(|end| end.is_finite()) && (is_as_quantized || !described.rescaled)
        });
        let values = Values {
            shape,
            reference: reference.to_vec()?,
            other: other.to_vec()?,
            mask: tap.scoring.mask(&reference)?,
        };
        let unmasked = values.pairs().count();
        let clipped = |[low, high]: [f64; 2]| {
            let outside = values
                .pairs()
                .filter(|&(value, _)| value < low || value > high);
            outside.count() as f64 / unmasked.max(1) as f64
        };
        Ok(Inspection {
            sample: self.dataset.label(spot.sample),
            shape: shape.to_vec(),
            metrics: Score::of(&reference, &other, tap.scoring)?
                .metrics(tap.scoring)
                .judged()
                .clone(),
            range,
            clipped: range.filter(|_| tap.scoring.is_numbers()).map(clipped),
            masked: reference.count() - unmasked,
            levels: values.levels(),
            histogram: values.histogram(range),
            scatter: values.scatter(),
            axis,
            channels: values.channels((axis < shape.len()).then_some(axis)),
            heat: values.heat(axis),
        })
    }

    /// The reference and the other side, each as an `.npy`.
    pub fn export_sides(&self, spot: &Spot) -> Result<[Vec<u8>; 2]> {
        let (_, [reference, other]) = self.sides_at(spot)?;
        Ok([npy_bytes(&reference.real()?)?, npy_bytes(&other.real()?)?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_shows_in_its_channel_and_its_place() {
        let reference = vec![2.0; 24];
        let mut other = reference.clone();
        // Channel 1, row 2, column 3.
        other[23] = 8.0;
        let values = Values {
            shape: &[1, 2, 3, 4],
            reference,
            other,
            mask: None,
        };
        let channels = values.channels(Some(1));
        assert_eq!(
            (channels[0].sqnr_db.0, channels[0].rms_error.0),
            (f64::INFINITY, 0.0)
        );
        assert_eq!(
            (channels[1].sqnr_db.0, channels[1].rms_error.0),
            (10.0 * (48.0f64 / 36.0).log10(), 3f64.sqrt())
        );
        let heat = values.heat(1);
        assert_eq!((heat.axes, heat.cells), ([Some(2), Some(3)], [3, 4]));
        assert_eq!(heat.rms_error, [vec![0.0; 11], vec![18f64.sqrt()]].concat());
        let histogram = values.histogram(Some([0.0, 4.0]));
        assert_eq!(
            (
                histogram.ends,
                histogram.reference[24],
                histogram.other[24],
                histogram.other[95]
            ),
            ([0.0, 8.0], 24, 23, 1)
        );
        assert_eq!(values.levels(), 2);
    }

    #[test]
    fn masked_values_and_a_range_that_reaches_them_are_off_the_plots() {
        let masked = f64::from(f32::MIN);
        let values = Values {
            shape: &[3],
            reference: vec![-2.0, 3.0, masked],
            other: vec![0.0, 0.0, masked / 2.0],
            mask: Mask::find(&[-2.0, 3.0, f32::MIN], 1e9),
        };
        assert_eq!(values.histogram(Some([masked, 4.0])).ends, [-2.0, 4.0]);
        assert_eq!(values.scatter(), [[-2.0, 0.0], [3.0, 0.0]]);
        assert_eq!(values.heat(0).rms_error, [2.0, 3.0, 0.0]);
    }

    #[test]
    fn a_lone_outlier_survives_thinning() {
        let mut other = vec![1.0; 100_000];
        other[54_321] = 9.0;
        let values = Values {
            shape: &[100_000],
            reference: vec![1.0; 100_000],
            other,
            mask: None,
        };
        assert!(values.scatter().contains(&[1.0, 9.0]));
        assert!(
            values
                .channels(Some(0))
                .iter()
                .any(|channel| channel.index == 54_321)
        );
    }

    #[test]
    fn scalars_and_empty_tensors_can_be_described() {
        for (shape, count) in [(&[][..], 1), (&[3, 0], 0)] {
            let values = Values {
                shape,
                reference: vec![f64::NAN; count],
                other: vec![1.0; count],
                mask: None,
            };
            assert_eq!(values.histogram(None).other.iter().sum::<usize>(), count);
            assert_eq!(values.channels(shape.len().checked_sub(1)).len(), count);
            assert!(values.heat(0).rms_error.iter().all(|error| error.is_nan()));
        }
    }
}
