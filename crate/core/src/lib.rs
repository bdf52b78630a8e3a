//! All of Quantscope's logic, with no I/O, threads or browser types. See `docs/architecture.md`.

#![forbid(unsafe_code)]

#[macro_use]
extern crate quantscope_exec;

pub mod align;
pub mod compare;
pub mod data;
pub mod device;
pub mod diagnose;
pub mod dump;
pub mod fix;
pub mod given;
mod grids;
pub mod intake;
pub mod lab;
mod masks;
pub mod model;
pub mod quantize;
mod simulate;
mod unrounded;

pub use error::{Error, ErrorKind, Result};
pub use quantscope_exec::{choice, error, exec, fixed, graph, limits, source, tensor, words};
pub use quantscope_formats as formats;
pub use quantscope_kernels::instruction_set;
pub use quantscope_report as report;
pub use report::recipe;
