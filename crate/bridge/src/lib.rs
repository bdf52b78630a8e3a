//! The `quantscope` command, and what the Python package needs of it.

mod child;
mod choice;
mod compare;
mod decoders;
mod device;
mod files;
mod fix;
pub mod library;
mod making;
mod memory;
mod progress;
mod quantize;
mod recipe;
mod reporting;
mod run;
mod samples;
mod serve;
mod site;
mod stop;
mod threads;
mod tune;
mod visq;
mod worker;

use clap::{Parser, Subcommand};
use quantscope_report::printable;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

/// Finds where a quantized neural network loses accuracy.
///
/// Exit status: 0 done, 1 a gate or target was missed, 2 bad input or usage, 130 interrupted.
#[derive(Parser)]
#[command(
    name = "quantscope",
    bin_name = "quantscope",
    version,
    args_override_self = true
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Compare a float model with its quantized version, layer by layer
    Compare(Box<compare::Arguments>),
    /// Compare, rank every quantizer by its harm, and name the faults
    Diagnose(Box<compare::Diagnosing>),
    /// Repair a quantized model: to a target, or as far as it goes at no more cost
    Fix(Box<fix::Arguments>),
    /// Quantize a float model, and compare the result with it
    Quantize(Box<quantize::Arguments>),
    /// Train a model, with its quantizers in the loop or with none
    Tune(Box<tune::Arguments>),
    /// Run one model and save its tensors
    Run(Box<run::Arguments>),
    /// Run a model on ONNX Runtime or on a phone
    #[command(subcommand)]
    Device(device::command::Arguments),
    /// Serve the page on this machine, with its devices and its memory
    Serve(Box<serve::Arguments>),
    /// Stand in for Samsung's visq, with its flags and its files
    Visq(Box<visq::Arguments>),
    #[command(name = device::ort::WORKER, hide = true)]
    OrtWorker { folder: PathBuf },
    #[command(name = serve::operations::WORKER, hide = true)]
    JobWorker { folder: PathBuf },
}

fn describe(error: &anyhow::Error) -> String {
    Vec::from_iter(format!("{error:#}").lines().map(printable)).join("\n")
}

/// `launcher` is the program and the arguments that start this command again, unless that is the running executable.
pub fn main(
    arguments: impl IntoIterator<Item = OsString>,
    launcher: Option<Vec<OsString>>,
) -> ExitCode {
    launcher.into_iter().for_each(worker::launch_by);
    // If this fails, signals end the command as they do any other.
    _ = stop::on_signals();
    let command = Arguments::parse_from(arguments).command;
    // These two start other people's programs, which would inherit it.
    #[cfg(target_os = "linux")]
    if !matches!(command, Command::Serve(_) | Command::Device(_)) {
        memory::limit();
    }
    let outcome = match command {
        Command::Compare(arguments) => compare::run(&arguments),
        Command::Diagnose(arguments) => compare::run_diagnosis(&arguments),
        Command::Fix(arguments) => fix::run(&arguments),
        Command::Tune(arguments) => tune::run(&arguments),
        Command::Quantize(arguments) => quantize::run(&arguments),
        Command::Run(arguments) => run::run(&arguments),
        Command::Device(arguments) => device::command::run(&arguments),
        Command::Serve(arguments) => serve::run(&arguments),
        Command::Visq(arguments) => Ok(visq::run(&arguments)),
        Command::OrtWorker { folder } => device::ort::work(&folder).map(|()| ExitCode::SUCCESS),
        Command::JobWorker { folder } => {
            serve::operations::work(&folder).map(|()| ExitCode::SUCCESS)
        }
    };
    outcome.unwrap_or_else(|error| {
        if stop::is_requested() {
            return ExitCode::from(stop::announce());
        }
        eprintln!("error: {}", describe(&error));
        ExitCode::from(2)
    })
}
