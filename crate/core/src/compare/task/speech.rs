//! Speech recognition: the word error rate of a CTC model, or of an encoder with its decoder.

use super::choose::{Chosen, EMBEDDING_WORDS, Output, Setting};
use super::language::{Prediction, closeness, predictions};
use super::statistic::Statistic;
use super::{Answer, Kind};
use crate::data::{DataKind, Labels, Tokenizer, usable};
use crate::decode::{Decoder, Transcriber};
use crate::error::Result;
use crate::report::task::TaskMetric;
use crate::tensor::Tensor;
use std::sync::Arc;
use unicode_categories::UnicodeCategories;

const BLANKS: [&str; 4] = ["<pad>", "[PAD]", "<blank>", "<blk>"];

pub struct Recognizer {
    /// With none, the model is a CTC one. Else there is the float decoder, and perhaps a quantized one.
    decoders: Option<(Vec<Decoder>, Transcriber)>,
    tokenizer: Option<Arc<Tokenizer>>,
    /// For each row of the data.
    transcripts: Option<Vec<String>>,
}

/// What one side made of a clip.
pub struct Hearing {
    pub text: String,
    predictions: Vec<Prediction>,
}

/// In lower case, and without punctuation.
fn words(text: &str) -> Vec<String> {
    let plain = text
        .to_lowercase()
        .replace(|c: char| c.is_punctuation(), "");
    plain.split_whitespace().map(String::from).collect()
}

/// Substitutions, deletions and insertions, and the words of the reference.
fn word_errors(reference: &str, text: &str) -> [usize; 2] {
    let reference = words(reference);
    [
        strsim::generic_levenshtein(&reference, &words(text)),
        reference.len(),
    ]
}

/// Repeats are one token, unless a blank is between them.
fn collapsed(frames: impl Iterator<Item = Option<usize>>, blank: usize) -> Vec<u32> {
    let mut tokens = Vec::from_iter(frames.flatten());
    tokens.dedup();
    tokens
        .into_iter()
        .filter(|&token| token != blank)
        .map(|token| token as u32)
        .collect()
}

impl Recognizer {
    pub fn find(setting: &Setting) -> Result<Option<Chosen>> {
        let (dataset, mut notes) = (setting.dataset, Vec::new());
        let is_decoder = |model: &crate::model::Model| {
            model
                .graph
                .inputs
                .iter()
                .any(|&input| crate::data::takes_ids(&model.graph, input))
        };
        let has_decoder = dataset.other_half.first().is_some_and(is_decoder);
        let is_ctc = |output: &Output| {
            let is_heard = dataset.origin == DataKind::Clips && dataset.other_half.is_empty();
            setting.is_stated
                || is_heard
                    && !output.mentions(EMBEDDING_WORDS)
                    && (output.mentions(&["logit", "logprob"]) || dataset.tokenizer.is_some())
        };
        let Some(output) = setting.numbers().find(|output| {
            matches!(output.shape, [_, _, (2..)]) && (has_decoder || is_ctc(output))
        }) else {
            return Ok(None);
        };
        let decoders = match &dataset.other_half[..] {
            models @ [float, ..] if has_decoder => {
                let decoders = models
                    .iter()
                    .cloned()
                    .map(Decoder::new)
                    .collect::<Result<Vec<_>>>()?;
                if let Some((model, _)) = models
                    .iter()
                    .zip(&decoders)
                    .find(|(_, decoder)| decoder.inputs.states().is_none())
                {
                    return Err(invalid!(
                        "{}: it has no input like encoder_hidden_states. Give the decoder that takes the encoder's output.",
                        model.path
                    ));
                }
                let names = Vec::from_iter(models.iter().map(|model| model.name()));
                notes.push(format!("Decoded by {}.", names.join(" and ")));
                Some((
                    decoders,
                    Transcriber::new(dataset.tokenizer.as_deref(), float)?,
                ))
            }
            _ => None,
        };
        // Folders are speakers, and not what they say.
        let labels = dataset
            .labels
            .as_deref()
            .filter(|labels| labels.file.is_some());
        let labelled = usable(
            labels,
            &mut notes,
            |Labels {
                 distinct,
                 rows,
                 source,
             }: &Labels| {
                ensure!(
                    dataset.tokenizer.is_some(),
                    "{source}: transcripts need the model's vocab.json or tokenizer.json. Give that too."
                );
                ensure!(
                    rows.len() == dataset.total,
                    "{source}: it has {} transcripts, but the data has {} rows. Give one for each.",
                    rows.len(),
                    dataset.total
                );
                Ok((
                    Vec::from_iter(rows.iter().map(|&label| distinct[label].clone())),
                    source,
                ))
            },
        )?;
        notes.insert(
            0,
            match (&labelled, &dataset.tokenizer) {
                (Some((_, source)), _) => format!("Transcripts from {source}."),
                (None, Some(_)) => {
                    "No transcripts, so the word error rate is against the float model.".into()
                }
                (None, None) => {
                    "Give the model's vocab.json or tokenizer.json for a word error rate.".into()
                }
            },
        );
        let recognizer = Recognizer {
            decoders,
            tokenizer: dataset.tokenizer.clone(),
            transcripts: labelled.map(|(transcripts, _)| transcripts),
        };
        Ok(Some(Chosen::new(
            Kind::Speech(recognizer),
            &[output],
            notes.join(" "),
        )))
    }

    pub fn metrics(&self) -> Vec<TaskMetric> {
        let rate = self.tokenizer.as_ref().map(|_| TaskMetric::Wer);
        rate.into_iter()
            .chain([TaskMetric::Kl, TaskMetric::Agreement])
            .collect()
    }

    pub fn is_ctc(&self) -> bool {
        self.decoders.is_none()
    }

    /// If so, the sides are followed by one with only the encoder quantized, and one with only the decoder.
    pub fn has_halves(&self) -> bool {
        self.decoders
            .as_ref()
            .is_some_and(|(decoders, _)| decoders.len() > 1)
    }

    pub fn is_labelled(&self) -> bool {
        self.transcripts.is_some()
    }

    pub fn transcript(&self, row: usize) -> Option<&str> {
        Some(self.transcripts.as_ref()?.get(row)?)
    }

    fn text(&self, ids: &[u32]) -> Result<String> {
        Ok(self
            .tokenizer
            .as_ref()
            .map_or(Ok(String::new()), |tokenizer| tokenizer.decode(ids))?
            .trim()
            .into())
    }

    fn hear_frames(&self, sides: &[Vec<Tensor>]) -> Result<Vec<Hearing>> {
        let width = sides[0][0].shape().last().map_or(1, |&width| width.max(1));
        let logits = sides
            .iter()
            .map(|outputs| outputs[0].to_vec::<f32>())
            .collect::<Result<Vec<_>>>()?;
        let named = BLANKS
            .iter()
            .find_map(|blank| self.tokenizer.as_ref()?.special.get(*blank));
        let all = predictions(
            &Vec::from_iter(logits.iter().map(Vec::as_slice)),
            width,
            0..logits[0].len() / width,
            |_| None,
        );
        let hearing = |predictions: Vec<Prediction>| {
            let ids = collapsed(
                predictions.iter().map(|frame| frame.top),
                named.map_or(width - 1, |&id| id as usize),
            );
            Ok(Hearing {
                text: self.text(&ids)?,
                predictions,
            })
        };
        all.into_iter().map(hearing).collect()
    }

    pub fn hear(&self, sides: &[Vec<Tensor>]) -> Result<Vec<Hearing>> {
        let Some((decoders, transcriber)) = &self.decoders else {
            return self.hear_frames(sides);
        };
        let last = decoders.len() - 1;
        let halves = [(1, 0), (0, 1)].into_iter().filter(|_| self.has_halves());
        let (mut prompt, mut float, mut texts, mut logits, mut width) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new(), 1);
        for (side, decoder) in [(0, 0)]
            .into_iter()
            .chain((1..sides.len()).map(|side| (side, last)))
            .chain(halves)
        {
            let (decoding, is_first) = (
                decoders[decoder].begin(Some(sides[side][0].clone()))?,
                texts.is_empty(),
            );
            if is_first {
                prompt = transcriber.prompt(&decoding)?;
            }
            let ids = transcriber.transcribe(
                &decoding,
                &prompt,
                (!is_first).then(|| float.len() - prompt.len()),
            )?;
            texts.push(self.text(&ids[prompt.len()..])?);
            if is_first {
                float = ids;
            }
            // KL is taken along the float model's transcript.
            let own;
            (own, width) = decoding.logits(&float, float.len() - prompt.len() + 1)?;
            logits.push(own);
        }
        let all = predictions(
            &Vec::from_iter(logits.iter().map(Vec::as_slice)),
            width,
            0..logits[0].len() / width,
            |_| None,
        );
        Ok(texts
            .into_iter()
            .zip(all)
            .map(|(text, predictions)| Hearing { text, predictions })
            .collect())
    }

    pub fn judge(&self, row: usize, sides: &[Vec<Tensor>]) -> Result<Vec<Answer>> {
        let heard = self.hear(sides)?;
        let reference = self.transcript(row).unwrap_or(&heard[0].text);
        let answer = |Hearing { text, predictions }: &Hearing| {
            let [errors, count] = word_errors(reference, text);
            let rate = self
                .tokenizer
                .as_ref()
                .map(|_| Statistic::Ratio(errors as f64, count as f64));
            Answer {
                // The words themselves stay out of reports, which get shared.
                words: rate.as_ref().map_or(String::new(), |_| {
                    format!("{errors} of {count} words wrong")
                }),
                merit: -(errors as f64),
                scores: rate
                    .into_iter()
                    .chain(closeness(predictions, &heard[0].predictions))
                    .collect(),
            }
        };
        Ok(heard.iter().map(answer).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_compared_without_case_or_punctuation() {
        assert_eq!(word_errors("It's TEN, “Anna”.", "its ten anna"), [0, 3]);
        // One is changed, one is lost and one is added.
        assert_eq!(word_errors("a b c d e", "a x c e f"), [3, 5]);
    }

    #[test]
    fn a_blank_keeps_a_double_letter() {
        assert_eq!(
            collapsed([5, 5, 0, 5, 7, 7, 0].map(Some).into_iter(), 0),
            [5, 5, 7]
        );
    }
}
