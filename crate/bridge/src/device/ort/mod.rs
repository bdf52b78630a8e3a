//! ONNX Runtime. It is loaded in a worker, so that a provider that hangs or crashes takes nothing else with it.

mod library;
mod providers;
mod session;
mod values;

use super::settings::OrtSettings;
use super::{Device, Found, Run, Settings};
use crate::files::{self, Scratch};
use crate::progress::Progress;
use crate::worker::{self, Message, Worker};
use anyhow::{Result, ensure};
use quantscope_core::api::Manifest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::time::Instant;

pub const WORKER: &str = "ort-worker";

#[derive(Serialize, Deserialize)]
struct Task {
    library: PathBuf,
    settings: OrtSettings,
    /// With none, the providers are listed.
    work: Option<Work>,
}

/// The worker's folder has the models, and each sample's inputs.
#[derive(Serialize, Deserialize)]
struct Work {
    provider: String,
    /// As the user knows the model.
    name: String,
    samples: usize,
    dumps: bool,
    results: PathBuf,
}

const PLAIN: &str = "plain.onnx";
const TAPPED: &str = "tapped.onnx";

fn inputs_at(folder: &Path, sample: usize) -> PathBuf {
    folder.join(format!("{sample}.npz"))
}

pub fn work(folder: &Path) -> Result<()> {
    worker::work(folder, |task: Task| {
        let runtime = library::Runtime::load(&task.library, &task.settings)?;
        Ok(match &task.work {
            Some(work) => {
                serde_json::to_value(session::run(&runtime, &task.settings, work, folder)?)?
            }
            None => serde_json::to_value(providers::list(&runtime))?,
        })
    })
}

fn ask<A: DeserializeOwned>(
    settings: &Settings,
    folder: &Path,
    work: Option<Work>,
    progress: Option<Progress>,
) -> Result<A> {
    let task = Task {
        library: library::find(&settings.ort)?,
        settings: settings.ort.clone(),
        work,
    };
    let (mut heard, limit) = (Instant::now(), settings.timeout());
    Worker::start("ONNX Runtime", WORKER, folder, &task)?.finish(|message| {
        if let Some(Message::Progress { done, .. }) = message {
            heard = Instant::now();
            progress.iter().for_each(|progress| progress.advance(usize::from(done > 0)));
        }
        ensure!(
            heard.elapsed() < limit,
            "ONNX Runtime did not answer in {} s, and was stopped. If it needs longer, raise --timeout.",
            limit.as_secs()
        );
        Ok(())
    })
}

pub fn list(settings: &Settings) -> Result<Vec<Result<Found>>> {
    let found: Vec<Found> = ask(settings, Scratch::new()?.path(), None, None)?;
    Ok(found.into_iter().map(Ok).collect())
}

pub struct Ort<'a> {
    provider: String,
    settings: &'a Settings,
}

impl<'a> Ort<'a> {
    pub fn new(provider: &str, settings: &'a Settings) -> Ort<'a> {
        Ort {
            provider: providers::short_name(if provider.is_empty() { "cpu" } else { provider }),
            settings,
        }
    }
}

impl Device for Ort<'_> {
    fn run(&self, run: &Run) -> Result<Manifest> {
        let (scratch, workload) = (Scratch::new()?, run.workload);
        // The runtime gets the model as we read it, so no path in it leads to another file.
        files::write_onnx(workload.program.onnx()?, &scratch.path().join(PLAIN))?;
        if run.dumps {
            files::write_onnx(&workload.tapped()?, &scratch.path().join(TAPPED))?;
        }
        let graph = &workload.model.graph;
        for sample in 0..run.samples() {
            let inputs = run.inputs(sample)?;
            files::write_arrays(&inputs_at(scratch.path(), sample), |add| {
                graph
                    .inputs
                    .iter()
                    .zip(&inputs)
                    .try_for_each(|(&input, tensor)| Ok(add(graph.name(input), tensor)?))
            })?;
        }
        let work = Work {
            provider: self.provider.clone(),
            name: workload.program.file.path.clone(),
            samples: run.samples(),
            dumps: run.dumps,
            results: run.folder.into(),
        };
        ask(
            self.settings,
            scratch.path(),
            Some(work),
            Some(run.progress()?),
        )
    }
}
