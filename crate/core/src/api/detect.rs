//! Works out, from their content, what each of a heap of dropped files is.

use crate::data::{DataFile, Purpose, is_hdf5};
use crate::device::is_pte;
use crate::dump::{self, Manifest};
use crate::formats::{Format, Summary, format_of, summarize};
use crate::report::Tool;
use crate::report::visq::Visq;
use crate::source::File;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
#[serde(rename_all = "snake_case")]
pub enum FileRole {
    Float,
    Quantized,
    Data,
    Labels,
    /// The names of classes.
    Classes,
    Tokenizer,
    /// A part of a device's dump.
    Dump,
    /// What a device runs in place of the quantized model.
    Program,
    /// AIMET's quantizers for the float model.
    Encodings,
    Recipe,
    /// A result of visq.
    Visq,
    /// One of our own, saved as JSON.
    Report,
    /// A model's external data.
    Weights,
    Unused,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
pub struct Identified {
    pub role: FileRole,
    pub description: String,
    /// For a model.
    pub format: Option<Format>,
    pub tools: Vec<Tool>,
    /// Why a file that is meant as a model cannot be read as one.
    pub problem: Option<String>,
    /// What a model's weights take in memory.
    pub weight_bytes: f64,
    /// For data that needs a decoder or settings.
    pub medium: Option<Medium>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
#[serde(rename_all = "snake_case")]
pub enum Medium {
    Image,
    Table,
    Hdf5,
}

/// Its keys may have been sorted.
pub fn is_report(file: &File) -> bool {
    let (head, keys) = (
        file.head(),
        [
            "float_model",
            "unmatched_quantized",
            "quantized_tensor",
            "worst_sqnr_db",
            "half_from_layers",
        ],
    );
    head.trim_start().starts_with('{')
        && keys.iter().any(|key| head.contains(&format!("\"{key}\":")))
}

/// The role of a file that is no part of a model, and its description.
fn role_of(file: &File, guess: Option<Purpose>, is_of_a_run: bool) -> (FileRole, &'static str) {
    match guess {
        _ if is_report(file) => (FileRole::Report, "saved report"),
        _ if file.has_extension("json") && file.head().contains("\"quantscope_recipe\"") => {
            (FileRole::Recipe, "recipe")
        }
        _ if file.has_extension("encodings") => (FileRole::Encodings, "AIMET encodings"),
        _ if Visq::looks_like(file) => (FileRole::Visq, "result of visq"),
        _ if is_pte(file) => (FileRole::Program, "ExecuTorch program"),
        _ if dump::is_part(file, is_of_a_run) && !file.name().starts_with('.') => {
            (FileRole::Dump, "part of a dump")
        }
        Some(Purpose::Arrays) => (FileRole::Data, "input data"),
        Some(Purpose::Image) => (FileRole::Data, "image"),
        Some(Purpose::Table) => (FileRole::Data, "table"),
        Some(Purpose::Labels) => (FileRole::Labels, "labels"),
        Some(Purpose::Classes) => (FileRole::Classes, "names of classes"),
        Some(Purpose::Tokenizer) => (FileRole::Tokenizer, "tokenizer"),
        Some(Purpose::Other) | None => (FileRole::Unused, "not a model or input data"),
    }
}

/// A file as data, in the role that the user has confirmed.
pub fn as_data(file: &File, role: FileRole) -> Option<DataFile> {
    let purpose = match role {
        FileRole::Data => Purpose::of_input(file),
        FileRole::Labels => Purpose::Labels,
        FileRole::Classes => Purpose::Classes,
        FileRole::Tokenizer => Purpose::Tokenizer,
        FileRole::Unused if !file.name().starts_with('.') => Purpose::Other,
        _ => return None,
    };
    Some(DataFile {
        file: file.clone(),
        input: None,
        purpose,
        stated: purpose != Purpose::Other && role != role_of(file, Purpose::guess(file), false).0,
    })
}

/// The external-data file of a model among dropped files. Files picked one by one have lost their folders.
pub fn find_neighbour<'a>(model: &File, location: &str, files: &'a [File]) -> Option<&'a File> {
    let beside = |path: &str| {
        files.iter().find(|file| {
            file.path
                == format!(
                    "{}{path}",
                    &model.path[..model.path.len() - model.name().len()]
                )
        })
    };
    beside(location).or_else(|| beside(location.rsplit('/').next()?))
}

pub fn identify(files: &[File]) -> Vec<Identified> {
    let summaries: Vec<_> = files.iter().map(summarize).collect();
    let mut models: Vec<(usize, &Summary)> = summaries
        .iter()
        .enumerate()
        .filter_map(|(index, summary)| Some((index, summary.as_ref()?.as_ref().ok()?)))
        .collect();
    // Of two float models, the original usually has the shorter name.
    tiny_sort::stable::sort_by_key(&mut models, |&(index, summary)| {
        // A model with some integer weights may be the float one of a pair.
        let is_lite = format_of(&files[index]) == Some(Format::Lite);
        (
            summary
                .reduced_precision
                .min(if is_lite { usize::MAX } else { 1 }),
            summary.kind == crate::formats::ModelKind::EtRecord,
            files[index].name().len(),
            &files[index].path,
        )
    });
    // A dump can be read only with its record.
    let has_record = models
        .iter()
        .any(|(_, summary)| summary.kind == crate::formats::ModelKind::EtRecord);
    let float = models
        .first()
        .filter(|(_, summary)| {
            summary.reduced_precision == 0 && summary.kind != crate::formats::ModelKind::EtRecord
                || models.len() > 1 && !has_record
        })
        .map(|&(index, _)| index);
    let others = || models.iter().filter(|&&(index, _)| Some(index) != float);
    let quantized = others()
        .find(|(_, summary)| summary.kind == crate::formats::ModelKind::EtRecord)
        .or(others().find(|(_, summary)| summary.reduced_precision > 0))
        .or(others().next())
        .map(|&(index, _)| index);
    let external = models.iter().flat_map(|&(index, summary)| {
        summary.external_files.iter().filter_map(move |location| {
            find_neighbour(&files[index], location.trim_start_matches("./"), files)
        })
    });
    let external: Vec<&str> = external.map(|file| &*file.path).collect();

    let is_of_a_run = files.iter().any(|file| file.name() == Manifest::NAME);

    let identify = |(index, file): (usize, &File)| {
        let plain = |role: FileRole, description: &str| Identified {
            role,
            description: description.into(),
            format: None,
            tools: Vec::new(),
            problem: None,
            weight_bytes: 0.0,
            medium: None,
        };
        match &summaries[index] {
            Some(Ok(summary)) => {
                let role = [(float, FileRole::Float), (quantized, FileRole::Quantized)]
                    .into_iter()
                    .find(|(chosen, _)| *chosen == Some(index));
                let precision = if summary.reduced_precision > 0 {
                    "quantized"
                } else {
                    "float"
                };
                let description = format!(
                    "{precision} {}, {} nodes",
                    summary.kind.label(),
                    summary.nodes
                );
                Identified {
                    format: format_of(file),
                    tools: tools_for(file),
                    weight_bytes: summary.weight_bytes as f64,
                    ..plain(
                        role.map_or(FileRole::Unused, |(_, role)| role),
                        &description,
                    )
                }
            }
            Some(Err(error)) => Identified {
                problem: Some(error.to_string()),
                ..plain(FileRole::Unused, "unreadable model")
            },
            None if external.contains(&&*file.path) => plain(FileRole::Weights, "external weights"),
            None => {
                let guess = Purpose::guess(file);
                let (role, description) = role_of(file, guess, is_of_a_run);
                let medium = match guess {
                    Some(Purpose::Image) => Some(Medium::Image),
                    Some(Purpose::Table) => Some(Medium::Table),
                    _ => is_hdf5(file).then_some(Medium::Hdf5),
                };
                Identified {
                    medium,
                    ..plain(role, description)
                }
            }
        }
    };
    files.iter().enumerate().map(identify).collect()
}

/// Those that can take a repair of this float model, the usual one first.
pub fn tools_for(float: &File) -> Vec<Tool> {
    match format_of(float).unwrap_or(Format::Onnx) {
        Format::Onnx => vec![
            Tool::Quantscope,
            Tool::Onnxruntime,
            Tool::Aimet,
            Tool::Tflite,
        ],
        Format::Lite if float.head().contains("CIR0") => vec![Tool::One],
        Format::Lite => vec![Tool::Tflite, Tool::One],
        Format::Torch => vec![Tool::Executorch],
    }
}
