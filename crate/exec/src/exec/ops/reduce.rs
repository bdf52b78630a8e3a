//! Reductions, running sums, and normalizations of rows.

use super::elementwise::{float_function, integer_function, update};
use crate::error::Result;
use crate::graph::{Binary, Reduce};
use crate::tensor::{DType, Element, Storage, Tensor, shape};
use quantscope_kernels as kernels;

/// Moves `axes` to the end, so that each reduction reads one contiguous row.
pub fn to_rows(input: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let kept = (0..input.rank()).filter(|axis| !axes.contains(axis));
    input.transpose(&kept.chain(axes.iter().copied()).collect::<Vec<_>>())
}

/// Undoes [`to_rows`] for one axis.
pub fn from_rows(rows: &Tensor, axis: usize) -> Result<Tensor> {
    let mut order: Vec<usize> = (0..rows.rank() - 1).collect();
    order.insert(axis, rows.rank() - 1);
    rows.transpose(&order)
}

fn reduced_shape(shape: &[usize], axes: &[usize], keep_axes: bool) -> Vec<usize> {
    let size = |axis| {
        if axes.contains(&axis) {
            keep_axes.then_some(1)
        } else {
            Some(shape[axis])
        }
    };
    (0..shape.len()).filter_map(size).collect()
}

fn each_row<T, U: Element>(
    values: &[T],
    dtype: DType,
    shape: &[usize],
    fold: impl Fn(&[T]) -> U,
) -> Result<Tensor> {
    let mut out = shape::filled(shape, U::default())?;
    let length = values.len().checked_div(out.len()).unwrap_or(0);
    out.iter_mut()
        .enumerate()
        .for_each(|(row, out)| *out = fold(&values[row * length..][..length]));
    Tensor::collect(dtype, shape, &out)
}

pub fn reduce(
    kind: Reduce,
    input: &Tensor,
    axes: &[i64],
    keep_axes: bool,
    empty_is_none: bool,
) -> Result<Tensor> {
    let mut axes = if axes.is_empty() && !empty_is_none {
        (0..input.rank()).collect()
    } else {
        shape::axes(axes, input.rank())?
    };
    tiny_sort::stable::sort(&mut axes);
    let (rows, dtype) = (to_rows(input, &axes)?, input.dtype());
    let shape = reduced_shape(input.shape(), &axes, keep_axes);
    let divisor = |length: usize| {
        if kind == Reduce::Mean {
            length as f64
        } else {
            1.0
        }
    };
    let (join, start) = match kind {
        Reduce::Sum | Reduce::Mean => (Binary::Add, 0.0),
        Reduce::Product => (Binary::Mul, 1.0),
        Reduce::Min => (Binary::Min, f64::INFINITY),
        Reduce::Max => (Binary::Max, f64::NEG_INFINITY),
    };
    match rows.storage() {
        Storage::F32(_) if join == Binary::Add => each_row(rows.values()?, dtype, &shape, |row| {
            kernels::sum(row) / divisor(row.len())
        }),
        Storage::F32(_) if kind == Reduce::Min => {
            each_row(rows.values()?, dtype, &shape, kernels::lowest)
        }
        Storage::F32(_) if kind == Reduce::Max => {
            each_row(rows.values()?, dtype, &shape, kernels::highest)
        }
        _ if dtype.is_float() => {
            let join = float_function(join)?;
            let fold = |row: &[f64]| row.iter().copied().fold(start, join) / divisor(row.len());
            each_row(&rows.to_vec()?, dtype, &shape, fold)
        }
        _ => {
            let (join, start) = (
                integer_function(join),
                (start as i64).clamp(dtype.range().0, dtype.range().1),
            );
            let fold = |row: &[i64]| {
                row.iter().copied().fold(start, join) / divisor(row.len()).max(1.0) as i64
            };
            each_row(&rows.to_vec()?, dtype, &shape, fold)
        }
    }
}

pub fn arg_extreme(
    input: &Tensor,
    axis: i64,
    largest: bool,
    keep_axis: bool,
    last_tie: bool,
) -> Result<Tensor> {
    let axis = shape::axis(axis, input.rank())?;
    ensure!(input.shape()[axis] > 0, "axis {axis} is empty");
    let shape = reduced_shape(input.shape(), &[axis], keep_axis);
    each_row(
        &to_rows(input, &[axis])?.into_vec()?,
        DType::I64,
        &shape,
        |row: &[f64]| {
            let beats = |a: f64, b: f64| {
                if a == b {
                    last_tie
                } else if largest {
                    a > b
                } else {
                    a < b
                }
            };
            (0..row.len()).fold(0, |best, i| if beats(row[i], row[best]) { i } else { best }) as i64
        },
    )
}

pub fn scan(
    input: &Tensor,
    axis: i64,
    product: bool,
    exclusive: bool,
    reverse: bool,
) -> Result<Tensor> {
    fn running<T: Element>(
        rows: Tensor,
        join: fn(T, T) -> T,
        start: T,
        exclusive: bool,
        reverse: bool,
    ) -> Result<Tensor> {
        let (length, mut values) = (rows.shape()[rows.rank() - 1], rows.to_vec::<T>()?);
        for row in values.chunks_mut(length.max(1)) {
            let mut total = start;
            for i in (0..length).map(|i| if reverse { length - 1 - i } else { i }) {
                let before = total;
                total = join(before, row[i]);
                row[i] = if exclusive { before } else { total };
            }
        }
        Tensor::collect(rows.dtype(), rows.shape(), &values)
    }
    let axis = shape::axis(axis, input.rank())?;
    let (rows, join) = (
        to_rows(input, &[axis])?,
        if product { Binary::Mul } else { Binary::Add },
    );
    let rows = match input.dtype().is_float() {
        true => running(
            rows,
            float_function(join)?,
            u8::from(product).into(),
            exclusive,
            reverse,
        ),
        false => running(
            rows,
            integer_function(join),
            product.into(),
            exclusive,
            reverse,
        ),
    };
    from_rows(&rows?, axis)
}

pub fn softmax(input: Tensor, axis: i64, log: bool) -> Result<Tensor> {
    let axis = shape::axis(axis, input.rank())?;
    let (length, rows) = (input.shape()[axis].max(1), to_rows(&input, &[axis])?);
    drop(input);
    let function = if log {
        kernels::log_softmax
    } else {
        kernels::softmax
    };
    from_rows(
        &update(rows, |values| values.chunks_mut(length).for_each(function))?,
        axis,
    )
}

pub fn standardize(input: Tensor, first_axis: i64, epsilon: f32) -> Result<Tensor> {
    let length: usize = input.shape()[shape::axis(first_axis, input.rank())?..]
        .iter()
        .product();
    update(input, |values: &mut [f32]| {
        for row in values.chunks_mut(length.max(1)) {
            let (mean, variance) = kernels::mean_and_variance(row);
            let factor = 1.0 / (variance + epsilon).sqrt();
            kernels::wide!(kernels::map_in_place(row, move |value| (value - mean) * factor));
        }
    })
}
