//! The names of a model's classes, in the order of its outputs.

use crate::error::Result;
use crate::limits::MAX_RECIPE_BYTES;
use crate::source::File;
use serde_json::Value;
use std::collections::BTreeMap;
use unicode_normalization::UnicodeNormalization;

pub struct Classes {
    /// For each class, every spelling. The first is the one shown.
    spellings: Vec<Vec<String>>,
    pub source: String,
}

/// A line may be `tench`, `0 tench` or `n01440764 tench, Tinca tinca`.
fn spellings_in(line: &str) -> Vec<String> {
    let line = line.trim();
    let is_id = |word: &str| word.trim_start_matches('n').parse::<u64>().is_ok();
    let (id, name) = line
        .split_once([' ', '\t', ',', ':'])
        .filter(|(id, _)| is_id(id))
        .unwrap_or((line, line));
    [name.split(',').next().unwrap_or(name), name, line, id]
        .map(|spelling| spelling.trim().to_string())
        .into()
}

/// A list, Hugging Face's `id2label`, or an object from numbers to names or from names to numbers.
fn from_json(text: &str) -> Result<Vec<Vec<String>>> {
    let json: Value =
        serde_json::from_str(text).map_err(|error| invalid!("it is not JSON: {error}"))?;
    let spellings = |value: &Value| match value {
        Value::Array(names) => names
            .iter()
            .rev()
            .map(|name| name.as_str().map(String::from))
            .collect(),
        name => name.as_str().map(spellings_in),
    };
    let entry = |(key, value): (&String, &Value)| match value.as_u64() {
        Some(number) => Some((number, spellings_in(key))),
        None => key.parse().ok().zip(spellings(value)),
    };
    let found = match json.get("id2label").unwrap_or(&json) {
        Value::Array(names) => names.iter().map(spellings).collect(),
        other => other
            .as_object()
            .and_then(|entries| {
                entries
                    .iter()
                    .map(entry)
                    .collect::<Option<BTreeMap<_, _>>>()
            })
            .and_then(|numbered| {
                numbered
                    .keys()
                    .copied()
                    .eq(0..numbered.len() as u64)
                    .then(|| numbered.into_values().collect())
            }),
    };
    found.ok_or_else(|| invalid!("it does not name the classes from 0 on. Give a list of names, or a text file with one on each line."))
}

impl Classes {
    pub fn read(file: &File) -> Result<Classes> {
        let spellings =
            file.read_text(MAX_RECIPE_BYTES)
                .and_then(|text| match file.has_extension("json") {
                    true => from_json(&text),
                    false => Ok(text
                        .lines()
                        .filter(|line| !line.trim().is_empty())
                        .map(spellings_in)
                        .collect()),
                });
        Ok(Classes {
            spellings: spellings.map_err(|error| error.within(file.name()))?,
            source: file.name().into(),
        })
    }

    pub fn check_count(&self, count: usize) -> Result<()> {
        let (source, own) = (&self.source, self.spellings.len());
        ensure!(
            own == count,
            "{source}: it names {own} classes, but the model has {count}. Name every class, a background class too."
        );
        Ok(())
    }

    pub fn name(&self, class: usize) -> Option<&str> {
        Some(self.spellings.get(class)?.first()?)
    }

    /// The one class with this name. Case, and underscores for spaces, count only if they tell two apart.
    pub fn find(&self, label: &str) -> Option<usize> {
        let only = |matches: &dyn Fn(&String) -> bool| {
            let mut found = (0..self.spellings.len())
                .filter(|&class| self.spellings[class].iter().any(matches));
            found.next().filter(|_| found.next().is_none())
        };
        let loose = |name: &str| {
            String::from_iter(name.nfc())
                .to_lowercase()
                .replace('_', " ")
        };
        only(&|name| name == label).or_else(|| only(&|name| loose(name) == loose(label)))
    }
}
