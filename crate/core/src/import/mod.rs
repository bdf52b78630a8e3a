//! File formats to the one graph. A new format is one module here.

pub mod onnx;
