//! Greedy decoding: a language model's continuation, or a speech model's transcript. Each step runs the whole sequence
//! again, so no model's way of keeping a cache matters.

use crate::data::{TokenInputs, Tokenizer};
use crate::error::Result;
use crate::exec::Run;
use crate::graph::ValueId;
use crate::logits::best;
use crate::model::Model;
use crate::tensor::Tensor;

/// Half of Whisper's context, as it decodes itself.
const MAX_TRANSCRIPT_TOKENS: usize = 224;
/// Whisper's models for English alone have fewer tokens, and take no language.
const MULTILINGUAL_VOCABULARY: usize = 51_865;

pub struct Decoder {
    model: Model,
    pub inputs: TokenInputs,
    logits: ValueId,
    /// What it makes of an encoder's output alone, which is the same at every step.
    from_states: Vec<ValueId>,
}

/// A decoder at work on one encoder's output, or on none.
pub struct Decoding<'a> {
    decoder: &'a Decoder,
    states: Option<Tensor>,
    kept: Vec<Tensor>,
}

impl Decoder {
    pub fn new(model: Model) -> Result<Decoder> {
        model.refusal().map_or(Ok(()), Err)?;
        let graph = &model.graph;
        let inputs = TokenInputs::of(graph, true).map_err(|error| error.within(&model.path))?;
        let named = graph
            .outputs
            .iter()
            .find(|&&output| graph.public_name(output).contains("logit"));
        let logits = *named
            .or(graph.outputs.first())
            .ok_or_else(|| invalid!("{}: it has no output", model.path))?;
        let mut changes = vec![false; graph.values.len()];
        graph
            .inputs
            .iter()
            .enumerate()
            .for_each(|(place, &input)| changes[input] = Some(place) != inputs.states());
        let mut from_states = Vec::new();
        for node in &graph.nodes {
            if node.reads().any(|value| changes[value]) {
                let is_kept = |&value: &ValueId| {
                    !changes[value]
                        && graph.constant(value).is_none()
                        && graph.producer(value).is_some()
                };
                from_states.extend(node.reads().filter(is_kept));
                node.writes().for_each(|value| changes[value] = true);
            }
        }
        Ok(Decoder {
            model,
            inputs,
            logits,
            from_states,
        })
    }

    pub fn begin(&self, states: Option<Tensor>) -> Result<Decoding<'_>> {
        let mut run = Run::new(
            &self.model.graph,
            self.inputs.of_ids(&[0], states.as_ref())?,
            &self.from_states,
        )?;
        let kept = self
            .from_states
            .iter()
            .map(|&value| run.take(value))
            .collect::<Result<_>>();
        Ok(Decoding {
            decoder: self,
            states,
            kept: kept.map_err(|error| error.within(&self.model.path))?,
        })
    }
}

impl Decoding<'_> {
    /// Whether another token fits after so many.
    pub fn has_room(&self, length: usize) -> bool {
        self.decoder.inputs.length.is_none_or(|most| length < most)
    }

    /// The logits after each of the last `count` ids, one row after another, and their width.
    pub fn logits(&self, ids: &[u32], count: usize) -> Result<(Vec<f32>, usize)> {
        let Decoder {
            model,
            inputs,
            logits,
            from_states,
        } = self.decoder;
        let rows = || {
            let mut run = Run::new(
                &model.graph,
                inputs.of_ids(ids, self.states.as_ref())?,
                &[*logits],
            )?;
            from_states
                .iter()
                .zip(&self.kept)
                .for_each(|(&value, tensor)| run.replace(value, tensor.clone()));
            let all = model.graph.decoded(*logits, run.take(*logits)?).real()?;
            let &[.., length, width @ (1..)] = all.shape() else {
                return Err(invalid!(
                    "its output has shape {:?}, which is not that of logits",
                    all.shape()
                ));
            };
            let end = length.min(ids.len());
            let start = end.saturating_sub(count);
            Ok((
                all.view(start * width, &[(end - start) * width], &[1])?
                    .into_vec()?,
                width,
            ))
        };
        rows().map_err(|error| error.within(&model.path))
    }

    /// The likeliest token under `limit`, unless the logits are not numbers.
    pub fn next(&self, ids: &[u32], limit: usize) -> Result<Option<u32>> {
        let (logits, _) = self.logits(ids, 1)?;
        Ok(best(&logits[..limit.min(logits.len())]).map(|id| id as u32))
    }
}

/// How a speech decoder is prompted, and where it stops.
pub struct Transcriber {
    start: u32,
    end: u32,
    /// Whisper's: its first and last language, transcribing, and no timestamps.
    whisper: Option<[u32; 4]>,
}

impl Transcriber {
    pub fn new(tokenizer: Option<&Tokenizer>, decoder: &Model) -> Result<Transcriber> {
        let tokenizer = tokenizer.ok_or_else(|| {
            missing!(
                "{}: its tokenizer.json is missing, and transcripts need it. Give that too.",
                decoder.path
            )
        })?;
        let id = |token: &str| tokenizer.special.get(token).copied();
        let whisper = || {
            let (start, translate) = (id("<|startoftranscript|>")?, id("<|translate|>")?);
            let marks = [
                start + 1,
                translate.checked_sub(1)?,
                id("<|transcribe|>")?,
                id("<|notimestamps|>")?,
            ];
            Some(Transcriber {
                start,
                end: id("<|endoftext|>")?,
                whisper: Some(marks),
            })
        };
        let plain = || {
            Some(Transcriber {
                start: id("<s>")?,
                end: id("</s>")?,
                whisper: None,
            })
        };
        whisper().or_else(plain).ok_or_else(|| {
            invalid!("{}: it has neither Whisper's tokens nor <s> and </s>, so a transcript cannot be started. Give the speech model's own.", tokenizer.path)
        })
    }

    /// With the language that the decoder hears.
    pub fn prompt(&self, decoding: &Decoding) -> Result<Vec<u32>> {
        let Some([first, last, transcribe, no_timestamps]) = self.whisper else {
            return Ok(vec![self.start]);
        };
        let (logits, width) = decoding.logits(&[self.start], 1)?;
        let language = logits
            .get(first as usize..=last as usize)
            .and_then(best)
            .filter(|_| width != MULTILINGUAL_VOCABULARY - 1);
        let task = language
            .into_iter()
            .flat_map(|language| [first + language as u32, transcribe]);
        Ok([self.start]
            .into_iter()
            .chain(task)
            .chain([no_timestamps])
            .collect())
    }

    /// The prompt, and what follows it. One that runs on is stopped at twice the `usual` number of tokens, and ten more.
    pub fn transcribe(
        &self,
        decoding: &Decoding,
        prompt: &[u32],
        usual: Option<usize>,
    ) -> Result<Vec<u32>> {
        let most = usual
            .map_or(usize::MAX, |usual| 2 * usual + 10)
            .min(MAX_TRANSCRIPT_TOKENS);
        // Whisper's marks and timestamps come after its end.
        let limit = self.whisper.map_or(usize::MAX, |_| self.end as usize + 1);
        let mut ids = prompt.to_vec();
        while ids.len() < prompt.len() + most && decoding.has_room(ids.len()) {
            match decoding.next(&ids, limit)? {
                Some(id) if id != self.end => ids.push(id),
                _ => break,
            }
        }
        Ok(ids)
    }
}
