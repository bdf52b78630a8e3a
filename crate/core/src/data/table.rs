//! Tables as people save them: CSV with any usual delimiter, JSON Lines, or a JSON array of objects.

use crate::error::Result;
use crate::limits::MAX_TABLE_BYTES;
use crate::source::File;
use indexmap::IndexSet;
use serde_json::{Map, Value};
use std::collections::HashSet;
use std::ops::Range;

/// Title lines may come before the header.
const MAX_TITLE_ROWS: usize = 20;
/// It never occurs, so each line is one cell.
const NO_DELIMITER: u8 = 0x1f;

pub struct Row {
    pub line: usize,
    /// Trimmed, and without empty ones at the end. There is at least one.
    pub cells: Vec<String>,
}

/// The header, if there is one, is among the rows.
#[derive(Default)]
pub struct Table {
    pub rows: Vec<Row>,
    /// The first line with a quote that is not closed where its cell ends.
    stray_quote: Option<usize>,
}

/// Column names match whatever their case, spacing and punctuation.
pub fn same_name(a: &str, b: &str) -> bool {
    let letters = |text: &str| {
        text.to_lowercase()
            .replace(|c: char| !c.is_alphanumeric(), "")
    };
    letters(a) == letters(b)
}

impl Row {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    /// The column of the first of these names that it has.
    pub fn find(&self, names: &[&str]) -> Option<usize> {
        names
            .iter()
            .find_map(|name| self.cells.iter().position(|cell| same_name(cell, name)))
    }
}

/// Whether the lines that a quoted cell runs over would each be a whole row without the quotes.
fn spans_rows(text: &str, cell: Range<usize>, delimiter: u8) -> bool {
    if !text[cell.clone()].contains('\n') {
        return false;
    }
    let start = text[..cell.start]
        .rfind('\n')
        .map_or(0, |newline| newline + 1);
    let end = text[cell.end..]
        .find('\n')
        .map_or(text.len(), |length| cell.end + length);
    let (lines, delimiter) = (
        Vec::from_iter(text[start..end].lines()),
        char::from(delimiter),
    );
    let widths =
        HashSet::<usize>::from_iter(lines.iter().map(|line| line.split(delimiter).count()));
    // Prose has commas too, but a space after each.
    let is_unlike_prose = |line: &&str| {
        line.split(delimiter)
            .skip(1)
            .any(|cell| cell.starts_with(|c| c != ' '))
    };
    widths.len() == 1
        && !widths.contains(&1)
        && (delimiter == '\t' || lines.len() > 2 && lines.iter().all(is_unlike_prose))
}

/// The reader would silently drop such a quote, or swallow the rows after it.
fn stray_quote(text: &str, delimiter: u8) -> Option<usize> {
    let (bytes, mut place) = (text.as_bytes(), 0);
    let ends_cell = |place: usize| {
        bytes
            .get(place)
            .is_none_or(|byte| [delimiter, b'\n'].contains(byte))
    };
    while place < bytes.len() {
        let start = place;
        while bytes.get(place) == Some(&b'"') {
            let closing = bytes[place + 1..].iter().position(|&byte| byte == b'"');
            place = closing.map_or(usize::MAX, |length| place + length + 2);
        }
        let quoted_end = place;
        while place != usize::MAX && !ends_cell(place) {
            place += 1;
        }
        let is_stray = || {
            !bytes[quoted_end..place].trim_ascii().is_empty()
                || spans_rows(text, start..quoted_end, delimiter)
        };
        if place == usize::MAX || quoted_end > start && is_stray() {
            return Some(1 + bytes[..start].iter().filter(|&&byte| byte == b'\n').count());
        }
        place += 1;
    }
    None
}

impl Table {
    /// Of the ways to split the file into cells, takes the first that `merit` rates highest.
    pub fn read(file: &File, merit: impl Fn(&Table) -> usize) -> Result<Table> {
        let text = file.read_text(MAX_TABLE_BYTES)?;
        if ["json", "jsonl", "ndjson"]
            .iter()
            .any(|extension| file.has_extension(extension))
        {
            return Table::from_json(&text);
        }
        let mut best = (0, None);
        for delimiter in [NO_DELIMITER, b',', b';', b'\t', b'|']
            .into_iter()
            .chain(file.has_extension("txt").then_some(b' '))
        {
            let table = Table::split(&text, delimiter)?;
            let rating = merit(&table);
            if best.1.is_none() || rating > best.0 {
                best = (rating, Some(table));
            }
        }
        let table = best.1.unwrap_or_default();
        ensure!(!table.rows.is_empty(), "it is empty");
        match table.stray_quote {
            Some(line) => Err(invalid!(
                "line {line} has a quote that is not closed where its cell ends. Inside a quoted cell, write \" as \"\"."
            )),
            None => Ok(table),
        }
    }

    fn split(text: &str, delimiter: u8) -> Result<Table> {
        let stray_quote = stray_quote(text, delimiter);
        // Many tab-separated files, such as GLUE's, use no quoting.
        let is_literal = stray_quote.is_some() && delimiter == b'\t';
        let mut builder = csv::ReaderBuilder::new();
        builder
            .delimiter(delimiter)
            .quoting(!is_literal)
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All);
        let mut table = Table {
            rows: Vec::new(),
            stray_quote: stray_quote.filter(|_| !is_literal),
        };
        for record in builder.from_reader(text.as_bytes()).records() {
            let record = record.map_err(|error| invalid!("{error}"))?;
            // A record's position is that of the blank lines before it.
            let line = record.position().map_or(0, |start| {
                start.line() as usize
                    + text
                        .bytes()
                        .skip(start.byte() as usize)
                        .take_while(|&byte| byte == b'\n')
                        .count()
            });
            table.push(line, record.iter().map(String::from).collect());
        }
        Ok(table)
    }

    fn push(&mut self, line: usize, mut cells: Vec<String>) {
        cells.truncate(
            cells
                .iter()
                .rposition(|cell| !cell.is_empty())
                .map_or(0, |last| last + 1),
        );
        self.rows
            .extend((!cells.is_empty()).then_some(Row { line, cells }));
    }

    /// Nested values become their JSON text. In an array, a row's line is its number.
    pub fn from_json(text: &str) -> Result<Table> {
        let misread = |error: serde_json::Error| {
            invalid!("it is not JSON with an object for each row: {error}")
        };
        let mut objects: Vec<(usize, Map<String, Value>)> = Vec::new();
        if text.trim_start().starts_with('[') {
            objects.extend((1..).zip(serde_json::from_str::<Vec<_>>(text).map_err(misread)?));
        } else {
            let (mut stream, mut line, mut counted) =
                (serde_json::Deserializer::from_str(text).into_iter(), 1, 0);
            while let Some(object) = stream.next() {
                line += text.as_bytes()[counted..stream.byte_offset()]
                    .iter()
                    .filter(|&&byte| byte == b'\n')
                    .count();
                counted = stream.byte_offset();
                objects.push((line, object.map_err(misread)?));
            }
        }
        ensure!(!objects.is_empty(), "it is empty");
        let keys: IndexSet<&String> = objects
            .iter()
            .flat_map(|(_, object)| object.keys())
            .collect();
        ensure!(
            keys.len() <= 1000,
            "its rows have {} different keys. Give every row the same ones.",
            keys.len()
        );
        let mut table = Table::default();
        table.push(0, keys.iter().map(|&key| key.clone()).collect());
        for (line, object) in &objects {
            let cell = |&key: &&String| match object.get(key) {
                None | Some(Value::Null) => String::new(),
                Some(Value::String(text)) => text.trim().into(),
                Some(other) => other.to_string(),
            };
            table.push(*line, keys.iter().map(cell).collect());
        }
        Ok(table)
    }

    /// The first row that passes this test, if it is near the top.
    pub fn header(&self, is_header: impl Fn(&Row) -> bool) -> Option<&Row> {
        self.rows
            .iter()
            .take(MAX_TITLE_ROWS)
            .find(|row| is_header(row))
    }

    /// The rows below a header, without the repeats of it that joined files have.
    pub fn below<'a>(&'a self, header: &'a Row) -> impl Iterator<Item = Result<&'a Row>> {
        self.rows.iter().filter(|row| row.line > header.line && row.cells != header.cells).map(|row| {
            let (line, found, expected) = (row.line, row.cells.len(), header.cells.len());
            ensure!(found <= expected, "line {line} has {found} cells, but the header has {expected}. Put quotes around a cell that holds the delimiter.");
            Ok(row)
        })
    }
}
