//! The commands as calls of a library. A call has a command's flags, but prints nothing and returns its results.

pub use crate::files::holding;
pub use crate::reporting::check_whole;
pub use crate::threads::Threads;

use crate::files::{self, Kind};
use crate::reporting::ReportArguments;
use crate::{compare, fix, quantize, site, tune, worker};
use anyhow::{Result, anyhow, ensure};
use clap::{CommandFactory, Parser};
use quantscope_core::api::{GeneratedModel, Inputs, Job, Notice, Operation, Request};
use quantscope_exec::error::{Error, ErrorKind};
use quantscope_exec::source::File;
use quantscope_formats::onnx::OnnxModel;
use quantscope_report::Report;
use quantscope_report::render::html;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(Parser)]
#[command(no_binary_name = true)]
enum Command {
    Compare(Box<compare::Arguments>),
    Diagnose(Box<compare::Diagnosing>),
    Fix(Box<fix::Arguments>),
    Quantize(Box<quantize::Arguments>),
    Tune(Box<tune::Arguments>),
}

/// Its errors come without the usage, which is the command's.
fn parse<T: Parser>(arguments: &[OsString]) -> Result<T> {
    T::try_parse_from(arguments).map_err(|error| {
        let message = error.to_string();
        let cause = message.split("\n\n").next().unwrap_or_default();
        anyhow!("{}", cause.trim_start_matches("error: "))
    })
}

/// The command's message, with its kind.
pub fn failure(error: &anyhow::Error) -> Error {
    let is_missing = |cause: &std::io::Error| cause.kind() == std::io::ErrorKind::NotFound;
    let kind = match error.downcast_ref().is_some_and(is_missing) {
        true => ErrorKind::MissingFile,
        false => worker::failure(error).kind,
    };
    Error {
        kind,
        message: crate::describe(error),
    }
}

/// The long flags of a command.
pub fn flags(command: &str) -> Vec<String> {
    let commands = Command::command();
    let arguments = commands
        .find_subcommand(command)
        .into_iter()
        .flat_map(clap::Command::get_arguments);
    arguments
        .filter_map(|argument| Some(argument.get_long()?.into()))
        .collect()
}

pub struct Call(Command);

impl Call {
    pub fn parse(arguments: &[OsString]) -> Result<Call> {
        let mut command = parse(arguments)?;
        if let Command::Fix(arguments) = &mut command {
            arguments.prefers_model = true;
        }
        Ok(Call(command))
    }

    pub fn request(&self) -> Result<Request> {
        match &self.0 {
            Command::Compare(arguments) => arguments.request(Operation::Compare {}),
            Command::Diagnose(arguments) => arguments.comparing.request(arguments.operation()),
            Command::Fix(arguments) => arguments.request(),
            Command::Quantize(arguments) => arguments.request(),
            Command::Tune(arguments) => arguments.request(),
        }
    }

    pub fn threads(&self) -> &Threads {
        match &self.0 {
            Command::Compare(arguments) => &arguments.threads,
            Command::Diagnose(arguments) => &arguments.comparing.threads,
            Command::Fix(arguments) => &arguments.making.threads,
            Command::Quantize(arguments) => &arguments.making.threads,
            Command::Tune(arguments) => &arguments.making.threads,
        }
    }

    /// Once the job is made: checks the files that the call itself writes, and returns those that it has read.
    pub fn check(&self) -> Result<InputPaths> {
        let written = match &self.0 {
            Command::Diagnose(arguments) => vec![arguments.reproducing.file()],
            Command::Tune(arguments) => arguments.kept_files().into(),
            _ => Vec::new(),
        };
        files::check_writable(
            written
                .into_iter()
                .filter_map(|(path, kind)| Some((path?, kind))),
        )?;
        Ok(InputPaths(files::opened().into_iter().collect()))
    }

    pub fn on_epoch(&self, notice: Notice) -> Result<()> {
        match &self.0 {
            Command::Tune(arguments) => arguments.keep(notice),
            _ => Ok(()),
        }
    }

    pub fn on_report(&self, job: &Job, report: &Report) -> Result<()> {
        match &self.0 {
            Command::Diagnose(arguments) => arguments.reproducing.write(job, report),
            _ => Ok(()),
        }
    }
}

/// What a call has read from disk, which its results may not replace.
#[derive(Clone, Default)]
pub struct InputPaths(Vec<PathBuf>);

impl InputPaths {
    fn protected(&self, write: impl FnOnce() -> Result<()>) -> Result<()> {
        holding(&[], || {
            self.0.iter().for_each(|path| files::protect(path));
            write()
        })
    }

    fn save(&self, path: &Path, kind: Kind, write: impl FnOnce() -> Result<()>) -> Result<()> {
        self.protected(|| files::check_writable([(path, kind)]).and_then(|()| write()))
    }

    pub fn save_model(
        &self,
        GeneratedModel { encoded, .. }: &GeneratedModel,
        path: &Path,
    ) -> Result<()> {
        let file = File::from_bytes("the model", encoded.model.clone());
        let kind = if Kind::LiteModel.includes(&file) {
            Kind::LiteModel
        } else {
            Kind::Model
        };
        ensure!(
            kind == Kind::model_at(path),
            "{}: the result is {}. Name it so.",
            path.display(),
            kind.name()
        );
        self.save(path, kind, || match &encoded.external {
            None => files::write_model(encoded, path),
            // The model names the file of its weights, which was not known until now.
            Some(weights) => {
                let weights = File::from_bytes("its weights", weights.clone());
                files::write_onnx(&OnnxModel::read(&file, &|_| Ok(weights.clone()))?, path)
            }
        })
    }

    pub fn save_recipe(&self, json: &str, path: &Path) -> Result<()> {
        self.save(path, Kind::Recipe, || files::write(path, json))
    }

    pub fn save_export(&self, json: &str, path: &Path) -> Result<()> {
        self.save(path, Kind::Repair, || files::write(path, json))
    }
}

/// A command's flags for its report.
#[derive(Parser)]
#[command(no_binary_name = true)]
pub struct Rendering {
    #[command(flatten)]
    report: ReportArguments,
}

impl Rendering {
    pub fn parse(arguments: &[OsString]) -> Result<Rendering> {
        parse(arguments)
    }

    pub fn text(&self, report: &Report) -> Result<String> {
        Ok(self.report.text(report, &self.report.scale(report)?))
    }

    /// There is none in a build without the page.
    pub fn html(&self, report: &Report) -> Result<Option<String>> {
        let view = self.report.scale(report)?.view;
        Ok(site::report_page()
            .ok()
            .map(|page| html::render(report, view, page))
            .transpose()?)
    }

    pub fn save(&self, report: &Report, inputs: &InputPaths) -> Result<()> {
        inputs.protected(|| {
            self.report.check(&[])?;
            self.report.write_files(report, &self.report.scale(report)?)
        })
    }
}

/// From JSON, or from a page.
pub fn read_report(path: &Path) -> Result<Report> {
    let inputs = Inputs {
        saved_report: Some(files::peek(path)?),
        ..crate::samples::no_inputs()
    };
    Ok(Report::from_json(&inputs.read_saved_report()?)
        .map_err(|error| error.within(path.display()))?)
}
