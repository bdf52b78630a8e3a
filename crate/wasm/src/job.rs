//! Work in a pool of workers.

use crate::error::Thrown;
use crate::inputs::Inputs;
use crate::{from_js, to_js};
use quantscope_core::api::{self, Export, PreparedPass, Request};
use quantscope_exec::choice::Choice;
use quantscope_exec::error::{Error, ErrorKind};
use quantscope_exec::tensor::Tensor;
use quantscope_report::tuning::Training;
use quantscope_report::view::Against;
use quantscope_report::{Fix, Quantization, Report};
use serde::Serialize;
use tsify::Tsify;
use wasm_bindgen::prelude::*;

const THUMBNAIL_SIDE: usize = 160;

#[derive(Serialize, Tsify)]
struct Outcome {
    /// As JSON, exactly as the command writes it.
    report: Option<String>,
    summary: Option<Quantization>,
    #[serde(with = "serde_wasm_bindgen::preserve")]
    #[tsify(type = "Uint8Array<ArrayBuffer> | undefined")]
    model: JsValue,
    fix: Option<Fix>,
    export: Option<Export>,
}

#[derive(Serialize, Tsify)]
struct Progressed {
    training: Training,
    /// As SVG.
    plot: String,
    #[serde(with = "serde_wasm_bindgen::preserve")]
    #[tsify(type = "Uint8Array<ArrayBuffer> | undefined")]
    checkpoint: JsValue,
}

#[derive(Serialize, Tsify)]
struct Pass {
    doing: String,
    samples: usize,
    compares_layers: bool,
    /// No other worker can help with it.
    is_local: bool,
    is_of_samples: bool,
    bytes_per_sample: f64,
    #[serde(with = "serde_wasm_bindgen::preserve")]
    #[tsify(type = "Uint8Array")]
    request: JsValue,
}

#[derive(Serialize, Tsify)]
#[serde(rename_all = "snake_case")]
enum Step {
    Pass(Pass),
    /// A report, as JSON.
    Compared(String),
    Epoch(Box<Progressed>),
    Done(Box<Outcome>),
}

impl Outcome {
    fn of(
        api::Outcome {
            report,
            model,
            export,
            fix,
        }: api::Outcome,
    ) -> Result<Outcome, Error> {
        let (summary, encoded) = model.map(|model| (model.summary, model.encoded)).unzip();
        if encoded
            .as_ref()
            .is_some_and(|encoded| encoded.external.is_some())
        {
            return Err(Error {
                kind: ErrorKind::OutOfMemory,
                message: "The result is past 2 GiB.".into(),
            });
        }
        let model = encoded.map_or(JsValue::UNDEFINED, |encoded| {
            js_sys::Uint8Array::from(&encoded.model[..]).into()
        });
        Ok(Outcome {
            report: report.map(|report| report.to_json()).transpose()?,
            summary,
            model,
            fix,
            export,
        })
    }
}

/// What a watcher has thrown, or the engine.
struct Interruption(JsValue);

impl From<Error> for Interruption {
    fn from(error: Error) -> Interruption {
        Interruption(Thrown::from(error).into())
    }
}

/// Every worker of a pool makes the same job, and measures some samples of each pass. One of them also leads.
#[wasm_bindgen]
pub struct Job {
    job: api::Job,
    pass: Option<PreparedPass>,
}

#[wasm_bindgen]
impl Job {
    /// Takes its `Operation` and its `RequestSettings` as JSON.
    #[wasm_bindgen(constructor)]
    pub fn new(
        inputs: &Inputs,
        operation: &str,
        settings: &str,
        #[wasm_bindgen(unchecked_param_type = "() => void")] on_loaded: &js_sys::Function,
    ) -> Result<Job, Thrown> {
        let (operation, settings) = (
            serde_json::from_str(operation)?,
            serde_json::from_str(settings)?,
        );
        let request = Request {
            inputs: inputs.0.clone(),
            operation,
            settings,
        };
        Ok(Job {
            job: api::Job::new(request, &|| _ = on_loaded.call0(&JsValue::NULL))?,
            pass: None,
        })
    }

    #[wasm_bindgen(js_name = continueWith)]
    pub fn continue_with(&mut self, operation: &str) -> Result<(), Thrown> {
        self.pass = None;
        Ok(self.job.continue_with(serde_json::from_str(operation)?)?)
    }

    #[wasm_bindgen(unchecked_return_type = "Step")]
    pub fn proceed(&mut self) -> Result<JsValue, Thrown> {
        to_js(&match self.job.proceed()? {
            api::Step::Pass(pass) => Step::Pass(Pass {
                request: postcard::to_stdvec(&pass)?.into(),
                compares_layers: pass.compares_layers(),
                is_local: pass.is_local(),
                is_of_samples: pass.is_of_samples(),
                bytes_per_sample: self.job.engine().bytes_per_sample(&pass) as f64,
                doing: pass.doing,
                samples: pass.sample_set.samples,
            }),
            api::Step::Compared(report) => Step::Compared(report.to_json()?),
            api::Step::Epoch(notice) => Step::Epoch(Box::new(Progressed {
                plot: notice.training.plot(),
                training: notice.training,
                checkpoint: notice
                    .checkpoint
                    .map(|bytes| js_sys::Uint8Array::from(&bytes[..]))
                    .into(),
            })),
            api::Step::Done(outcome) => Step::Done(Box::new(Outcome::of(*outcome)?)),
        })
    }

    pub fn begin(&mut self, request: &[u8]) -> Result<(), Thrown> {
        // First, so that two passes' weights are never held together.
        self.pass = None;
        self.pass = Some(self.job.engine().begin(postcard::from_bytes(request)?)?);
        Ok(())
    }

    /// As bytes, which pass between workers much faster than objects do.
    pub fn measure(&self, index: usize) -> Result<Vec<u8>, Thrown> {
        let pass = self
            .pass
            .as_ref()
            .ok_or_else(|| quantscope_exec::invalid!("No pass has begun."))?;
        Ok(postcard::to_stdvec(
            &self.job.engine().measure(pass, index)?,
        )?)
    }

    pub fn add(&mut self, index: usize, result: &[u8]) -> Result<(), Thrown> {
        self.job.add(index, postcard::from_bytes(result)?);
        Ok(())
    }

    /// In place of `measure` and `add`, in a comparison's pass. `watcher` sees both sides of every layer.
    pub fn watch(
        &mut self,
        sample: usize,
        #[wasm_bindgen(
            unchecked_param_type = "(tensor: string, comparison: Against, shape: Uint32Array, reference: Float32Array, other: Float32Array) => void"
        )]
        watcher: &js_sys::Function,
    ) -> Result<(), JsValue> {
        let show = |tensor: &str, against: Against, [reference, other]: [&Tensor; 2]| {
            let arguments = js_sys::Array::of5(
                &tensor.into(),
                &against.key().into(),
                &reference.shape().to_vec().into(),
                &reference.to_vec::<f32>()?.into(),
                &other.to_vec::<f32>()?.into(),
            );
            watcher
                .apply(&JsValue::NULL, &arguments)
                .map(drop)
                .map_err(Interruption)
        };
        let result = self.job.engine().watch(sample, show);
        self.job
            .add(sample, result.map_err(|Interruption(thrown)| thrown)?);
        Ok(())
    }

    /// A zip. `report` is this job's diagnosis as JSON, and `finding` counts from 0.
    #[wasm_bindgen(unchecked_return_type = "Uint8Array<ArrayBuffer>")]
    pub fn reproducer(&self, report: &str, finding: usize) -> Result<JsValue, Thrown> {
        Ok(self
            .job
            .reproducer(&Report::from_json(report)?, finding)?
            .into())
    }

    /// The report of a comparison's samples so far, as JSON.
    pub fn provisional(&self) -> Result<Option<String>, Thrown> {
        Ok(self
            .job
            .provisional()
            .map(|report| report.to_json())
            .transpose()?)
    }

    /// A report with the graph alone.
    pub fn outline(&self) -> Result<String, Thrown> {
        Ok(self.job.comparison()?.outline().to_json()?)
    }

    #[wasm_bindgen(unchecked_return_type = "Inspection")]
    pub fn inspect(
        &self,
        #[wasm_bindgen(unchecked_param_type = "Spot")] spot: JsValue,
    ) -> Result<JsValue, Thrown> {
        to_js(&self.job.comparison()?.inspect(&from_js(spot)?)?)
    }

    #[wasm_bindgen(unchecked_return_type = "Preview")]
    pub fn preview(&self, sample: usize, row: usize) -> Result<JsValue, Thrown> {
        to_js(
            &self
                .job
                .comparison()?
                .dataset()
                .preview(sample, row, THUMBNAIL_SIDE)?,
        )
    }

    #[wasm_bindgen(unchecked_return_type = "Closeup")]
    pub fn closeup(&self, sample: usize, row: usize) -> Result<JsValue, Thrown> {
        to_js(&self.job.comparison()?.closeup(sample, row)?)
    }

    #[wasm_bindgen(unchecked_return_type = "Continuation")]
    pub fn continuation(
        &self,
        sample: usize,
        row: usize,
        #[wasm_bindgen(unchecked_param_type = "Side")] side: JsValue,
        ids: Vec<u32>,
    ) -> Result<JsValue, Thrown> {
        to_js(
            &self
                .job
                .comparison()?
                .continuation((sample, row), from_js(side)?, ids)?,
        )
    }

    #[wasm_bindgen(js_name = exportSides, unchecked_return_type = "Uint8Array<ArrayBuffer>[]")]
    pub fn export_sides(
        &self,
        #[wasm_bindgen(unchecked_param_type = "Spot")] spot: JsValue,
    ) -> Result<Vec<JsValue>, Thrown> {
        Ok(self
            .job
            .comparison()?
            .export_sides(&from_js(spot)?)?
            .map(JsValue::from)
            .into())
    }
}
