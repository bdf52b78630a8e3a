//! A task metric that a library's user has written.

use crate::error::Result;
use crate::tensor::Tensor;

/// One model's outputs for one item of the data.
pub struct Attempt<'a> {
    pub names: &'a [String],
    pub outputs: &'a [Tensor],
    /// The float model's.
    pub reference: &'a [Tensor],
    /// The item's place among all rows of the data.
    pub row: usize,
    /// If the data's files have labels.
    pub class: Option<usize>,
}

/// What a model's outputs are held against.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GroundTruth {
    FloatModel,
    /// The classes that the data's files have.
    Classes,
    /// So many labels of any kind, which the metric holds itself.
    Held(usize),
}

/// Its score is the mean over the items. It takes the place of the task's own metrics.
pub trait CustomMetric: Send + Sync {
    fn name(&self) -> &str;
    fn is_lower_better(&self) -> bool;
    fn truth(&self) -> GroundTruth;
    /// With none, the item is left out.
    fn score(&self, attempt: Attempt) -> Result<Option<f64>>;
}
