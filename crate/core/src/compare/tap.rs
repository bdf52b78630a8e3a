//! A value of the float model, and the quantized model's that it is compared with.

use super::score::Scoring;
use crate::align::Adjustment;
use crate::graph::ValueId;
use crate::tensor::DType;

/// Two values that should be equal.
#[derive(Clone)]
pub struct Tap {
    pub values: [ValueId; 2],
    /// How the float model holds its value.
    pub dtype: DType,
    pub adjustment: Adjustment,
    pub scoring: Scoring,
}
