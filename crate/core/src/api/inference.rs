//! One model on the user's data, with nothing to compare it with.

use super::Inputs;
use crate::compare::on_sample;
use crate::data::{DataOptions, Dataset};
use crate::error::Result;
use crate::exec::visit_real_values;
use crate::graph::ValueId;
use crate::model::Model;
use crate::tensor::Tensor;
use std::collections::BTreeSet;

pub struct Inference {
    pub model: Model,
    pub dataset: Dataset,
    wanted: Vec<ValueId>,
}

impl Inference {
    /// With `all_tensors`, it gives the inputs and everything that is computed from them, and not only the outputs.
    pub fn new(inputs: &Inputs, options: &DataOptions, all_tensors: bool) -> Result<Inference> {
        let model = inputs.load_first_model(options)?;
        model.refusal().map_or(Ok(()), Err)?;
        let (graph, dataset) = (
            &model.graph,
            inputs.read_data(&model, &inputs.data, options)?,
        );
        let computed =
            (0..graph.values.len()).filter(|&value| all_tensors && graph.constant(value).is_none());
        let wanted = Vec::from_iter(BTreeSet::from_iter(
            computed.chain(graph.outputs.iter().copied()),
        ));
        Ok(Inference {
            model,
            dataset,
            wanted,
        })
    }

    /// Hands `visit` each tensor by its name, in real numbers.
    pub fn run(
        &self,
        sample: usize,
        mut visit: impl FnMut(&str, &Tensor) -> Result<()>,
    ) -> Result<()> {
        let graph = &self.model.graph;
        visit_real_values(
            graph,
            self.dataset.sample(sample)?,
            &self.wanted,
            |value, tensor| visit(graph.name(value), &tensor),
        )
        .map_err(|error| on_sample(error.within(&self.model.path), &self.dataset.label(sample)))
    }
}
