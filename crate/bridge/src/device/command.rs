//! `quantscope device`.

use super::{Run, Settings};
use crate::files::PendingFolder;
use crate::samples::{DataArguments, LiteArguments, inputs_with, model_file, warn_of_unused};
use crate::stop;
use anyhow::Result;
use quantscope_core::api::{self, Inputs};
use quantscope_exec::words::Count;
use quantscope_report::printable;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Arguments {
    /// List the runtimes and phones that can run a model
    List(Box<Settings>),
    /// Run a model, and leave a folder that `compare --dump` reads
    Run(Box<RunArguments>),
}

#[derive(clap::Args)]
pub struct RunArguments {
    /// An ONNX model or a .pte
    model: PathBuf,
    /// ort, ort:PROVIDER or adb:SERIAL
    #[arg(long, value_name = "SPEC")]
    device: String,
    /// A new folder for the results
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// What the device loads, if that was compiled from MODEL. MODEL then only says how to read the data
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// Ask for no intermediate outputs
    #[arg(long)]
    outputs_only: bool,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    lite: LiteArguments,
    #[command(flatten)]
    data: DataArguments,
}

fn say(line: &str) {
    _ = writeln!(std::io::stdout(), "{}", printable(line));
}

fn list(settings: &Settings) -> Result<()> {
    let listing = super::list(settings);
    stop::check()?;
    let width = listing
        .devices
        .iter()
        .map(|found| found.spec.len())
        .max()
        .unwrap_or(0);
    listing
        .devices
        .iter()
        .for_each(|found| say(&format!("{:width$}  {}", found.spec, found.description)));
    listing
        .problems
        .iter()
        .flat_map(|problem| problem.lines())
        .for_each(|line| eprintln!("{}", printable(line)));
    Ok(())
}

fn run_model(arguments: &RunArguments) -> Result<()> {
    let RunArguments {
        model, data, out, ..
    } = arguments;
    let program = arguments.program.as_deref().map(model_file).transpose()?;
    let inputs = data.added_to(
        Inputs {
            program,
            ..inputs_with(model)?
        },
        None,
    )?;
    let settings = api::RequestSettings {
        options: arguments.lite.added_to(data.options()),
        ..api::RequestSettings::default()
    };
    let workload = inputs.workload(&settings)?;
    warn_of_unused(&workload.dataset);
    let pending = PendingFolder::new(out)?;
    let run = Run {
        workload: &workload,
        dumps: !arguments.outputs_only,
        folder: pending.path(),
    };
    let manifest = run.on(&arguments.device, &arguments.settings)?;
    pending.keep()?;
    manifest
        .warnings
        .iter()
        .for_each(|warning| eprintln!("warning: {}", printable(warning)));
    let (count, reading) = (workload.dataset.count, &workload.dataset.reading);
    say(&format!(
        "Ran {} on {}, and wrote {}. Data: {reading}",
        Count(count, "sample"),
        manifest.device,
        out.display()
    ));
    Ok(())
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    match arguments {
        Arguments::List(settings) => list(settings),
        Arguments::Run(arguments) => run_model(arguments),
    }
    .map(|()| ExitCode::SUCCESS)
}
