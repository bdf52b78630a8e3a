//! Lets sums take samples in their own order, whatever order they arrive in, so that a result does
//! not depend on how the samples were shared out.

use crate::error::Result;
use std::collections::BTreeMap;

pub struct InOrder<T> {
    merged: usize,
    early: BTreeMap<usize, T>,
}

impl<T> Default for InOrder<T> {
    fn default() -> Self {
        InOrder { merged: 0, early: BTreeMap::new() }
    }
}

impl<T> InOrder<T> {
    /// Hands `merge` every sample whose turn has come.
    pub fn add(&mut self, sample: usize, result: T, mut merge: impl FnMut(T)) {
        self.early.insert(sample, result);
        while let Some(result) = self.early.remove(&self.merged) {
            merge(result);
            self.merged += 1;
        }
    }

    pub fn check_complete(&self, samples: usize) -> Result<()> {
        ensure!(self.merged == samples, "only {} of {samples} samples were measured", self.merged);
        Ok(())
    }
}
