//! Texts as samples. A question whose passage is too long for the model takes several rows, one per window.

use super::dataset::{Item, Rows, Slot, Window};
use super::fingerprint::{Fingerprint, fingerprint};
use super::input::{Input, list_names};
use super::labels::Labels;
use super::options::DataOptions;
use super::preview;
use super::records::{Record, Records};
use super::tokens::{Token, Tokenizer};
use crate::error::Result;
use crate::graph::Dim;
use crate::limits::MAX_TOKENS;
use crate::report::inspection::Preview;
use crate::source::File;
use crate::tensor::{DType, Tensor, shape};
use crate::words::Count;
use std::ops::Range;

/// What BERT-style models take, and are given for questions.
const DEFAULT_LENGTH: usize = 512;
const DEFAULT_QUESTION_LENGTH: usize = 384;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Feed {
    Ids,
    Mask,
    TypeIds,
    Positions,
}

pub struct Texts {
    file: File,
    records: Records,
    /// For each question that is used: the tokens that each of its windows keeps.
    windows: Vec<Vec<[Range<usize>; 2]>>,
    tokenizer: Tokenizer,
    feeds: Vec<(Feed, DType)>,
    batch: usize,
    limit: usize,
    /// Every row is padded to the limit.
    is_padded: bool,
    may_abstain: bool,
}

fn feed_of(input: &Input) -> Feed {
    let name = input.name.to_lowercase();
    let kinds = [
        ("mask", Feed::Mask),
        ("type", Feed::TypeIds),
        ("segment", Feed::TypeIds),
        ("position", Feed::Positions),
    ];
    kinds
        .into_iter()
        .find(|(word, _)| name.contains(word))
        .map_or(Feed::Ids, |(_, feed)| feed)
}

/// The fixed batch size and length that the inputs have, if any.
fn fixed_sizes(inputs: &[Input]) -> Result<[Option<usize>; 2]> {
    let mut sizes = [None; 2];
    for Input {
        name,
        declared,
        assumed,
        ..
    } in inputs
    {
        ensure!(
            assumed.as_ref().is_none_or(|dims| dims.len() == 2),
            "input \"{name}\" is {declared}, but tokens need a batch and a length. Save the inputs as .npz."
        );
        for (size, dim) in sizes.iter_mut().zip(assumed.iter().flatten()) {
            *size = if let Dim::Fixed(fixed @ 1..) = dim {
                Some(*fixed)
            } else {
                *size
            };
        }
    }
    Ok(sizes)
}

impl Texts {
    pub fn open(
        file: &File,
        tokenizer: Tokenizer,
        inputs: &[Input],
        options: &DataOptions,
    ) -> Result<Texts> {
        let records = Records::read(file, options)?;
        let [batch, fixed_length] = fixed_sizes(inputs)?;
        let feeds: Vec<(Feed, DType)> = inputs
            .iter()
            .map(|input| (feed_of(input), input.declared.dtype))
            .collect();
        let takes_ids: Vec<DType> = feeds
            .iter()
            .filter(|(feed, _)| *feed == Feed::Ids)
            .map(|&(_, dtype)| dtype)
            .collect();
        ensure!(
            matches!(takes_ids[..], [dtype] if dtype.bits() >= 32),
            "text feeds one input of ids, and others with mask, type, segment or position in their names. The model has {}.",
            list_names(inputs)
        );
        if let Some((fixed, stated)) = fixed_length
            .zip(options.text.length)
            .filter(|(fixed, stated)| fixed != stated)
        {
            return Err(invalid!(
                "a length of {stated} was asked for, but the model takes {fixed} tokens"
            ));
        }
        let length = fixed_length.or(options.text.length);
        let usual = if records.are_questions {
            DEFAULT_QUESTION_LENGTH
        } else {
            DEFAULT_LENGTH
        };
        let limit = length.or(tokenizer.max_tokens).unwrap_or(usual);
        if length.is_some_and(|length| length > MAX_TOKENS) {
            return Err(error!(
                TooLarge,
                "a length of {limit} is past the limit of {MAX_TOKENS} tokens"
            ));
        }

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
        let (file, batch, is_padded) = (file.clone(), batch.unwrap_or(1), length.is_some());
        Ok(Texts {
            file,
            records,
            windows,
            tokenizer,
            feeds,
            batch,
            limit,
            is_padded,
            may_abstain,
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
        let length = if self.is_padded {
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
        let length = if self.is_padded {
            self.limit
        } else {
            rows.iter().map(Vec::len).max().unwrap_or(0)
        };
        // Answers are found by their places from a window's start.
        let pads_at_start = self.tokenizer.pads_at_start && !self.are_questions();
        let tensor = |&(feed, dtype): &(Feed, DType)| {
            let mut values = shape::filled(&[self.batch, length], 0i64)?;
            // A last batch that is not full is filled with repeats.
            for (row, tokens) in values.chunks_mut(length.max(1)).zip(rows.iter().cycle()) {
                let padding = if pads_at_start {
                    length.saturating_sub(tokens.len())
                } else {
                    0
                };
                for (column, value) in row.iter_mut().enumerate() {
                    let place = column.checked_sub(padding);
                    *value = match (feed, place.and_then(|place| tokens.get(place))) {
                        (Feed::Ids, token) => {
                            token.map_or(self.tokenizer.pad_id, |token| token.id).into()
                        }
                        (Feed::Mask, token) => token.is_some().into(),
                        (Feed::TypeIds, token) => token.map_or(0, |token| token.type_id).into(),
                        (Feed::Positions, _) => place.unwrap_or(0) as i64,
                    };
                }
            }
            Tensor::collect(dtype, &[self.batch, length], &values)
        };
        self.feeds.iter().map(tensor).collect()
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

    fn preview(&self, slots: &[Slot], row: usize) -> Result<Preview> {
        let Record { first, second, .. } = &self.records.records[slots[row % slots.len()].row];
        let texts = Vec::from_iter([&**first].into_iter().chain(second.as_deref()));
        Ok(preview::of_text(&texts.join("\n")))
    }

    fn batch(&self) -> usize {
        self.batch
    }

    fn windows(&self, row: usize) -> usize {
        self.windows.get(row).map_or(1, Vec::len)
    }
}
