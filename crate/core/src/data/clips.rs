//! Sound files as samples.

use super::dataset::{Item, Rows, Slot};
use super::decoders::Decoders;
use super::features::Features;
use super::fingerprint::Fingerprint;
use super::input::{Input, main_input, with_full_masks};
use super::media::Media;
use crate::error::Result;
use crate::report::Unused;
use crate::report::inspection::Preview;
use crate::source::File;
use crate::tensor::Tensor;
use crate::words::Count;
use std::sync::Arc;

pub struct Clips {
    pub media: Media,
    inputs: Vec<Input>,
    /// The one that takes the sound. The others are masks.
    main: usize,
    features: Features,
    decoders: Arc<dyn Decoders>,
}

impl Clips {
    pub fn open(
        media: Media,
        inputs: &[Input],
        config: Option<&File>,
        decoders: Arc<dyn Decoders>,
    ) -> Result<Clips> {
        let main = main_input(inputs, "clips").map_err(|error| error.within(media.first_path()))?;
        let features = Features::new(&inputs[main], config)?;
        Ok(Clips {
            media,
            inputs: inputs.into(),
            main,
            features,
            decoders,
        })
    }

    pub fn readable(&self, count: usize) -> Result<(Vec<usize>, Vec<Unused>)> {
        self.media.readable(count, |file| {
            self.features.waveform(file, &*self.decoders).map(drop)
        })
    }
}

impl Rows for Clips {
    fn reading(&self, part: Option<String>, _: &[Slot]) -> String {
        let part = part.unwrap_or(Count(self.media.files.len(), "clip").to_string());
        format!(
            "{} from {part}: {}",
            self.inputs[self.main].name,
            self.features.describe()
        )
    }

    fn sample(&self, slots: &[Slot]) -> Result<Vec<Tensor>> {
        let file = &self.media.files[slots[0].row];
        let values = self
            .features
            .apply(file, &*self.decoders)
            .map_err(|error| error.within(&file.path))?;
        let length = values.shape()[values.rank() - 1];
        with_full_masks(
            &self.inputs,
            self.main,
            self.inputs[self.main].convert(values)?,
            &[1, length],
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

    fn preview(&self, _: &[Slot], _: usize, _: usize) -> Result<Preview> {
        Ok(Preview::default())
    }
}
