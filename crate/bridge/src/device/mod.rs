//! Real runtimes and phones.

mod adb;
pub mod command;
pub mod ort;
mod settings;

pub use settings::Settings;

use crate::progress::Progress;
use crate::{files, stop};
use anyhow::{Result, bail};
use quantscope_core::api::Workload;
use quantscope_core::api::npy_bytes;
use quantscope_core::api::{Manifest, input_path};
use quantscope_exec::tensor::Tensor;
use serde::{Deserialize, Serialize};
use std::path::Path;

trait Device {
    /// Runs every sample, and leaves the results in the run's folder.
    fn run(&self, run: &Run) -> Result<Manifest>;
}

pub struct Run<'a> {
    pub workload: &'a Workload,
    /// Intermediate outputs are wanted, and not only outputs.
    pub dumps: bool,
    pub folder: &'a Path,
}

impl Run<'_> {
    fn samples(&self) -> usize {
        self.workload.dataset.count
    }

    /// Also records them, so that the results can be compared with no other data.
    fn inputs(&self, sample: usize) -> Result<Vec<Tensor>> {
        stop::check()?;
        let inputs = self.workload.inputs(sample)?;
        for (index, input) in inputs.iter().enumerate() {
            let real = self.workload.decoded(index, input.clone())?;
            files::write(
                &self.folder.join(input_path(sample, index)),
                npy_bytes(&real)?,
            )?;
        }
        Ok(inputs)
    }

    fn progress(&self) -> Result<Progress> {
        Progress::new("Running on the device", self.samples())
    }

    pub fn on(&self, spec: &str, settings: &Settings) -> Result<Manifest> {
        let device: Box<dyn Device> = match spec.split_once(':').unwrap_or((spec, "")) {
            ("ort", provider) => Box::new(ort::Ort::new(provider, settings)),
            ("adb", serial) => Box::new(adb::Phone::find(serial, settings)?),
            _ => bail!(
                "\"{spec}\" is no device. Write ort, ort:PROVIDER or adb:SERIAL, as `quantscope device list` does."
            ),
        };
        files::create_folder(&self.folder.join("inputs"))?;
        let manifest = device.run(self)?;
        files::write(
            &self.folder.join(Manifest::NAME),
            serde_json::to_vec_pretty(&manifest)?,
        )?;
        Ok(manifest)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Found {
    pub spec: String,
    pub description: String,
}

#[derive(Default, Serialize)]
pub struct Listing {
    pub devices: Vec<Found>,
    /// Why a device, or a kind of them, is not there.
    pub problems: Vec<String>,
}

pub fn list(settings: &Settings) -> Listing {
    let mut listing = Listing::default();
    for found in [ort::list(settings), adb::list(settings)]
        .into_iter()
        .flat_map(|kind| match kind {
            Ok(devices) => devices,
            Err(error) => vec![Err(error)],
        })
    {
        match found {
            Ok(device) => listing.devices.push(device),
            Err(error) => listing.problems.push(format!("{error:#}")),
        }
    }
    listing
}

/// Fails at start-up for what every run would fail for.
pub fn check(settings: &Settings) -> Result<()> {
    settings
        .adb
        .runner
        .iter()
        .try_for_each(|path| adb::Runner::read(path).map(drop))
}
