//! The primitives of integer kernels.

use crate::error::Result;
use crate::fixed;
use crate::graph::Rescale;
use crate::tensor::{DType, Tensor, shape};

pub fn rescale(options: &Rescale, sums: &Tensor, count: Option<Tensor>) -> Result<Tensor> {
    let Rescale {
        ref addends,
        lift,
        ref multipliers,
        axis,
        rounding,
        zero,
        bounds: (low, high),
        dtype,
    } = *options;
    let count = count.map(|count| count.item::<i64>()).transpose()?;
    let channels = addends.len().max(multipliers.len());
    let run = match channels {
        1 => sums.count(),
        _ => {
            let (_, length, inner) = shape::around(sums.shape(), shape::axis(axis, sums.rank())?);
            ensure!(
                length == channels,
                "it has {length} channels, but {channels} scales or biases"
            );
            inner
        }
    };
    let mut values = sums.to_vec::<i64>()?;
    for (index, run) in values.chunks_mut(run.max(1)).enumerate() {
        let (addend, multiplier) = (
            addends[index % addends.len()],
            multipliers[index % multipliers.len()],
        );
        let multiplier = count.map_or(multiplier, |count| multiplier.divided(count));
        for sum in run {
            *sum = (multiplier.apply(sum.wrapping_add(addend) << lift, rounding) + zero)
                .max(low)
                .min(high);
        }
    }
    Tensor::collect(dtype, sums.shape(), &values)
}

pub fn softmax(kernel: &fixed::Softmax, codes: Tensor, dtype: DType) -> Result<Tensor> {
    let shape = codes.shape().to_vec();
    let mut values = codes.into_vec::<i32>()?;
    values
        .chunks_mut(shape.last().map_or(1, |&row| row.max(1)))
        .for_each(|row| kernel.apply(row));
    values
        .iter_mut()
        .for_each(|value| *value += dtype.range().0 as i32);
    Tensor::collect(dtype, &shape, &values)
}
