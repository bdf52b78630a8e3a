//! The inputs of a speech model's decoder: what the float encoder makes of a clip, and the float decoder's own transcript.

use super::clips::Clips;
use super::dataset::{Item, Rows, Slot};
use super::fingerprint::Fingerprint;
use crate::decode::{Decoder, Transcriber};
use crate::error::Result;
use crate::exec::run_graph;
use crate::model::Model;
use crate::report::inspection::Preview;
use crate::tensor::Tensor;
use std::sync::OnceLock;

pub struct Spoken {
    clips: Clips,
    encoder: Model,
    decoder: Decoder,
    transcriber: Transcriber,
    /// For each clip, with its prompt.
    transcripts: Vec<OnceLock<Vec<u32>>>,
}

impl Spoken {
    pub fn new(clips: Clips, encoder: Model, decoder: Decoder, transcriber: Transcriber) -> Spoken {
        Spoken {
            transcripts: vec![OnceLock::new(); clips.media.files.len()],
            clips,
            encoder,
            decoder,
            transcriber,
        }
    }

    fn states(&self, slot: Slot) -> Result<Tensor> {
        let outputs = run_graph(&self.encoder.graph, self.clips.sample(&[slot])?);
        let first = outputs.and_then(|outputs| {
            outputs
                .into_iter()
                .next()
                .ok_or_else(|| invalid!("it has no output"))
        });
        first.map_err(|error| error.within(&self.encoder.path))
    }

    fn transcript(&self, slot: Slot, states: Option<&Tensor>) -> Result<&[u32]> {
        let known = &self.transcripts[slot.row];
        if let Some(ids) = known.get() {
            return Ok(ids);
        }
        let decoding = self
            .decoder
            .begin(Some(states.cloned().map_or_else(|| self.states(slot), Ok)?))?;
        let ids =
            self.transcriber
                .transcribe(&decoding, &self.transcriber.prompt(&decoding)?, None)?;
        Ok(known.get_or_init(|| ids))
    }
}

impl Rows for Spoken {
    fn reading(&self, part: Option<String>, slots: &[Slot]) -> String {
        format!(
            "{}; then through {}, with the float decoder's transcript",
            self.clips.reading(part, slots),
            self.encoder.name()
        )
    }

    fn sample(&self, slots: &[Slot]) -> Result<Vec<Tensor>> {
        let states = self.states(slots[0])?;
        self.decoder
            .inputs
            .of_ids(self.transcript(slots[0], Some(&states))?, Some(&states))
    }

    fn items(&self, slots: &[Slot], _: usize) -> Result<Vec<Item>> {
        let length = Some(self.transcript(slots[0], None)?.len());
        Ok(self
            .clips
            .media
            .items(slots)
            .into_iter()
            .map(|item| Item { length, ..item })
            .collect())
    }

    fn label(&self, row: usize) -> String {
        self.clips.label(row)
    }

    fn fingerprint(&self, row: usize) -> Result<Fingerprint> {
        self.clips.fingerprint(row)
    }

    fn preview(&self, slots: &[Slot], row: usize, side: usize) -> Result<Preview> {
        self.clips.preview(slots, row, side)
    }
}
