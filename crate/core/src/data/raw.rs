//! `.raw` files, which say nothing of their type or shape, and the lists that name them.

use super::array::Array;
use super::input::{Input, list_names};
use crate::error::Result;
use crate::graph::Dim;
use crate::limits::MAX_LIST_BYTES;
use crate::source::File;
use crate::tensor::{ByteOrder, DType, shape};
use crate::words::Count;
use std::collections::HashMap;

/// The model must settle the shape: at most one of its sizes can follow from the file's.
pub fn open_raw(file: &File, input: &Input) -> Result<Array> {
    let Input { name, declared, .. } = input;
    let (path, dtype, size) = (&file.path, declared.dtype, file.size());
    let open = |dims: &&Vec<Dim>| dims.iter().filter(|dim| matches!(dim, Dim::Dynamic(_))).count();
    let Some(dims) = input.assumed.as_ref().filter(|dims| open(dims) <= 1) else {
        return Err(invalid!(
            "{path}: a raw file has no shape, and input \"{name}\" is {declared}, which does not settle it. State the shape, like --shape {name}=1,-1."
        ));
    };
    let with = |open: usize| dims.iter().map(|dim| dim.fixed().unwrap_or(open)).collect::<Vec<_>>();
    let unit = dtype.stored_bytes(shape::count(&with(1))?);
    ensure!(
        size > 0 && size.checked_rem(unit) == Some(0),
        "{path}: it has {size} bytes, but input \"{name}\" is {declared}, which takes a multiple of {unit}. Check its type and shape, or save it as .npy."
    );
    let units = shape::size((size / unit) as i64)?;
    let doubled = dtype == DType::F32 && units.is_multiple_of(2) && looks_like_doubles(file)?;
    ensure!(
        !doubled,
        "{path}: it seems to hold float64, but input \"{name}\" is {declared}. Save it as float32, or as .npy."
    );
    let shape = if open(&dims) == 0 && units > 1 { [vec![units], with(1)].concat() } else { with(units) };
    Ok(Array::in_file(path.clone(), dtype, shape, file.clone(), ByteOrder::Little))
}

/// NumPy's default type has exactly the size of two float32 samples. Read as such, every other
/// value is the low half of a double: noise of any magnitude, or else nothing.
fn looks_like_doubles(file: &File) -> Result<bool> {
    let bytes = file.part(0, file.size().min(1 << 14))?.read_all()?;
    let doubles: Vec<f64> = bytes
        .as_chunks()
        .0
        .iter()
        .map(|&chunk| f64::from_le_bytes(chunk))
        .filter(|&value| value != 0.0)
        .collect();
    let low_halves = || doubles.iter().map(|value| f32::from_bits(value.to_bits() as u32));
    let ordinary = doubles.iter().all(|value| (1e-12..1e12).contains(&value.abs()));
    Ok(ordinary
        && (low_halves().any(|half| half.abs() > 1e18)
            || doubles.len() >= 16 && low_halves().all(|half| half == 0.0)))
}

/// Finds a file by its path, on the user's disk or among those dropped.
pub type Finder<'a> = &'a dyn Fn(&str) -> Option<File>;

/// Lists are often written on another machine, so shorter and shorter ends of a path are tried beside the list.
fn locate(list: &File, entry: &str, given: &[&File], find: Finder) -> Option<File> {
    let path = entry.trim().trim_matches(['"', '\'']).replace('\\', "/");
    let parts: Vec<&str> = path.split('/').filter(|&part| part != "." && !part.is_empty()).collect();
    let beside = |skipped: usize| {
        find(&format!("{}{}", &list.path[..list.path.len() - list.name().len()], parts[skipped..].join("/")))
    };
    let only_namesake = || {
        let mut namesakes = given.iter().filter(|file| Some(&file.name()) == parts.last());
        namesakes.next().filter(|_| namesakes.next().is_none()).map(|&file| file.clone())
    };
    let direct =
        (!path.starts_with('/') && !parts.is_empty()).then(|| beside(0)).flatten().or_else(|| find(&path));
    direct.or_else(|| (0..parts.len()).find_map(beside)).or_else(only_namesake)
}

/// One row of files per sample, in the inputs' order. Entries are `path` or `name:=path`.
pub fn read_list(list: &File, inputs: &[Input], given: &[&File], find: Finder) -> Result<Vec<Vec<File>>> {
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
        let words = line.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty());
        let entries: Vec<&str> = if inputs.len() == 1 { vec![line] } else { words.collect() };
        ensure!(
            entries.len() == inputs.len(),
            "{place}: it names {}, but the model's inputs are {}",
            Count(entries.len(), "file"),
            list_names(inputs)
        );
        let mut row = vec![None; inputs.len()];
        for (position, entry) in entries.into_iter().enumerate() {
            let (name, path) = entry.split_once(":=").unwrap_or((&inputs[position].name, entry));
            let index = inputs.iter().position(|input| input.name == name.trim());
            let index = index.ok_or_else(|| {
                invalid!("{place}: \"{name}\" is no input. The model has {}.", list_names(inputs))
            })?;
            let file = locate(list, path, given, find)
                .ok_or_else(|| invalid!("{place}: \"{path}\" is missing. Keep it together with the list."))?;
            let spelled = spellings.entry(file.path.clone()).or_insert_with(|| path.to_string());
            ensure!(
                spelled == path,
                "{place}: \"{path}\" and \"{spelled}\" both lead to {}. Keep the list's folders.",
                file.path
            );
            ensure!(row[index].replace(file).is_none(), "{place}: input \"{name}\" is given twice");
        }
        rows.push(row.into_iter().flatten().collect());
    }
    ensure!(!rows.is_empty(), "{}: it names no files", list.path);
    Ok(rows)
}
