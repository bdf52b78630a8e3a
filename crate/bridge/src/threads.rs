//! The threads that work through the samples.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

#[derive(clap::Args)]
pub struct Threads {
    /// How many samples to work on at once [default: one per core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl Threads {
    /// Measures samples at once, and merges their results one at a time.
    pub fn merge_samples<T>(
        &self,
        count: usize,
        measure: impl Fn(usize) -> Result<T> + Sync,
        merge: impl FnMut(usize, T) + Send,
    ) -> Result<()> {
        let merge = Mutex::new(merge);
        self.for_each_sample(count, |sample| {
            let result = measure(sample)?;
            merge.lock().unwrap_or_else(PoisonError::into_inner)(sample, result);
            Ok(())
        })
    }

    /// Hands samples out in order, and stops at a failure. The earliest failure is the one reported.
    pub fn for_each_sample(&self, count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
        let threads =
            self.threads.or(std::thread::available_parallelism().ok()).map_or(1, usize::from).min(count);
        let progress = ProgressBar::new(count as u64)
            .with_style(ProgressStyle::with_template("{bar:32} {pos}/{len} samples, {eta} left")?);
        let (next, failures) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        let worker = || {
            while let Some(sample) =
                Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&sample| sample < count)
            {
                if let (Err(error), Ok(mut failures)) = (work(sample), failures.lock()) {
                    failures.push((sample, error));
                    next.fetch_max(count, Ordering::Relaxed);
                }
                progress.inc(1);
            }
        };
        std::thread::scope(|scope| {
            (1..threads).for_each(|_| _ = scope.spawn(worker));
            worker();
        });
        progress.finish_and_clear();
        let failures = failures.into_inner().unwrap_or_else(|poisoned| poisoned.into_inner());
        failures.into_iter().min_by_key(|(sample, _)| *sample).map_or(Ok(()), |(_, error)| Err(error))
    }
}
