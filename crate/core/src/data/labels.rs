//! The true class of each sample, and which of the model's outputs stands for it.

use super::array::Array;
use super::classes::Classes;
use super::named_files::FileIndex;
use super::table::Table;
use crate::error::Result;
use crate::source::{File, last_part};
use indexmap::IndexSet;
use unicode_normalization::UnicodeNormalization;

pub const LABEL_COLUMNS: &[&str] = &[
    "label",
    "labels",
    "class",
    "class_id",
    "class_index",
    "class_name",
    "target",
    "category",
    "gold_label",
    "sentiment",
    "y",
];

pub struct Labels {
    /// Each different label.
    pub distinct: IndexSet<String>,
    /// For each row of the data, an index into those.
    pub rows: Vec<usize>,
    /// Where they came from, with no folder.
    pub source: String,
}

/// Spreadsheets and NumPy write a class number as 3, 3.0, 3,00 or 3.000e+00.
fn class_number(label: &str) -> Option<usize> {
    let may_be_thousands = label.ends_with(",000") && !label.starts_with('0');
    let number: f64 = label
        .replace(',', ".")
        .parse()
        .ok()
        .filter(|_| !may_be_thousands)?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as usize)
}

impl Labels {
    pub fn new(labels: impl IntoIterator<Item = String>, source: &str) -> Labels {
        let mut distinct = IndexSet::new();
        let rows = labels
            .into_iter()
            .map(|label| distinct.insert_full(label.nfc().collect()).0)
            .collect();
        Labels {
            distinct,
            rows,
            source: source.into(),
        }
    }

    /// `files` are the paths of the samples. If `by_order`, a bare list of labels serves too.
    pub fn read(
        file: &File,
        files: &[&str],
        (column, usual_columns): (Option<&str>, &[&str]),
        by_order: bool,
    ) -> Result<Labels> {
        let index = FileIndex::new(files);
        let names = column.map_or(usual_columns.to_vec(), |name| vec![name]);
        let width = |table: &Table| {
            table
                .header(|row| row.find(&names).is_some())
                .map_or(0, |header| header.cells.len())
        };
        let labels = Table::read(file, |table| index.column_in(table).map_or(0, |(_, found)| found * 100) + width(table)).and_then(|table| {
            let header = table.header(|row| row.find(&names).is_some() && row.cells.iter().all(|cell| index.matches(cell).is_empty()));
            ensure!(header.is_some() || column.is_none(), "it has no column \"{}\"", names[0]);
            let label_column = header.and_then(|header| header.find(&names));
            match index.column_in(&table).filter(|&(found, _)| Some(found) != label_column) {
                Some((name_column, _)) => index.labels_in(&table, name_column, header.zip(label_column)),
                None if by_order && table.rows.iter().all(|row| row.cells.len() == 1) => {
                    let rows = table.rows.iter().filter(|row| header.is_none_or(|header| row.line > header.line));
                    Ok(rows.map(|row| row.cells[0].clone()).collect())
                }
                None => Err(invalid!(
                    "no column of it names a file such as {}. Give it a column of file names and one of labels.",
                    files.first().map_or("", |path| last_part(path))
                )),
            }
        });
        Ok(Labels::new(
            labels.map_err(|error| error.within(file.name()))?,
            file.name(),
        ))
    }

    /// Class numbers, or a row with a single one for each sample, from arrays that follow one another.
    pub fn of_arrays(
        arrays: impl IntoIterator<Item = Result<Array>>,
        source: &str,
    ) -> Result<Labels> {
        let mut labels = Vec::new();
        for array in arrays {
            let tensor = array.and_then(|array| array.read(None));
            let tensor =
                tensor.map_err(|_| invalid!("{source}: its labels cannot be read as numbers"))?;
            let (shape, values) = (tensor.shape(), tensor.to_vec::<f64>()?);
            let one_hot = |row: &[f64]| {
                let is_single = row.iter().filter(|&&value| value != 0.0).count() == 1;
                row.iter()
                    .position(|&value| value == 1.0)
                    .filter(|_| is_single)
                    .map(|class| class as f64)
            };
            let numbers = match *shape {
                [_, classes @ (2..)] => values.chunks(classes).map(one_hot).collect(),
                _ => shape
                    .iter()
                    .skip(1)
                    .all(|&size| size == 1)
                    .then_some(values),
            };
            let misfit = || {
                invalid!(
                    "{source}: its labels have shape {shape:?}, but one class number per sample is needed"
                )
            };
            labels.extend(numbers.ok_or_else(misfit)?.iter().map(f64::to_string));
        }
        Ok(Labels::new(labels, source))
    }

    /// The class of each distinct label, for a model with so many, and how that was decided.
    pub fn classes(&self, count: usize, names: Option<&Classes>) -> Result<(Vec<usize>, String)> {
        let source = &self.source;
        let numbers: Option<Vec<usize>> = self
            .distinct
            .iter()
            .map(|label| class_number(label))
            .collect();
        let named = names.and_then(|names| {
            self.distinct
                .iter()
                .map(|label| names.find(label))
                .collect::<Option<Vec<_>>>()
        });
        if let Some((classes, names)) = named.zip(names) {
            return Ok((
                classes,
                format!("from {source}, in the order of {}", names.source),
            ));
        } else if let Some(numbers) = numbers
            .as_ref()
            .filter(|numbers| numbers.iter().all(|&number| number < count))
        {
            return Ok((
                numbers.clone(),
                format!("from {source}, as class numbers from 0"),
            ));
        }
        let is_numeric = |label: &String| label.replace(',', ".").parse::<f64>().is_ok();
        let mut sorted: Vec<&String> = self.distinct.iter().collect();
        tiny_sort::stable::sort(&mut sorted);
        if names.is_none() && sorted.len() == count && !self.distinct.iter().any(is_numeric) {
            let classes = self
                .distinct
                .iter()
                .map(|label| sorted.partition_point(|other| *other < label))
                .collect();
            return Ok((
                classes,
                format!(
                    "from {source}, taken in sorted order from \"{}\" as class 0",
                    sorted[0]
                ),
            ));
        }
        let is_known = |label: &&String| match names {
            Some(names) if numbers.is_none() => names.find(label).is_some(),
            _ => class_number(label).is_some_and(|number| number < count),
        };
        let odd = self
            .distinct
            .iter()
            .find(|label| !is_known(label))
            .map_or("", String::as_str);
        Err(match names {
            Some(names) => invalid!(
                "{source}: the label \"{odd}\" is not exactly one of the classes in {}",
                names.source
            ),
            None => invalid!(
                "{source}: it has {} different labels, such as \"{odd}\", but the model has classes 0 to {}. Give those numbers, or a file of the classes' names in order.",
                sorted.len(),
                count - 1
            ),
        })
    }
}
