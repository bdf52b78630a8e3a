//! What the commands that make a model have in common.

use crate::compare::Models;
use crate::files;
use crate::reporting::ReportArguments;
use crate::samples::{DataArguments, TaskArguments, TestArguments};
use crate::threads::Threads;
use anyhow::Result;
use quantscope_core::api::{
    GeneratedModel, Inputs, Job, Operation, Outcome, Request, RequestSettings,
};
use std::path::Path;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Making {
    #[command(flatten)]
    test: TestArguments,
    #[command(flatten)]
    pub threads: Threads,
    #[command(flatten)]
    pub report: ReportArguments,
    #[command(flatten)]
    pub data: DataArguments,
    #[command(flatten)]
    pub task: TaskArguments,
}

impl Making {
    /// The model's path is known from the start, since a model names its external data after it.
    pub fn request(
        &self,
        models: &Models,
        output: &Path,
        operation: impl FnOnce(&Inputs) -> Result<Operation>,
    ) -> Result<Request> {
        let Making {
            test, data, task, ..
        } = self;
        let inputs = test.added_to(data.added_to(models.inputs()?, Some(task))?, data, task)?;
        Ok(Request {
            operation: operation(&inputs)?,
            inputs,
            settings: RequestSettings {
                options: models.lite.added_to(task.added_to(data.options())),
                generated: None,
                output_path: output.to_string_lossy().into(),
            },
        })
    }

    /// Scores the result on samples that it was not made from.
    pub fn present(&self, job: Job, outcome: Outcome) -> Result<ExitCode> {
        self.report
            .present(&self.threads.report_of(&mut job.score(outcome)?)?)
    }
}

/// Writes the model and perhaps its recipe, or the file for another quantizer.
pub fn save(
    Outcome { model, export, .. }: &Outcome,
    output: &Path,
    recipe: Option<&Path>,
) -> Result<()> {
    if let Some(GeneratedModel { encoded, summary }) = model {
        files::write_model(encoded, output)?;
        recipe
            .iter()
            .try_for_each(|path| files::write(path, summary.recipe.to_json()?))?;
    }
    export
        .iter()
        .try_for_each(|export| files::write(output, &export.text))
}
