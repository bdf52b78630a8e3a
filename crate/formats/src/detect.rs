//! Tells a model file's format.

use crate::archive::Archive;
use crate::error::Result;
use crate::source::File;
use crate::summary::Summary;
use crate::{onnx, tflite, torch};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Onnx,
    Torch,
    /// TFLite or Circle.
    Lite,
}

fn named_format(file: &File) -> Option<Format> {
    let extensions = [
        ("onnx", Format::Onnx),
        ("ort", Format::Onnx),
        ("pt2", Format::Torch),
        ("etrecord", Format::Torch),
        ("tflite", Format::Lite),
        ("circle", Format::Lite),
    ];
    extensions
        .into_iter()
        .find(|(extension, _)| file.has_extension(extension))
        .map(|(_, format)| format)
}

pub fn is_named_as_model(file: &File) -> bool {
    named_format(file).is_some() && !file.name().starts_with('.')
}

/// What it would be as a model: by its first bytes, and else by its name.
pub fn format_of(file: &File) -> Option<Format> {
    match () {
        _ if Archive::is_one(file) => Some(Format::Torch),
        _ if tflite::looks_like_model(file) => Some(Format::Lite),
        _ => named_format(file).or(onnx::looks_like_model(file).then_some(Format::Onnx)),
    }
}

/// `None` for a file that is neither named as a model nor readable as one.
pub fn summarize(file: &File) -> Option<Result<Summary>> {
    let is_named = is_named_as_model(file);
    let summary = match format_of(file)? {
        Format::Torch if !is_named && !torch::looks_like_model(file) => return None,
        Format::Torch => torch::summarize(file).map_err(|error| error.within(&file.path)),
        Format::Onnx => onnx::summarize(file),
        Format::Lite => tflite::summarize(file).map_err(|error| error.within(&file.path)),
    };
    Some(summary).filter(|summary| is_named || summary.is_ok())
}
