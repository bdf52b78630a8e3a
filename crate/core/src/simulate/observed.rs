//! What a quantizer was given by the float model: the evidence for findings.

use super::Change;
use crate::align::Quantizer;
use crate::error::Result;
use crate::grids::Range;
use crate::tensor::{DType, Tensor, shape};
use quantscope_kernels::{lowest_above, moments};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    /// Sums of squares. For a stored tensor they are of its node's result, and are all that is known.
    pub energy: f64,
    pub error: f64,
    pub count: f64,
    /// Of the finite values.
    pub range: Range,
    /// Values outside of a static grid.
    pub clipped: f64,
    /// The lowest value above a quarter of a static grid's lowest: where the rest begins, if that is a mask's.
    pub bulk_low: f32,
    /// For the axes that may hold channels: each channel's range.
    pub channels: Vec<(usize, Vec<Range>)>,
    /// For the result of a Concat: each part's range.
    pub parts: Vec<Range>,
}

fn finite_range(values: &[f32]) -> Range {
    let range = Range::of(values);
    if range.magnitude().is_finite() {
        return range;
    }
    Range::of(&Vec::from_iter(values.iter().copied().filter(|value| value.is_finite())))
}

fn channel_ranges(values: &[f32], shape: &[usize], axis: usize) -> Vec<Range> {
    let (_, length, inner) = shape::around(shape, axis);
    if inner > 1 {
        let mut ranges = vec![Range::default(); length];
        for (index, run) in values.chunks(inner).enumerate() {
            ranges[index % length] = ranges[index % length].union(finite_range(run));
        }
        return ranges;
    }
    let mut ranges = Range::of_columns(values, length);
    for (column, range) in ranges.iter_mut().enumerate().filter(|(_, range)| !range.magnitude().is_finite()) {
        *range = finite_range(&Vec::from_iter(values[column..].iter().step_by(length).copied()));
    }
    ranges
}

impl Seen {
    pub(super) fn of_result(values: &[f32], errors: &[f32]) -> Seen {
        let sums = moments(values, errors);
        Seen {
            energy: sums.reference_energy,
            error: sums.other_energy,
            count: values.len() as f64,
            ..Seen::default()
        }
    }

    pub(super) fn of(
        change: &Change,
        original: &Tensor,
        errors: &[f32],
        parts: &[Option<Tensor>],
    ) -> Result<Seen> {
        let original = original.clone().cast(DType::F32)?;
        let mut seen = Seen::of_result(original.values()?, errors);
        let Change::Round(quantizer, factor) = change else { return Ok(seen) };
        let scaled = change.scaled(original)?;
        let (values, shape) = (scaled.values::<f32>()?, scaled.shape());
        seen.range = finite_range(values);
        if let Quantizer::Static(grid) = quantizer {
            let (held, margin) = (Range::of_grid(grid), grid.scales[0] / 2.0);
            let (low, high) = (held.low - margin, held.high + margin);
            if seen.range.low < low || seen.range.high > high {
                seen.clipped = values.iter().filter(|&&value| value < low || value > high).count() as f64;
            }
            seen.bulk_low = lowest_above(values, held.low / 4.0);
        }
        if !matches!(quantizer, Quantizer::Cast(_)) && !values.is_empty() {
            let axes =
                (1..shape.len()).filter(|&axis| (axis == 1 || axis + 1 == shape.len()) && shape[axis] > 1);
            seen.channels = axes.map(|axis| (axis, channel_ranges(values, shape, axis))).collect();
        }
        for part in parts.iter().flatten().filter(|_| factor.is_none()) {
            seen.parts.push(finite_range(part.clone().cast(DType::F32)?.values()?));
        }
        Ok(seen)
    }

    pub fn merge(&mut self, mut other: Seen) {
        let unite = |own: &mut [Range], other: &[Range]| {
            own.iter_mut().zip(other).for_each(|(own, &other)| *own = own.union(other))
        };
        if self.count == 0.0 {
            (self.channels, self.parts) = (other.channels.clone(), other.parts.clone());
        }
        // An axis whose length changes holds positions, and not channels.
        self.channels.retain_mut(|(axis, own)| {
            let same = other
                .channels
                .iter_mut()
                .find(|(theirs, ranges)| theirs == axis && ranges.len() == own.len());
            same.map(|(_, ranges)| unite(own, ranges)).is_some()
        });
        unite(&mut self.parts, &other.parts);
        self.energy += other.energy;
        self.error += other.error;
        self.count += other.count;
        self.clipped += other.clipped;
        self.range = self.range.union(other.range);
        self.bulk_low = self.bulk_low.min(other.bulk_low);
    }
}
