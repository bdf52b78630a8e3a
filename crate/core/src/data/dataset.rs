//! Some rows of the user's data, grouped into the samples that a model is run on.

use super::{
    Annotations, Classes, CustomMetric, DataOptions, Fingerprint, Frame, Labels, Tokenizer, preview,
};
use crate::error::Result;
use crate::model::Model;
use crate::report::Unused;
use crate::report::inspection::Preview;
use crate::tensor::Tensor;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

/// One view of a passage.
pub struct Window {
    pub passage: Arc<str>,
    /// For each token, its bytes if it is in the passage.
    pub places: Vec<Option<Range<usize>>>,
    pub answers: Option<Vec<String>>,
    pub is_last: bool,
    /// Some questions of the set have no answer, so the model may give none.
    pub may_abstain: bool,
}

/// One row of a sample's batch.
pub struct Item {
    /// With no folder but a class's, since reports get shared.
    pub name: String,
    /// Its place among all rows of the data.
    pub row: usize,
    pub window: Option<Window>,
    /// How many tokens come before its padding, if that is at the end.
    pub length: Option<usize>,
}

impl Item {
    pub fn new(name: String, row: usize) -> Item {
        Item {
            name,
            row,
            window: None,
            length: None,
        }
    }
}

/// A row of the data, and which of its windows.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub row: usize,
    pub window: usize,
}

/// One kind of data. Its rows are images, texts, or the samples that arrays divide into.
pub(super) trait Rows: Send + Sync {
    /// `part` says which rows are used, unless that is all of them.
    fn reading(&self, part: Option<String>, slots: &[Slot]) -> String;
    fn sample(&self, slots: &[Slot]) -> Result<Vec<Tensor>>;
    /// `batch` is how many rows the model's output has, for data that does not say.
    fn items(&self, slots: &[Slot], batch: usize) -> Result<Vec<Item>>;
    fn label(&self, row: usize) -> String;
    fn fingerprint(&self, row: usize) -> Result<Fingerprint>;

    /// Of one row of a sample's batch. An image has no side longer than `side`.
    fn preview(&self, slots: &[Slot], row: usize, side: usize) -> Result<Preview> {
        preview::of_arrays(&self.sample(slots)?, row, side)
    }

    fn frame(&self, _slots: &[Slot], _row: usize) -> Result<Option<Frame>> {
        Ok(None)
    }

    /// How many slots make a sample.
    fn batch(&self) -> usize {
        1
    }

    fn windows(&self, _row: usize) -> usize {
        1
    }
}

/// Something that came with the data. If the user did not ask for it, a fault in it is only reported.
pub struct Companion<T> {
    pub read: Result<T>,
    pub stated: bool,
    /// If it is a file of its own.
    pub file: Option<String>,
}

/// What a companion gives, or why it was passed over.
pub fn usable<'a, T, U>(
    companion: Option<&'a Companion<T>>,
    notes: &mut Vec<String>,
    apply: impl FnOnce(&'a T) -> Result<U>,
) -> Result<Option<U>> {
    let Some(Companion { read, stated, .. }) = companion else {
        return Ok(None);
    };
    match read.as_ref().map_err(Clone::clone).and_then(apply) {
        Err(error) if !stated => {
            notes.push(format!(
                "Not used: {}.",
                error.message.trim_end_matches('.')
            ));
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DataKind {
    Random,
    Arrays,
    Images,
    Clips,
    Texts,
    Questions,
}

#[derive(Clone)]
pub struct Dataset {
    source: Arc<dyn Rows>,
    pub origin: DataKind,
    /// Those of the data's `total` rows that are used.
    pub rows: Vec<usize>,
    pub total: usize,
    /// Each row's place in the order of the data, which for images is not that of their files.
    places: Arc<HashMap<usize, usize>>,
    /// The rows that are not known to be unreadable.
    pub readable: usize,
    slots: Vec<Slot>,
    /// Of samples.
    pub count: usize,
    /// How the data was read, for the user to check.
    pub reading: String,
    pub options: Arc<DataOptions>,
    pub labels: Option<Arc<Companion<Labels>>>,
    pub classes: Option<Arc<Companion<Classes>>>,
    pub annotations: Option<Arc<Companion<Annotations>>>,
    pub tokenizer: Option<Arc<Tokenizer>>,
    pub metric: Option<Arc<dyn CustomMetric>>,
    /// The decoders that go with a speech encoder, or the reverse. The float one is first.
    pub other_half: Arc<[Model]>,
    pub(super) unused: Vec<Unused>,
}

pub(super) fn numbered_items(sample: usize, source: String, rows: usize) -> Vec<Item> {
    let name = |row: usize| {
        if rows == 1 {
            format!("sample {sample}{source}")
        } else {
            format!("sample {sample}{source}, row {row}")
        }
    };
    (0..rows)
        .map(|row| Item::new(name(row), sample * rows + row))
        .collect()
}

impl Dataset {
    /// `are_first` says that the user has cut the data short.
    pub(super) fn new(
        source: impl Rows + 'static,
        origin: DataKind,
        rows: Vec<usize>,
        total: usize,
        are_first: bool,
    ) -> Dataset {
        let empty = Dataset {
            source: Arc::new(source),
            origin,
            places: Arc::new(rows.iter().copied().zip(0..).collect()),
            readable: total,
            rows: Vec::new(),
            total,
            slots: Vec::new(),
            count: 0,
            reading: String::new(),
            options: Arc::default(),
            annotations: None,
            tokenizer: None,
            metric: None,
            other_half: Arc::default(),
            labels: None,
            classes: None,
            unused: Vec::new(),
        };
        empty.with_rows(rows, are_first)
    }

    pub(super) fn with_rows(&self, rows: Vec<usize>, are_first: bool) -> Dataset {
        let slots =
            |&row: &usize| (0..self.source.windows(row)).map(move |window| Slot { row, window });
        let slots = Vec::from_iter(rows.iter().flat_map(slots));
        let noun = match self.origin {
            DataKind::Random | DataKind::Arrays => "samples",
            DataKind::Images => "images",
            DataKind::Clips => "clips",
            DataKind::Texts | DataKind::Questions => "rows",
        };
        let first = if are_first { "the first " } else { "" };
        let part = (rows.len() < self.total)
            .then(|| format!("{first}{} of {} {noun}", rows.len(), self.total));
        let (count, reading) = (
            slots.len().div_ceil(self.source.batch()),
            self.source.reading(part, &slots),
        );
        Dataset {
            rows,
            slots,
            count,
            reading,
            ..self.clone()
        }
    }

    pub fn is_random(&self) -> bool {
        self.origin == DataKind::Random
    }

    /// How many labels the whole data needs, where a model's outputs have so many rows for a sample.
    pub fn label_count(&self, rows: usize) -> usize {
        self.total
            * if self.origin == DataKind::Arrays {
                rows
            } else {
                1
            }
    }

    /// Whether each sample is one row.
    pub fn has_plain_rows(&self) -> bool {
        self.rows.len() == self.count && self.slots.len() == self.count
    }

    /// Where a sample that is one row stands among all that could be read.
    pub fn place_of(&self, sample: usize) -> usize {
        self.rows.get(sample).map_or(sample, |row| self.places[row])
    }

    /// What was given and is not used, where there is or is not a use for classes.
    pub fn unused(&self, classifies: bool) -> Vec<Unused> {
        let files = [
            self.labels.as_ref().map(|labels| &labels.file),
            self.classes.as_ref().map(|classes| &classes.file),
            self.annotations
                .as_ref()
                .map(|annotations| &annotations.file),
        ];
        let idle = files
            .into_iter()
            .flatten()
            .flatten()
            .filter(|_| !classifies);
        let idle = idle.map(|file| Unused::new(file, "nothing is scored as a classification"));
        self.unused.iter().cloned().chain(idle).collect()
    }

    pub fn add_unused(&mut self, unused: impl IntoIterator<Item = Unused>) {
        self.unused.extend(unused);
        tiny_sort::stable::sort_by(&mut self.unused, |a, b| natord::compare(&a.file, &b.file));
    }

    fn slots_of(&self, index: usize) -> Result<&[Slot]> {
        self.slots
            .chunks(self.source.batch())
            .nth(index)
            .ok_or_else(|| invalid!("there is no sample {index}"))
    }

    /// One tensor per input of the model.
    pub fn sample(&self, index: usize) -> Result<Vec<Tensor>> {
        self.source.sample(self.slots_of(index)?)
    }

    /// What the rows of a sample stand for, where the model's output has so many.
    pub fn items(&self, index: usize, rows: usize) -> Result<Vec<Item>> {
        self.source.items(self.slots_of(index)?, rows)
    }

    /// An image has no side longer than `side`.
    pub fn preview(&self, index: usize, row: usize, side: usize) -> Result<Preview> {
        self.source.preview(self.slots_of(index)?, row, side)
    }

    /// If the row is an image file.
    pub fn frame(&self, index: usize, row: usize) -> Result<Option<Frame>> {
        self.source.frame(self.slots_of(index)?, row)
    }

    /// Names a sample in a report, which must not show the user's folders.
    pub fn name(&self, index: usize) -> String {
        let first = self
            .items(index, 1)
            .ok()
            .and_then(|items| items.into_iter().next());
        first.map_or(format!("sample {index}"), |item| item.name)
    }

    /// Names a sample in a message.
    pub fn label(&self, index: usize) -> String {
        self.slots_of(index)
            .map_or(format!("sample {index}"), |slots| {
                self.source.label(slots[0].row)
            })
    }

    /// One for each row that is used.
    pub fn fingerprints(&self) -> Result<Vec<Fingerprint>> {
        self.rows
            .iter()
            .map(|&row| self.source.fingerprint(row))
            .collect()
    }
}
