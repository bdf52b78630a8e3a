//! Two tensors that stand for one another.

use super::skeleton::{SignalId, Skeleton};
use crate::error::Result;
use crate::tensor::{DType, Tensor};
use quantscope_kernels::{Combination, combine_in_place};

/// The float model, then the quantized one.
pub type Sides<'a> = [Skeleton<'a>; 2];

pub struct Pair {
    pub signals: [SignalId; 2],
    pub adjustment: Adjustment,
}

/// What makes the quantized side's tensor comparable with the float side's.
#[derive(Clone, Default)]
pub struct Adjustment {
    /// A transposition.
    pub order: Option<Vec<usize>>,
    /// What its channels were multiplied by. It broadcasts to the float side's shape.
    pub factor: Option<Tensor>,
}

impl Adjustment {
    /// In the float side's shape and scale.
    pub fn apply(&self, mut other: Tensor, reference: &Tensor) -> Result<Tensor> {
        if let Some(order) = self
            .order
            .as_ref()
            .filter(|order| order.len() == other.rank())
        {
            other = other.transpose(order)?;
        }
        let other = if other.count() == reference.count() {
            other.reshape(reference.shape())?
        } else {
            other
        };
        let Some(factor) = &self.factor else {
            return Ok(other);
        };
        let (shape, factors) = (other.shape().to_vec(), factor.broadcast_to(other.shape())?);
        let mut values = other.into_vec::<f32>()?;
        combine_in_place(&mut values, Combination::Divide, factors.values()?);
        Tensor::new(DType::F32, &shape, values)
    }
}
