//! All of Quantscope's logic, with no I/O, threads or browser types. See `docs/architecture.md`.

#![forbid(unsafe_code)]

#[macro_use]
extern crate quantscope_exec;

#[macro_use]
pub mod choice;
pub mod align;
mod archive;
pub mod compare;
pub mod data;
pub mod device;
pub mod diagnose;
pub mod dump;
pub mod fix;
mod flat;
pub mod given;
mod grids;
pub mod import;
mod inflate;
pub mod intake;
pub mod lab;
mod masks;
pub mod model;
mod modules;
pub mod quantize;
pub mod recipe;
pub mod report;
mod simulate;
mod unrounded;

pub use error::{Error, ErrorKind, Result};
pub use quantscope_exec::{error, exec, fixed, graph, limits, source, tensor, words};
pub use quantscope_kernels::instruction_set;
