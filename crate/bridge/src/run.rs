use crate::files::RunFolder;
use crate::samples::{DataArguments, LiteArguments, inputs_with, warn_of_unused};
use crate::threads::Threads;
use anyhow::Result;
use quantscope_core::api::Inference;
use quantscope_exec::words::Count;
use quantscope_report::printable;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    model: PathBuf,
    /// The folder that gets 0.npz, 1.npz…, keyed by tensor name. They replace all of an earlier run there
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Save the inputs and every tensor computed from them, and not only the outputs
    #[arg(long)]
    all_tensors: bool,
    #[command(flatten)]
    lite: LiteArguments,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    data: DataArguments,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let (data, options) = (
        &arguments.data,
        arguments.lite.added_to(arguments.data.options()),
    );
    let inference = Inference::new(
        &data.added_to(inputs_with(&arguments.model)?, None)?,
        &options,
        arguments.all_tensors,
    )?;
    let dataset = &inference.dataset;
    warn_of_unused(dataset);
    let results = RunFolder::open(&arguments.out)?;

    arguments
        .threads
        .for_each_sample("Running", dataset.count, |sample| {
            results.write(sample, |add| Ok(inference.run(sample, add)?))
        })?;
    results.keep(dataset.count)?;
    let summary = format!(
        "Wrote {} to {}. Data: {}",
        Count(dataset.count, "sample"),
        arguments.out.display(),
        dataset.reading
    );
    _ = writeln!(std::io::stdout(), "{}", printable(&summary));
    Ok(ExitCode::SUCCESS)
}
