//! All of Quantscope's logic, with no I/O, threads or browser types. Hosts use [`api`]. See `docs/architecture.md`.

#![forbid(unsafe_code)]

#[macro_use]
extern crate quantscope_exec;

pub mod api;

mod align;
mod compare;
mod data;
mod decode;
mod device;
mod diagnose;
mod dump;
mod edit;
mod engine;
mod fix;
mod learn;
mod logits;
mod masks;
mod model;
mod quant_type;
mod quantize;
mod reproduce;
mod simulate;
mod spec;
mod subgraphs;
#[cfg(test)]
mod testing;
mod tune;
mod unrounded;
mod write;

use quantscope_exec::{choice, error, exec, graph, limits, source, tensor, words};
use quantscope_formats as formats;
use quantscope_report::{self as report, recipe};
