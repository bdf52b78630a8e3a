//! Matrix multiplication: exact on the codes of two 8-bit tensors, and in floats otherwise.

use super::elementwise::ensure_alike;
use super::winograd::Ring;
use crate::error::Result;
use crate::exec::work;
use crate::tensor::shape::{self, allocate};
use crate::tensor::{DType, Element, Forms, Granularity, Storage, Tensor, slice_of};
use quantscope_kernels::{self as kernels, Operand, Packed, Right, Rows, extend_zipped, wide};
use std::borrow::Cow;

/// The most products of two 8-bit codes that always fit an `i32`.
const EXACT_DEPTH: usize = i32::MAX as usize / (255 * 255);

/// A large quantized weight is decoded so many values at a time.
const SLAB: usize = 1 << 21;

/// What the multiply kernels take: floats, or codes less their zero point.
pub trait Factor: Ring + Operand {
    type Sum: Element + Ring;
    /// Appends `a × b + bias`, where `a` has one row per bias.
    fn multiply(a: &[Self], bias: &[Self::Sum], b: Right<Self>, out: &mut Vec<Self::Sum>);
}

impl Factor for f32 {
    type Sum = f32;
    fn multiply(a: &[f32], bias: &[f32], b: Right<f32>, out: &mut Vec<f32>) {
        kernels::matmul_f32(a, bias, b, out);
    }
}

impl Factor for i16 {
    type Sum = i32;
    fn multiply(a: &[i16], bias: &[i32], b: Right<i16>, out: &mut Vec<i32>) {
        let depth = b.depth();
        if depth.is_multiple_of(2) {
            return kernels::matmul_i16(a, bias, b, out);
        }
        let mut even = vec![0; bias.len() * (depth + 1)];
        even.chunks_mut(depth + 1)
            .zip(a.chunks(depth))
            .for_each(|(even, row)| even[..depth].copy_from_slice(row));
        kernels::matmul_i16(&even, bias, b, out);
    }
}

/// The scales of an 8-bit quantized tensor, if it has one in all, or one per entry of `channel_axis`.
/// Only then can they be applied after summing `depth` products.
pub fn scales_after_sum(
    tensor: &Tensor,
    channel_axis: Option<usize>,
    depth: usize,
) -> Option<&[f32]> {
    let params = tensor.params().filter(|params| {
        params.code.bits() <= 8 && !params.code.is_float() && tensor.dtype() == DType::F32
    })?;
    let separable = params.granularity == Granularity::Tensor
        || channel_axis.is_some_and(|axis| params.granularity == Granularity::Channel { axis });
    (separable && depth <= EXACT_DEPTH).then_some(&params.scales)
}

struct Problem {
    /// Which matrix of each side every matrix of the result is made from.
    pairs: Vec<(usize, usize)>,
    rows: usize,
    depth: usize,
    columns: usize,
    transpose_b: bool,
    shape: Vec<usize>,
}

impl Problem {
    fn new(a: &[usize], b: &[usize], transpose_b: bool) -> Result<Problem> {
        let mismatch = || invalid!("shapes {a:?} and {b:?} cannot be multiplied");
        let (a_batch, rows, depth) = match a {
            [] => return Err(mismatch()),
            [depth] => (&a[..0], None, *depth),
            [batch @ .., rows, depth] => (batch, Some(*rows), *depth),
        };
        let (b_batch, b_depth, columns) = match b {
            [] => return Err(mismatch()),
            [depth] => (&b[..0], *depth, None),
            [batch @ .., columns, depth] if transpose_b => (batch, *depth, Some(*columns)),
            [batch @ .., depth, columns] => (batch, *depth, Some(*columns)),
        };
        if depth != b_depth {
            return Err(mismatch());
        }
        let batch = shape::broadcast(a_batch, b_batch)?;
        let shape: Vec<usize> = batch.iter().copied().chain(rows).chain(columns).collect();
        work::spend(&[shape::count(&shape)?, depth])?;
        let (mut rows, columns) = (rows.unwrap_or(1), columns.unwrap_or(1));
        let mut pairs = Vec::new();
        if b_batch.iter().all(|&size| size == 1) {
            rows *= batch.iter().product::<usize>();
            pairs.push((0, 0));
        } else {
            shape::check_places(&batch)?;
            let strides =
                [a_batch, b_batch].map(|sizes| shape::broadcast_strides(sizes, batch.len()));
            shape::for_each_index(&batch, |index| {
                let offset = |side: usize| {
                    index
                        .iter()
                        .zip(&strides[side])
                        .map(|(&i, &s)| i * s as usize)
                        .sum()
                };
                pairs.push((offset(0), offset(1)));
            });
        }
        Ok(Problem {
            pairs,
            rows,
            depth,
            columns,
            transpose_b,
            shape,
        })
    }

    fn matrices<'a, A, B>(
        &'a self,
        a: &'a [A],
        b: &'a [B],
    ) -> impl Iterator<Item = (&'a [A], &'a [B])> {
        let (left, right) = (self.rows * self.depth, self.depth * self.columns);
        self.pairs
            .iter()
            .map(move |&(i, j)| (&a[i * left..][..left], &b[j * right..][..right]))
    }

    /// The steps through `b` along the depth and along the columns.
    fn b_steps(&self) -> (usize, usize) {
        if self.transpose_b {
            (1, self.depth)
        } else {
            (self.columns, 1)
        }
    }

    /// `b` is called only if there is no packed copy of it.
    fn solve<'b, T: Factor + 'b>(
        &self,
        a: &[T],
        b: impl Fn() -> Result<Cow<'b, [T]>>,
        forms: Option<&Forms<T>>,
    ) -> Result<Vec<T::Sum>> {
        let Problem {
            rows,
            depth,
            columns,
            ..
        } = *self;
        let mut out = allocate(self.shape.iter().product())?;
        let no_bias = shape::filled(&[rows.max(columns)], T::Sum::default())?;
        let (depth_step, step) = self.b_steps();
        let mut starts = allocate(depth)?;
        starts.extend((0..depth).map(|k| k * depth_step));
        let pack = || {
            Packed::new(
                Rows {
                    data: &b()?,
                    starts: &starts,
                    step,
                    columns,
                },
                allocate,
            )
        };
        let kept = forms
            .filter(|_| self.pairs.len() == 1)
            .map(|packings| &packings.panels[usize::from(self.transpose_b)]);
        if let Some(packed) = kept.and_then(|kept| kept.note_use(&pack)) {
            T::multiply(a, &no_bias[..rows], Right::Packed(packed), &mut out);
            return Ok(out);
        }
        for (a, b) in self.matrices(a, &b()?) {
            let right = |data, columns| {
                Right::Rows(Rows {
                    data,
                    starts: &starts,
                    step,
                    columns,
                })
            };
            if self.transpose_b && rows < columns {
                // Only the right side is packed, so the smaller one goes there.
                let mut flipped = allocate(rows * columns)?;
                T::multiply(b, &no_bias, right(a, rows), &mut flipped);
                kernels::transpose(&flipped, [columns, rows], rows, &mut out);
            } else {
                T::multiply(a, &no_bias[..rows], right(b, columns), &mut out);
            }
        }
        Ok(out)
    }

    /// The sums of products of codes, less their zero points.
    fn sum_codes(&self, a: &Tensor, b: &Tensor) -> Result<Vec<i32>> {
        let (a, packings) = (a.centred_codes()?, b.packings());
        let last_axis = b.rank().checked_sub(1).filter(|&axis| axis > 0);
        let by_column = b.params().filter(|params| match params.granularity {
            Granularity::Channel { axis } => Some(axis) == last_axis,
            other => other == Granularity::Tensor,
        });
        let is_read_once = self.rows == 1 && !self.transpose_b && packings.is_none();
        match (by_column.filter(|_| is_read_once), b.storage()) {
            (Some(params), Storage::I8(codes)) => self.sum_rows(&a, slice_of(codes), &params.zeros),
            (Some(params), Storage::U8(codes)) => self.sum_rows(&a, slice_of(codes), &params.zeros),
            _ => self.solve(
                &a,
                || b.centred_codes().map(Cow::Owned),
                packings.map(|packings| &packings.codes),
            ),
        }
    }

    fn sum_rows<B: Copy + Into<i16>>(&self, a: &[i16], b: &[B], zeros: &[i32]) -> Result<Vec<i32>> {
        let (mut out, mut by_column) = (
            allocate(self.shape.iter().product())?,
            allocate(self.columns)?,
        );
        by_column.extend(zeros.iter().cycle().take(self.columns));
        self.matrices(a, b)
            .for_each(|(a, b)| kernels::row_times_codes(a, b, &by_column, &mut out));
        Ok(out)
    }

    /// For the types that have no kernel.
    fn solve_plainly<T: Element>(
        &self,
        a: &Tensor,
        b: &Tensor,
        mul_add: fn(T, T, T) -> T,
    ) -> Result<Tensor> {
        // About so much slower than a kernel.
        work::spend(&[shape::count(&self.shape)?, self.depth, 64])?;
        let (mut out, (depth_step, step)) =
            (allocate(self.shape.iter().product())?, self.b_steps());
        for (a, b) in self.matrices(&a.to_vec()?, &b.to_vec()?) {
            shape::for_each_index(&[self.rows, self.columns], |at| {
                let term = |sum, k| {
                    mul_add(
                        a[at[0] * self.depth + k],
                        b[k * depth_step + at[1] * step],
                        sum,
                    )
                };
                out.push((0..self.depth).fold(T::default(), term));
            });
        }
        Tensor::collect(a.dtype(), &self.shape, &out)
    }
}

pub fn matmul(a: Tensor, b: Tensor, transpose_b: bool, accumulate: bool) -> Result<Tensor> {
    let problem = Problem::new(a.shape(), b.shape(), transpose_b)?;
    let sums = || problem.sum_codes(&a, &b);
    if accumulate {
        return Tensor::new(DType::I32, &problem.shape, sums()?);
    }
    let column_axis = b
        .rank()
        .checked_sub(2)
        .map(|axis| if transpose_b { axis } else { axis + 1 });
    let scales = (
        scales_after_sum(&a, None, problem.depth),
        scales_after_sum(&b, column_axis, problem.depth),
    );
    if let (Some(&[a_scale]), Some(b_scales)) = scales {
        let scales: Vec<f32> = b_scales
            .iter()
            .cycle()
            .take(problem.columns)
            .map(|scale| a_scale * scale)
            .collect();
        // A scale that a mask's huge constant has set can overflow here, where the values would not.
        if scales.iter().all(|scale| scale.is_normal()) {
            let mut values = allocate(problem.shape.iter().product())?;
            let sums = sums()?;
            wide!(for row in sums.chunks(problem.columns.max(1)) {
                extend_zipped(&mut values, row, &scales, |sum, scale| sum as f32 * scale);
            });
            return Tensor::new(DType::F32, &problem.shape, values);
        }
    }
    let a = a.real()?;
    if let (Storage::F32(_), Some(packings), Some(_)) = (a.storage(), b.packings(), b.params()) {
        ensure_alike(&a, &b)?;
        let values = problem.solve::<f32>(
            a.values()?,
            || b.to_vec().map(Cow::Owned),
            Some(&packings.floats),
        )?;
        return Tensor::new(a.dtype(), &problem.shape, values);
    }
    if let &[columns, depth] = b.shape()
        && transpose_b
        && b.params().is_some()
        && b.count() > 2 * SLAB
        && columns > 2
    {
        let each = (SLAB / depth).max(1);
        let slab = |first: usize| {
            matmul(
                a.clone(),
                b.narrow(0, first, each.min(columns - first))?.real()?,
                true,
                false,
            )
        };
        return Tensor::concat(
            &(0..columns)
                .step_by(each)
                .map(slab)
                .collect::<Result<Vec<_>>>()?,
            -1,
        );
    }
    let b = b.real()?;
    ensure_alike(&a, &b)?;
    match a.storage() {
        Storage::F32(_) => {
            let packings = b.packings().map(|packings| &packings.floats);
            Tensor::new(
                a.dtype(),
                &problem.shape,
                problem.solve::<f32>(a.values()?, || b.values().map(Cow::Borrowed), packings)?,
            )
        }
        Storage::F64(_) => problem.solve_plainly(&a, &b, |a: f64, b, sum| a * b + sum),
        _ => problem.solve_plainly(&a, &b, |a: i64, b, sum| a.wrapping_mul(b).wrapping_add(sum)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::QuantParams;

    #[test]
    fn eight_bit_sums_are_exact_where_floats_are_not() {
        // 4096 products of 255 × 127 cancel, leaving 1. The partial sums pass 2^24.
        let quantized = |shape: &[usize], dtype: DType, codes: Vec<i64>| {
            let params = QuantParams {
                code: dtype,
                granularity: Granularity::Tensor,
                scales: vec![0.1],
                zeros: vec![0],
                ties_away: false,
            };
            Tensor::collect(dtype, shape, &codes)
                .unwrap()
                .with_params(params, DType::F32)
        };
        let a = quantized(&[1, 4097], DType::U8, [vec![1], vec![255; 4096]].concat());
        let b = quantized(
            &[4097, 1],
            DType::I8,
            [vec![1], vec![127; 2048], vec![-127; 2048]].concat(),
        );
        assert_eq!(
            matmul(a, b, false, false).unwrap().values::<f32>().unwrap(),
            [0.1f32 * 0.1]
        );
    }
}
