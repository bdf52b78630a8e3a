//! The threads that work through the samples.

use crate::progress::Progress;
use crate::{memory, stop};
use anyhow::{Context, Result};
use quantscope_core::api::{Engine, Job, Notice, Outcome, PassRequest, SampleResult, Step};
use quantscope_report::Report;
use serde::{Deserialize, Serialize};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, mpsc};
use std::thread::Builder;

#[derive(Clone, clap::Args, Serialize, Deserialize)]
pub struct Threads {
    /// How many samples to work on at once [default: one per core, as far as memory allows]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl Threads {
    /// Drives a job to its end. `on_compared` gets the comparison that a diagnosis goes on from.
    pub fn drive(
        &self,
        job: &mut Job,
        mut on_compared: impl FnMut(&Report) -> Result<()>,
        mut on_epoch: impl FnMut(Notice) -> Result<()>,
    ) -> Result<Outcome> {
        loop {
            match job.proceed()? {
                Step::Pass(pass) => {
                    let (engine, count) = (job.engine(), pass.sample_set.samples);
                    let threads = self.fitting(&engine, &pass);
                    let (progress, prepared) =
                        (Progress::new(&pass.doing, count)?, engine.begin(*pass)?);
                    threads.measure(job, count, |index| {
                        Ok(engine
                            .measure(&prepared, index)
                            .inspect(|_| progress.advance(1))?)
                    })?;
                }
                Step::Compared(report) => on_compared(&report)?,
                Step::Epoch(notice) => on_epoch(*notice)?,
                Step::Done(outcome) => return Ok(*outcome),
            }
        }
    }

    /// Unless the user has chosen, no more than fit in half of the memory.
    pub fn fitting(&self, engine: &Engine, pass: &PassRequest) -> Threads {
        let fitting = (memory::available() / 2)
            .checked_div(engine.bytes_per_sample(pass))
            .unwrap_or(u64::MAX);
        Threads {
            threads: self.threads.or(NonZeroUsize::new(
                (self.count() as u64).min(fitting).max(1) as usize
            )),
        }
    }

    fn count(&self) -> usize {
        static CORES: LazyLock<Option<NonZeroUsize>> =
            LazyLock::new(|| std::thread::available_parallelism().ok());
        self.threads.or(*CORES).map_or(1, usize::from)
    }

    pub fn run(&self, job: &mut Job) -> Result<Outcome> {
        self.drive(job, |_| Ok(()), |_| Ok(()))
    }

    pub fn report_of(&self, job: &mut Job) -> Result<Report> {
        self.run(job)?.report.context("the job gave no report")
    }

    /// Gives the job the results of a pass.
    pub fn measure(
        &self,
        job: &mut Job,
        count: usize,
        measure: impl Fn(usize) -> Result<SampleResult> + Send + Sync,
    ) -> Result<()> {
        let (sender, results) = mpsc::sync_channel(0);
        let measure = move |index: usize| Ok(sender.send((index, measure(index)?))?);
        std::thread::scope(|scope| {
            let measuring = Builder::new()
                .spawn_scoped(scope, move || self.share(count, measure))
                .context("there is no memory left for a thread, or there are too many")?;
            results
                .into_iter()
                .for_each(|(index, result)| job.add(index, result));
            measuring
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    pub fn for_each_sample(
        &self,
        doing: &str,
        count: usize,
        work: impl Fn(usize) -> Result<()> + Sync,
    ) -> Result<()> {
        let progress = Progress::new(doing, count)?;
        self.share(count, |sample| {
            work(sample).inspect(|()| progress.advance(1))
        })
    }

    /// Hands samples out in order, and stops at a failure. The earliest failure is the one reported.
    fn share(&self, count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
        let threads = self.count().min(count);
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
            }
        };
        std::thread::scope(|scope| {
            // One that cannot start just takes no samples.
            (1..threads).for_each(|_| _ = Builder::new().spawn_scoped(scope, worker));
            worker();
        });

        let failures = failures
            .into_inner()
            .unwrap_or_else(|poisoned| poisoned.into_inner());
        failures
            .into_iter()
            .min_by_key(|(sample, _)| *sample)
            .map_or(Ok(()), |(_, error)| Err(error))
    }
}
