//! Model files, as the one graph.

mod encodings;
mod formulas;
pub mod onnx;
pub mod torch;

use crate::archive::Archive;
use crate::error::Result;
use crate::source::File;
use encodings::{CodedSlot, spread_encodings};

/// What can be told of a model without reading its weights.
pub struct Summary {
    pub format: &'static str,
    pub nodes: usize,
    /// Operators that quantize or read quantized values, and fp16 weights.
    pub reduced_precision: usize,
    /// What the weights take in memory.
    pub weight_bytes: u64,
    pub external_files: Vec<String>,
}

impl Summary {
    pub fn is_record(&self) -> bool {
        self.format == torch::RECORD_FORMAT
    }
}

pub fn is_torch(file: &File) -> bool {
    Archive::is_one(file) || file.has_extension("pt2") || file.has_extension("etrecord")
}

/// `None` for a file that is neither named as a model nor readable as one.
pub fn summarize(file: &File) -> Option<Result<Summary>> {
    let is_named = ["onnx", "pt2", "etrecord"].iter().any(|extension| file.has_extension(extension))
        && !file.name().starts_with('.');
    let summary = match is_torch(file) {
        true => (is_named || torch::looks_like_model(file))
            .then(|| torch::summarize(file).map_err(|error| error.within(&file.path))),
        false => (is_named || onnx::looks_like_model(file)).then(|| onnx::summarize(file)),
    };
    summary.filter(|summary| is_named || summary.is_ok())
}
