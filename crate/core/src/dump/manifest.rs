//! What `quantscope device run` leaves beside a device's own results: a note of the run, and the inputs.

use crate::error::Result;
use crate::limits::MAX_RECIPE_BYTES;
use crate::source::{File, last_part};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    /// In words, and with no serial number, since reports get shared.
    pub device: String,
    pub warnings: Vec<String>,
}

impl Manifest {
    pub const NAME: &str = "quantscope_device.json";
    const FORMAT: u32 = 1;

    pub fn new(device: String, warnings: Vec<String>) -> Manifest {
        Manifest {
            format: Manifest::FORMAT,
            device,
            warnings,
        }
    }

    pub(super) fn read(file: &File) -> Result<Manifest> {
        let text = file
            .read_text(MAX_RECIPE_BYTES)
            .map_err(|error| error.within(&file.path))?;
        let manifest: Manifest = serde_json::from_str(&text).map_err(|error| {
            invalid!(
                "{}: it is damaged ({error}). Run the device again.",
                file.path
            )
        })?;
        supported!(
            manifest.format == Manifest::FORMAT,
            "{}: it is from a newer Quantscope",
            file.path
        );
        Ok(manifest)
    }
}

/// `index` is the input's place in the model that the device ran.
pub fn input_path(sample: usize, index: usize) -> String {
    format!("inputs/input_{sample}_{index}.npy")
}

pub fn result_path(sample: usize) -> String {
    format!("Result_{sample}.npz")
}

/// The index, if it is such an input.
pub(super) fn recorded_input(file: &File) -> Option<usize> {
    let (_, index) = super::folders::numbered("input_", file.stem())?;
    (last_part(file.folder()) == "inputs" && file.has_extension("npy")).then_some(index)
}
