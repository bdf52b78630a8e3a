//! Copies of a weight, laid out for the kernels.

use crate::error::Result;
use quantscope_kernels::{Operand, Packed};
use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

/// Only those that are used take memory.
#[derive(Default)]
pub struct Packings {
    pub floats: Forms<f32>,
    pub codes: Forms<i16>,
}

#[derive(Default)]
pub struct Forms<T: Operand> {
    /// Of a matrix as it is, and transposed.
    pub panels: [OnSecondUse<Packed<T>>; 2],
    /// Of a 3×3 convolution, after Winograd's transform.
    pub filters: OnSecondUse<Vec<T>>,
    /// Of a convolution whose input has its channels last.
    pub columns: OnSecondUse<Packed<T>>,
}

pub struct OnSecondUse<V> {
    is_used: AtomicBool,
    value: OnceLock<Option<V>>,
}

impl<V> Default for OnSecondUse<V> {
    fn default() -> Self {
        OnSecondUse {
            is_used: AtomicBool::new(false),
            value: OnceLock::new(),
        }
    }
}

impl<V> OnSecondUse<V> {
    /// Makes it on the second use, since many a model runs only once. With no memory for it, all uses go without.
    pub fn note_use(&self, make: &dyn Fn() -> Result<V>) -> Option<&V> {
        let was_used = self.is_used.swap(true, Ordering::Relaxed);
        was_used
            .then(|| self.value.get_or_init(|| make().ok()))?
            .as_ref()
    }
}

impl fmt::Debug for Packings {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Packings")
    }
}
