//! What a device computed: its dump, and how each tensor in that maps to the quantized model.

mod detect;
mod entry;
mod etdump;
mod folders;
mod inputs;
mod layout;
mod locate;
mod manifest;
mod tap;
mod taps;
#[cfg(test)]
mod tests;

use crate::formats::executorch::etdump::is_etdump;
pub use detect::{DumpPart, PartKind, TensorNames, find_parts, members_of};
pub use inputs::Inputs;
pub use manifest::{Manifest, input_path, result_path};
pub use tap::DeviceTap;
pub use taps::Taps;

use crate::error::Result;
use crate::model::Model;
use crate::report::Unused;
use crate::source::{File, last_part};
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

#[derive(Default)]
pub struct Dump {
    pub path: String,
    inferences: Vec<Inference>,
    pub notes: Vec<String>,
    pub unused: Vec<Unused>,
    /// By the quantized model's tensors: what ran them, and their mean time in the dump's ticks.
    pub backends: HashMap<String, String>,
    pub times: HashMap<String, f64>,
    /// From a folder of inputs inside the dump.
    input_files: Vec<File>,
    /// From a run of our own, each with its place among the model's inputs.
    recorded_inputs: Vec<(usize, File)>,
    /// If the data was found to start with the dump's own inputs: how many of those there are.
    pub inputs_matched: Option<usize>,
    /// Its own inputs are the samples, in place of any that were given.
    pub are_inputs_used: bool,
}

fn is_buffer(file: &File) -> bool {
    file.has_extension("bin") && (file.name().contains("debug") || file.name().contains("buffer"))
}

/// An ETDump's buffer is the `.bin` file beside it.
fn buffer_of<'a>(events: &File, files: &'a [File]) -> Result<&'a File> {
    let is_beside = |other: &&File| other.has_extension("bin") && other.folder() == events.folder();
    files
        .iter()
        .filter(is_beside)
        .max_by_key(|other| is_buffer(other))
        .ok_or_else(|| {
            missing!(
                "{}: the debug_output.bin that holds its tensors is missing. Give that too.",
                events.path
            )
        })
}

impl Dump {
    /// `None` if there are no files.
    pub fn open(files: &[File], quantized: &Model) -> Result<Option<Dump>> {
        let mut files = folders::unpacked(files)?;
        let manifests: Vec<File> = files
            .extract_if(.., |file| file.name() == Manifest::NAME)
            .collect();
        let [manifest, others @ ..] = &manifests[..] else {
            return (!files.is_empty())
                .then(|| Dump::read(&files, quantized, false))
                .transpose();
        };
        if let Some(other) = others.first() {
            return Err(invalid!(
                "{} and {} are from two runs. Give one.",
                manifest.path,
                other.path
            ));
        }
        let recorded_inputs = files
            .iter()
            .filter_map(|file| Some((manifest::recorded_input(file)?, file.clone())))
            .collect();
        files.retain(|file| manifest::recorded_input(file).is_none());
        ensure!(
            !files.is_empty(),
            "{}: the results beside it are missing. Give the whole folder.",
            manifest.path
        );
        let (
            Manifest {
                device, warnings, ..
            },
            dump,
        ) = (
            Manifest::read(manifest)?,
            Dump::read(&files, quantized, true)?,
        );
        Ok(Some(Dump {
            path: Some(manifest.folder())
                .filter(|folder| !folder.is_empty())
                .unwrap_or(&dump.path)
                .into(),
            notes: [
                vec![format!("It was run on {device}.")],
                warnings,
                dump.notes,
            ]
            .concat(),
            recorded_inputs,
            ..dump
        }))
    }

    /// `has_outputs` says that there are outputs in files of their own.
    fn read(files: &[File], quantized: &Model, has_outputs: bool) -> Result<Dump> {
        let events: Vec<&File> = files.iter().filter(|file| is_etdump(file)).collect();
        let Some(first) = events.first() else {
            return match files.iter().find(|file| is_buffer(file)) {
                Some(buffer) => Err(missing!(
                    "{}: the etdump.etdp that describes it is missing. Give that too.",
                    buffer.path
                )),
                None => folders::read(files),
            };
        };
        let is_numbered = |file: &&File| folders::is_inference_folder(last_part(file.folder()));
        if let [one, other, ..] = events[..]
            && (!events.iter().all(is_numbered)
                || events
                    .windows(2)
                    .any(|pair| pair[0].folder() == pair[1].folder()))
        {
            return Err(invalid!(
                "{} and {} are both ETDumps. Give one.",
                one.path,
                other.path
            ));
        }
        let parts = events
            .iter()
            .map(|&file| Ok((file, buffer_of(file, files)?)))
            .collect::<Result<Vec<_>>>()?;
        match &quantized.provenance {
            Some(provenance) => {
                let is_read = |file: &&File| {
                    parts
                        .iter()
                        .any(|(events, buffer)| [&events.path, &buffer.path].contains(&&file.path))
                };
                let idle = files.iter().filter(|file| !has_outputs && !is_read(file));
                let unused = idle
                    .map(|file| Unused::new(&file.path, "the ETDump has the device's results"))
                    .collect();
                Ok(Dump {
                    unused,
                    ..etdump::read(&parts, &quantized.graph, provenance)?
                })
            }
            None if has_outputs => {
                let outputs = Vec::from_iter(
                    files
                        .iter()
                        .filter(|file| !is_buffer(file) && !is_etdump(file))
                        .cloned(),
                );
                let note = "Only its outputs are compared. Give the ETRecord as the quantized model to see its layers.";
                Ok(Dump {
                    notes: vec![note.into()],
                    ..folders::read(&outputs)?
                })
            }
            None => Err(missing!(
                "{}: the ETRecord that ties it to the graph is missing. Give that as the quantized model.",
                first.path
            )),
        }
    }
}
