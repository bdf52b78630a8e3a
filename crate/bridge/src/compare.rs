use crate::files::{self, Kind};
use crate::reporting::ReportArguments;
use crate::samples::{DataArguments, LiteArguments, TaskArguments, inputs_with, model_file};
use crate::threads::Threads;
use crate::worker::failure;
use anyhow::{Context, Result, bail, ensure};
use quantscope_core::api::{
    DEFAULT_HARM_SAMPLES, Inputs, Job, Operation, Request, RequestSettings,
};
use quantscope_exec::error::ErrorKind;
use quantscope_exec::source::File;
use quantscope_report::Report;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Models {
    /// The float model: ONNX, TFLite, Circle or .pt2. Without it, the reference is the quantized model with its activations unrounded
    #[arg(value_name = "FLOAT")]
    first: PathBuf,
    /// The quantized model, an ETRecord, AIMET's .encodings, or another float model
    #[arg(value_name = "QUANTIZED")]
    second: Option<PathBuf>,
    /// AIMET's encodings for the float model, in place of a quantized one
    #[arg(long, value_name = "FILE")]
    encodings: Option<PathBuf>,
    #[command(flatten)]
    pub lite: LiteArguments,
}

#[derive(clap::Args, Default)]
pub struct Reproducing {
    /// Writes a zip with the smallest pair of models that shows a finding, and an input for them
    #[arg(long, value_name = "FILE")]
    reproducer: Option<PathBuf>,
    /// The finding to reproduce, if not the first
    #[arg(long, value_name = "N", requires = "reproducer")]
    finding: Option<NonZeroUsize>,
}

#[derive(clap::Args)]
pub struct Diagnosing {
    /// How many samples harm is measured on, spread over the data
    #[arg(long, value_name = "N", default_value_t = DEFAULT_HARM_SAMPLES)]
    harm_samples: NonZeroUsize,
    #[command(flatten)]
    pub reproducing: Reproducing,
    #[command(flatten)]
    pub comparing: Arguments,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    models: Models,
    /// A device's dump: a folder, a zip or an .npz. May be repeated
    #[arg(long, value_name = "PATH")]
    dump: Vec<PathBuf>,
    #[command(flatten)]
    pub threads: Threads,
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
    let mut paths = if path.is_dir() {
        files::inside(path)?
    } else {
        vec![path.into()]
    };
    ensure!(!paths.is_empty(), "{}: it is empty", path.display());
    paths.extend(
        (path
            .extension()
            .is_some_and(|extension| extension == "etdp")
            && buffer.is_file())
        .then_some(buffer),
    );
    // Reports are often written into the dump's folder.
    let is_report = |path: &PathBuf| {
        path.extension().is_some_and(|extension| {
            ["json", "csv", "svg"]
                .iter()
                .any(|known| extension == *known)
        })
    };
    paths
        .iter()
        .map(|path| {
            if is_report(path) {
                files::peek(path)
            } else {
                files::open(path)
            }
        })
        .collect()
}

impl Models {
    pub fn of(first: &Path, second: Option<&Path>) -> Models {
        Models {
            first: first.into(),
            second: second.map(Into::into),
            encodings: None,
            lite: LiteArguments::default(),
        }
    }

    pub fn inputs(&self) -> Result<Inputs> {
        let inputs = inputs_with(&self.first)?;
        Ok(match (&self.second, &self.encodings) {
            (Some(second), None)
                if second
                    .extension()
                    .is_none_or(|extension| extension != "encodings") =>
            {
                Inputs {
                    quantized: Some(model_file(second)?),
                    ..inputs
                }
            }
            (Some(encodings), None) | (None, Some(encodings)) => Inputs {
                encodings: Some(files::open(encodings)?),
                ..inputs
            },
            (None, None) => inputs,
            (Some(_), Some(_)) => {
                bail!(
                    "--encodings takes the place of the quantized model. Give the float model alone."
                )
            }
        })
    }
}

impl Arguments {
    pub fn request(&self, operation: Operation) -> Result<Request> {
        let Arguments {
            models,
            dump,
            data,
            task,
            ..
        } = self;
        let inputs = Inputs {
            dump: dump
                .iter()
                .map(|path| dump_files(path))
                .collect::<Result<Vec<_>>>()?
                .concat(),
            ..models.inputs()?
        };
        Ok(Request {
            inputs: data.added_to(inputs, Some(task))?,
            operation,
            settings: RequestSettings {
                options: models.lite.added_to(task.added_to(data.options())),
                ..RequestSettings::default()
            },
        })
    }
}

impl Diagnosing {
    pub fn operation(&self) -> Operation {
        Operation::Diagnose {
            samples: Some(self.harm_samples),
        }
    }
}

impl Reproducing {
    pub fn file(&self) -> (Option<&PathBuf>, Kind) {
        (self.reproducer.as_ref(), Kind::Reproducer)
    }

    pub fn write(&self, job: &Job, report: &Report) -> Result<()> {
        let finding = self.finding.map_or(0, |number| number.get() - 1);
        self.reproducer
            .iter()
            .try_for_each(|path| files::write(path, job.reproducer(report, finding)?))
    }
}

fn carry_out(
    arguments: &Arguments,
    operation: Operation,
    reproducing: &Reproducing,
) -> Result<ExitCode> {
    let mut job = Job::new(arguments.request(operation)?, &|| {})?;
    arguments.report.check(&[reproducing.file()])?;
    let mut compared = None;
    let keep = |report: &Report| {
        compared = Some(report.clone());
        Ok(())
    };
    let report = match (
        arguments.threads.drive(&mut job, keep, |_| Ok(())),
        compared,
    ) {
        (Err(error), Some(compared)) if failure(&error).kind == ErrorKind::OutOfMemory => {
            drop(job);
            arguments.report.present(&compared)?;
            return Err(error.context("the models were compared, but not diagnosed"));
        }
        (outcome, _) => outcome?.report.context("the job gave no report")?,
    };
    let status = arguments.report.present(&report)?;
    reproducing.write(&job, &report).map(|()| status)
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    carry_out(arguments, Operation::Compare {}, &Reproducing::default())
}

pub fn run_diagnosis(arguments: &Diagnosing) -> Result<ExitCode> {
    carry_out(
        &arguments.comparing,
        arguments.operation(),
        &arguments.reproducing,
    )
}
