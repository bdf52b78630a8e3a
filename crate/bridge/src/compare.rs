use crate::files;
use crate::samples::DataArguments;
use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use quantscope_core::compare::{Comparison, Totals};
use quantscope_core::report::scene::Scene;
use quantscope_core::report::text::printable;
use quantscope_core::report::view::{Against, Metric, Scale, View, short};
use quantscope_core::report::{self, Report};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};

#[derive(clap::Args)]
pub struct Arguments {
    /// The float model
    float: PathBuf,
    /// Its quantized twin, or another float model
    quantized: PathBuf,
    /// Exit with status 1 if any output, or part of one, has a lower SQNR
    #[arg(long, value_name = "DB", allow_negative_numbers = true, value_parser = finite)]
    fail_under: Option<f64>,
    /// Write the whole report
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write a table of layers and weights
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write the coloured graph
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// The metric to rank and colour by
    #[arg(long, default_value = "sqnr_db", value_parser = one_of(Metric::ALL, Metric::key))]
    metric: Metric,
    /// What a layer adds (own), or all error up to it (total)
    #[arg(long, default_value = "own", value_parser = one_of(Against::ALL, Against::key))]
    comparison: Against,
    /// Mark each layer pass or fail on that metric. Without a value: SQNR 10, cosine 0.95, MSE 0.001
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true, value_parser = finite)]
    threshold: Option<Option<f64>>,
    /// How many layers to print
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    #[command(flatten)]
    data: DataArguments,
}

fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value: &f64| value.is_finite()).ok_or("it is not a number")
}

fn one_of<T: Copy + Default + Send + Sync + 'static, const N: usize>(
    all: [T; N],
    key: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.map(key))
        .map(move |text| all.into_iter().find(|&value| key(value) == text).unwrap_or_default())
}

impl Arguments {
    fn view(&self) -> Result<View> {
        let threshold = self.threshold.and_then(|given| given.or(self.metric.offered_threshold()));
        if self.threshold.is_some() && threshold.is_none() {
            bail!("{} has no usual threshold. Give a value after --threshold.", self.metric.label());
        }
        Ok(View { metric: self.metric, comparison: self.comparison, threshold })
    }

    fn measure(&self) -> Result<Report> {
        let (float, quantized) = (files::load_model(&self.float)?, files::load_model(&self.quantized)?);
        let (dataset, mut inputs) = self.data.open(&float)?;
        inputs.extend([self.float.clone(), self.quantized.clone()]);
        [&self.json, &self.csv, &self.svg]
            .into_iter()
            .flatten()
            .try_for_each(|path| files::check_writable(path, &inputs))?;
        let (comparison, totals) =
            (Comparison::new(float, quantized, dataset)?, Mutex::new(Totals::default()));
        self.data.for_each_sample(comparison.samples(), |sample| {
            let scores = comparison.measure(sample)?;
            totals.lock().unwrap_or_else(PoisonError::into_inner).add(sample, scores);
            Ok(())
        })?;
        Ok(comparison.report(&totals.into_inner().unwrap_or_else(PoisonError::into_inner))?)
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let view = arguments.view()?;
    let report = arguments.measure()?;
    let scale = Scale::new(&report, view);
    // A closed pipe must not stop the files from being written.
    _ = std::io::stdout().write_all(report::text::render(&report, &scale, arguments.top).as_bytes());
    if let Some(path) = &arguments.json {
        files::write(path, &report.to_json()?)?;
    }
    if let Some(path) = &arguments.csv {
        files::write(path, &report::csv::render(&report, &scale)?)?;
    }
    if let Some(path) = &arguments.svg {
        files::write(path, &report::svg::render(&report, &Scene::lay_out(&report.graph)?, &scale))?;
    }
    if !report.problems.is_empty() {
        bail!("{}\nThe layers that could be paired were compared.", report.problems.join("\n"));
    }
    let Some(gate) = arguments.fail_under else { return Ok(ExitCode::SUCCESS) };
    let missed = report.outputs_under(gate);
    for output in &missed {
        let part = if output.worst_tensor == output.tensor {
            String::new()
        } else {
            format!(" in \"{}\"", output.worst_tensor)
        };
        let found = match output.worst_sqnr_db.0 {
            sqnr if sqnr < gate && output.total.non_finite == 0 => format!("has {} dB{part}", short(sqnr)),
            _ => format!("is unscored or not finite{part}"),
        };
        eprintln!(
            "{}",
            printable(&format!(
                "gate missed: output \"{}\" {found}, and {gate} dB is required",
                output.tensor
            ))
        );
    }
    Ok(ExitCode::from(u8::from(!missed.is_empty())))
}
