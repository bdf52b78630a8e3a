//! Rules for primitives that copy values to other places.

use super::{Call, Rule, linear};
use crate::error::Result;
use crate::exec::ops::{self, index};
use crate::graph::Indexing;
use crate::tensor::{DType, Tensor, shape};

/// Sends each value's position through the primitive, to learn where it ends up. `carried` are the arguments that hold values.
pub fn traced<'a>(call: &Call<'a>, carried: &[usize]) -> Result<Rule<'a>> {
    let mut arguments = call.arguments.to_vec();
    for (index, argument) in arguments
        .iter_mut()
        .enumerate()
        .filter(|(index, _)| carried.contains(index))
    {
        let Some(tensor) = argument else { continue };
        // Zero is left for values from elsewhere.
        let mut positions = shape::filled(tensor.shape(), 0)?;
        positions
            .iter_mut()
            .zip(1..)
            .filter(|_| index == call.argument)
            .for_each(|(position, at)| *position = at);
        *tensor = Tensor::new::<i32>(DType::I32, tensor.shape(), positions)?.with_items_of(tensor);
    }
    let (shape, sources) = (
        call.shape()?,
        ops::apply(call.primitive, arguments)?.swap_remove(call.result),
    );
    linear(move |gradient| {
        let mut sums = shape::filled(shape, 0f32)?;
        for (&source, own) in sources
            .values::<i32>()?
            .iter()
            .zip(gradient.values::<f32>()?)
        {
            if let Some(sum) = sums.get_mut((source as usize).wrapping_sub(1)) {
                *sum += own;
            }
        }
        Tensor::new(DType::F32, shape, sums)
    })
}

pub fn concat<'a>(call: &Call<'a>, axis: i64) -> Result<Rule<'a>> {
    let axis = shape::axis(axis, call.results[0].rank())?;
    let length = move |part: &Tensor| part.shape().get(axis).copied().unwrap_or(0);
    let start = call.arguments[..call.argument]
        .iter()
        .flatten()
        .map(length)
        .sum();
    let own = call.stored(call.argument)?;
    linear(move |gradient| {
        gradient
            .narrow(axis, start, length(own))?
            .reshape(own.shape())
    })
}

pub fn top_k<'a>(call: &Call<'a>, axis: i64) -> Result<Rule<'a>> {
    let Some(indices) = call.results.get(1) else {
        return Ok(Rule::Unknown);
    };
    let zeros = Tensor::scalar(DType::F32, 0.0).broadcast_to(call.shape()?)?;
    linear(move |gradient| {
        index::scatter(
            Indexing::Elements { axis },
            None,
            zeros.clone(),
            indices,
            gradient,
        )
    })
}

/// A Scatter that adds its updates.
pub fn added<'a>(call: &Call<'a>, indexing: Indexing) -> Result<Rule<'a>> {
    let (indices, is_data) = (call.stored(1)?, call.argument == 0);
    linear(move |gradient| {
        if is_data {
            Ok(gradient.clone())
        } else {
            index::gather(indexing, gradient.clone(), indices)
        }
    })
}
