//! Errors on their way between the core and Python.

use pyo3::prelude::*;
use quantscope::library::failure;
use quantscope_exec::error::{Error, ErrorKind};

/// One of the package's exceptions, with the command's message. An exception of the user's stays as it is.
pub fn raised(error: impl Into<anyhow::Error>) -> PyErr {
    let error = match error.into().downcast::<PyErr>() {
        Ok(exception) => return exception,
        Err(error) => error,
    };
    let Error { kind, message } = failure(&error);
    let class = match kind {
        ErrorKind::Invalid => "InvalidInputError",
        ErrorKind::Unsupported => "UnsupportedError",
        ErrorKind::TooLarge => "TooLargeError",
        ErrorKind::OutOfMemory => "OutOfMemoryError",
        ErrorKind::MissingFile => "MissingFileError",
    };
    Python::attach(|py| {
        let exception = py
            .import("quantscope.errors")
            .and_then(|errors| errors.call_method1(class, (message,)));
        exception.map_or_else(|error| error, PyErr::from_value)
    })
}
