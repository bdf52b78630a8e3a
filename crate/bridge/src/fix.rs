use crate::choice::{finite, one_of};
use crate::compare::Models;
use crate::files::{self, Kind};
use crate::quantize::save;
use crate::reporting::ReportArguments;
use crate::samples::{DataArguments, TaskArguments, TestArguments, dataset};
use crate::threads::Threads;
use anyhow::{Result, ensure};
use quantscope_core::choice::Choice;
use quantscope_core::compare::Comparison;
use quantscope_core::data::DataOptions;
use quantscope_core::fix::{self, Fixed, Goal, Means, Original, Repair};
use quantscope_core::lab::{Lab, Pool};
use quantscope_core::model::Model;
use quantscope_core::quantize::Source;
use quantscope_core::recipe::Recipe;
use quantscope_core::report::Tool;
use quantscope_core::report::task::TaskMetric;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("aim").args(["target_sqnr", "target"]).required(true))]
pub struct Arguments {
    #[command(flatten)]
    models: Models,
    /// The ONNX file to write, or the file for another quantizer
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The SQNR that the worst part of the worst output must have
    #[arg(long, value_name = "DB", allow_negative_numbers = true, value_parser = finite)]
    target_sqnr: Option<f64>,
    /// Or a score of the task, like top1=0.75 or agreement=0.98
    #[arg(long, value_name = "METRIC=SCORE", value_parser = parse_target)]
    target: Option<(TaskMetric, f64)>,
    /// What the backend lacks, or must not be changed. May be repeated
    #[arg(long, value_name = "MEANS", value_delimiter = ',', value_parser = one_of::<Means>())]
    without: Vec<Means>,
    /// The least share of the multiply-adds that is not promoted
    #[arg(long, value_name = "SHARE", default_value_t = Goal::USUAL_KEEP)]
    keep: f64,
    /// Change the quantized model's own quantizers, and write that for the tool that made it [default: quantscope for ONNX, else the format's own]
    #[arg(long = "for", value_name = "TOOL", value_parser = one_of::<Tool>())]
    tool: Option<Tool>,
    /// Save the recipe, with which quantize makes the same model
    #[arg(long, value_name = "FILE")]
    save_recipe: Option<PathBuf>,
    #[command(flatten)]
    test: TestArguments,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    report: ReportArguments,
    #[command(flatten)]
    data: DataArguments,
    #[command(flatten)]
    task: TaskArguments,
}

fn parse_target(text: &str) -> Result<(TaskMetric, f64), String> {
    let parsed = text
        .split_once('=')
        .and_then(|(key, score)| Some((TaskMetric::from_key(key.trim())?, score.trim().parse().ok()?)));
    parsed.ok_or_else(|| {
        format!("write it like top1=0.75, with one of {}", TaskMetric::ALL.map(TaskMetric::key).join(", "))
    })
}

impl Arguments {
    fn goal(&self) -> Result<Goal> {
        let float = files::open(&self.models.first)?;
        let (metric, target) = (
            self.target.map(|own| own.0),
            self.target.map(|own| own.1).or(self.target_sqnr).unwrap_or_default(),
        );
        let tool = self.tool.unwrap_or(quantscope_core::intake::tools_for(&float)[0]);
        let goal = Goal { metric, target, without: self.without.clone(), keep: self.keep, tool };
        goal.check(&float.path, &quantscope_core::intake::tools_for(&float))?;
        let is_model = ["onnx", "tflite", "circle", "pt2"]
            .iter()
            .any(|own| self.output.extension().is_some_and(|ending| ending == *own));
        ensure!(
            tool == Tool::Quantscope || !is_model && self.save_recipe.is_none(),
            "{}: the repair for {} is a JSON file, with no model or recipe. Name it so, or give a float ONNX model without --for.",
            self.output.display(),
            tool.label()
        );
        Ok(goal)
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let (Arguments { models, output, test, data, task, threads, save_recipe, .. }, goal) =
        (arguments, arguments.goal()?);
    let options = DataOptions { task: task.task.unwrap_or_default(), ..data.options() };
    let recipe = Recipe {
        images: options.images.clone(),
        text: options.text.clone(),
        task: options.task,
        ..Recipe::default()
    };
    let [float, quantized] = models.load(false)?;
    let found = data.files(&data.data, task.files()?)?;
    let tests = test.open(&float, (data, task), &options, None)?;
    let source = || {
        anyhow::Ok(Source::open(&files::open(&models.first)?, &files::neighbours_of(&models.first), &recipe)?)
    };
    let original = Original::new(float, goal.tool, source)?;
    let (lab, recipe) =
        fix::open((original, quantized), recipe, |model| dataset(model, &found, &options), tests.as_ref())?;
    let kind = if goal.tool == Tool::Quantscope { Kind::Model } else { Kind::Repair };
    arguments.report.check(&[(Some(output), kind), (save_recipe.as_ref(), Kind::Recipe)])?;

    let location = files::weights_name(output);
    let Fixed { fix, repair } =
        threads.run(&lab, async move |pool| fix::fix(pool, &goal, recipe, &location).await)?;
    let (searched, mut scoring) = (lab.comparison()?, lab.dataset(true)?.clone());
    if test.is_given() {
        scoring.add_unused(searched.dataset().unused(true));
    }
    let [float, quantized] = [searched.float(), searched.quantized()].map(Model::clone);
    drop(lab);
    let comparison = match repair {
        Repair::Model(made) => {
            drop(quantized);
            save(*made, (output, save_recipe.as_deref()), float, &scoring)?
        }
        Repair::Export(_, text) => {
            files::write(output, text)?;
            Lab::comparing(Comparison::new(float, quantized, scoring, None)?)
        }
    };
    let report = threads.run(&comparison, Pool::compare)?.with_fix(fix);
    let status = arguments.report.present(&report)?;
    Ok(if report.fix.is_some_and(|fix| fix.met) { status } else { ExitCode::from(1) })
}
