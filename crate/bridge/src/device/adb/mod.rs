//! An Android phone: push, execute and pull.

mod client;
mod results;
mod runner;
mod workspace;

pub use runner::Runner;

use super::{Device, Found, Run, Settings};
use crate::files::{self, Scratch};
use anyhow::{Result, anyhow, bail, ensure};
use client::{Attached, Client, attached, quoted};
use quantscope_core::api::Manifest;
use std::ops::Range;
use workspace::{INPUT_LIST, Workspace, remove_abandoned};

/// Samples for one start of the runner. It bounds the time of a step, and the space on the phone.
const MAX_IN_A_BATCH: u64 = 32;

pub fn list(settings: &Settings) -> Result<Vec<Result<Found>>> {
    let found = |device: Attached| {
        device.check_ready()?;
        remove_abandoned(&Client {
            settings,
            serial: Some(device.serial.clone()),
        });
        Ok(Found {
            spec: format!("adb:{}", device.serial),
            description: device.model,
        })
    };
    Ok(attached(settings)?.into_iter().map(found).collect())
}

pub struct Phone<'a> {
    client: Client<'a>,
    model: String,
}

impl<'a> Phone<'a> {
    /// With no serial, the only one.
    pub fn find(serial: &str, settings: &'a Settings) -> Result<Phone<'a>> {
        let devices = attached(settings)?;
        let serials = Vec::from_iter(
            devices
                .iter()
                .map(|device| format!("adb:{}", device.serial)),
        )
        .join(", ");
        let device = match (
            &devices[..],
            devices.iter().find(|device| device.serial == serial),
        ) {
            (_, Some(device)) => device,
            ([only], _) if serial.is_empty() => only,
            ([], _) if serial.is_empty() => {
                bail!("no phone is attached. Plug one in, with USB debugging on.")
            }
            ([], _) => bail!(
                "adb:{serial} is not attached, and neither is any other phone. Plug it in, with USB debugging on."
            ),
            _ if serial.is_empty() => bail!("several phones are attached. Name one of {serials}."),
            _ => bail!("adb:{serial} is not attached. There is only {serials}."),
        };
        device.check_ready()?;
        Ok(Phone {
            client: Client {
                settings,
                serial: Some(device.serial.clone()),
            },
            model: device.model.clone(),
        })
    }

    fn runner(&self, run: &Run) -> Result<Runner> {
        let (settings, program) = (&self.client.settings.adb, &run.workload.program);
        if let Some(path) = &settings.runner {
            return Runner::read(path);
        }
        ensure!(
            program.signature.is_some(),
            "{}: ExecuTorch's runner takes a .pte. Give the one that was compiled from it, or describe another runner with --runner.",
            program.file.path
        );
        Runner::for_qnn(settings, || {
            let asked = self
                .client
                .shell("asking for its chip", &quoted(["getprop", "ro.soc.model"])?)?;
            Ok(asked.lines.concat())
        })
    }
}

/// Each batch's files replace those of the one before.
fn push_inputs(run: &Run, workspace: &Workspace, samples: Range<usize>) -> Result<()> {
    let (scratch, mut list) = (Scratch::new()?, String::new());
    for (number, sample) in samples.enumerate() {
        let mut names = Vec::new();
        for (index, input) in run.inputs(sample)?.into_iter().enumerate() {
            let name = format!("input_{number}_{index}.raw");
            files::write(
                &scratch.path().join(&name),
                run.workload.packed(index, input)?,
            )?;
            names.push(name);
        }
        list += &(names.join(" ") + "\n");
    }
    files::write(&scratch.path().join(INPUT_LIST), list)?;
    workspace.push("the inputs", &files::inside(scratch.path())?)
}

/// Returns the model's name there, of which the user's has only the extension.
fn push_program(run: &Run, runner: &Runner, workspace: &Workspace) -> Result<String> {
    let (scratch, program) = (Scratch::new()?, &run.workload.program);
    let extension = program
        .file
        .name()
        .rsplit_once('.')
        .map(|(_, extension)| extension);
    let name = format!(
            "model.{}",
            extension
                .filter(|ending| ending.len() <= 16
                    && ending.chars().all(|c| c.is_ascii_alphanumeric()))
                .unwrap_or("bin")
        );
    match program.onnx() {
        Ok(onnx) => files::write_onnx(onnx, &scratch.path().join(&name))?,
        Err(_) => files::copy(&program.file, &scratch.path().join(&name))?,
    }
    runner
        .notes
        .iter()
        .try_for_each(|(name, content)| files::write(&scratch.path().join(name), content))?;
    // The runner's own files come last, so that no upload can take the place of one.
    workspace.push(
        "the model and the runner",
        files::inside(scratch.path())?.iter().chain(runner.pushed()),
    )?;
    Ok(name)
}

impl Device for Phone<'_> {
    fn run(&self, run: &Run) -> Result<Manifest> {
        let (runner, workspace) = (self.runner(run)?, Workspace::create(&self.client)?);
        let (model, progress) = (push_program(run, &runner, &workspace)?, run.progress()?);
        let (has_etdump, buffer) = (
            run.dumps && runner.writes_etdump(),
            self.client.settings.adb.debug_buffer * 1_000_000,
        );
        // The first sample runs alone, to learn how many fit in the buffer. A full one aborts the runner.
        let (mut done, mut batch) = (0, 1);
        while done < run.samples() {
            let samples = done..run.samples().min(done + batch as usize);
            push_inputs(run, &workspace, samples.clone())?;
            let said = workspace.execute(&runner, &model, run.dumps)?;
            let scratch = Scratch::inside(run.folder)?;
            let input_gradients = workspace.pull(scratch.path())?;
            let kept = results::keep_outputs(run, &runner, &input_gradients, samples.clone())
                .and_then(|()| {
                    if has_etdump {
                        results::keep_etdump(run, &input_gradients, samples.clone())
                    } else {
                        Ok(0)
                    }
                });
            let used = kept.map_err(|error| {
                anyhow!(
                    "{} ended with no error, but {error:#}.{said}",
                    runner.name()
                )
            })?;
            batch = (buffer / (used / samples.len() as u64 + 4096)).clamp(1, MAX_IN_A_BATCH);
            progress.advance(samples.len());
            done = samples.end;
        }
        Ok(Manifest::new(
            format!("{}, by {}", self.model, runner.name()),
            Vec::new(),
        ))
    }
}
