//! One error type for the whole core. Messages are written for users: the file, the cause, the next step.

use std::fmt::{self, Display};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The input breaks its format's rules, or does not fit the model.
    Invalid,
    /// The input is valid, but Quantscope cannot compute it.
    Unsupported,
    /// The input is past a stated limit.
    TooLarge,
    /// The work might succeed with more memory.
    OutOfMemory,
    /// A file that goes with the others was not given. The work might succeed once it is.
    MissingFile,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Whether the work failed for its size. No other part of it should then be tried.
    pub fn is_too_large(&self) -> bool {
        matches!(self.kind, ErrorKind::TooLarge | ErrorKind::OutOfMemory)
    }

    /// Says where it happened: a file, a node or a tensor.
    pub fn within(self, place: impl Display) -> Error {
        Error {
            message: format!("{place}: {}", self.message),
            ..self
        }
    }

    /// Says what to do about it.
    pub fn advise(self, next_step: impl Display) -> Error {
        Error {
            message: format!("{}. {next_step}", self.message.trim_end_matches('.')),
            ..self
        }
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error { kind: $crate::error::ErrorKind::$kind, message: format!($($message)+) }
    };
}

#[macro_export]
macro_rules! invalid {
    ($($message:tt)+) => { $crate::error!(Invalid, $($message)+) };
}

#[macro_export]
macro_rules! missing {
    ($($message:tt)+) => { $crate::error!(MissingFile, $($message)+) };
}

#[macro_export]
macro_rules! unsupported {
    ($($message:tt)+) => { $crate::error!(Unsupported, $($message)+) };
}

/// Returns an `Invalid` error unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::invalid!($($message)+));
        }
    };
}

/// Returns an `Unsupported` error unless the condition holds.
#[macro_export]
macro_rules! supported {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::unsupported!($($message)+));
        }
    };
}
