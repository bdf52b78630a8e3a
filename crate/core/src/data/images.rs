//! Image files as samples.

use super::dataset::{Item, Rows, Slot};
use super::decoders::Decoders;
use super::fingerprint::Fingerprint;
use super::input::{Input, main_input, with_full_masks};
use super::media::Media;
use super::options::DataOptions;
use super::preprocess::{Frame, Preprocessing, image_bytes, unreadable};
use super::preview;
use crate::error::Result;
use crate::report::Unused;
use crate::report::inspection::Preview;
use crate::source::File;
use crate::tensor::Tensor;
use crate::words::Count;
use std::sync::Arc;

pub struct Images {
    pub media: Media,
    inputs: Vec<Input>,
    /// The one that takes the pixels. The others are masks.
    main: usize,
    preprocessing: Preprocessing,
    decoders: Arc<dyn Decoders>,
}

impl Images {
    pub fn open(
        media: Media,
        inputs: &[Input],
        options: &DataOptions,
        decoders: Arc<dyn Decoders>,
    ) -> Result<Images> {
        let first = media.first_path();
        let main = main_input(inputs, "images").map_err(|error| error.within(first))?;
        let preprocessing = Preprocessing::new(&inputs[main], &options.images)
            .map_err(|error| error.within(first))?;
        Ok(Images {
            media,
            inputs: inputs.into(),
            main,
            preprocessing,
            decoders,
        })
    }

    fn file(&self, slots: &[Slot], row: usize) -> &File {
        &self.media.files[slots[row % slots.len()].row]
    }

    pub fn readable(&self, count: usize) -> Result<(Vec<usize>, Vec<Unused>)> {
        self.media.readable(count, |file| {
            let bytes = image_bytes(file)?;
            self.decoders
                .image_pixels(&bytes, 1, 1, "nearest")
                .map(drop)
                .map_err(unreadable)
        })
    }
}

impl Rows for Images {
    fn reading(&self, part: Option<String>, _: &[Slot]) -> String {
        let part = part.unwrap_or(Count(self.media.files.len(), "image").to_string());
        format!(
            "{} from {part}: {}",
            self.inputs[self.main].name,
            self.preprocessing.describe()
        )
    }

    fn sample(&self, slots: &[Slot]) -> Result<Vec<Tensor>> {
        let read = |slot: &Slot| {
            let file = &self.media.files[slot.row];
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
        let pixels = filled.map_or(Ok(images[0].clone()), |filled| Tensor::stack(&filled))?;
        let size = self.preprocessing.size_of(pixels.shape());
        with_full_masks(
            &self.inputs,
            self.main,
            pixels,
            &[&[self.batch()][..], &size].concat(),
        )
    }

    fn items(&self, slots: &[Slot], _: usize) -> Result<Vec<Item>> {
        Ok(self.media.items(slots))
    }

    fn label(&self, row: usize) -> String {
        self.media.files[row].path.clone()
    }

    fn fingerprint(&self, row: usize) -> Result<Fingerprint> {
        self.media.fingerprint(row)
    }

    fn preview(&self, slots: &[Slot], row: usize, side: usize) -> Result<Preview> {
        let file = self.file(slots, row);
        preview::of_image(file, &*self.decoders, side).map_err(|error| error.within(&file.path))
    }

    fn frame(&self, slots: &[Slot], row: usize) -> Result<Option<Frame>> {
        let file = self.file(slots, row);
        let frame =
            image_bytes(file).and_then(|bytes| self.preprocessing.frame(&bytes, &*self.decoders));
        frame.map(Some).map_err(|error| error.within(&file.path))
    }

    fn batch(&self) -> usize {
        self.preprocessing.batch.unwrap_or(1)
    }
}
