//! `quantscope._native`. The package beside this turns Python's objects into the files and the flags of a call.

mod call;
mod callbacks;
mod error;
mod files;
mod remote;
mod results;

use pyo3::prelude::*;
use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

/// Runs the command, and returns its exit status.
#[pyfunction]
fn main(py: Python, arguments: Vec<OsString>, launcher: Vec<OsString>) -> u8 {
    let status = py.detach(|| quantscope::main(arguments, Some(launcher)));
    // Python ends the process, and knows nothing of this buffer.
    _ = std::io::stdout().flush();
    (0..u8::MAX)
        .find(|&code| ExitCode::from(code) == status)
        .unwrap_or(u8::MAX)
}

#[pyfunction]
fn flags(command: &str) -> Vec<String> {
    quantscope::library::flags(command)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        call::Call, files::Files, flags, main, remote::Worker, results::Made, results::Report,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
