//! One call of the library, which runs on a thread of its own while Python's main thread watches it.

use crate::callbacks::{self, Metrics, Stop};
use crate::error::raised;
use crate::files::Files;
use crate::remote::Stage;
use crate::results::{Made, Report};
use anyhow::{Context, Result};
use pyo3::prelude::*;
use quantscope::library::{self, holding};
use quantscope_core::api::{GeneratedModel, Job, Operation, Outcome, PassRequest, Request, Step};
use quantscope_exec::source::File;
use std::ffi::OsString;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// What is being done, how many of its samples are, and how many it has.
type Progress = (String, usize, usize);

/// All that makes a job, here or on an executor's worker.
pub struct Setup {
    call: library::Call,
    files: Vec<File>,
    metrics: Metrics,
    pub stop: Arc<Stop>,
}

impl Setup {
    pub fn new(
        arguments: &[OsString],
        files: &Files,
        scorers: Option<[Bound<PyAny>; 2]>,
    ) -> PyResult<Setup> {
        let stop = Arc::default();
        Ok(Setup {
            call: library::Call::parse(arguments).map_err(raised)?,
            files: files.files.clone(),
            metrics: callbacks::metrics(scorers, &stop)?,
            stop,
        })
    }

    pub fn with_request<T>(&self, work: impl FnOnce(Request) -> Result<T>) -> Result<T> {
        holding(&self.files, || {
            let mut request = self.call.request()?;
            request.inputs.metrics.clone_from(&self.metrics);
            work(request)
        })
    }
}

#[pyclass(frozen, module = "quantscope._native")]
pub struct Call {
    setup: Setup,
    progress: Mutex<Progress>,
    compared: OnceLock<Report>,
}

/// Who else has a part in a pass.
#[derive(Clone, Copy)]
struct Helpers<'a> {
    watcher: Option<&'a Py<PyAny>>,
    /// The package's `Cluster`.
    cluster: Option<&'a Py<PyAny>>,
}

impl Call {
    fn state(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn measure(
        &self,
        job: &mut Job,
        pass: PassRequest,
        Helpers { watcher, cluster }: Helpers,
    ) -> Result<()> {
        let (count, watcher) = (
            pass.sample_set.samples,
            watcher.filter(|_| pass.compares_layers()),
        );
        *self.state() = (pass.doing.clone(), 0, count);
        let Some(cluster) = cluster.filter(|_| !pass.is_local()) else {
            let engine = job.engine();
            let threads = self.setup.call.threads().fitting(&engine, &pass);
            let prepared = engine.begin(pass)?;
            return threads.measure(job, count, |index| {
                callbacks::measure(&engine, &prepared, index, watcher, &self.setup.stop)
                    .inspect(|_| self.state().1 += 1)
            });
        };
        let arguments = (postcard::to_stdvec(&pass)?, count, watcher.is_some());
        let results = Python::attach(|py| cluster.call_method1(py, "measure", arguments))?;
        for _ in 0..count {
            let next = |py: Python| {
                results
                    .call_method0(py, "__next__")?
                    .extract::<(usize, Vec<u8>)>(py)
            };
            let (index, result) = Python::attach(next)?;
            job.add(index, postcard::from_bytes(&result)?);
            self.state().1 += 1;
        }
        Ok(())
    }

    fn drive(
        &self,
        job: &mut Job,
        inputs: &library::InputPaths,
        helpers: Helpers,
    ) -> Result<Outcome> {
        loop {
            self.setup.stop.check()?;
            match job.proceed()? {
                Step::Pass(pass) => self.measure(job, *pass, helpers)?,
                Step::Compared(report) => {
                    _ = self.compared.set(Report {
                        report: *report,
                        inputs: inputs.clone(),
                    })
                }
                Step::Epoch(notice) => self.setup.call.on_epoch(*notice)?,
                Step::Done(outcome) => return Ok(*outcome),
            }
        }
    }

    fn carry_out(&self, request: Request, helpers: Helpers) -> Result<(Report, Option<Made>)> {
        let is_making = !matches!(
            request.operation,
            Operation::Compare {} | Operation::Diagnose { .. }
        );
        let mut job = Job::new(request, &|| {})?;
        let (inputs, mut made) = (self.setup.call.check()?, None);
        if is_making {
            let mut outcome = self.drive(
                &mut job,
                &inputs,
                Helpers {
                    watcher: None,
                    ..helpers
                },
            )?;
            if let Some(cluster) = helpers.cluster {
                let stage = Stage::scoring(outcome.model.as_ref())?;
                Python::attach(|py| cluster.call_method1(py, "advance", (stage,)).map(drop))?;
            }
            let copy = |model: &GeneratedModel| GeneratedModel {
                encoded: model.encoded.clone(),
                summary: model.summary.clone(),
            };
            made = Some(Made {
                model: outcome.model.as_ref().map(copy),
                export: outcome.export.take().map(|export| export.text),
                inputs: inputs.clone(),
            });
            job = job.score(outcome)?;
        }
        let report = self
            .drive(&mut job, &inputs, helpers)?
            .report
            .context("the job gave no report")?;
        self.setup.call.on_report(&job, &report)?;
        Ok((Report { report, inputs }, made))
    }
}

#[pymethods]
impl Call {
    #[new]
    fn new(
        arguments: Vec<OsString>,
        files: &Files,
        scorers: Option<[Bound<PyAny>; 2]>,
    ) -> PyResult<Call> {
        Ok(Call {
            setup: Setup::new(&arguments, files, scorers)?,
            progress: Mutex::new(("Loading".into(), 0, 0)),
            compared: OnceLock::new(),
        })
    }

    fn run(
        &self,
        py: Python,
        watcher: Option<Py<PyAny>>,
        cluster: Option<Py<PyAny>>,
    ) -> PyResult<(Report, Option<Made>)> {
        let helpers = Helpers {
            watcher: watcher.as_ref(),
            cluster: cluster.as_ref(),
        };
        let result = py.detach(|| {
            self.setup
                .with_request(|request| self.carry_out(request, helpers))
        });
        self.setup.stop.outcome(result)
    }

    /// The comparison that a diagnosis went on from.
    fn compared(&self) -> Option<Report> {
        self.compared.get().map(|Report { report, inputs }| Report {
            report: report.clone(),
            inputs: inputs.clone(),
        })
    }

    fn progress(&self) -> Progress {
        self.state().clone()
    }

    /// The samples that have begun are finished first.
    fn stop(&self) {
        self.setup.stop.request();
    }

    fn is_stopped(&self) -> bool {
        self.setup.stop.is_requested()
    }
}
