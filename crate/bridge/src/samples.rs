//! The options that name the data, and the threads that work through it.

use crate::files;
use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use quantscope_core::data::{DataFile, DataOptions, Dataset, is_data};
use quantscope_core::model::Model;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(clap::Args)]
#[command(next_help_heading = "Data")]
pub struct DataArguments {
    /// Inputs: .npy, .npz, .pb, .raw, an input list, or a folder of them. May be repeated. Without it, inputs are random
    #[arg(long, value_name = "[INPUT=]PATH")]
    data: Vec<PathBuf>,
    /// Use only the first N samples
    #[arg(long, value_name = "N")]
    samples: Option<NonZeroUsize>,
    /// Feed the arrays exactly as they are, without splitting them into samples
    #[arg(long)]
    whole: bool,
    /// The shape of raw or random inputs, like image=1,3,224,224. One size may be -1. May be repeated
    #[arg(long, value_name = "[INPUT=]SIZES", allow_hyphen_values = true)]
    shape: Vec<String>,
    /// How many samples to work on at once [default: one per core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

fn data_files(argument: &Path) -> Result<Vec<DataFile>> {
    let named = argument.to_str().filter(|_| !argument.exists()).and_then(|text| text.split_once('='));
    let (input, path) =
        named.map_or((None, argument), |(input, path)| (Some(input.to_string()), Path::new(path)));
    if !path.is_dir() {
        return Ok(vec![DataFile { file: files::open(path)?, input }]);
    }
    let visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.')
    };
    let mut found = Vec::new();
    for entry in walkdir::WalkDir::new(path).follow_links(true).into_iter().filter_entry(visible) {
        let entry = entry?;
        if entry.file_type().is_file() {
            found.extend(
                Some(files::open(entry.path())?)
                    .filter(is_data)
                    .map(|file| DataFile { file, input: input.clone() }),
            );
        }
    }
    ensure!(!found.is_empty(), "{}: it holds no .npy, .npz, .pb or .raw inputs", path.display());
    Ok(found)
}

impl DataArguments {
    /// Also returns the paths of the data files.
    pub fn open(&self, model: &Model) -> Result<(Dataset, Vec<PathBuf>)> {
        let found =
            self.data.iter().map(|argument| data_files(argument)).collect::<Result<Vec<_>>>()?.concat();
        let options = DataOptions {
            samples: self.samples.map(usize::from),
            whole: self.whole,
            shapes: self.shape.clone(),
        };
        let dataset = Dataset::open(model, &found, &options, &|path| files::open(Path::new(path)).ok())?;
        Ok((dataset, found.into_iter().map(|data| data.file.path.into()).collect()))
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
