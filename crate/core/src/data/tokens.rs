//! A `tokenizer.json`, and the cutting of its tokens to a model's length.

use super::decoders::{Decoders, TextCodec};
use crate::error::Result;
use crate::limits::MAX_TABLE_BYTES;
use crate::source::File;
use serde::Deserialize;
use std::collections::HashMap;
use std::ops::Range;

#[derive(Clone, Default)]
pub struct Token {
    pub id: u32,
    pub type_id: u32,
    /// 1 or 2 for the first or second text, and 0 for a mark that the tokenizer adds.
    pub text: u32,
    pub bytes: Range<usize>,
}

#[derive(Default, Deserialize)]
struct Settings {
    truncation: Option<Truncation>,
    padding: Option<Padding>,
    #[serde(default)]
    added_tokens: Vec<Added>,
}

#[derive(Deserialize)]
struct Truncation {
    max_length: usize,
    #[serde(default)]
    direction: String,
}

#[derive(Deserialize)]
struct Padding {
    pad_id: u32,
    #[serde(default)]
    direction: String,
}

#[derive(Deserialize)]
struct Added {
    id: u32,
    content: String,
}

pub struct Tokenizer {
    codec: Box<dyn TextCodec>,
    pub path: String,
    /// The id of each token that is not text, like `<pad>`.
    pub special: HashMap<String, u32>,
    pub pad_id: u32,
    pub max_tokens: Option<usize>,
    pub pads_at_start: bool,
    pub cuts_at_start: bool,
}

/// A `vocab.json`, as CTC models have. It only turns ids into text.
struct Vocabulary(HashMap<u32, String>);

fn is_mark(piece: &str) -> bool {
    piece.len() > 2 && piece.starts_with(['<', '[']) && piece.ends_with(['>', ']'])
}

impl TextCodec for Vocabulary {
    fn encode(&self, _: &str, _: Option<&str>) -> Result<Vec<u32>, String> {
        Err("it is only a vocabulary. Give the tokenizer.json".into())
    }

    fn decode(&self, ids: &[u32]) -> Result<String, String> {
        let pieces = ids
            .iter()
            .filter_map(|id| self.0.get(id))
            .map(String::as_str);
        Ok(String::from_iter(pieces).replace(['|', '▁'], " "))
    }
}

impl Tokenizer {
    pub fn read(file: &File, decoders: &dyn Decoders) -> Result<Tokenizer> {
        let json = file
            .read_text(MAX_TABLE_BYTES)
            .map_err(|error| error.within(&file.path))?;
        let unreadable = |cause: String| {
            invalid!(
                "{}: it cannot be read as a Hugging Face tokenizer.json: {cause}",
                file.path
            )
        };
        let (codec, settings): (Box<dyn TextCodec>, _) =
            match serde_json::from_str::<HashMap<String, u32>>(&json) {
                Ok(ids) if !ids.is_empty() && file.name() != "tokenizer.json" => {
                    let (marks, pieces) = ids
                        .into_iter()
                        .partition::<Vec<_>, _>(|(piece, _)| is_mark(piece));
                    let added_tokens = marks
                        .into_iter()
                        .map(|(content, id)| Added { id, content })
                        .collect();
                    let pieces =
                        Vocabulary(pieces.into_iter().map(|(piece, id)| (id, piece)).collect());
                    (
                        Box::new(pieces),
                        Settings {
                            added_tokens,
                            ..Settings::default()
                        },
                    )
                }
                _ => {
                    let settings = serde_json::from_str(&json)
                        .map_err(|error| unreadable(error.to_string()))?;
                    (decoders.tokenizer(&json).map_err(unreadable)?, settings)
                }
            };
        let pad_token = settings
            .added_tokens
            .iter()
            .find(|token| matches!(&*token.content, "[PAD]" | "<pad>"));
        Ok(Tokenizer {
            codec,
            special: settings
                .added_tokens
                .iter()
                .map(|token| (token.content.clone(), token.id))
                .collect(),
            path: file.path.clone(),
            pads_at_start: settings
                .padding
                .as_ref()
                .is_some_and(|padding| padding.direction == "Left"),
            cuts_at_start: settings
                .truncation
                .as_ref()
                .is_some_and(|truncation| truncation.direction == "Left"),
            pad_id: settings
                .padding
                .map(|padding| padding.pad_id)
                .or(pad_token.map(|token| token.id))
                .unwrap_or(0),
            max_tokens: settings.truncation.map(|truncation| truncation.max_length),
        })
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.codec
            .decode(ids)
            .map_err(|cause| invalid!("{} cannot turn tokens into text: {cause}", self.path))
    }

    pub fn encode(&self, first: &str, second: Option<&str>) -> Result<Tokens> {
        let numbers = self
            .codec
            .encode(first, second)
            .map_err(|cause| invalid!("{} cannot split it into tokens: {cause}", self.path))?;
        let token = |&[id, type_id, text, start, end]: &[u32; 5]| Token {
            id,
            type_id,
            text,
            bytes: start as usize..end as usize,
        };
        Ok(Tokens(numbers.as_chunks().0.iter().map(token).collect()))
    }
}

pub struct Tokens(pub Vec<Token>);

impl Tokens {
    /// How many tokens each text has, and how many the two may have in all.
    fn room(&self, limit: usize) -> Result<([usize; 2], usize)> {
        let count = |text: u32| self.0.iter().filter(|token| token.text == text).count();
        ensure!(
            limit > count(0) + 1,
            "a length of {limit} leaves no room beside the tokenizer's {} marks",
            count(0)
        );
        Ok(([count(1), count(2)], limit - count(0)))
    }

    /// Every mark, and these tokens of each text.
    pub fn part(&self, kept: &[Range<usize>; 2]) -> Vec<Token> {
        let mut seen = [0; 2];
        let mut keeps = |token: &&Token| {
            let Some(text) = (token.text as usize).checked_sub(1) else {
                return true;
            };
            seen[text] += 1;
            kept[text].contains(&(seen[text] - 1))
        };
        self.0.iter().filter(&mut keeps).cloned().collect()
    }

    /// Cuts the longer text first.
    pub fn cut(&self, limit: usize, at_start: bool) -> Result<[Range<usize>; 2]> {
        let ([first, second], room) = self.room(limit)?;
        let shorter = first.min(second).min(room / 2);
        let kept = if first > second {
            [room - shorter, shorter]
        } else {
            [shorter, room - shorter]
        };
        let span = |count: usize, kept: usize| {
            if at_start {
                count.saturating_sub(kept)..count
            } else {
                0..kept
            }
        };
        Ok([span(first, kept[0]), span(second, kept[1])])
    }

    /// The question with each window of its passage. A question is cut only if it leaves under a quarter of the room.
    pub fn windows(&self, limit: usize, overlap: Option<usize>) -> Result<Vec<[Range<usize>; 2]>> {
        const DEFAULT_OVERLAP: usize = 128;
        let ([question, passage], room) = self.room(limit)?;
        let question = question.min(room - room.div_ceil(4).min(passage.max(1)));
        let width = room - question;
        let overlap = overlap.unwrap_or(DEFAULT_OVERLAP.min(width / 2));
        ensure!(
            overlap < width || passage <= width,
            "its passage has windows of {width} tokens, which cannot overlap by {overlap}"
        );
        let step = width.saturating_sub(overlap).max(1);
        let count = 1 + passage.saturating_sub(width).div_ceil(step);
        Ok((0..count)
            .map(|window| [0..question, window * step..window * step + width])
            .collect())
    }
}
