//! Copies of a weight matrix, laid out for the multiply kernels.

use super::shape::allocate;
use crate::error::Result;
use quantscope_kernels::{Operand, Packed, Rows};
use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

/// Each is of the matrix as it is, and then transposed. Only those that are used take memory.
#[derive(Default)]
pub struct Packings {
    pub floats: [Packing<f32>; 2],
    pub codes: [Packing<i16>; 2],
}

#[derive(Default)]
pub struct Packing<T: Operand> {
    is_used: AtomicBool,
    packed: OnceLock<Option<Packed<T>>>,
}

impl<T: Operand> Packing<T> {
    pub fn get(&self) -> Option<&Packed<T>> {
        self.packed.get()?.as_ref()
    }

    /// Packs on the second use, since many a model runs only once. With no memory for it, products go without.
    pub fn note_use(&self, matrix: Rows<T>) -> Option<&Packed<T>> {
        if self.is_used.swap(true, Ordering::Relaxed) {
            self.packed.get_or_init(|| Result::ok(Packed::new(matrix, allocate)));
        }
        self.get()
    }
}

impl fmt::Debug for Packings {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Packings")
    }
}
