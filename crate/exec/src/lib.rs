//! The lower half of the core: tensors, the graph and the executor. It is a crate of its own so that
//! wasm can have it built for speed, and the rest for size.

#![forbid(unsafe_code)]

pub mod choice;
#[macro_use]
pub mod error;
pub mod fixed;
pub mod limits;
pub mod source;
#[macro_use]
pub mod tensor;
pub mod exec;
pub mod graph;
pub mod words;
