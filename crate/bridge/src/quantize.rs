use crate::compare::Models;
use crate::files::Kind;
use crate::making::{Making, save};
use crate::recipe::RecipeArguments;
use anyhow::{Result, bail};
use quantscope_core::api::{Job, Operation, Request};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// The float model
    float: PathBuf,
    /// The quantized model, for a recipe from fix that edits it
    #[arg(requires = "recipe")]
    quantized: Option<PathBuf>,
    /// The ONNX file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Save the whole recipe
    #[arg(long, value_name = "FILE")]
    save_recipe: Option<PathBuf>,
    #[command(flatten)]
    recipe: RecipeArguments,
    #[command(flatten)]
    pub making: Making,
}

impl Arguments {
    pub fn request(&self) -> Result<Request> {
        let Making { data, task, .. } = &self.making;
        let recipe = Box::new(self.recipe.recipe(data.options(), task.task)?);
        if let Some(path) = self.quantized.as_ref().filter(|_| recipe.edits.is_none()) {
            bail!(
                "{}: the recipe quantizes the float model afresh, so give that alone.",
                path.display()
            );
        }
        let models = Models::of(&self.float, self.quantized.as_deref());
        self.making.request(&models, &self.output, |_| {
            Ok(Operation::Quantize { recipe })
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
    let mut job = Job::new(arguments.request()?, &|| {})?;
    making.report.check(&[
        (Some(output), Kind::model_at(output)),
        (save_recipe.as_ref(), Kind::Recipe),
    ])?;

    let outcome = making.threads.run(&mut job)?;
    save(&outcome, output, save_recipe.as_deref())?;
    making.present(job, outcome)
}
