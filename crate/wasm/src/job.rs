//! Work in a pool of workers.

use crate::given::{Given, TOO_LARGE, explain};
use crate::{from_js, to_js};
use quantscope_core::diagnose::{USUAL_SAMPLES, diagnose};
use quantscope_core::exec;
use quantscope_core::fix::{Fixed, Goal, Repair, fix};
use quantscope_core::intake::FileRole;
use quantscope_core::lab::{self, Lab, Pool, Ready};
use quantscope_core::model::Model;
use quantscope_core::quantize::Quantized;
use quantscope_core::recipe::Recipe;
use quantscope_core::report::scene::Scene;
use quantscope_core::report::{Fix, Quantization, Report};
use quantscope_core::tensor::Tensor;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use tsify::Tsify;
use wasm_bindgen::prelude::*;

/// `made` says how the quantized model was made, if that was here.
#[derive(Deserialize, Tsify)]
#[serde(rename_all = "snake_case")]
enum Work {
    Compare { made: Option<Quantization> },
    Quantize { recipe: Recipe },
    Fix { goal: Goal, made: Option<Quantization> },
}

/// Each kind of work fills in its own fields.
#[derive(Default, Serialize, Tsify)]
struct Product {
    /// As JSON, exactly as the command line writes it.
    report: Option<String>,
    summary: Option<Quantization>,
    #[serde(with = "serde_wasm_bindgen::preserve")]
    #[tsify(type = "Uint8Array<ArrayBuffer> | undefined")]
    model: JsValue,
    fix: Option<Fix>,
    /// A file's ending, and its text.
    export: Option<(&'static str, String)>,
}

impl Product {
    fn of_report(report: &Report) -> quantscope_core::Result<Product> {
        Ok(Product { report: Some(report.to_json()?), ..Product::default() })
    }

    fn of_model(Quantized { encoded, summary }: Quantized) -> quantscope_core::Result<Product> {
        if encoded.external.is_some() {
            let message = format!("The result is past 2 GiB. {TOO_LARGE}");
            return Err(quantscope_core::Error { kind: quantscope_core::ErrorKind::TooLarge, message });
        }
        Ok(Product {
            summary: Some(summary),
            model: js_sys::Uint8Array::from(&encoded.model[..]).into(),
            ..Product::default()
        })
    }
}

/// Every worker of a pool builds the same job, and measures some samples of each round. One of them also leads.
#[wasm_bindgen]
pub struct Job {
    lab: Arc<Lab>,
    ready: Option<Ready>,
    task: lab::Job<Product>,
}

#[wasm_bindgen]
impl Job {
    #[wasm_bindgen(constructor)]
    pub fn new(
        given: &Given,
        #[wasm_bindgen(unchecked_param_type = "Work")] work: JsValue,
    ) -> Result<Job, JsError> {
        Ok(match from_js(work)? {
            Work::Compare { made } => {
                let lab = Lab::comparing(given.0.comparison(made).map_err(explain)?);
                Job::of(lab, async |pool| Product::of_report(&pool.compare().await?))
            }
            Work::Quantize { recipe } => {
                let lab = Lab::quantizing(given.0.quantizer(&recipe).map_err(explain)?);
                Job::of(lab, async move |pool| Product::of_model(pool.quantize(&recipe, "").await?))
            }
            Work::Fix { goal, made } => {
                let (lab, recipe) = given.0.to_fix(&goal, made.as_ref()).map_err(explain)?;
                Job::of(lab, async move |pool| {
                    let Fixed { fix, repair } = fix(pool, &goal, recipe, "").await?;
                    let product = match repair {
                        Repair::Model(made) => Product::of_model(*made)?,
                        Repair::Export(ending, text) => {
                            Product { export: Some((ending, text)), ..Product::default() }
                        }
                    };
                    Ok(Product { fix: Some(fix), ..product })
                })
            }
        })
    }

    fn of(lab: Arc<Lab>, task: impl AsyncFnOnce(&Pool) -> quantscope_core::Result<Product> + 'static) -> Job {
        Job { task: lab::Job::new(lab.clone(), task), lab, ready: None }
    }

    /// Goes on from a finished comparison.
    pub fn diagnose(&mut self, report: &str) -> Result<(), JsError> {
        let report = Report::from_json(report)?;
        *self = Job::of(self.lab.clone(), async move |pool| {
            Product::of_report(&diagnose(pool, report, USUAL_SAMPLES).await?)
        });
        Ok(())
    }

    #[wasm_bindgen(
        unchecked_return_type = "{ round: { doing: string; samples: number } } | { done: Product }"
    )]
    pub fn proceed(&mut self) -> Result<JsValue, JsError> {
        to_js(&self.task.proceed().map_err(explain)?)
    }

    pub fn begin(
        &mut self,
        #[wasm_bindgen(unchecked_param_type = "unknown")] order: JsValue,
    ) -> Result<(), JsError> {
        // First, so that two rounds' weights are never held together.
        self.ready = None;
        self.ready = Some(self.lab.begin(from_js(order)?).map_err(explain)?);
        Ok(())
    }

    /// As bytes, which pass between workers much faster than objects do.
    pub fn measure(&self, index: usize) -> Result<Vec<u8>, JsError> {
        let ready = self.ready.as_ref().ok_or_else(|| JsError::new("No round has begun."))?;
        Ok(postcard::to_stdvec(&self.lab.measure(ready, index).map_err(explain)?)?)
    }

    pub fn add(&mut self, index: usize, outcome: &[u8]) -> Result<(), JsError> {
        self.task.add(index, postcard::from_bytes(outcome)?);
        Ok(())
    }

    /// The laid-out graph, for a `Viewer`.
    #[wasm_bindgen(unchecked_return_type = "unknown")]
    pub fn scene(&self) -> Result<JsValue, JsError> {
        to_js(&Scene::lay_out(self.lab.comparison()?.graph())?)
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
