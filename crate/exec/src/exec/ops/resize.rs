//! Resizing, one axis at a time: every filter here is separable.

use super::index::take_along;
use crate::error::Result;
use crate::graph::{Aspect, Coordinates, Filter, NearestRounding, Resize};
use crate::tensor::{DType, Tensor, shape};

/// The weight of an entry at this distance.
pub fn filter_weight(filter: Filter, distance: f64) -> f64 {
    match (filter, distance.abs()) {
        (Filter::Cubic { sharpness: a }, x) if x <= 1.0 => {
            ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0
        }
        (Filter::Cubic { sharpness: a }, x) if x < 2.0 => a * (((x - 5.0) * x + 8.0) * x - 4.0),
        (_, x) => (1.0 - x).max(0.0),
    }
}

pub struct Stretch<'a> {
    options: &'a Resize,
    axis: usize,
    input: usize,
    output: usize,
    scale: f32,
    /// The output's size before it was rounded to a whole number.
    exact_output: f32,
    region: (f32, f32),
}

impl Stretch<'_> {
    /// In `f32`, as runtimes compute it, since nearest-neighbour ties depend on that.
    fn source(&self, index: usize) -> Option<f32> {
        let (at, input, scale) = (index as f32, self.input as f32, self.scale);
        let half_pixel = (at + 0.5) / scale - 0.5;
        Some(match self.options.coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if self.output == 1 => 0.0,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => half_pixel,
            Coordinates::HalfPixelSymmetric => {
                input / 2.0 * (1.0 - self.output as f32 / self.exact_output) + half_pixel
            }
            Coordinates::HalfPixelUnshifted => (at + 0.5) / scale,
            Coordinates::AlignCorners => at * (input - 1.0) / (self.exact_output - 1.0),
            Coordinates::Asymmetric => at / scale,
            Coordinates::CropAndResize => {
                let (start, end) = self.region;
                let share = if self.output > 1 {
                    at / (self.exact_output - 1.0)
                } else {
                    0.5
                };
                let source = (start + share * (end - start)) * (input - 1.0);
                return (0.0..=input - 1.0).contains(&source).then_some(source);
            }
        })
    }

    fn inside(&self, index: i64) -> usize {
        index.clamp(0, self.input as i64 - 1) as usize
    }

    fn nearest(&self, index: usize) -> Option<usize> {
        let source = self.source(index)?;
        Some(self.inside(match self.options.rounding {
            NearestRounding::HalfDown => (source - 0.5).ceil(),
            NearestRounding::HalfUp => (source + 0.5).floor(),
            NearestRounding::ByScale if self.scale < 1.0 => source.ceil(),
            NearestRounding::Floor | NearestRounding::ByScale => source.floor(),
            NearestRounding::Ceil => source.ceil(),
        } as i64))
    }

    fn weights(&self, index: usize) -> Option<Vec<(usize, f32)>> {
        let Resize {
            filter,
            antialias,
            exclude_outside,
            ..
        } = *self.options;
        let source = f64::from(self.source(index)?);
        let squeeze = if antialias {
            f64::from(self.scale).min(1.0)
        } else {
            1.0
        };
        let reach = if filter == Filter::Linear { 1.0 } else { 2.0 } / squeeze;
        let weights: Vec<(i64, f64)> = ((source - reach).floor() as i64
            ..=(source + reach).ceil() as i64)
            .filter(|&at| !exclude_outside || self.inside(at) as i64 == at)
            .map(|at| (at, filter_weight(filter, (at as f64 - source) * squeeze)))
            .filter(|&(_, weight)| weight != 0.0)
            .collect();
        let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
        Some(
            weights
                .into_iter()
                .map(|(at, weight)| (self.inside(at), (weight / total) as f32))
                .collect(),
        )
    }

    /// Hands each result's gradient back to the entries that it was made from.
    pub fn pull(&self, gradient: &Tensor) -> Result<Tensor> {
        let (mut sizes, inner) = (
            gradient.shape().to_vec(),
            shape::around(gradient.shape(), self.axis).2,
        );
        sizes[self.axis] = self.input;
        let mut sums = shape::filled(&sizes, 0f32)?;
        let weights = Vec::from_iter((0..self.output).map(|index| match self.options.filter {
            Filter::Nearest => self.nearest(index).map(|at| vec![(at, 1.0)]),
            _ => self.weights(index),
        }));
        for (index, row) in gradient.values::<f32>()?.chunks(inner.max(1)).enumerate() {
            for &(at, weight) in weights[index % self.output].iter().flatten() {
                let target = &mut sums[(index / self.output * self.input + at) * inner..];
                target
                    .iter_mut()
                    .zip(row)
                    .for_each(|(sum, value)| *sum += weight * value);
            }
        }
        Tensor::new(DType::F32, &sizes, sums)
    }

    fn apply(&self, input: &Tensor) -> Result<Tensor> {
        let (axis, outside) = (self.axis, self.options.outside_value);
        if self.options.filter == Filter::Nearest {
            let fill = Tensor::scalar(DType::F32, outside.into());
            return take_along(
                input,
                axis,
                self.output,
                &|index| self.nearest(index),
                &fill,
            );
        }
        supported!(
            input.dtype().is_float(),
            "interpolating {} is not supported: runtimes round it differently",
            input.dtype()
        );
        let (mut sizes, inner) = (input.shape().to_vec(), shape::around(input.shape(), axis).2);
        sizes[axis] = self.output;
        let (mut out, values) = (shape::filled(&sizes, 0f32)?, input.values::<f32>()?);
        let weights: Vec<_> = (0..self.output).map(|index| self.weights(index)).collect();
        for (index, row) in out.chunks_mut(inner.max(1)).enumerate() {
            let Some(weights) = &weights[index % self.output] else {
                row.fill(outside);
                continue;
            };
            for &(at, weight) in weights {
                let source = &values[(index / self.output * self.input + at) * inner..];
                row.iter_mut()
                    .zip(source)
                    .for_each(|(sum, value)| *sum += weight * value);
            }
        }
        Tensor::new(input.dtype(), &sizes, out)
    }
}

pub fn resize(
    options: &Resize,
    input: Tensor,
    region: Option<Tensor>,
    scales: Option<Tensor>,
    sizes: Option<Vec<i64>>,
) -> Result<Tensor> {
    stretches(options, input.shape(), region, scales, sizes)?
        .iter()
        .try_fold(input, |input, stretch| stretch.apply(&input))
}

pub fn stretches<'a>(
    options: &'a Resize,
    input: &[usize],
    region: Option<Tensor>,
    scales: Option<Tensor>,
    sizes: Option<Vec<i64>>,
) -> Result<Vec<Stretch<'a>>> {
    let axes = options.axes.as_ref().map_or_else(
        || Ok((0..input.len()).collect()),
        |axes| shape::axes(axes, input.len()),
    )?;
    let floats = |tensor: Option<Tensor>| tensor.map_or(Ok(Vec::new()), Tensor::into_vec::<f32>);
    let (region, mut scales, sizes) = (
        floats(region)?,
        floats(scales)?,
        shape::sizes(&sizes.unwrap_or_default())?,
    );
    ensure!(
        scales.is_empty() != sizes.is_empty() && scales.len() + sizes.len() == axes.len(),
        "it needs either scales or sizes, for {} axes",
        axes.len()
    );
    ensure!(
        scales.iter().all(|&scale| scale > 0.0),
        "its scales must be positive"
    );
    let crops = options.coordinates == Coordinates::CropAndResize;
    ensure!(
        !crops || region.len() == 2 * axes.len(),
        "its region does not fit {} axes",
        axes.len()
    );
    if !sizes.is_empty() {
        scales = sizes
            .iter()
            .zip(&axes)
            .map(|(&size, &axis)| size as f32 / input[axis] as f32)
            .collect();
        if options.aspect != Aspect::Stretch {
            let common = scales
                .iter()
                .copied()
                .reduce(if options.aspect == Aspect::NotLarger {
                    f32::min
                } else {
                    f32::max
                });
            scales.fill(common.unwrap_or(1.0));
        }
    }
    let mut stretches = Vec::new();
    for (i, &axis) in axes.iter().enumerate().rev() {
        let (length, scale) = (input[axis], scales[i]);
        let scaled = length as f32 * scale;
        let (output, exact_output) = match sizes.get(i) {
            Some(&size) if options.aspect == Aspect::Stretch => (size, size as f32),
            Some(_) => (shape::size(scaled.round() as i64)?, scaled),
            None => (shape::size(scaled as i64)?, scaled),
        };
        ensure!(length > 0 || output == 0, "an empty axis cannot be resized");
        if crops || scale != 1.0 {
            let widening = if options.antialias { 1.0 / scale } else { 1.0 };
            shape::check_places(&[output, widening.ceil().max(1.0) as usize])?;
            let region = if crops {
                (region[i], region[axes.len() + i])
            } else {
                (0.0, 1.0)
            };
            stretches.push(Stretch {
                options,
                axis,
                input: length,
                output,
                scale,
                exact_output,
                region,
            });
        }
    }
    Ok(stretches)
}
