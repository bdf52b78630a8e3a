//! Lists of input files, as qnn-net-run takes them.

use super::input::{Input, list_names};
use crate::error::Result;
use crate::limits::MAX_LIST_BYTES;
use crate::source::File;
use crate::words::Count;
use std::collections::HashMap;
use unicode_normalization::UnicodeNormalization;

/// Finds a file by its path, on the user's disk or among those dropped.
pub type Finder<'a> = &'a dyn Fn(&str) -> Option<File>;

/// Lists are often written on another machine, so shorter and shorter ends of a path are tried beside the list.
fn locate(list: &File, entry: &str, given: &[&File], find: Finder) -> Option<File> {
    let path = entry.trim().trim_matches(['"', '\'']).replace('\\', "/");
    let parts: Vec<&str> = path
        .split('/')
        .filter(|&part| part != "." && !part.is_empty())
        .collect();
    let beside = |skipped: usize| {
        find(&format!(
            "{}{}",
            &list.path[..list.path.len() - list.name().len()],
            parts[skipped..].join("/")
        ))
    };
    let only_namesake = || {
        let mut namesakes = given
            .iter()
            .filter(|file| Some(&file.name()) == parts.last());
        namesakes
            .next()
            .filter(|_| namesakes.next().is_none())
            .map(|&file| file.clone())
    };
    let direct = (!path.starts_with('/') && !parts.is_empty())
        .then(|| beside(0))
        .flatten()
        .or_else(|| find(&path));
    direct
        .or_else(|| (0..parts.len()).find_map(beside))
        .or_else(only_namesake)
}

/// One row of files per sample, in the inputs' order. Entries are `path` or `name:=path`.
pub fn read_list(
    list: &File,
    inputs: &[Input],
    given: &[&File],
    find: Finder,
) -> Result<Vec<Vec<File>>> {
    ensure!(
        list.size() <= MAX_LIST_BYTES,
        "{}: it is past the limit of 64 MiB for a list of inputs",
        list.path
    );
    let bytes = list.read_all()?;
    let (mut rows, mut spellings) = (Vec::new(), HashMap::new());
    for (number, line) in encoding_rs::UTF_8
        .decode(&bytes)
        .0
        .replace("\r\n", "\n")
        .split(['\n', '\r'])
        .map(str::trim)
        .enumerate()
    {
        // These marks begin the lines that name outputs.
        if line.is_empty() || line.starts_with(['#', '%']) {
            continue;
        }
        let place = format!("{}, line {}", list.path, number + 1);
        let words = line
            .split(|c: char| c.is_whitespace() || c == ',')
            .filter(|word| !word.is_empty());
        let entries: Vec<&str> = if inputs.len() == 1 {
            vec![line]
        } else {
            words.collect()
        };
        ensure!(
            entries.len() == inputs.len(),
            "{place}: it names {}, but the model's inputs are {}",
            Count(entries.len(), "file"),
            list_names(inputs)
        );
        let mut row = vec![None; inputs.len()];
        for (position, entry) in entries.into_iter().enumerate() {
            let (name, path) = entry
                .split_once(":=")
                .unwrap_or((&inputs[position].name, entry));
            let index = inputs.iter().position(|input| input.is_named(name.trim()));
            let index = index.ok_or_else(|| {
                invalid!(
                    "{place}: \"{name}\" is no input. The model has {}.",
                    list_names(inputs)
                )
            })?;
            // macOS may store an accent apart from its letter.
            let file = [
                path.into(),
                path.nfd().collect(),
                path.nfc().collect::<String>(),
            ]
            .iter()
            .find_map(|path| locate(list, path, given, find))
            .ok_or_else(|| {
                missing!("{place}: \"{path}\" is missing. Keep it together with the list.")
            })?;
            let spelled = spellings
                .entry(file.path.clone())
                .or_insert_with(|| path.to_string());
            ensure!(
                spelled == path,
                "{place}: \"{path}\" and \"{spelled}\" both lead to {}. Keep the list's folders.",
                file.path
            );
            ensure!(
                row[index].replace(file).is_none(),
                "{place}: input \"{name}\" is given twice"
            );
        }
        rows.push(row.into_iter().flatten().collect());
    }
    ensure!(!rows.is_empty(), "{}: it names no files", list.path);
    Ok(rows)
}
