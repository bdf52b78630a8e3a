//! Arithmetic on factors: small `f32` tensors that broadcast to a signal's shape.

use super::skeleton::{OpId, Skeleton};
use crate::exec::run_node;
use crate::graph::Role;
use crate::tensor::{DType, Tensor, shape};

pub fn one() -> Tensor {
    Tensor::scalar(DType::F32, 1.0)
}

pub fn combine(a: &Tensor, b: &Tensor, join: impl Fn(f32, f32) -> f32) -> Option<Tensor> {
    let shape = shape::broadcast(a.shape(), b.shape()).ok()?;
    let [a, b] = [a, b].map(|tensor| {
        tensor
            .broadcast_to(&shape)
            .and_then(Tensor::into_vec::<f32>)
    });
    Tensor::new(
        DType::F32,
        &shape,
        a.ok()?
            .into_iter()
            .zip(b.ok()?)
            .map(|(a, b)| join(a, b))
            .collect(),
    )
    .ok()
}

/// The root mean square of `a / b - 1`.
pub fn spread(a: &Tensor, b: &Tensor) -> Option<f64> {
    let deviations: Vec<f64> = combine(a, b, |a, b| a / b - 1.0)?.into_vec().ok()?;
    Some(
        (deviations.iter().map(|value| value * value).sum::<f64>() / deviations.len() as f64)
            .sqrt(),
    )
}

/// One entry per channel, as a factor for a tensor of this rank.
pub fn along(values: &[f64], axis: i64, rank: usize) -> Option<Tensor> {
    let mut sizes = vec![1; rank];
    sizes[shape::position(axis, rank)?] = values.len();
    Tensor::collect(DType::F32, &sizes, values).ok()
}

/// The entries of a factor that varies along this axis alone.
pub fn per_channel(factor: &Tensor, axis: i64, rank: usize) -> Option<Vec<f64>> {
    let own_axis = (shape::position(axis, rank)? + factor.rank()).checked_sub(rank);
    (factor.count() == own_axis.map_or(1, |axis| factor.shape()[axis]))
        .then(|| factor.to_vec().ok())?
}

/// Shrinks to 1 every axis along which nothing changes, so that the factor fits samples of any length.
fn compress(mut factor: Tensor) -> Option<Tensor> {
    for axis in 0..factor.rank() {
        let first = factor.narrow(axis, 0, factor.shape()[axis].min(1)).ok()?;
        if spread(&factor, &first)? < 1e-5 {
            factor = first;
        }
    }
    Some(factor)
}

/// The factors on the results of an op that moves, pools or multiplies its ports, found by running
/// it on the factors themselves. `None` if it mixes values whose factors differ.
pub fn push_through(
    side: &Skeleton,
    op: OpId,
    factor_of: impl Fn(usize) -> Option<Tensor>,
) -> Option<Vec<Tensor>> {
    let node = side.node(op);
    let run = |power: f32| -> Option<Vec<Tensor>> {
        let input = |(index, value): (usize, usize)| {
            let carries =
                index == 0 || node.role == Role::Concat || node.role.is_linear() && index == 1;
            if !carries {
                return side
                    .graph
                    .constant(value)
                    .or(side.probe.kept[value].as_ref())
                    .cloned();
            }
            let factor = side.signal_of[value]
                .and_then(&factor_of)
                .unwrap_or_else(one);
            combine(&factor, &one(), |factor, _| factor.powf(power))?
                .broadcast_to(&side.probe.facts[value].as_ref()?.shape)
                .ok()
        };
        let inputs = node.inputs.iter().enumerate().map(|(index, value)| {
            value.map_or(Some(None), |value| input((index, value)).map(Some))
        });
        run_node(node, inputs.collect::<Option<_>>()?).ok()
    };
    let (scaled, plain, inverse) = (run(1.0)?, run(0.0)?, run(-1.0)?);
    let result = |((scaled, plain), inverse): ((&Tensor, &Tensor), &Tensor)| {
        let factor = combine(scaled, plain, |a, b| a / b)?;
        // A mean of factors is the inverse of the mean of their inverses only if they are all equal.
        (spread(&factor, &combine(plain, inverse, |a, b| a / b)?)? < 1e-3)
            .then(|| compress(factor))?
    };
    scaled
        .iter()
        .zip(&plain)
        .zip(&inverse)
        .map(result)
        .collect()
}
