//! `quantscope visq`: the flags, files and exit status of Samsung's visq.

use crate::files::{self, Kind};
use crate::samples::{LiteArguments, inputs_with, model_file, stated};
use crate::threads::Threads;
use anyhow::{Result, ensure};
use quantscope_core::api::{
    DataOptions, Inputs, Job, Operation, Purpose, Request, RequestSettings,
};
use quantscope_report::preprocessing::TaskKind;
use quantscope_report::printable;
use quantscope_report::visq::{Visq, VisqMetric, outline};
use std::path::PathBuf;
use std::process::ExitCode;

/// Exit status: 0 done, 2 bad usage, 255 any other failure.
#[derive(clap::Args)]
#[command(rename_all = "snake_case", infer_long_args = true)]
pub struct Arguments {
    /// The float model, in any format
    #[arg(short, long, value_name = "FILE")]
    fp32_circle: PathBuf,
    /// The quantized model
    #[arg(short, long, value_name = "FILE")]
    q_circle: PathBuf,
    /// Inputs in HDF5. Without them, both models get the same random ones
    #[arg(short, long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// It has no effect, since nothing is kept between samples
    #[arg(short, long, value_name = "N")]
    batch_size: Option<i64>,
    /// JSON of each layer's mean peak error to interval ratio
    #[arg(long, value_name = "FILE")]
    mpeir_output: Option<PathBuf>,
    /// JSON of its mean squared error
    #[arg(long, value_name = "FILE")]
    mse_output: Option<PathBuf>,
    /// JSON of its total absolute error
    #[arg(long, value_name = "FILE")]
    tae_output: Option<PathBuf>,
    /// JSON of its root mean squared error, in steps
    #[arg(long, value_name = "FILE")]
    srmse_output: Option<PathBuf>,
    /// Also write each FILE.dot
    #[arg(long)]
    dump_dot_graph: bool,
    #[command(flatten)]
    lite: LiteArguments,
    #[command(flatten)]
    threads: Threads,
}

fn write_all(arguments: &Arguments) -> Result<()> {
    let Arguments {
        mpeir_output,
        mse_output,
        tae_output,
        srmse_output,
        data,
        lite,
        ..
    } = arguments;
    let paths = [mpeir_output, mse_output, tae_output, srmse_output];
    let outputs = Vec::from_iter(
        paths
            .into_iter()
            .zip(VisqMetric::ALL)
            .filter_map(|(path, metric)| Some((path.clone()?, metric))),
    );
    ensure!(
        !outputs.is_empty(),
        "give at least one of --mpeir_output, --mse_output, --tae_output and --srmse_output"
    );
    ensure!(
        arguments.batch_size.is_none() || data.is_some(),
        "--batch_size needs --data"
    );
    let inputs = Inputs {
        quantized: Some(model_file(&arguments.q_circle)?),
        data: data
            .iter()
            .map(|path| stated(path, Purpose::Arrays))
            .collect::<Result<_>>()?,
        ..inputs_with(&arguments.fp32_circle)?
    };
    let options = lite.added_to(DataOptions {
        task: TaskKind::None,
        ..DataOptions::default()
    });
    let settings = RequestSettings {
        options,
        ..RequestSettings::default()
    };
    let mut job = Job::new(
        Request {
            inputs,
            operation: Operation::Compare {},
            settings,
        },
        &|| {},
    )?;
    let nodes = outline(&job.comparison()?.float().graph);
    let dot_of = |path: &PathBuf| {
        arguments
            .dump_dot_graph
            .then(|| path.with_added_extension("dot"))
    };
    files::check_writable(outputs.iter().flat_map(|(path, _)| {
        [(path.clone(), Kind::Visq)]
            .into_iter()
            .chain(dot_of(path).map(|dot| (dot, Kind::Dot)))
    }))?;

    let report = arguments.threads.report_of(&mut job)?;
    ensure!(report.problems.is_empty(), "{}", report.problems.join("\n"));
    let results = outputs
        .iter()
        .map(|(_, metric)| Visq::of(&report, *metric))
        .collect::<Result<Vec<_>, _>>()?;
    for ((path, _), result) in outputs.iter().zip(&results) {
        files::write(path, result.to_json())?;
        dot_of(path)
            .iter()
            .try_for_each(|path| files::write(path, result.to_dot(&nodes)))?;
    }
    if results[0].errors.is_empty() {
        eprintln!(
            "visq: warning: {} has no quantized layer to report",
            printable(&report.quantized_model)
        );
    }
    if report.random_inputs {
        eprintln!("visq: warning: the inputs were random, so errors on real data will differ");
    }
    Ok(())
}

pub fn run(arguments: &Arguments) -> ExitCode {
    write_all(arguments).map_or_else(
        |error| {
            eprintln!("visq: RuntimeError: {}", crate::describe(&error));
            ExitCode::from(255)
        },
        |()| ExitCode::SUCCESS,
    )
}
