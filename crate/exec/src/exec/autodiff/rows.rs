//! Rules for reductions, running sums and normalizations.

use super::pointwise::{bounded, joined};
use super::{Call, Rule, linear, times};
use crate::error::Result;
use crate::exec::ops::elementwise::{self, update};
use crate::exec::ops::reduce::{self, from_rows, to_rows};
use crate::graph::{Reduce, Unary};
use crate::tensor::{DType, Tensor, shape};
use quantscope_kernels as kernels;

/// A product's slope is the product over the factor, which this keeps defined at zero.
fn nonzero(x: &Tensor) -> Result<Tensor> {
    joined(x.clone(), x, |x, _| if x == 0.0 { 1e-12 } else { x })
}

pub fn reduction<'a>(call: &Call<'a>, kind: Reduce, empty_is_none: bool) -> Result<Rule<'a>> {
    let (x, listed) = (
        call.floats(0)?,
        call.stored(1).map_or(Ok(Vec::new()), Tensor::to_vec)?,
    );
    let reduced = |kind: Reduce, x: &Tensor| reduce::reduce(kind, x, &listed, true, empty_is_none);
    let y = reduced(kind, &x)?;
    let slope = match kind {
        Reduce::Sum => Tensor::scalar(DType::F32, 1.0),
        Reduce::Mean => Tensor::scalar(DType::F32, y.count() as f64 / x.count().max(1) as f64),
        Reduce::Product => joined(nonzero(&x)?, &reduced(kind, &nonzero(&x)?)?, |x, all| {
            all / x
        })?,
        Reduce::Min | Reduce::Max => {
            let chosen = joined(x, &y, |x, y| f32::from(x == y))?;
            joined(
                chosen.clone(),
                &reduced(Reduce::Sum, &chosen)?,
                |share, ties| share / ties,
            )?
        }
    };
    let (shape, slope) = (call.shape()?, bounded(slope)?);
    linear(move |gradient| {
        times(&gradient.clone().reshape(y.shape())?, &slope)?.broadcast_to(shape)
    })
}

pub fn scan<'a>(
    call: &Call<'a>,
    product: bool,
    exclusive: bool,
    reverse: bool,
) -> Result<Rule<'a>> {
    let axis = call.stored(1)?.item()?;
    let back = move |gradient: &Tensor| reduce::scan(gradient, axis, false, exclusive, !reverse);
    if !product {
        return linear(back);
    }
    let x = nonzero(&call.floats(0)?)?;
    let y = call.with(x.clone())?;
    linear(move |gradient| joined(back(&times(gradient, &y)?)?, &x, |sum, x| sum / x))
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    kernels::moments(a, b).product as f32
}

pub fn softmax<'a>(call: &Call<'a>, axis: i64, log: bool) -> Result<Rule<'a>> {
    let y = if log {
        elementwise::unary(Unary::Exp, call.output()?)?
    } else {
        call.output()?
    };
    let axis = shape::axis(axis, y.rank())?;
    let (length, shares) = (y.shape()[axis].max(1), bounded(to_rows(&y, &[axis])?)?);
    linear(move |gradient| {
        let shares = shares.values::<f32>()?.chunks(length);
        let rows = update(to_rows(gradient, &[axis])?, |rows: &mut [f32]| {
            for (row, shares) in rows.chunks_mut(length).zip(shares.clone()) {
                let sum = if log {
                    kernels::sum(row) as f32
                } else {
                    dot(row, shares)
                };
                for (own, share) in row.iter_mut().zip(shares) {
                    *own = if log {
                        *own - share * sum
                    } else {
                        share * (*own - sum)
                    };
                }
            }
        });
        from_rows(&rows?, axis)
    })
}

pub fn standardize<'a>(call: &Call<'a>, first_axis: i64, epsilon: f32) -> Result<Rule<'a>> {
    let (x, y) = (call.floats(0)?, call.output()?);
    let length = x.shape()[shape::axis(first_axis, x.rank())?..]
        .iter()
        .product::<usize>()
        .max(1);
    let factor = |row: &[f32]| 1.0 / (kernels::mean_and_variance(row).1 + epsilon).sqrt();
    let factors = Vec::from_iter(x.values()?.chunks(length).map(factor));
    linear(move |gradient| {
        let results = y.values::<f32>()?.chunks(length).zip(&factors);
        update(gradient.clone(), |rows: &mut [f32]| {
            for (row, (y, factor)) in rows.chunks_mut(length).zip(results.clone()) {
                let [mean, along] =
                    [kernels::sum(row) as f32, dot(row, y)].map(|sum| sum / length as f32);
                row.iter_mut()
                    .zip(y)
                    .for_each(|(element, y)| *element = (*element - mean - y * along) * factor);
            }
        })
    })
}
