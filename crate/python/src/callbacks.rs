//! The user's comparators and metric, which the core calls on its own threads.

use crate::error::raised;
use anyhow::ensure;
use pyo3::prelude::*;
use quantscope_core::api::{
    Attempt, CustomMetric, Engine, GroundTruth, PreparedPass, SampleResult, npy_bytes,
};
use quantscope_exec::choice::Choice;
use quantscope_exec::error::Result;
use quantscope_exec::invalid;
use quantscope_exec::tensor::Tensor;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// Ends the work on Ctrl-C, or when a callback raises. The core has no place for an exception, so that is kept here.
#[derive(Default)]
pub struct Stop {
    is_requested: AtomicBool,
    exception: OnceLock<PyErr>,
}

impl Stop {
    pub fn request(&self) {
        self.is_requested.store(true, Relaxed);
    }

    pub fn is_requested(&self) -> bool {
        self.is_requested.load(Relaxed)
    }

    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.is_requested(), "interrupted");
        Ok(())
    }

    fn attach<T>(&self, callback: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
        self.check().map_err(|error| invalid!("{error}"))?;
        Python::attach(callback).map_err(|exception| {
            _ = self.exception.set(exception);
            self.request();
            invalid!("a callback has raised an exception")
        })
    }

    /// A callback's exception comes first, since the core may have gone on without its answer.
    pub fn outcome<T>(&self, result: anyhow::Result<T>) -> PyResult<T> {
        let exception = self
            .exception
            .get()
            .map(|kept| Python::attach(|py| kept.clone_ref(py)));
        exception.map_or_else(|| result.map_err(raised), Err)
    }
}

fn arrays<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<Vec<Vec<u8>>> {
    tensors.into_iter().map(npy_bytes).collect()
}

/// The package's `Scorer`.
#[derive(FromPyObject)]
struct Description {
    name: String,
    lower_is_better: bool,
    against_float: bool,
    label_count: Option<usize>,
}

struct Metric {
    scorer: Py<PyAny>,
    description: Description,
    stop: Arc<Stop>,
}

impl CustomMetric for Metric {
    fn name(&self) -> &str {
        &self.description.name
    }

    fn is_lower_better(&self) -> bool {
        self.description.lower_is_better
    }

    fn truth(&self) -> GroundTruth {
        match self.description.against_float {
            true => GroundTruth::FloatModel,
            false => self
                .description
                .label_count
                .map_or(GroundTruth::Classes, GroundTruth::Held),
        }
    }

    fn score(
        &self,
        Attempt {
            names,
            outputs,
            reference,
            row,
            class,
        }: Attempt,
    ) -> Result<Option<f64>> {
        let reference = arrays(reference.iter().filter(|_| self.description.against_float))?;
        let arguments = (names, arrays(outputs)?, reference, row, class);
        self.stop
            .attach(|py| self.scorer.call1(py, arguments)?.extract(py))
    }
}

pub type Metrics = Option<[Arc<dyn CustomMetric>; 2]>;

/// For the data and for the test data.
pub fn metrics(scorers: Option<[Bound<PyAny>; 2]>, stop: &Arc<Stop>) -> PyResult<Metrics> {
    let metric = |scorer: Bound<PyAny>| -> PyResult<Arc<dyn CustomMetric>> {
        Ok(Arc::new(Metric {
            description: scorer.extract()?,
            scorer: scorer.unbind(),
            stop: stop.clone(),
        }))
    };
    scorers
        .map(|[data, test]| Ok([metric(data)?, metric(test)?]))
        .transpose()
}

/// A watcher sees both sides of every layer. It is given only for a pass that compares those.
pub fn measure(
    engine: &Engine,
    pass: &PreparedPass,
    index: usize,
    watcher: Option<&Py<PyAny>>,
    stop: &Stop,
) -> anyhow::Result<SampleResult> {
    stop.check()?;
    let Some(watcher) = watcher else {
        return Ok(engine.measure(pass, index)?);
    };
    Ok(engine.watch(index, |tensor, against, sides| {
        let arguments = (index, tensor, against.key(), arrays(sides)?);
        stop.attach(|py| watcher.call1(py, arguments).map(drop))
    })?)
}
