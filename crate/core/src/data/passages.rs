//! Running text for a language model, cut into consecutive passages of one length.

use super::dataset::{Item, Rows, Slot};
use super::fingerprint::{Fingerprint, fingerprint};
use super::options::DataOptions;
use super::preview;
use super::texts::set_length;
use super::token_inputs::{Padding, TokenInputs};
use super::tokens::{Token, Tokenizer};
use crate::error::Result;
use crate::limits::MAX_PROSE_BYTES;
use crate::report::inspection::Preview;
use crate::source::File;
use crate::tensor::Tensor;
use crate::words::Count;

/// Logits take memory in proportion.
const DEFAULT_LENGTH: usize = 128;

struct Passage {
    /// Its file's name, and its place there.
    name: String,
    text: String,
    tokens: Vec<Token>,
}

pub struct Passages {
    passages: Vec<Passage>,
    source: String,
    inputs: TokenInputs,
    length: usize,
    pad_id: u32,
}

/// Each starts with the marks that the tokenizer puts before a text.
fn passages_of(file: &File, tokenizer: &Tokenizer, length: usize) -> Result<Vec<Passage>> {
    let text = file.read_text(MAX_PROSE_BYTES)?;
    let mut tokens = tokenizer.encode(&text, None)?.0;
    let marks = Vec::from_iter(
        tokens
            .iter()
            .take_while(|token| token.text == 0 && token.bytes.is_empty())
            .cloned(),
    );
    tokens.retain(|token| token.text != 0 || !token.bytes.is_empty());
    ensure!(
        length > marks.len() + 1,
        "a length of {length} leaves no token to predict"
    );
    let passage = |(own, number): (&[Token], usize)| Passage {
        name: format!("{}, passage {number}", file.name()),
        text: text
            .get(own[0].bytes.start..own[own.len() - 1].bytes.end)
            .unwrap_or_default()
            .into(),
        tokens: [&marks, own].concat(),
    };
    let pieces = tokens
        .chunks(length - marks.len())
        .filter(|own| own.len() > 1);
    let passages = Vec::from_iter(pieces.zip(1..).map(passage));
    ensure!(!passages.is_empty(), "it holds no text");
    Ok(passages)
}

impl Passages {
    pub fn open(
        files: &[&File],
        tokenizer: &Tokenizer,
        inputs: TokenInputs,
        options: &DataOptions,
    ) -> Result<Passages> {
        let length = set_length(&inputs, options)
            .map_err(|error| error.within(&files[0].path))?
            .unwrap_or(DEFAULT_LENGTH);
        let mut passages = Vec::new();
        for file in files {
            passages.extend(
                passages_of(file, tokenizer, length).map_err(|error| error.within(&file.path))?,
            );
        }
        let source = match files {
            [only] => only.name().into(),
            _ => Count(files.len(), "file").to_string(),
        };
        Ok(Passages {
            passages,
            source,
            inputs,
            length,
            pad_id: tokenizer.pad_id,
        })
    }

    pub fn total(&self) -> usize {
        self.passages.len()
    }
}

impl Rows for Passages {
    fn reading(&self, part: Option<String>, _: &[Slot]) -> String {
        let part = part.unwrap_or(Count(self.total(), "row").to_string());
        format!(
            "the text of {}: {part} of up to {} tokens, one after another",
            self.source, self.length
        )
    }

    fn sample(&self, slots: &[Slot]) -> Result<Vec<Tensor>> {
        let rows = Vec::from_iter(
            slots
                .iter()
                .map(|slot| self.passages[slot.row].tokens.clone()),
        );
        self.inputs.tensors(
            &rows,
            Padding {
                id: self.pad_id,
                ..Padding::default()
            },
            None,
        )
    }

    fn items(&self, slots: &[Slot], _: usize) -> Result<Vec<Item>> {
        let item = |&Slot { row, .. }: &Slot| Item {
            length: Some(self.passages[row].tokens.len()),
            ..Item::new(self.label(row), row)
        };
        Ok(slots.iter().map(item).collect())
    }

    fn label(&self, row: usize) -> String {
        self.passages[row].name.clone()
    }

    fn fingerprint(&self, row: usize) -> Result<Fingerprint> {
        Ok(fingerprint([self.passages[row].text.as_bytes()]))
    }

    fn preview(&self, slots: &[Slot], row: usize, _: usize) -> Result<Preview> {
        Ok(preview::of_text(
            &self.passages[slots[row % slots.len()].row].text,
        ))
    }

    fn batch(&self) -> usize {
        self.inputs.batch.unwrap_or(1)
    }
}
