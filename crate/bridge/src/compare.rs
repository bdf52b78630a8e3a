use crate::files;
use crate::reporting::ReportArguments;
use crate::samples::{DataArguments, LiteArguments, TaskArguments, dataset};
use crate::threads::Threads;
use anyhow::{Result, bail, ensure};
use quantscope_core::compare::Comparison;
use quantscope_core::data::DataOptions;
use quantscope_core::diagnose::{USUAL_SAMPLES, diagnose};
use quantscope_core::lab::{Lab, Pool};
use quantscope_core::model::Model;
use quantscope_core::quantize::with_encodings;
use quantscope_core::source::File;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Models {
    /// The float model: ONNX, TFLite, Circle or .pt2. Without it, the reference is the quantized model with its activations unrounded
    #[arg(value_name = "FLOAT")]
    pub first: PathBuf,
    /// Its quantized twin, an ETRecord, AIMET's .encodings, or another float model
    #[arg(value_name = "QUANTIZED")]
    second: Option<PathBuf>,
    /// AIMET's encodings for the float model, in place of a quantized one
    #[arg(long, value_name = "FILE")]
    encodings: Option<PathBuf>,
    #[command(flatten)]
    lite: LiteArguments,
}

#[derive(clap::Args)]
pub struct Diagnosing {
    /// How many samples harm is measured on, spread over the data
    #[arg(long, value_name = "N", default_value_t = USUAL_SAMPLES)]
    harm_samples: NonZeroUsize,
    #[command(flatten)]
    comparing: Arguments,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    models: Models,
    /// A device's dump: a folder, a zip or an .npz. May be repeated
    #[arg(long, value_name = "PATH")]
    dump: Vec<PathBuf>,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    report: ReportArguments,
    #[command(flatten)]
    data: DataArguments,
    #[command(flatten)]
    task: TaskArguments,
}

/// An ETDump that is named alone brings the buffer beside it.
fn dump_files(path: &Path) -> Result<Vec<File>> {
    let buffer = path.with_file_name("debug_output.bin");
    let mut paths = if path.is_dir() { files::inside(path)? } else { vec![path.into()] };
    ensure!(!paths.is_empty(), "{}: it is empty", path.display());
    paths.extend(
        (path.extension().is_some_and(|extension| extension == "etdp") && buffer.is_file()).then_some(buffer),
    );
    // Reports are often written into the dump's folder.
    let is_report = |path: &PathBuf| {
        path.extension()
            .is_some_and(|extension| ["json", "csv", "svg"].iter().any(|known| extension == *known))
    };
    paths.iter().map(|path| if is_report(path) { files::peek(path) } else { files::open(path) }).collect()
}

impl Models {
    pub fn load(&self, has_dump: bool) -> Result<[Model; 2]> {
        Ok(match (&self.second, &self.encodings) {
            (Some(second), None) if second.extension().is_none_or(|extension| extension != "encodings") => {
                [self.lite.load(&self.first)?, self.lite.load(second)?]
            }
            (Some(encodings), None) | (None, Some(encodings)) => with_encodings(
                &files::open(&self.first)?,
                &files::neighbours_of(&self.first),
                &files::open(encodings)?,
            )?,
            (None, None) => {
                let quantized = self.lite.load(&self.first)?;
                ensure!(
                    quantized.rounds_activations() || has_dump,
                    "{}: it rounds no activations, so there is nothing to compare it with. Give a second model, or a dump.",
                    quantized.path
                );
                [quantized.unrounded()?, quantized]
            }
            (Some(_), Some(_)) => {
                bail!("--encodings takes the place of the quantized model. Give the float model alone.")
            }
        })
    }
}

fn open(arguments: &Arguments) -> Result<Arc<Lab>> {
    let (Arguments { data, task, .. }, models) =
        (arguments, arguments.models.load(!arguments.dump.is_empty())?);
    let dumped = arguments.dump.iter().map(|path| dump_files(path)).collect::<Result<Vec<_>>>()?.concat();
    let options = DataOptions { task: task.task.unwrap_or_default(), ..data.options() };
    let comparison =
        Comparison::open(models, &dumped, data.files(&data.data, task.files()?)?, (&options, None), dataset)?;
    arguments.report.check(&[])?;
    Ok(Lab::comparing(comparison))
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    arguments.report.present(&arguments.threads.run(&open(arguments)?, Pool::compare)?)
}

pub fn run_diagnosis(&Diagnosing { harm_samples, ref comparing }: &Diagnosing) -> Result<ExitCode> {
    let task = async move |pool: &Pool| diagnose(pool, pool.compare().await?, harm_samples).await;
    comparing.report.present(&comparing.threads.run(&open(comparing)?, task)?)
}
