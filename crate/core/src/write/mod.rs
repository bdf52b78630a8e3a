//! Writes a spec as an ONNX model. All else in the model stays as it was.

mod insert;
#[cfg(test)]
mod tests;
mod update;

pub use insert::insert_quantizers;
pub use update::update_quantizers;
