//! Measuring a comparison, and all that is then printed, written and gated.

use crate::choice::{finite, one_of};
use crate::files::{self, Kind};
use crate::site;
use anyhow::{Result, bail, ensure};
use quantscope_report::printable;
use quantscope_report::render::text::Length;
use quantscope_report::scene::Outline;
use quantscope_report::task::Requirement;
use quantscope_report::view::{Against, Metric, Palette, Scale, View};
use quantscope_report::{self as report, Report};
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(next_help_heading = "Report")]
pub struct ReportArguments {
    /// Exit with status 1 if any output, or part of one, has a lower SQNR. Logits are also judged with each row's mean removed
    #[arg(long, value_name = "DB", allow_negative_numbers = true, value_parser = finite)]
    fail_under: Option<f64>,
    /// Exit with status 1 if a score of the task is worse, like top1=75%, kl=0.02 or wer=10%. May be repeated
    #[arg(long, value_name = "METRIC=SCORE")]
    require: Vec<Requirement>,
    /// Write the whole report
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write a table of layers and weights
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write the coloured graph
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Write the report as one interactive page, which holds no weights or inputs
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the layers' scores as node data for Model Explorer
    #[arg(long, value_name = "FILE")]
    model_explorer: Option<PathBuf>,
    /// The metric to rank and colour by
    #[arg(long, default_value = "sqnr_db", value_parser = one_of::<Metric>())]
    metric: Metric,
    /// What a layer adds, or all error up to it, simulated or on the device; or its harm [default: harm if there is any, else own; with a dump, device, or device_own if the backend is at fault]
    #[arg(long, value_parser = one_of::<Against>())]
    comparison: Option<Against>,
    /// Mark each layer pass or fail on that metric. Without a value: SQNR 10, cosine 0.95, MSE 0.001
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true, value_parser = finite)]
    threshold: Option<Option<f64>>,
    /// The colours of the graph
    #[arg(long, default_value = "usual", value_parser = one_of::<Palette>())]
    palette: Palette,
    /// How many layers to print [default: 5, or 10 with --verbose]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Print every table: outputs, the task's scores, quantizers, weights, and a repair's steps
    #[arg(long, short)]
    verbose: bool,
}

impl ReportArguments {
    fn view(&self) -> Result<View> {
        let threshold = self
            .threshold
            .and_then(|given| given.or(self.metric.offered_threshold()));
        if self.threshold.is_some() && threshold.is_none() {
            bail!(
                "{} has no usual threshold. Give a value after --threshold.",
                self.metric.label()
            );
        }
        Ok(View {
            metric: self.metric,
            comparison: self.comparison.unwrap_or_default(),
            threshold,
            palette: self.palette,
        })
    }

    /// Fails before the work is done. `others` are the command's further results.
    pub fn check(&self, others: &[(Option<&PathBuf>, Kind)]) -> Result<()> {
        self.view()?;
        self.html
            .iter()
            .try_for_each(|_| site::report_page().map(drop))?;
        let own = [
            (self.json.as_ref(), Kind::Report),
            (self.csv.as_ref(), Kind::Table),
            (self.svg.as_ref(), Kind::Picture),
            (self.html.as_ref(), Kind::Page),
            (self.model_explorer.as_ref(), Kind::NodeData),
        ];
        files::check_writable(
            others
                .iter()
                .chain(&own)
                .filter_map(|&(path, kind)| Some((path?, kind))),
        )
    }

    pub fn scale(&self, report: &Report) -> Result<Scale> {
        let comparison = self.comparison.unwrap_or(Against::first_for(report));
        if !report.comparisons().contains(&comparison) {
            bail!(if comparison == Against::Harm {
                "harm is found by quantscope diagnose."
            } else {
                "that comparison needs a dump. Give one with --dump."
            });
        }
        Ok(Scale::new(
            report,
            View {
                comparison,
                ..self.view()?
            },
        ))
    }

    pub fn text(&self, report: &Report, scale: &Scale) -> String {
        let length = Length {
            is_verbose: self.verbose,
            top: self.top,
        };
        report::render::text::render(report, scale, length)
    }

    pub fn write_files(&self, report: &Report, scale: &Scale) -> Result<()> {
        if let Some(path) = &self.json {
            files::write(path, report.to_json()?)?;
        }
        if let Some(path) = &self.csv {
            files::write(path, report::render::csv::render(report, scale)?)?;
        }
        if let Some(path) = &self.svg {
            let outline = Outline::new(&report.graph)?;
            files::write(
                path,
                report::render::svg::render(
                    report,
                    (&outline, &outline.lay_out(&outline.every_group())?),
                    scale,
                ),
            )?;
        }
        if let Some(path) = &self.html {
            files::write(
                path,
                report::render::html::render(report, scale.view, site::report_page()?)?,
            )?;
        }
        if let Some(path) = &self.model_explorer {
            files::write(path, report::render::explorer::render(report, scale))?;
        }
        Ok(())
    }

    pub fn present(&self, report: &Report) -> Result<ExitCode> {
        let scale = self.scale(report)?;
        // A closed pipe must not stop the files from being written.
        _ = std::io::stdout().write_all(self.text(report, &scale).as_bytes());
        self.write_files(report, &scale)?;
        check_whole(report)?;
        let mut missed = self
            .fail_under
            .map_or(Vec::new(), |gate| report.gate_misses(gate));
        for &requirement in &self.require {
            missed.extend(report.requirement_miss(requirement)?);
        }
        missed
            .iter()
            .for_each(|miss| eprintln!("gate missed: {}", printable(miss)));
        Ok(ExitCode::from(u8::from(
            !missed.is_empty() || report.fix.as_ref().is_some_and(|fix| !fix.met),
        )))
    }
}

pub fn check_whole(report: &Report) -> Result<()> {
    let problems = report.problems.join("\n");
    ensure!(
        problems.is_empty(),
        "{problems}\nThe layers that could be paired were compared."
    );
    Ok(())
}
