//! What a device computed: its dump, and how each tensor in that maps to the quantized model.

mod entry;
mod etdump;
mod flat;
mod folders;
mod layout;
mod locate;
mod taps;

pub use taps::{DeviceTap, Taps};

use crate::data::{DataFile, DataOptions, Purpose, npy_file};
use crate::error::Result;
use crate::model::Model;
use crate::source::File;
use crate::tensor::{DType, Tensor};
use entry::Entry;
use std::collections::HashMap;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Key {
    /// As a tool wrote it, which may have mangled it.
    Named(String),
    /// A tensor of the quantized model, after its quantizer.
    Layer(String),
    /// A tensor of the quantized model, as it is.
    Exact(String),
    Output(usize),
}

#[derive(Default)]
struct Inference {
    tensors: Vec<(Key, Entry)>,
    /// Those of the quantized model, if they are on record.
    inputs: Option<Vec<Entry>>,
}

pub struct Dump {
    pub path: String,
    inferences: Vec<Inference>,
    pub notes: Vec<String>,
    /// By the quantized model's tensors: what ran them, and their mean time in the dump's ticks.
    pub backends: HashMap<String, String>,
    pub times: HashMap<String, f64>,
    /// From a folder of inputs inside the dump.
    input_files: Vec<File>,
}

fn is_buffer(file: &File) -> bool {
    file.has_extension("bin") && (file.name().contains("debug") || file.name().contains("buffer"))
}

/// Whether a dropped file looks like a part of a dump.
pub fn is_part(file: &File) -> bool {
    let in_folder = file
        .folder()
        .split('/')
        .any(|folder| folder.starts_with("layer_outputs") || folder.starts_with("Result_"));
    let is_tensor = file.has_extension("raw") || file.has_extension("npy");
    etdump::is_etdump(file)
        || is_buffer(file)
        || file.has_extension("zip")
        || is_tensor && (in_folder || folders::numbered_output(file.stem()).is_some())
}

impl Dump {
    /// `None` if there are no files.
    pub fn open(files: &[File], quantized: &Model) -> Result<Option<Dump>> {
        let files = folders::unpacked(files)?;
        let mut events = files.iter().filter(|file| etdump::is_etdump(file));
        let (first, second) = (events.next(), events.next());
        let Some(file) = first else {
            if let Some(buffer) = files.iter().find(|file| is_buffer(file)) {
                return Err(invalid!(
                    "{}: the etdump.etdp that describes it is missing. Give that too.",
                    buffer.path
                ));
            }
            return (!files.is_empty()).then(|| folders::read(&files)).transpose();
        };
        if let Some(second) = second {
            return Err(invalid!("{} and {} are both ETDumps. Give one.", file.path, second.path));
        }
        let is_beside = |other: &&File| other.has_extension("bin") && other.folder() == file.folder();
        let buffer = files.iter().filter(is_beside).max_by_key(|other| is_buffer(other));
        let buffer = buffer.ok_or_else(|| {
            invalid!("{}: the debug_output.bin that holds its tensors is missing. Give that too.", file.path)
        })?;
        let provenance = quantized.provenance.as_ref();
        let provenance = provenance.ok_or_else(|| {
            invalid!(
                "{}: the ETRecord that ties it to the graph is missing. Give that as the quantized model.",
                file.path
            )
        })?;
        etdump::read(file, buffer, &quantized.graph, provenance).map(Some)
    }

    /// Whether the inputs are the dump's own, so that they cannot be the wrong ones.
    pub fn records_inputs(&self) -> bool {
        self.inferences.iter().all(|inference| inference.inputs.is_some()) || !self.input_files.is_empty()
    }

    /// The data to compare on: the dump's own inputs, else the `given` ones, else an ETRecord's sample.
    pub fn data(
        &mut self,
        [float, quantized]: [&Model; 2],
        mut given: Vec<DataFile>,
        options: &mut DataOptions,
    ) -> Result<Vec<DataFile>> {
        let float_names: Vec<&str> =
            float.graph.inputs.iter().map(|&input| float.graph.name(input)).collect();
        let as_data = |source: &str, inference: usize, tensors: Vec<Tensor>| {
            let file = |(index, (tensor, &input)): (usize, (Tensor, &usize))| {
                let name = Some(quantized.graph.name(input))
                    .filter(|name| float_names.contains(name))
                    .or(float_names.get(index).copied());
                let file = npy_file(format!("{inference}/{index}/{source}"), &tensor)?;
                Ok(DataFile { file, input: name.map(String::from), purpose: Purpose::Arrays, stated: false })
            };
            tensors.into_iter().zip(&quantized.graph.inputs).enumerate().map(file).collect::<Result<Vec<_>>>()
        };
        let mut own: Vec<DataFile> = self
            .input_files
            .iter()
            .map(|file| DataFile { file: file.clone(), input: None, purpose: Purpose::Arrays, stated: false })
            .collect();
        if self.inferences.iter().all(|inference| inference.inputs.is_some()) {
            for (index, inference) in self.inferences.iter().enumerate() {
                let tensors = inference.inputs.iter().flatten().map(|entry| entry.read(DType::F32, (0, 1)));
                own.extend(as_data("the dump", index, tensors.collect::<Result<_>>()?)?);
            }
        } else if own.is_empty() && !given.iter().any(DataFile::holds_samples) {
            let sample = quantized.provenance.as_ref().and_then(|record| record.sample.clone().ok());
            let sample = sample
                .filter(|sample| self.inferences.len() == 1 && sample.len() == quantized.graph.inputs.len());
            let missing = || {
                invalid!(
                    "{}: the input for its {} inference(s) is missing, and a dump is never compared on random ones. Give what the device was fed.",
                    self.path,
                    self.inferences.len()
                )
            };
            own = as_data("the ETRecord's sample", 0, sample.ok_or_else(missing)?)?;
        }
        if !own.is_empty() {
            self.notes.extend(
                given
                    .iter()
                    .any(DataFile::holds_samples)
                    .then(|| "The dump records its inputs, so those were used.".into()),
            );
            given.retain(|data| !data.holds_samples());
            options.whole = self.input_files.is_empty();
        }
        Ok([own, given].concat())
    }
}
