//! Comparing, in a pool of workers.

use crate::given::{Given, explain};
use crate::{from_js, to_js};
use quantscope_core::compare::{Comparison, Totals};

use quantscope_core::exec;
use quantscope_core::intake::FileRole;
use quantscope_core::model::Model;

use quantscope_core::report::scene::Scene;
use quantscope_core::tensor::Tensor;
use wasm_bindgen::prelude::*;

/// Every worker of a pool builds the same job and measures some samples. One of them also adds up the scores.
#[wasm_bindgen]
pub struct Job {
    comparison: Comparison,
    totals: Totals,
}

#[wasm_bindgen]
impl Job {
    /// `made` says how the quantized model was made, if that was here.
    #[wasm_bindgen(constructor)]
    pub fn new(
        given: &Given,
        #[wasm_bindgen(unchecked_param_type = "Quantization | undefined")] made: JsValue,
    ) -> Result<Job, JsError> {
        let comparison = given.0.comparison(from_js(made)?).map_err(explain)?;
        Ok(Job { comparison, totals: Totals::default() })
    }

    pub fn samples(&self) -> usize {
        self.comparison.samples()
    }

    #[wasm_bindgen(unchecked_return_type = "unknown")]
    pub fn measure(&self, sample: usize) -> Result<JsValue, JsError> {
        to_js(&self.comparison.measure(sample).map_err(explain)?)
    }

    /// Takes every sample's scores, in any order.
    pub fn add(
        &mut self,
        sample: usize,
        #[wasm_bindgen(unchecked_param_type = "unknown")] scores: JsValue,
    ) -> Result<(), JsError> {
        self.totals.add(sample, from_js(scores)?);
        Ok(())
    }

    /// As JSON, exactly as the command line writes it.
    pub fn report(&self) -> Result<String, JsError> {
        Ok(self.comparison.report(&self.totals)?.to_json()?)
    }

    /// The laid-out graph, for a `Viewer`.
    #[wasm_bindgen(unchecked_return_type = "unknown")]
    pub fn scene(&self) -> Result<JsValue, JsError> {
        to_js(&Scene::lay_out(self.comparison.graph())?)
    }
}

/// The float model alone, on its first sample: the executor with nothing around it, for benchmarks.
#[wasm_bindgen]
pub struct Inference {
    model: Model,
    inputs: Vec<Tensor>,
}

#[wasm_bindgen]
impl Inference {
    #[wasm_bindgen(constructor)]
    pub fn new(given: &Given) -> Result<Inference, JsError> {
        let model = given.0.read(FileRole::Float, Model::load)?;
        Ok(Inference { inputs: given.0.dataset(&model)?.sample(0)?, model })
    }

    pub fn input(&self, index: usize) -> Result<Vec<f32>, JsError> {
        Ok(self.inputs.get(index).map_or(Ok(Vec::new()), Tensor::to_vec)?)
    }

    #[wasm_bindgen(js_name = inputShape)]
    pub fn input_shape(&self, index: usize) -> Vec<usize> {
        self.inputs.get(index).map_or(Vec::new(), |input| input.shape().to_vec())
    }

    /// Returns the first output.
    pub fn run(&self) -> Result<Vec<f32>, JsError> {
        Ok(exec::run_graph(&self.model.graph, self.inputs.clone())?.swap_remove(0).into_vec()?)
    }
}
