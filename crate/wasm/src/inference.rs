//! The executor with nothing around it, for benchmarks.

use crate::error::Thrown;
use crate::inputs::Inputs;
use quantscope_core::api::{self, DataOptions, Model};
use quantscope_exec::exec;
use quantscope_exec::tensor::Tensor;
use wasm_bindgen::prelude::*;

/// The float model alone, on its first sample.
#[wasm_bindgen]
pub struct Inference {
    model: Model,
    inputs: Vec<Tensor>,
}

#[wasm_bindgen]
impl Inference {
    #[wasm_bindgen(constructor)]
    pub fn new(inputs: &Inputs) -> Result<Inference, Thrown> {
        let api::Inference { model, dataset, .. } =
            api::Inference::new(&inputs.0, &DataOptions::default(), false)?;
        Ok(Inference {
            inputs: dataset.sample(0)?,
            model,
        })
    }

    pub fn input(&self, index: usize) -> Result<Vec<f32>, Thrown> {
        Ok(self
            .inputs
            .get(index)
            .map_or(Ok(Vec::new()), Tensor::to_vec)?)
    }

    #[wasm_bindgen(js_name = inputShape)]
    pub fn input_shape(&self, index: usize) -> Vec<usize> {
        self.inputs
            .get(index)
            .map_or(Vec::new(), |input| input.shape().to_vec())
    }

    /// Returns the first output.
    pub fn run(&self) -> Result<Vec<f32>, Thrown> {
        Ok(exec::run_graph(&self.model.graph, self.inputs.clone())?
            .swap_remove(0)
            .into_vec()?)
    }
}
