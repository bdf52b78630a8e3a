//! Arrays in files as samples.

use super::array::Array;
use super::dataset::{Item, Rows, Slot, numbered_items};
use super::fingerprint::{Fingerprint, fingerprint};
use super::input::Input;
use super::split::Split;
use crate::error::Result;
use crate::graph::Graph;
use crate::source::last_part;
use crate::tensor::Tensor;

pub struct Stored {
    inputs: Vec<Input>,
    /// Each with the index of its first sample.
    splits: Vec<(usize, Split)>,
    is_batched: Option<bool>,
    pub total: usize,
}

impl Stored {
    pub fn new(
        rows: Vec<Vec<Array>>,
        graph: &Graph,
        inputs: &[Input],
        whole: bool,
    ) -> Result<Stored> {
        let (mut splits, mut total, mut is_batched) = (Vec::new(), 0usize, None);
        for arrays in rows {
            let split = Split::new(arrays, inputs, graph, whole, &mut is_batched)?;
            let first = total;
            total = total.saturating_add(split.samples);
            splits.push((first, split));
        }
        Ok(Stored {
            inputs: inputs.to_vec(),
            splits,
            is_batched,
            total,
        })
    }

    /// The file of each row of arrays, in order.
    pub fn paths(&self) -> Vec<&str> {
        self.splits
            .iter()
            .map(|(_, split)| path_and_key(split).0)
            .collect()
    }

    /// With the sample's place in it.
    fn split_of(&self, index: usize) -> (&Split, usize) {
        let (first, split) =
            &self.splits[self.splits.partition_point(|(first, _)| *first <= index) - 1];
        (split, index - first)
    }
}

fn path_and_key(split: &Split) -> (&str, &str) {
    split
        .arrays
        .first()
        .map_or(("", ""), |(array, _)| array.path_and_key())
}

impl Rows for Stored {
    /// Folders are left out, since reports get shared.
    fn reading(&self, part: Option<String>, _: &[Slot]) -> String {
        let Stored { splits, inputs, .. } = self;
        let arrays = splits
            .first()
            .into_iter()
            .flat_map(|(_, split)| &split.arrays)
            .zip(inputs)
            .map(|((array, cut), input)| {
                let (path, key) = array.path_and_key();
                let converted = if array.dtype == input.declared.dtype {
                    String::new()
                } else {
                    format!(", converted to {}", input.declared.dtype)
                };
                let (file, changes) = (
                    last_part(path),
                    String::from_iter(array.changes.iter().map(|change| format!(" {change}"))),
                );
                format!(
                    "{} from {file}{key}: {} {:?}{changes}, {}{converted}",
                    input.name,
                    array.dtype,
                    array.shape,
                    cut.describe()
                )
            });
        let mut parts: Vec<String> = arrays.collect();
        parts.extend((splits.len() > 1).then(|| format!("and {} more like it", splits.len() - 1)));
        parts.extend(
            (self.is_batched == Some(false)).then(|| {
                "the first axis is not a batch, since rows give other results apart".into()
            }),
        );
        parts.extend(part);
        parts.join("; ")
    }

    fn sample(&self, slots: &[Slot]) -> Result<Vec<Tensor>> {
        let (split, place) = self.split_of(slots[0].row);
        split.sample(place, &self.inputs)
    }

    fn items(&self, slots: &[Slot], batch: usize) -> Result<Vec<Item>> {
        let file = (self.splits.len() > 1)
            .then(|| last_part(path_and_key(self.split_of(slots[0].row).0).0));
        Ok(numbered_items(
            slots[0].row,
            file.map_or(String::new(), |file| format!(" ({file})")),
            batch,
        ))
    }

    fn label(&self, row: usize) -> String {
        let (path, key) = path_and_key(self.split_of(row).0);
        format!("sample {row} ({path}{key})")
    }

    fn fingerprint(&self, row: usize) -> Result<Fingerprint> {
        let inputs = self.sample(&[Slot { row, window: 0 }])?;
        let bytes = inputs
            .iter()
            .map(|input| Ok(input.to_bytes()?.1))
            .collect::<Result<Vec<_>>>()?;
        Ok(fingerprint(bytes.iter().map(Vec::as_slice)))
    }
}
