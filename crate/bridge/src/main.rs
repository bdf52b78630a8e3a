//! The `quantscope` command.

mod choice;
mod compare;
mod decoders;
mod files;
mod quantize;
mod reporting;
mod run;
mod samples;
mod threads;

use clap::{Parser, Subcommand};
use quantscope_core::report::text::printable;
use std::process::ExitCode;

/// Finds where a quantized neural network loses accuracy.
///
/// Exit status: 0 done, 1 a gate was missed, 2 bad input or usage.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Compare a float model with its quantized twin, layer by layer
    Compare(Box<compare::Arguments>),
    /// Quantize a float model, and compare the result with it
    Quantize(Box<quantize::Arguments>),
    /// Run one model and save its tensors
    Run(Box<run::Arguments>),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Compare(arguments) => compare::run(&arguments),
        Command::Quantize(arguments) => quantize::run(&arguments),
        Command::Run(arguments) => run::run(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        let lines: Vec<String> = format!("{error:#}").lines().map(printable).collect();
        eprintln!("error: {}", lines.join("\n"));
        ExitCode::from(2)
    })
}
