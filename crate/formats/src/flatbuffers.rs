//! The bindings that are generated from `schemas`, and a guard for reading through them.

use crate::error::Result;
use std::cell::Cell;

#[allow(
    unsafe_code,
    unused,
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    clippy::unwrap_used
)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub use generated::{etdump, ort, pte, tflite};

/// Tables may point at one another's bytes, so a small file could describe endless data. This bounds how much is read.
pub struct ReadBudget {
    bytes_left: Cell<u64>,
}

impl ReadBudget {
    pub fn for_file_of(size: u64) -> ReadBudget {
        const TIMES_THE_FILE: u64 = 16;
        const ALWAYS_ALLOWED: u64 = 64 << 20;
        ReadBudget {
            bytes_left: Cell::new(
                size.saturating_mul(TIMES_THE_FILE)
                    .saturating_add(ALWAYS_ALLOWED),
            ),
        }
    }

    pub fn spend(&self, bytes: u64) -> Result<()> {
        let left = self.bytes_left.get().checked_sub(bytes);
        self.bytes_left.set(
            left.ok_or_else(|| {
                invalid!("it is damaged: it describes far more data than it holds")
            })?,
        );
        Ok(())
    }

    /// The items of a vector, which may be absent.
    pub fn items<'a, T: planus::VectorRead<'a>>(
        &self,
        vector: Option<planus::Vector<'a, T>>,
    ) -> Result<Vec<T>> {
        self.spend(vector.map_or(0, |vector| vector.len() as u64 * size_of::<T>() as u64))?;
        Ok(vector.into_iter().flatten().collect())
    }

    pub fn text(&self, text: Option<&str>) -> Result<Option<String>> {
        self.spend(text.map_or(0, str::len) as u64)?;
        Ok(text.map(String::from))
    }
}
