//! Arrays in files as samples.

use super::assign::assign;
use super::input::Input;
use super::options::DataOptions;
use super::raw::Finder;
use super::split::Split;
use super::{DataFile, Decoders, Item, Samples, describe_span, numbered_items};
use crate::error::Result;
use crate::graph::Graph;
use crate::source::last_part;
use crate::tensor::Tensor;
use std::ops::Range;

pub struct Stored {
    inputs: Vec<Input>,
    /// Each with the index of its first sample.
    splits: Vec<(usize, Split)>,
    is_batched: Option<bool>,
    pub span: Range<usize>,
    pub total: usize,
}

impl Stored {
    pub fn open(
        files: &[DataFile],
        (graph, inputs): (&Graph, Vec<Input>),
        options: &DataOptions,
        find: Finder,
        decoders: &dyn Decoders,
    ) -> Result<Stored> {
        let (mut splits, mut total, mut is_batched) = (Vec::new(), 0usize, None);
        for arrays in assign(files, &inputs, find, decoders)? {
            let split = Split::new(arrays, &inputs, graph, options.whole, &mut is_batched)?;
            let first = total;
            total = total.saturating_add(split.samples);
            splits.push((first, split));
        }
        Ok(Stored { inputs, splits, is_batched, span: options.span(total), total })
    }

    /// The file of each row of arrays, in order.
    pub fn paths(&self) -> Vec<&str> {
        self.splits.iter().map(|(_, split)| path_and_key(split).0).collect()
    }

    /// With the sample's place in it.
    fn split_of(&self, index: usize) -> (&Split, usize) {
        let index = self.span.start + index;
        let (first, split) = &self.splits[self.splits.partition_point(|(first, _)| *first <= index) - 1];
        (split, index - first)
    }
}

fn path_and_key(split: &Split) -> (&str, &str) {
    split.arrays.first().map_or(("", ""), |(array, _)| array.path_and_key())
}

impl Samples for Stored {
    fn count(&self) -> usize {
        self.span.len()
    }

    /// Folders are left out, since reports get shared.
    fn reading(&self) -> String {
        let Stored { splits, inputs, .. } = self;
        let arrays = splits.first().into_iter().flat_map(|(_, split)| &split.arrays).zip(inputs).map(
            |((array, cut), input)| {
                let (path, key) = array.path_and_key();
                let converted = if array.dtype == input.declared.dtype {
                    String::new()
                } else {
                    format!(", converted to {}", input.declared.dtype)
                };
                let file = last_part(path);
                format!(
                    "{} from {file}{key}: {} {:?}, {}{converted}",
                    input.name,
                    array.dtype,
                    array.shape,
                    cut.describe()
                )
            },
        );
        let mut parts: Vec<String> = arrays.collect();
        parts.extend((splits.len() > 1).then(|| format!("and {} more like it", splits.len() - 1)));
        parts.extend(
            (self.is_batched == Some(false))
                .then(|| "the first axis is not a batch, since rows give other results apart".into()),
        );
        parts.extend(describe_span(&self.span, self.total, "samples"));
        parts.join("; ")
    }

    fn sample(&self, index: usize) -> Result<Vec<Tensor>> {
        let (split, place) = self.split_of(index);
        split.sample(place, &self.inputs)
    }

    fn items(&self, index: usize, rows: usize) -> Result<Vec<Item>> {
        let (split, number) = (self.split_of(index).0, self.span.start + index);
        let file = (self.splits.len() > 1).then(|| last_part(path_and_key(split).0));
        Ok(numbered_items(number, file.map_or(String::new(), |file| format!(" ({file})")), rows))
    }

    fn label(&self, index: usize) -> String {
        let (path, key) = path_and_key(self.split_of(index).0);
        format!("sample {} ({path}{key})", self.span.start + index)
    }
}
