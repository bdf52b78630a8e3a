//! All that a device is told to do, short of talking to it.

mod archive;
mod tapped;
mod warnings;

pub use archive::RunArchive;
pub use warnings::{NamedTensors, RunWarnings};

pub use crate::formats::executorch::pte::{Signature, is_pte};

use crate::compare::Feeds;
use crate::data::Dataset;
use crate::error::Result;
use crate::formats::onnx::{Neighbours, OnnxModel};
use crate::formats::{Format, format_of};
use crate::model::{LoadOptions, Model};
use crate::source::File;
use crate::tensor::Tensor;
use crate::words::Count;

/// The file that a device loads.
pub struct Program {
    pub file: File,
    /// If it is an ONNX model.
    onnx: Option<OnnxModel>,
    /// If it is a `.pte`.
    pub signature: Option<Signature>,
}

impl Program {
    pub fn open(file: &File, neighbours: Neighbours) -> Result<Program> {
        let read = || {
            let signature = is_pte(file).then(|| Signature::read(file)).transpose()?;
            let is_onnx = signature.is_none() && format_of(file) == Some(Format::Onnx);
            let onnx = is_onnx
                .then(|| OnnxModel::read(file, neighbours))
                .transpose()?;
            Ok(Program {
                file: file.clone(),
                onnx,
                signature,
            })
        };
        read().map_err(|error: crate::error::Error| error.within(&file.path))
    }

    /// A program that is its own model. Of a `.pte`, that has only the inputs.
    pub fn with_model(
        file: &File,
        neighbours: Neighbours,
        options: LoadOptions,
    ) -> Result<(Program, Model)> {
        let program = Program::open(file, neighbours)?;
        let model = match (&program.signature, &program.onnx) {
            (Some(signature), _) => Model::new(&file.path, signature.as_graph()),
            (_, Some(onnx)) => Model::from_onnx(&file.path, onnx)?,
            _ => Model::load_as(file, neighbours, options)?,
        };
        Ok((program, model))
    }

    pub fn onnx(&self) -> Result<&OnnxModel> {
        self.onnx
            .as_ref()
            .ok_or_else(|| invalid!("{}: ONNX Runtime runs only ONNX models", self.file.path))
    }
}

pub struct Workload {
    pub program: Program,
    /// What the program was made from.
    pub model: Model,
    /// The model that the data is for, if that is another.
    float: Option<Model>,
    pub dataset: Dataset,
    feeds: Feeds,
}

impl Workload {
    pub fn new(
        program: Program,
        model: Model,
        float: Option<Model>,
        dataset: Dataset,
    ) -> Result<Workload> {
        let feeds = Feeds::new([float.as_ref().unwrap_or(&model), &model])?;
        let taken = program
            .signature
            .as_ref()
            .map_or(feeds.sources.len(), |signature| signature.inputs.len());
        ensure!(
            taken == feeds.sources.len(),
            "{} takes {}, but {} takes {}. Give the two from the same export.",
            program.file.path,
            Count(taken, "input"),
            model.path,
            feeds.sources.len()
        );
        Ok(Workload {
            program,
            model,
            float,
            dataset,
            feeds,
        })
    }

    /// As the model takes them.
    pub fn inputs(&self, sample: usize) -> Result<Vec<Tensor>> {
        self.feeds.convert(
            [self.float.as_ref().unwrap_or(&self.model), &self.model],
            &self.dataset.sample(sample)?,
        )
    }

    /// One of those in real numbers, as a float model takes it.
    pub fn decoded(&self, index: usize, input: Tensor) -> Result<Tensor> {
        self.model
            .graph
            .decoded(self.model.graph.inputs[index], input)
            .real()
    }

    /// One of those as the bytes that a runner reads.
    pub fn packed(&self, index: usize, input: Tensor) -> Result<Vec<u8>> {
        let laid_out = match &self.program.signature {
            Some(signature) => signature.inputs[index].lay_out(input).map_err(|error| {
                error.within(format_args!("{}, input {index}", self.program.file.path))
            })?,
            None => input,
        };
        let mut bytes = Vec::new();
        laid_out.pack(&mut bytes).map(|()| bytes)
    }
}
