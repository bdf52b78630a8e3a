//! Matches the rows of a table to the files that they name.

use super::table::{Row, Table};
use crate::error::Result;
use crate::source::File;
use indexmap::IndexSet;
use std::collections::HashMap;
use unicode_normalization::UnicodeNormalization;

/// macOS stores an accent apart from its letter, and a table seldom does.
fn path_parts(path: &str) -> Vec<String> {
    path.split(['/', '\\'])
        .rev()
        .map(|part| String::from_iter(part.nfc()).to_lowercase())
        .collect()
}

fn stem(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

/// Finds the files that a cell names: by as much of their path as it gives, with or without the extension.
pub struct FileIndex {
    /// With one folder at most, since messages can end up in a report.
    names: Vec<String>,
    paths: Vec<Vec<String>>,
    by_name: HashMap<String, Vec<usize>>,
}

impl FileIndex {
    pub fn new(files: &[&str]) -> FileIndex {
        let mut index = FileIndex {
            names: files
                .iter()
                .map(|path| {
                    path[path
                        .rmatch_indices('/')
                        .nth(1)
                        .map_or(0, |(slash, _)| slash + 1)..]
                        .into()
                })
                .collect(),
            paths: files.iter().map(|path| path_parts(path)).collect(),
            by_name: HashMap::new(),
        };
        for (file, parts) in index.paths.iter().enumerate() {
            [&*parts[0], stem(&parts[0])]
                .into_iter()
                .for_each(|name| index.by_name.entry(name.into()).or_default().push(file));
        }
        index
    }

    /// Each with how many parts of the path agree.
    pub fn matches(&self, cell: &str) -> Vec<(usize, usize)> {
        let parts = path_parts(cell);
        let depth = |file: usize| {
            1 + self.paths[file][1..]
                .iter()
                .zip(&parts[1..])
                .take_while(|(mine, given)| mine == given)
                .count()
        };
        self.by_name
            .get(&parts[0])
            .into_iter()
            .flatten()
            .map(|&file| (file, depth(file)))
            .collect()
    }

    /// The files whose names differ from this one's only by the extension.
    fn like(&self, other: &File) -> Vec<(usize, usize)> {
        self.matches(&format!("{}/{}", other.folder(), other.stem()))
    }

    pub fn has_namesake(&self, other: &File) -> bool {
        !self.like(other).is_empty()
    }

    /// For each file, the one of `others` with its name and the most of its folders.
    pub fn namesakes<'a>(&self, others: &[&'a File]) -> Vec<Option<&'a File>> {
        let mut best = vec![(0, None); self.names.len()];
        for &other in others {
            for (file, depth) in self.like(other) {
                if depth > best[file].0 {
                    best[file] = (depth, Some(other));
                }
            }
        }
        best.into_iter().map(|(_, other)| other).collect()
    }

    /// The column that names the most files, and how well. A name with an extension is better evidence than a number.
    pub fn column_in(&self, table: &Table) -> Option<(usize, usize)> {
        let width = table
            .rows
            .iter()
            .map(|row| row.cells.len())
            .max()
            .unwrap_or(0)
            .min(64);
        let evidence = |column: usize| {
            let cells = table
                .rows
                .iter()
                .map(|row| row.cell(column))
                .filter(|cell| self.by_name.contains_key(&path_parts(cell)[0]));
            cells
                .collect::<IndexSet<_>>()
                .iter()
                .map(|cell| 1 + usize::from(cell.contains('.')))
                .sum()
        };
        (0..width)
            .rev()
            .filter(|_| width > 1)
            .map(|column| (column, evidence(column)))
            .filter(|&(_, found)| found > 0)
            .max_by_key(|&(_, found)| found)
    }

    /// Rows for files that are not there are passed over, since a folder often holds a part of a set.
    pub fn labels_in(
        &self,
        table: &Table,
        name_column: usize,
        header: Option<(&Row, usize)>,
    ) -> Result<Vec<String>> {
        let mut found: Vec<Vec<(usize, usize, &str)>> = vec![Vec::new(); self.names.len()];
        for row in &table.rows {
            let matches = self.matches(row.cell(name_column));
            if matches.is_empty() {
                continue;
            }
            let others: Vec<&str> = (0..row.cells.len())
                .filter(|&column| column != name_column)
                .map(|column| row.cell(column))
                .filter(|cell| !cell.is_empty())
                .collect();
            let label = match header {
                Some((header, column)) if row.cells.len() <= header.cells.len() => row.cell(column),
                Some(_) => {
                    return Err(invalid!(
                        "line {} has more cells than the header. Put quotes around a cell that holds the delimiter.",
                        row.line
                    ));
                }
                None if others.len() > 1 => {
                    return Err(invalid!(
                        "it is not clear which cell of line {} is the label. Give that column the header \"label\".",
                        row.line
                    ));
                }
                None => others.first().copied().unwrap_or_default(),
            };
            ensure!(!label.is_empty(), "line {} has no label", row.line);
            matches
                .into_iter()
                .for_each(|(file, depth)| found[file].push((depth, row.line, label)));
        }
        let mut claimed = HashMap::new();
        let label = |(file, rows): (usize, &Vec<(usize, usize, &str)>)| {
            let path = &self.names[file];
            let &(depth, line, label) = rows.iter().max().ok_or_else(|| {
                invalid!("it has no label for {path}. Add one, or remove that file.")
            })?;
            if let Some((_, other, _)) = rows
                .iter()
                .find(|other| other.0 == depth && other.2 != label)
            {
                return Err(invalid!(
                    "lines {other} and {line} give {path} different labels"
                ));
            } else if let Some(other) = claimed.insert(line, path) {
                return Err(invalid!(
                    "line {line} fits both {other} and {path}. Give their folders too."
                ));
            }
            Ok(label.into())
        };
        found.iter().enumerate().map(label).collect()
    }
}
