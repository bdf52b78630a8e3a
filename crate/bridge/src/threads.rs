//! The threads that work through the samples.

use crate::progress::Progress;
use crate::stop;
use anyhow::Result;
use quantscope_core::compare::{Comparison, Totals};
use quantscope_core::quantize::{Quantized, Quantizer, Statistics};
use quantscope_core::report::Report;
use serde::{Deserialize, Serialize};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

#[derive(Clone, clap::Args, Serialize, Deserialize)]
pub struct Threads {
    /// How many samples to work on at once [default: one per core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl Threads {
    pub fn report(&self, comparison: &Comparison) -> Result<Report> {
        let mut totals = Totals::default();
        self.merge_samples(
            comparison.samples(),
            |sample| Ok(comparison.measure(sample)?),
            |sample, scores| totals.add(sample, scores),
        )?;
        Ok(comparison.report(&totals)?)
    }

    pub fn quantize(&self, quantizer: Quantizer, external_location: &str) -> Result<Quantized> {
        let mut statistics = Statistics::default();
        self.merge_samples(
            quantizer.samples(),
            |sample| Ok(quantizer.observe(sample)?),
            |sample, seen| statistics.add(sample, seen),
        )?;
        Ok(quantizer.finish(&statistics, external_location)?)
    }

    /// Measures samples at once, and merges their results one at a time.
    fn merge_samples<T>(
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
        let progress = Progress::new(count)?;
        let (next, failures) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        let worker = || {
            while let Some(sample) =
                Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&sample| sample < count)
            {
                if let (Err(error), Ok(mut failures)) =
                    (stop::check().and_then(|()| work(sample)), failures.lock())
                {
                    failures.push((sample, error));
                    next.fetch_max(count, Ordering::Relaxed);
                }
                progress.advance(1);
            }
        };
        std::thread::scope(|scope| {
            (1..threads).for_each(|_| _ = scope.spawn(worker));
            worker();
        });

        let failures = failures.into_inner().unwrap_or_else(|poisoned| poisoned.into_inner());
        failures.into_iter().min_by_key(|(sample, _)| *sample).map_or(Ok(()), |(_, error)| Err(error))
    }
}
