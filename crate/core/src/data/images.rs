//! Image files as samples.

use super::dataset::{Item, Rows, Slot};
use super::decoders::Decoders;
use super::fingerprint::{Fingerprint, fingerprint};
use super::input::{Input, list_names};
use super::labels::Labels;
use super::options::DataOptions;
use super::preprocess::{Preprocessing, image_bytes, unreadable};
use super::preview;
use crate::error::Result;
use crate::report::Unused;
use crate::report::inspection::Preview;
use crate::source::{File, last_part};
use crate::tensor::Tensor;
use crate::words::Count;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub struct Images {
    /// In natural order.
    pub files: Vec<File>,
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
        let first = files
            .first()
            .map_or(String::new(), |file| file.path.clone());
        let [input] = inputs else {
            return Err(invalid!(
                "{first}: images feed a model with one input, and this one has {}. Pin the others, or save all inputs as .npz.",
                list_names(inputs)
            ));
        };
        let preprocessing =
            Preprocessing::new(input, &options.images).map_err(|error| error.within(&first))?;
        let by_folder = files.iter().map(folder_name).collect::<HashSet<_>>().len() > 1;
        Ok(Images {
            files,
            by_folder,
            input: input.name.clone(),
            preprocessing,
            decoders,
        })
    }

    /// The first so many that can be decoded, and those that were passed over on the way. Folders take turns, so that
    /// the first few are not all of one class.
    pub fn readable(&self, count: usize) -> Result<(Vec<usize>, Vec<Unused>)> {
        let mut seen = HashMap::<&str, usize>::new();
        let turns = self.files.iter().map(|file| {
            *seen
                .entry(file.folder())
                .and_modify(|count| *count += 1)
                .or_default()
        });
        let mut order = Vec::from_iter(turns.zip(0..));
        order.sort_unstable();
        let (mut rows, mut skipped, mut refusal) = (Vec::new(), Vec::new(), None);
        for (_, row) in order {
            if rows.len() == count {
                break;
            }
            let file: &File = &self.files[row];
            let bytes = image_bytes(file).map_err(|error| error.within(&file.path))?;
            match self
                .decoders
                .image_pixels(&bytes, 1, 1, "nearest")
                .map_err(unreadable)
            {
                Ok(_) => rows.push(row),
                Err(error) => {
                    skipped.push(Unused {
                        file: self.name(row),
                        reason: error.message.clone(),
                    });
                    refusal.get_or_insert(error.within(&file.path));
                }
            }
        }
        refusal
            .filter(|_| rows.is_empty())
            .map_or(Ok((rows, skipped)), Err)
    }

    pub fn folder_labels(&self) -> Option<Labels> {
        self.by_folder.then(|| {
            Labels::new(
                self.files.iter().map(|file| folder_name(file).into()),
                "the folders' names",
            )
        })
    }

    fn name(&self, row: usize) -> String {
        let file = &self.files[row];
        if self.by_folder {
            format!("{}/{}", folder_name(file), file.name())
        } else {
            file.name().into()
        }
    }
}

impl Rows for Images {
    fn reading(&self, part: Option<String>, _: &[Slot]) -> String {
        let part = part.unwrap_or(Count(self.files.len(), "image").to_string());
        format!(
            "{} from {part}: {}",
            self.input,
            self.preprocessing.describe()
        )
    }

    fn sample(&self, slots: &[Slot]) -> Result<Vec<Tensor>> {
        let read = |slot: &Slot| {
            let file = &self.files[slot.row];
            let pixels = self
                .preprocessing
                .apply(file, &*self.decoders)
                .map_err(|error| error.within(&file.path))?;
            self.preprocessing
                .params
                .as_ref()
                .map_or(Ok(pixels.clone()), |params| params.quantize(&pixels))
        };
        let images = slots.iter().map(read).collect::<Result<Vec<_>>>()?;
        // A last batch that is not full is filled with repeats.
        let filled = self.preprocessing.batch.map(|batch| {
            images
                .iter()
                .cycle()
                .take(batch)
                .cloned()
                .collect::<Vec<_>>()
        });
        Ok(filled
            .map(|filled| Tensor::stack(&filled))
            .transpose()?
            .map_or(images, |batch| vec![batch]))
    }

    fn items(&self, slots: &[Slot], _: usize) -> Result<Vec<Item>> {
        Ok(slots
            .iter()
            .map(|&Slot { row, .. }| Item {
                name: self.name(row),
                row,
                window: None,
            })
            .collect())
    }

    fn label(&self, row: usize) -> String {
        self.files[row].path.clone()
    }

    fn fingerprint(&self, row: usize) -> Result<Fingerprint> {
        Ok(fingerprint([&image_bytes(&self.files[row])?[..]]))
    }

    fn preview(&self, slots: &[Slot], row: usize) -> Result<Preview> {
        let file = &self.files[slots[row % slots.len()].row];
        preview::of_image(file, &*self.decoders).map_err(|error| error.within(&file.path))
    }

    fn batch(&self) -> usize {
        self.preprocessing.batch.unwrap_or(1)
    }
}
