use crate::choice::{finite, one_of};
use crate::compare::Models;
use crate::files::Kind;
use crate::making::{Making, save};
use anyhow::{Result, ensure};
use quantscope_core::api::{Inputs, Job, Operation, Request, tools_for};
use quantscope_formats::{Format, format_of};
use quantscope_report::Tool;
use quantscope_report::goal::{Backend, Goal, Technique};
use quantscope_report::task::Requirement;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("aim").args(["target_sqnr", "target"]))]
pub struct Arguments {
    #[command(flatten)]
    models: Models,
    /// The ONNX or TFLite model to write, or the file for another quantizer
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The SQNR that the worst part of the worst output must have [default: the best model at no more cost]
    #[arg(long, value_name = "DB", allow_negative_numbers = true, value_parser = finite)]
    target_sqnr: Option<f64>,
    /// Or a score of the task, like top1=0.75, agreement=98% or kl=0.02
    #[arg(long, value_name = "METRIC=SCORE")]
    target: Option<Requirement>,
    /// The largest that the result may be
    #[arg(long, value_name = "MB", value_parser = finite)]
    max_size: Option<f64>,
    /// Rules out what this backend lacks
    #[arg(long, value_parser = one_of::<Backend>())]
    backend: Option<Backend>,
    /// What the backend lacks, or must not be changed. May be repeated
    #[arg(long, value_name = "MEANS", value_delimiter = ',', value_parser = one_of::<Technique>())]
    without: Vec<Technique>,
    /// The least share of the multiply-adds that is not promoted
    #[arg(long, value_name = "SHARE", default_value_t = Goal::DEFAULT_KEEP)]
    keep: f64,
    /// Write settings for the tool that quantized the model, and not a model [default: quantscope where it can write one, else the format's own]
    #[arg(long = "for", value_name = "TOOL", value_parser = one_of::<Tool>())]
    tool: Option<Tool>,
    /// Save the recipe, with which quantize makes the same model
    #[arg(long, value_name = "FILE")]
    save_recipe: Option<PathBuf>,
    #[command(flatten)]
    pub making: Making,
    /// Whatever the output is called, a model is wanted where one can be written.
    #[arg(skip)]
    pub prefers_model: bool,
}

impl Arguments {
    fn names_a_model(&self) -> bool {
        let ending = self.output.extension().unwrap_or_default();
        ["onnx", "tflite", "circle", "pt2"]
            .iter()
            .any(|known| ending.eq_ignore_ascii_case(known))
    }

    fn goal(&self, inputs: &Inputs) -> Goal {
        let usual_tool = inputs.float.as_ref().and_then(|float| {
            let writes_model = self.prefers_model
                || self.names_a_model()
                || format_of(&float.file).is_none_or(|format| format == Format::Onnx);
            tools_for(&float.file)
                .into_iter()
                .find(|&tool| writes_model || tool != Tool::Quantscope)
        });
        Goal {
            metric: self.target.map(|target| target.metric),
            target: self.target.map(|target| target.value).or(self.target_sqnr),
            max_size: self.max_size,
            backend: self.backend.unwrap_or_default(),
            without: self.without.clone(),
            keep: self.keep,
            tool: self.tool.or(usual_tool).unwrap_or_default(),
        }
    }

    fn check_output(&self, tool: Tool) -> Result<()> {
        ensure!(
            tool == Tool::Quantscope || !self.names_a_model() && self.save_recipe.is_none(),
            "{}: the repair for {} is a JSON file, with no model or recipe. Name it so, or give ONNX or TFLite models without --for.",
            self.output.display(),
            tool.label()
        );
        Ok(())
    }

    pub fn request(&self) -> Result<Request> {
        self.making.request(&self.models, &self.output, |inputs| {
            let goal = self.goal(inputs);
            inputs.check_goal(&goal)?;
            self.check_output(goal.tool)?;
            Ok(Operation::Fix { goal })
        })
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments {
        output,
        save_recipe,
        making,
        ..
    } = arguments;
    let request = arguments.request()?;
    let kind = match arguments.goal(&request.inputs).tool {
        Tool::Quantscope => Kind::model_at(output),
        _ => Kind::Repair,
    };
    making
        .report
        .check(&[(Some(output), kind), (save_recipe.as_ref(), Kind::Recipe)])?;

    let mut job = Job::new(request, &|| {})?;
    let outcome = making.threads.run(&mut job)?;
    save(&outcome, output, save_recipe.as_deref())?;
    making.present(job, outcome)
}
