//! The user's inputs, as numbered samples that are read one at a time.

mod array;
mod assign;
mod classes;
mod decoders;
mod hdf5;
mod images;
mod input;
mod labels;
mod named_files;
mod numpy;
mod open;
mod options;
mod preprocess;
mod purpose;
mod random;
mod raw;
mod records;
mod split;
mod stored;
mod table;
mod texts;
mod tokens;

pub use array::Array;
pub use assign::is_array;
pub use classes::Classes;
pub use decoders::{Decoders, Encode, ReadArray};
pub use hdf5::is_hdf5;

pub use input::fits;
pub use labels::Labels;
pub use numpy::{Npz, NpzWriter, npy_bytes, open_npy};
pub use options::*;
pub use purpose::{DataFile, Purpose};
pub use raw::Finder;
pub use texts::Window;

use crate::error::Result;
use crate::tensor::Tensor;
use std::ops::Range;

/// One row of a sample's batch.
pub struct Item {
    /// With no folder but a class's, since reports get shared.
    pub name: String,
    /// Its place among all rows of the data.
    pub row: usize,
    pub window: Option<Window>,
}

trait Samples: Send + Sync {
    fn count(&self) -> usize;
    fn reading(&self) -> String;
    fn sample(&self, index: usize) -> Result<Vec<Tensor>>;
    /// `rows` is how many the model's output has, for data that does not say.
    fn items(&self, index: usize, rows: usize) -> Result<Vec<Item>>;
    fn label(&self, index: usize) -> String;
}

/// Something that came with the data. If the user did not ask for it, a fault in it is only reported.
pub struct Companion<T> {
    pub read: Result<T>,
    pub stated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Random,
    Arrays,
    Images,
    Texts,
    Questions,
}

pub struct Dataset {
    samples: Box<dyn Samples>,
    pub origin: Origin,
    pub count: usize,
    /// Which of the data's `total` samples, images or texts are used.
    pub span: Range<usize>,
    pub total: usize,
    /// How the data was read, for the user to check.
    pub reading: String,
    pub task: TaskKind,
    pub labels: Option<Companion<Labels>>,
    pub classes: Option<Companion<Classes>>,
}

fn describe_span(span: &Range<usize>, total: usize, what: &str) -> Option<String> {
    match span.start {
        0 => (span.end < total).then(|| format!("the first {} of {total} {what}", span.end)),
        skipped => Some(format!("the {} after the first {skipped} of {total} {what}", span.len())),
    }
}

fn numbered_items(sample: usize, source: String, rows: usize) -> Vec<Item> {
    let name = |row: usize| {
        if rows == 1 {
            format!("sample {sample}{source}")
        } else {
            format!("sample {sample}{source}, row {row}")
        }
    };
    (0..rows).map(|row| Item { name: name(row), row: sample * rows + row, window: None }).collect()
}

impl Dataset {
    pub fn is_random(&self) -> bool {
        self.origin == Origin::Random
    }

    pub fn reads_table(&self) -> bool {
        let has_labels = self.labels.as_ref().is_some_and(|labels| labels.read.is_ok());
        matches!(self.origin, Origin::Texts | Origin::Questions)
            || self.origin == Origin::Images && has_labels
    }

    /// One tensor per input of the model.
    pub fn sample(&self, index: usize) -> Result<Vec<Tensor>> {
        ensure!(index < self.count, "there is no sample {index}");
        self.samples.sample(index)
    }

    /// What the rows of a sample stand for, where the model's output has so many.
    pub fn items(&self, index: usize, rows: usize) -> Result<Vec<Item>> {
        self.samples.items(index, rows)
    }

    /// Names a sample in a message.
    pub fn label(&self, index: usize) -> String {
        self.samples.label(index)
    }
}
