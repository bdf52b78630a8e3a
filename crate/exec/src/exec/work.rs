//! Refuses what would run for hours. A loop counts as one operator with all that is inside it, since limits on each would multiply.

use crate::error::Result;
use crate::limits::{MAX_LOOP_ITERATIONS, MAX_WORK};
use crate::tensor::Tensor;
use std::cell::Cell;

/// Making a value takes about as long as so many multiply-adds.
const WORK_PER_VALUE: usize = 64;

#[derive(Clone, Copy, Default)]
struct Spent {
    iterations: usize,
    work: u64,
}

thread_local! {
    /// By the outermost running loop, if there is one.
    static SPENT: Cell<Option<Spent>> = const { Cell::new(None) };
}

fn check(work: u64) -> Result<()> {
    match work {
        ..=MAX_WORK => Ok(()),
        _ => Err(error!(
            TooLarge,
            "it takes at least {work} steps, past the limit of {MAX_WORK} for one operator"
        )),
    }
}

/// Counts the steps, the product of these, that are about to be taken.
pub fn spend(factors: &[usize]) -> Result<()> {
    let work = factors
        .iter()
        .fold(1u64, |work, &factor| work.saturating_mul(factor as u64));
    SPENT.set(SPENT.get().map(|spent| Spent {
        work: spent.work.saturating_add(work),
        ..spent
    }));
    check(SPENT.get().map_or(work, |spent| spent.work))
}

/// Outside a loop, the limit on a tensor's size is the lower one.
pub fn spend_on(made: &[Tensor]) -> Result<()> {
    let is_looping = SPENT.get().is_some();
    made.iter()
        .filter(|tensor| is_looping && !tensor.is_shared())
        .try_for_each(|tensor| spend(&[tensor.count(), WORK_PER_VALUE]))
}

/// Lives as long as a loop runs.
pub struct Looping {
    before: Option<Spent>,
}

impl Looping {
    pub fn start() -> Looping {
        let before = SPENT.get();
        SPENT.set(Some(before.unwrap_or_default()));
        Looping { before }
    }

    pub fn iterate(&self) -> Result<()> {
        let spent = SPENT.get().unwrap_or_default();
        SPENT.set(Some(Spent {
            iterations: spent.iterations + 1,
            ..spent
        }));
        match spent.iterations {
            ..MAX_LOOP_ITERATIONS => Ok(()),
            _ => Err(error!(
                TooLarge,
                "it runs past the limit of {MAX_LOOP_ITERATIONS} iterations"
            )),
        }
    }

    /// Refuses now a loop that, at its pace so far, will pass the limit.
    pub fn foresee(&self, done: u64, trips: u64) -> Result<()> {
        let work = SPENT.get().unwrap_or_default().work - self.before.unwrap_or_default().work;
        check((work / done).saturating_mul(trips.min(MAX_LOOP_ITERATIONS as u64)))
    }
}

impl Drop for Looping {
    fn drop(&mut self) {
        SPENT.set(self.before.and(SPENT.get()));
    }
}
