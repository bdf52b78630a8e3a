//! Model files and archives. Every format is imported into the one graph of `quantscope-exec`.

#![deny(unsafe_code)]

#[macro_use]
extern crate quantscope_exec;

pub mod archive;
mod detect;
mod encodings;
pub mod executorch;
mod flatbuffers;
mod formulas;
mod inflate;
pub mod onnx;
mod recurrent;
mod summary;
pub mod tflite;
pub mod torch;

pub use detect::{Format, format_of, is_named_as_model, summarize};
pub use summary::{ModelKind, Precision, Summary};

use encodings::{QuantizedSlot, spread_encodings};
use quantscope_exec::{error, fixed, graph, limits, source, tensor, words};
