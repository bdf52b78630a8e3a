//! All of Quantscope's logic, with no I/O, threads or browser types. See `docs/architecture.md`.

#![forbid(unsafe_code)]

#[macro_use]
pub mod error;
#[macro_use]
pub mod choice;
mod archive;
pub mod fixed;
mod flat;
mod grids;
mod inflate;
pub mod limits;
pub mod source;
#[macro_use]
pub mod tensor;
pub mod align;
pub mod compare;
pub mod data;
pub mod device;
pub mod diagnose;
pub mod dump;
pub mod exec;
pub mod fix;
pub mod given;
pub mod graph;
pub mod import;
pub mod intake;
pub mod lab;
pub mod model;
pub mod quantize;
pub mod recipe;
pub mod report;
mod simulate;
mod unrounded;

pub use error::{Error, ErrorKind, Result};
pub use quantscope_kernels::instruction_set;
