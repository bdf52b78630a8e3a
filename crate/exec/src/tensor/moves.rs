//! Copies of a tensor through a strided view: transposing, slicing and broadcasting.

use super::shape::{self, allocate};
use super::{Granularity, QuantParams, Tensor, Walk};
use crate::error::Result;

fn copy_view<T: Copy>(
    values: &[T],
    start: usize,
    shape: &[usize],
    strides: &[isize],
) -> Result<Vec<T>> {
    let mut out = allocate(shape::count(shape)?)?;
    let walk = Walk::new(shape, [strides]);
    let (run, [step]) = (walk.run, walk.steps);
    walk.for_each([start], &mut |[at]| match step {
        0 => out.extend(std::iter::repeat_n(values[at], run)),
        1 => out.extend_from_slice(&values[at..at + run]),
        _ => out.extend((0..run as isize).map(|i| values[at.wrapping_add_signed(i * step)])),
    });
    Ok(out)
}

impl Tensor {
    /// The view must stay inside the tensor.
    pub fn view(&self, start: usize, shape: &[usize], strides: &[isize]) -> Result<Tensor> {
        let source = self.clone().movable()?;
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
        // Per-channel weights keep their codes, and so their exact multiplication.
        if let Some(
            params @ &QuantParams {
                granularity: Granularity::Channel { axis },
                ..
            },
        ) = self.params()
        {
            let axis = order.iter().position(|&from| from == axis).unwrap_or(axis);
            let codes = with_values!(self, |codes| self
                .like(&shape, copy_view(codes, 0, &shape, &strides)?))?;
            return Ok(codes.with_params(
                QuantParams {
                    granularity: Granularity::Channel { axis },
                    ..params.clone()
                },
                self.dtype,
            ));
        }
        self.view(0, &shape, &strides)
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
