use crate::files;
use crate::reporting::ReportArguments;
use crate::samples::{DataArguments, TaskArguments};
use crate::threads::Threads;
use anyhow::Result;
use quantscope_core::compare::Comparison;
use quantscope_core::data::DataOptions;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// The float model
    float: PathBuf,
    /// Its quantized twin, or another float model
    quantized: PathBuf,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    report: ReportArguments,
    #[command(flatten)]
    data: DataArguments,
    #[command(flatten)]
    task: TaskArguments,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let (float, quantized) = (files::load_model(&arguments.float)?, files::load_model(&arguments.quantized)?);
    let Arguments { data, task, .. } = arguments;
    let options = DataOptions { task: task.task.unwrap_or_default(), ..data.options() };
    let dataset = data.open(&float, &data.data, &options, task.files()?)?;
    arguments.report.check()?;
    arguments.report.present(&Comparison::new(float, quantized, dataset)?, &arguments.threads)
}
