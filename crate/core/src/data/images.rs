//! JPEG and PNG files as samples.

use super::decoders::Decoders;
use super::input::{Input, list_names};
use super::labels::Labels;
use super::options::DataOptions;
use super::preprocess::Preprocessing;
use super::{Item, Samples, describe_span};
use crate::error::Result;
use crate::source::{File, last_part};
use crate::tensor::Tensor;
use crate::words::Count;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

pub struct Images {
    pub files: Vec<File>,
    pub span: Range<usize>,
    /// Each folder holds one class.
    by_folder: bool,
    input: String,
    preprocessing: Preprocessing,
    decoders: Arc<dyn Decoders>,
}

fn folder_name(file: &File) -> &str {
    last_part(file.folder())
}

impl Images {
    pub fn open(
        mut files: Vec<File>,
        inputs: &[Input],
        options: &DataOptions,
        decoders: Arc<dyn Decoders>,
    ) -> Result<Images> {
        tiny_sort::stable::sort_by(&mut files, |a, b| natord::compare(&a.path, &b.path));
        let first = files.first().map_or(String::new(), |file| file.path.clone());
        let [input] = inputs else {
            return Err(invalid!(
                "{first}: images feed a model with one input, and this one has {}. Pin the others, or save all inputs as .npz.",
                list_names(inputs)
            ));
        };
        let preprocessing =
            Preprocessing::new(input, &options.images).map_err(|error| error.within(&first))?;
        let by_folder = files.iter().map(folder_name).collect::<HashSet<_>>().len() > 1;
        // Folders take turns, so that the first few samples are not all of one class.
        let mut seen = HashMap::<String, usize>::new();
        let turn = |file: File| {
            (*seen.entry(file.folder().into()).and_modify(|count| *count += 1).or_default(), file)
        };
        let mut turns: Vec<(usize, File)> = files.into_iter().map(turn).collect();
        tiny_sort::stable::sort_by_key(&mut turns, |(turn, _)| *turn);
        let files: Vec<File> = turns.into_iter().map(|(_, file)| file).collect();
        Ok(Images {
            span: options.span(files.len()),
            files,
            by_folder,
            input: input.name.clone(),
            preprocessing,
            decoders,
        })
    }

    pub fn folder_labels(&self) -> Option<Labels> {
        self.by_folder.then(|| {
            Labels::new(self.files.iter().map(|file| folder_name(file).into()), "the folders' names")
        })
    }

    fn batch(&self) -> usize {
        self.preprocessing.batch.unwrap_or(1)
    }

    fn rows(&self, sample: usize) -> Range<usize> {
        let start = self.span.start + sample * self.batch();
        start..self.span.end.min(start + self.batch())
    }
}

impl Samples for Images {
    fn count(&self) -> usize {
        self.span.len().div_ceil(self.batch())
    }

    fn reading(&self) -> String {
        let part = describe_span(&self.span, self.files.len(), "images")
            .unwrap_or(Count(self.files.len(), "image").to_string());
        format!("{} from {part}: {}", self.input, self.preprocessing.describe())
    }

    fn sample(&self, index: usize) -> Result<Vec<Tensor>> {
        let read = |file: &File| {
            let pixels =
                self.preprocessing.apply(file, &*self.decoders).map_err(|error| error.within(&file.path))?;
            self.preprocessing.grid.as_ref().map_or(Ok(pixels.clone()), |grid| grid.quantize(&pixels))
        };
        let images = self.files[self.rows(index)].iter().map(read).collect::<Result<Vec<_>>>()?;
        // A last batch that is not full is filled with repeats.
        let filled = self
            .preprocessing
            .batch
            .map(|batch| images.iter().cycle().take(batch).cloned().collect::<Vec<_>>());
        Ok(filled.map(|filled| Tensor::stack(&filled)).transpose()?.map_or(images, |batch| vec![batch]))
    }

    fn items(&self, index: usize, _: usize) -> Result<Vec<Item>> {
        let item = |row: usize| {
            let file = &self.files[row];
            let name = if self.by_folder {
                format!("{}/{}", folder_name(file), file.name())
            } else {
                file.name().into()
            };
            Item { name, row, window: None }
        };
        Ok(self.rows(index).map(item).collect())
    }

    fn label(&self, index: usize) -> String {
        self.files[self.rows(index).start].path.clone()
    }
}
