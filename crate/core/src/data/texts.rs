//! Texts as samples. A question whose passage is too long for the model takes several rows, one per window.

use super::dataset::{Item, Rows, Slot, Window};
use super::fingerprint::{Fingerprint, fingerprint};
use super::labels::Labels;
use super::options::DataOptions;
use super::preview;
use super::records::{Record, Records};
use super::token_inputs::{Padding, TokenInputs};
use super::tokens::{Token, Tokenizer};
use crate::error::Result;
use crate::limits::MAX_TOKENS;
use crate::report::inspection::Preview;
use crate::source::File;
use crate::tensor::Tensor;
use crate::words::Count;
use std::ops::Range;
use std::sync::Arc;

/// What BERT-style models take, and are given for questions.
const DEFAULT_LENGTH: usize = 512;
const DEFAULT_QUESTION_LENGTH: usize = 384;

pub struct Texts {
    file: File,
    records: Records,
    /// For each question that is used: the tokens that each of its windows keeps.
    windows: Vec<Vec<[Range<usize>; 2]>>,
    tokenizer: Arc<Tokenizer>,
    inputs: TokenInputs,
    limit: usize,
    padding: Padding,
    is_language_model: bool,
    may_abstain: bool,
}

/// The length that the model or the user has set.
pub fn set_length(inputs: &TokenInputs, options: &DataOptions) -> Result<Option<usize>> {
    match (inputs.length, options.text.length) {
        (Some(fixed), Some(stated)) if fixed != stated => Err(invalid!(
            "a length of {stated} was asked for, but the model takes {fixed} tokens"
        )),
        (_, Some(stated)) if stated > MAX_TOKENS => Err(error!(
            TooLarge,
            "a length of {stated} is past the limit of {MAX_TOKENS} tokens"
        )),
        (fixed, stated) => Ok(fixed.or(stated)),
    }
}

impl Texts {
    /// A language model is padded only if it must be, and at the end, since padding can change its other tokens' results.
    pub fn open(
        (file, records): (&File, Records),
        tokenizer: Arc<Tokenizer>,
        inputs: TokenInputs,
        is_language_model: bool,
        options: &DataOptions,
    ) -> Result<Texts> {
        let length = set_length(&inputs, options)?;
        let usual = if records.are_questions {
            DEFAULT_QUESTION_LENGTH
        } else {
            DEFAULT_LENGTH
        };
        let limit = length.or(tokenizer.max_tokens).unwrap_or(usual);
        let used = options.row_count(records.records.len())?;
        let windows_of = |Record {
                              name,
                              first,
                              second,
                              ..
                          }: &Record| {
            let tokens = tokenizer.encode(first, second.as_deref());
            tokens
                .and_then(|tokens| tokens.windows(limit, options.text.overlap))
                .map_err(|error| error.within(name))
        };
        let questions = records.records[..used]
            .iter()
            .filter(|_| records.are_questions);
        let windows = questions.map(windows_of).collect::<Result<_>>()?;
        let may_abstain = records
            .records
            .iter()
            .any(|record| record.answers.as_ref().is_some_and(Vec::is_empty));
        let padding = Padding {
            length: if is_language_model {
                inputs.length
            } else {
                length
            },
            id: tokenizer.pad_id,
            // Answers are found by their places from a window's start.
            is_at_start: tokenizer.pads_at_start && !records.are_questions && !is_language_model,
        };
        Ok(Texts {
            file: file.clone(),
            records,
            windows,
            tokenizer,
            inputs,
            limit,
            padding,
            may_abstain,
            is_language_model,
        })
    }

    pub fn are_questions(&self) -> bool {
        self.records.are_questions
    }

    pub fn total(&self) -> usize {
        self.records.records.len()
    }

    pub fn labels(&self) -> Option<Labels> {
        let labels = self
            .records
            .records
            .iter()
            .map(|record| record.label.clone())
            .collect::<Option<Vec<_>>>()?;
        Some(Labels::new(labels, self.file.name()))
    }

    fn tokens(&self, slot: &Slot) -> Result<Vec<Token>> {
        let Record {
            name,
            first,
            second,
            ..
        } = &self.records.records[slot.row];
        let kept = self
            .tokenizer
            .encode(first, second.as_deref())
            .and_then(|tokens| {
                let window = self
                    .windows
                    .get(slot.row)
                    .map(|windows| windows[slot.window].clone());
                Ok(tokens.part(
                    &window
                        .map_or_else(|| tokens.cut(self.limit, self.tokenizer.cuts_at_start), Ok)?,
                ))
            });
        kept.map_err(|error| error.within(format_args!("{}, {name}", self.file.path)))
    }
}

impl Rows for Texts {
    fn reading(&self, part: Option<String>, slots: &[Slot]) -> String {
        let part = part.unwrap_or(Count(self.total(), "row").to_string());
        let windows = if slots.iter().any(|slot| slot.window > 0) {
            format!(" in {} windows", slots.len())
        } else {
            String::new()
        };
        let length = if self.padding.length.is_some() {
            "padded to"
        } else {
            "of up to"
        };
        format!(
            "{} of {}: {part}{windows}, {length} {} tokens",
            self.records.described,
            self.file.name(),
            self.limit
        )
    }

    fn sample(&self, slots: &[Slot]) -> Result<Vec<Tensor>> {
        let rows = slots
            .iter()
            .map(|slot| self.tokens(slot))
            .collect::<Result<Vec<_>>>()?;
        self.inputs.tensors(&rows, self.padding, None)
    }

    fn items(&self, slots: &[Slot], _: usize) -> Result<Vec<Item>> {
        let item = |slot: &Slot| {
            let Record {
                name,
                second,
                answers,
                ..
            } = &self.records.records[slot.row];
            let window = second
                .clone()
                .filter(|_| self.are_questions())
                .map(|passage| {
                    let places = self
                        .tokens(slot)?
                        .into_iter()
                        .map(|token| (token.text == 2).then_some(token.bytes))
                        .collect();
                    let is_last = slot.window + 1 == Rows::windows(self, slot.row);
                    Ok(Window {
                        passage,
                        places,
                        answers: answers.clone(),
                        is_last,
                        may_abstain: self.may_abstain,
                    })
                });
            Ok(Item {
                name: name.clone(),
                row: slot.row,
                window: window.transpose()?,
                length: self
                    .is_language_model
                    .then(|| self.tokens(slot))
                    .transpose()?
                    .map(|tokens| tokens.len()),
            })
        };
        slots.iter().map(item).collect()
    }

    fn label(&self, row: usize) -> String {
        format!("{}, {}", self.file.path, self.records.records[row].name)
    }

    fn fingerprint(&self, row: usize) -> Result<Fingerprint> {
        let Record { first, second, .. } = &self.records.records[row];
        Ok(fingerprint([
            first.as_bytes(),
            second.as_deref().unwrap_or_default().as_bytes(),
        ]))
    }

    fn preview(&self, slots: &[Slot], row: usize, _: usize) -> Result<Preview> {
        let Record { first, second, .. } = &self.records.records[slots[row % slots.len()].row];
        let texts = Vec::from_iter([&**first].into_iter().chain(second.as_deref()));
        Ok(preview::of_text(&texts.join("\n")))
    }

    fn batch(&self) -> usize {
        self.inputs.batch.unwrap_or(1)
    }

    fn windows(&self, row: usize) -> usize {
        self.windows.get(row).map_or(1, Vec::len)
    }
}
