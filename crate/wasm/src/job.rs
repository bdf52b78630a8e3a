//! What a worker does.

use crate::files::{self, NamedBlob};
use crate::{from_js, to_js};
use quantscope_core::compare::{Comparison, Totals};
use quantscope_core::data::{DataFile, DataOptions, Dataset};
use quantscope_core::intake::{self, FileRole};
use quantscope_core::model::Model;
use quantscope_core::report::scene::Scene;
use quantscope_core::source::File;
use quantscope_core::tensor::Tensor;
use quantscope_core::{Error, ErrorKind, exec};
use std::collections::HashMap;
use wasm_bindgen::prelude::*;

#[wasm_bindgen(unchecked_return_type = "Identified[]")]
pub fn identify(files: Vec<NamedBlob>) -> Result<JsValue, JsError> {
    to_js(&intake::identify(&files::open(&files)))
}

/// Dropped files, each with the role that the user has confirmed.
struct Given {
    files: Vec<File>,
    roles: Vec<FileRole>,
}

impl Given {
    fn new(files: &[NamedBlob], roles: JsValue) -> Result<Given, JsError> {
        Ok(Given { files: files::open(files), roles: from_js(roles)? })
    }

    fn with_role(&self, wanted: FileRole) -> impl Iterator<Item = &File> {
        self.files.iter().zip(&self.roles).filter(move |(_, role)| **role == wanted).map(|(file, _)| file)
    }

    fn model(&self, role: FileRole) -> Result<Model, JsError> {
        let file = self.with_role(role).next().ok_or_else(|| JsError::new("a model is missing"))?;
        let missing = || Error { kind: ErrorKind::Invalid, message: "it is missing".into() };
        Model::load(file, &|location| {
            intake::find_neighbour(file, location, &self.files).cloned().ok_or_else(missing)
        })
        .map_err(explain)
    }

    fn dataset(&self, model: &Model, options: &DataOptions) -> Result<Dataset, JsError> {
        let data: Vec<DataFile> =
            self.with_role(FileRole::Data).map(|file| DataFile { file: file.clone(), input: None }).collect();
        let by_path: HashMap<&str, &File> = self.files.iter().map(|file| (&*file.path, file)).collect();
        Dataset::open(model, &data, options, &|path| by_path.get(path).copied().cloned()).map_err(explain)
    }
}

fn explain(error: Error) -> JsError {
    let out_of_memory = error.kind == ErrorKind::TooLarge && error.message.contains("no memory");
    (if out_of_memory {
        error.advise("It is too large for a browser tab: run `quantscope compare` in a terminal.")
    } else {
        error
    })
    .into()
}

/// Every worker of a pool builds the same job and measures some samples. One of them also adds up the scores.
#[wasm_bindgen]
pub struct Job {
    comparison: Comparison,
    totals: Totals,
}

#[wasm_bindgen]
impl Job {
    #[wasm_bindgen(constructor)]
    pub fn new(
        files: Vec<NamedBlob>,
        #[wasm_bindgen(unchecked_param_type = "FileRole[]")] roles: JsValue,
        #[wasm_bindgen(unchecked_param_type = "DataOptions")] options: JsValue,
    ) -> Result<Job, JsError> {
        let given = Given::new(&files, roles)?;
        let (float, quantized) = (given.model(FileRole::Float)?, given.model(FileRole::Quantized)?);
        let dataset = given.dataset(&float, &from_js(options)?)?;
        Ok(Job {
            comparison: Comparison::new(float, quantized, dataset).map_err(explain)?,
            totals: Totals::default(),
        })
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
    pub fn new(
        files: Vec<NamedBlob>,
        #[wasm_bindgen(unchecked_param_type = "FileRole[]")] roles: JsValue,
    ) -> Result<Inference, JsError> {
        let given = Given::new(&files, roles)?;
        let model = given.model(FileRole::Float)?;
        Ok(Inference { inputs: given.dataset(&model, &DataOptions::default())?.sample(0)?, model })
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
