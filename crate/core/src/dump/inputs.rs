//! The inputs that a dump has on record.

use super::Dump;
use crate::data::{DataFile, Purpose, npy_bytes};
use crate::error::Result;
use crate::model::Model;
use crate::source::File;
use crate::tensor::{DType, Tensor};
use crate::words::Count;

pub struct Inputs {
    pub files: Vec<DataFile>,
    /// Each array is exactly one inference's.
    pub are_whole: bool,
}

impl Dump {
    fn logs_inputs(&self) -> bool {
        self.inferences
            .iter()
            .all(|inference| inference.inputs.is_some())
    }

    /// Whether the inputs are the dump's own, so that they cannot be the wrong ones.
    pub fn records_inputs(&self) -> bool {
        self.logs_inputs() || !self.input_files.is_empty() || !self.recorded_inputs.is_empty()
    }

    /// The dump's own inputs as data for the float model. Without those, and if the user gave none, an ETRecord's sample.
    /// `feeds` gives, for each input of the quantized model, the float input that it takes.
    pub fn inputs(
        &self,
        [float, quantized]: [&Model; 2],
        feeds: &[usize],
        are_given: bool,
    ) -> Result<Option<Inputs>> {
        let data = |file: File, index: Option<usize>| {
            let source = index.map(|index| feeds.get(index).copied().unwrap_or(index));
            let name = source
                .and_then(|source| Some(float.graph.public_name(*float.graph.inputs.get(source)?)));
            DataFile {
                file,
                input: name.map(String::from),
                purpose: Purpose::Arrays,
                stated: false,
            }
        };
        let in_memory = |source: &str, inference: usize, index: usize, tensor: &Tensor| {
            Ok(data(
                File::from_bytes(format!("{inference}/{index}/{source}"), npy_bytes(tensor)?),
                Some(index),
            ))
        };
        let mut files = Vec::new();
        if !self.recorded_inputs.is_empty() {
            files.extend(
                self.recorded_inputs
                    .iter()
                    .map(|(index, file)| data(file.clone(), Some(*index))),
            );
        } else if self.logs_inputs() {
            for (number, inference) in self.inferences.iter().enumerate() {
                for (index, entry) in inference.inputs.iter().flatten().enumerate() {
                    files.push(in_memory(
                        "the dump",
                        number,
                        index,
                        &entry.read(DType::F32, (0, 1))?,
                    )?);
                }
            }
        } else if !self.input_files.is_empty() {
            files.extend(self.input_files.iter().map(|file| data(file.clone(), None)));
            return Ok(Some(Inputs {
                files,
                are_whole: false,
            }));
        } else if !are_given {
            let sample = quantized
                .provenance
                .as_ref()
                .and_then(|record| record.sample.as_ref().ok());
            let sample = sample.filter(|sample| {
                self.inferences.len() == 1 && sample.len() == quantized.graph.inputs.len()
            });
            let sample = sample.ok_or_else(|| {
                missing!(
                    "{}: the input for its {} is missing, and a dump is never compared on random ones. Give what the device was fed.",
                    self.path,
                    Count(self.inferences.len(), "inference")
                )
            })?;
            for (index, tensor) in sample.iter().enumerate() {
                files.push(in_memory("the ETRecord's sample", 0, index, tensor)?);
            }
        }
        Ok((!files.is_empty()).then_some(Inputs {
            files,
            are_whole: true,
        }))
    }
}
