//! An executor's workers. As in a tab, each makes the same job, and measures some samples of each pass.

use crate::call::Setup;
use crate::callbacks;
use crate::error::raised;
use crate::files::Files;
use anyhow::Result;
use pyo3::prelude::*;
use quantscope_core::api::{Engine, GeneratedModel, Job, Outcome, PreparedPass};
use std::ffi::OsString;
use std::sync::{Arc, Mutex, PoisonError};

/// The stage at which a job scores what it has made, as bytes.
pub struct Stage;

impl Stage {
    /// The summary goes as JSON, since it leaves fields out, which postcard cannot read.
    pub fn scoring(model: Option<&GeneratedModel>) -> Result<Vec<u8>> {
        let parts =
            model.map(|model| anyhow::Ok((&model.encoded, serde_json::to_string(&model.summary)?)));
        Ok(postcard::to_stdvec(&parts.transpose()?)?)
    }

    fn outcome(bytes: &[u8]) -> Result<Outcome> {
        let model = postcard::from_bytes::<Option<(_, &str)>>(bytes)?.map(|(encoded, summary)| {
            anyhow::Ok(GeneratedModel {
                encoded,
                summary: serde_json::from_str(summary)?,
            })
        });
        Ok(Outcome {
            model: model.transpose()?,
            ..Outcome::default()
        })
    }
}

#[pyclass(frozen, module = "quantscope._native")]
pub struct Worker {
    setup: Setup,
    engine: Arc<Engine>,
    /// The latest, by its number.
    pass: Mutex<Option<(u64, Arc<PreparedPass>)>>,
}

impl Worker {
    fn prepared(&self, number: u64, request: &[u8]) -> Result<Arc<PreparedPass>> {
        let mut latest = self.pass.lock().unwrap_or_else(PoisonError::into_inner);
        let pass = match latest.take().filter(|(own, _)| *own == number) {
            Some((_, pass)) => pass,
            None => Arc::new(self.engine.begin(postcard::from_bytes(request)?)?),
        };
        *latest = Some((number, pass.clone()));
        Ok(pass)
    }
}

#[pymethods]
impl Worker {
    #[new]
    fn new(
        py: Python,
        arguments: Vec<OsString>,
        files: &Files,
        scorers: Option<[Bound<PyAny>; 2]>,
        stage: Option<&[u8]>,
    ) -> PyResult<Worker> {
        let setup = Setup::new(&arguments, files, scorers)?;
        let engine = py.detach(|| {
            setup.with_request(|request| {
                let job = Job::new(request, &|| {})?;
                Ok(match stage {
                    Some(stage) => job.score(Stage::outcome(stage)?)?.engine(),
                    None => job.engine(),
                })
            })
        });
        Ok(Worker {
            engine: engine.map_err(raised)?,
            setup,
            pass: Mutex::default(),
        })
    }

    fn measure(
        &self,
        py: Python,
        number: u64,
        request: &[u8],
        indices: Vec<usize>,
        watcher: Option<Py<PyAny>>,
    ) -> PyResult<Vec<Vec<u8>>> {
        let results = py.detach(|| {
            let pass = self.prepared(number, request)?;
            let measure = |index: usize| {
                let result = callbacks::measure(
                    &self.engine,
                    &pass,
                    index,
                    watcher.as_ref(),
                    &self.setup.stop,
                )?;
                Ok(postcard::to_stdvec(&result)?)
            };
            indices.into_iter().map(measure).collect()
        });
        self.setup.stop.outcome(results)
    }
}
