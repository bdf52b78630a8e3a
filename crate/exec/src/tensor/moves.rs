//! Copies of a tensor through a strided view: transposing, slicing and broadcasting.

use super::shape::{self, allocate};
use super::{Granularity, QuantParams, Tensor, Walk};
use crate::error::Result;
use std::ops::Range;

fn copy_view<T: Copy>(
    values: &[T],
    start: usize,
    shape: &[usize],
    strides: &[isize],
) -> Result<Vec<T>> {
    let mut out = allocate(shape::count(shape)?)?;
    let walk = Walk::new(shape, [strides]);
    let (run, [step]) = (walk.run, walk.steps);
    if let Some(((columns, [1]), matrices)) = walk.split_rows().filter(|_| step > 1) {
        matrices.for_each([start], &mut |[at]| {
            quantscope_kernels::transpose(&values[at..], [run, columns], step as usize, &mut out)
        });
        return Ok(out);
    }
    walk.for_each([start], &mut |[at]| match step {
        0 => out.extend(std::iter::repeat_n(values[at], run)),
        1 => out.extend_from_slice(&values[at..at + run]),
        _ => out.extend((0..run as isize).map(|i| values[at.wrapping_add_signed(i * step)])),
    });
    Ok(out)
}

impl Tensor {
    /// Some rows of a tensor that has several scales, still as codes. Blocks are kept whole, so this also returns the first row.
    fn coded_rows(&self, params: &QuantParams, rows: Range<usize>) -> Result<(Tensor, usize)> {
        let (length, group) = (
            self.shape()[0],
            if let Granularity::Block { axis: 0, size } = params.granularity {
                size
            } else {
                1
            },
        );
        let groups = rows.start / group..rows.end.div_ceil(group);
        let rows = groups.start * group..length.min(groups.end * group);
        let own = match params.granularity {
            Granularity::Channel { axis: 1.. } | Granularity::Tensor => 0..params.scales.len(),
            _ => {
                let each = params.scales.len() / length.div_ceil(group);
                groups.start * each..groups.end * each
            }
        };
        let (width, shape) = (
            self.count() / length,
            [&[rows.len()], &self.shape()[1..]].concat(),
        );
        let codes = with_values!(self, |codes| self.like(
            &shape,
            copy_view(codes, rows.start * width, &[rows.len() * width], &[1])?
        ))?;
        let params = QuantParams {
            scales: params.scales[own.clone()].into(),
            zeros: params.zeros[own].into(),
            ..*params
        };
        Ok((codes.with_params(params, self.dtype), rows.start))
    }

    /// The view must stay inside the tensor. Of a weight with several scales, only the rows in view are decoded.
    pub fn view(&self, mut start: usize, shape: &[usize], strides: &[isize]) -> Result<Tensor> {
        let mut source = self.clone();
        if start == 0
            && shape == self.shape()
            && shape::strides(shape)
                .into_iter()
                .map(|stride| stride as isize)
                .eq(strides.iter().copied())
        {
            return source.movable();
        }
        if let Some(params) = self
            .params()
            .filter(|params| params.granularity != Granularity::Tensor && !shape.contains(&0))
        {
            let reaches = || {
                shape
                    .iter()
                    .zip(strides)
                    .map(|(&size, &stride)| (size as isize - 1) * stride)
            };
            let [first, last] = [isize::min, isize::max]
                .map(|end| start.wrapping_add_signed(reaches().map(|reach| end(reach, 0)).sum()));
            let width = self.count() / self.shape()[0];
            if last - first < self.count() / 2 {
                let row;
                (source, row) = self.coded_rows(params, first / width..last / width + 1)?;
                start -= row * width;
            }
        }
        let source = source.movable()?;
        with_values!(source, |values| source
            .like(shape, copy_view(values, start, shape, strides)?))
    }

    /// `order` must be a permutation of the axes.
    pub fn transpose(&self, order: &[usize]) -> Result<Tensor> {
        if order.is_sorted() {
            return Ok(self.clone());
        }
        let own = shape::strides(self.shape());
        let shape: Vec<usize> = order.iter().map(|&axis| self.shape()[axis]).collect();
        let strides: Vec<isize> = order.iter().map(|&axis| own[axis] as isize).collect();
        // Weights with several scales keep their codes: for exact multiplication, and to stay small.
        let Some(params) = self.params() else {
            return self.view(0, &shape, &strides);
        };
        let moved = |axis: usize| order.iter().position(|&from| from == axis).unwrap_or(axis);
        let params = match params.granularity {
            Granularity::Tensor => return self.view(0, &shape, &strides),
            Granularity::Channel { axis } => QuantParams {
                granularity: Granularity::Channel { axis: moved(axis) },
                ..params.clone()
            },
            Granularity::Block { axis, size } => {
                let granularity = Granularity::Block {
                    axis: moved(axis),
                    size,
                };
                let own = shape::strides(&params.granularity.scale_shape(self.shape()));
                let (sizes, steps) = (
                    granularity.scale_shape(&shape),
                    Vec::from_iter(order.iter().map(|&axis| own[axis] as isize)),
                );
                QuantParams {
                    granularity,
                    scales: copy_view(&params.scales, 0, &sizes, &steps)?,
                    zeros: copy_view(&params.zeros, 0, &sizes, &steps)?,
                    ..*params
                }
            }
        };
        let codes = with_values!(self, |codes| self
            .like(&shape, copy_view(codes, 0, &shape, &strides)?))?;
        Ok(codes.with_params(params, self.dtype))
    }

    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Tensor> {
        if self.shape() == shape {
            return Ok(self.clone());
        }
        ensure!(
            shape::broadcast(self.shape(), shape)? == shape,
            "shape {:?} cannot be broadcast to {shape:?}",
            self.shape()
        );
        self.view(
            0,
            shape,
            &shape::broadcast_strides(self.shape(), shape.len()),
        )
    }

    /// `length` entries along an axis, from `start`. They must exist.
    pub fn narrow(&self, axis: usize, start: usize, length: usize) -> Result<Tensor> {
        let strides: Vec<isize> = shape::strides(self.shape())
            .into_iter()
            .map(|stride| stride as isize)
            .collect();
        let mut shape = self.shape().to_vec();
        shape[axis] = length;
        self.view(start * strides[axis] as usize, &shape, &strides)
    }

    pub fn concat(parts: &[Tensor], axis: i64) -> Result<Tensor> {
        let parts = parts
            .iter()
            .map(|part| part.clone().real())
            .collect::<Result<Vec<_>>>()?;
        // Exporters write an empty part as shape [0], whatever the rank of the others.
        let parts: Vec<&Tensor> = match parts.iter().any(|part| part.rank() > 1) {
            true => parts.iter().filter(|part| part.shape() != [0]).collect(),
            false => parts.iter().collect(),
        };
        let first = *parts
            .first()
            .ok_or_else(|| invalid!("there is nothing to join"))?;
        let axis = shape::axis(axis, first.rank())?;
        let mut shape = first.shape().to_vec();
        shape[axis] = 0;
        for part in &parts {
            let fits = part.rank() == shape.len()
                && (0..shape.len()).all(|i| i == axis || part.shape()[i] == shape[i]);
            ensure!(
                fits,
                "shapes {:?} and {:?} cannot be joined along axis {axis}",
                first.shape(),
                part.shape()
            );
            ensure!(
                part.dtype == first.dtype,
                "{} cannot be joined with {}",
                first.dtype,
                part.dtype
            );
            shape[axis] = shape[axis].saturating_add(part.shape()[axis]);
        }
        let count = shape::count(&shape)?;
        let (outer, _, inner) = shape::around(&shape, axis);
        // Empty parts may have any number of rows.
        let filled = Vec::from_iter(parts.iter().filter(|part| part.count() > 0));
        with_element!(first.dtype, |T| {
            let mut out: Vec<T> = allocate(count)?;
            for row in 0..outer {
                for part in &filled {
                    let length = part.shape()[axis] * inner;
                    out.extend_from_slice(&part.values()?[row * length..][..length]);
                }
            }
            Tensor::new(first.dtype, &shape, out)
        })
    }

    /// Joins tensors of one shape along a new first axis.
    pub fn stack(rows: &[Tensor]) -> Result<Tensor> {
        let rows = rows
            .iter()
            .map(|row| row.clone().reshape(&[&[1], row.shape()].concat()));
        Tensor::concat(&rows.collect::<Result<Vec<_>>>()?, 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::DType;

    #[test]
    fn moving_codes_gives_what_moving_their_values_does() -> Result<()> {
        let granularities = [0, 1, 2].map(|axis| {
            [
                Granularity::Channel { axis },
                Granularity::Block { axis, size: 2 },
            ]
        });
        for granularity in granularities.into_iter().flatten() {
            let (shape, count) = (
                [9, 3, 5],
                shape::count(&granularity.scale_shape(&[9, 3, 5]))? as i32,
            );
            let params = QuantParams {
                code: DType::U8,
                granularity,
                scales: (1..=count).map(|scale| scale as f32).collect(),
                zeros: (0..count).collect(),
                ties_away: false,
            };
            let codes = Tensor::new(DType::U8, &shape, (100..235u8).collect())?
                .with_params(params.clone(), DType::F32);
            let mut values = vec![0.0; 135];
            params.for_each_run(&shape, |run, scale| {
                run.for_each(|at| {
                    values[at] = (100.0 + at as f32 - scale as f32) * (scale + 1) as f32
                })
            });
            let real = Tensor::new(DType::F32, &shape, values)?;
            assert_eq!(
                codes.transpose(&[2, 0, 1])?.real()?,
                real.transpose(&[2, 0, 1])?
            );
            assert_eq!(
                codes.view(130, &[2, 4], &[-15, 1])?,
                real.view(130, &[2, 4], &[-15, 1])?
            );
            assert_eq!(codes.narrow(0, 3, 2)?, real.narrow(0, 3, 2)?);
        }
        Ok(())
    }
}
