//! Finds the dumps among dropped files, by their form or by the tensors that they name.

use super::folders::{is_inference_folder, numbered, unpacked};
use super::locate::{mangle, readings};
use super::manifest::{Manifest, recorded_input};
use super::{is_buffer, is_etdump};
use crate::data::{Npz, Purpose};
use crate::error::Result;
use crate::formats::{Summary, is_named_as_model};
use crate::source::File;
use serde::Serialize;
use std::collections::{HashMap, HashSet};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
pub struct DumpPart {
    /// The path that all parts of one dump share. It is empty for files that came in no folder.
    pub dump: String,
    pub kind: PartKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
#[serde(rename_all = "snake_case")]
pub enum PartKind {
    /// An ETDump, which describes the tensors in its buffer.
    Events,
    Buffer,
    Other,
}

/// Those of the models that are at hand, mangled.
#[derive(Default)]
pub struct TensorNames {
    inputs: HashSet<String>,
    results: HashSet<String>,
}

impl TensorNames {
    pub fn add(&mut self, model: &Summary) {
        self.inputs
            .extend(model.inputs.iter().map(|name| mangle(name)));
        self.results
            .extend(model.results.iter().map(|name| mangle(name)));
    }

    fn is_input(&self, name: &str) -> bool {
        self.inputs.contains(&mangle(name))
    }

    fn is_result(&self, name: &str) -> bool {
        !self.is_input(name) && readings(name).any(|reading| self.results.contains(&reading))
    }
}

fn folders_of(file: &File) -> Vec<&str> {
    file.folder()
        .split('/')
        .filter(|folder| !folder.is_empty())
        .collect()
}

fn is_tensor(file: &File) -> bool {
    file.has_extension("raw") || file.has_extension("npy")
}

/// The folder above the inferences' own, or else the first so many `folders`.
fn root(file: &File, folders: usize) -> String {
    let all = folders_of(file);
    let inference = all[..folders]
        .iter()
        .rposition(|folder| is_inference_folder(folder));
    all[..inference.unwrap_or(folders)].join("/")
}

/// If some tool is known to write it so.
fn by_form(file: &File, runs: &[&str]) -> Option<String> {
    let folders = folders_of(file);
    let folder =
        |is_wanted: &dyn Fn(&str) -> bool| folders.iter().position(|folder| is_wanted(folder));
    let run = runs
        .iter()
        .find(|run| run.is_empty() || file.path.starts_with(&format!("{run}/")));
    let known = match () {
        _ if file.has_extension("zip") => return Some(file.path.clone()),
        _ if is_etdump(file) || is_buffer(file) || file.name() == Manifest::NAME => {
            root(file, folders.len())
        }
        _ if run.is_some() && recorded_input(file).is_some() => String::new(),
        _ if file.has_extension("npz") && file.stem().starts_with("Result_") => folders.join("/"),
        _ if !is_tensor(file) => return None,
        _ if let Some(at) = folder(&|name| name.starts_with("Result_")) => folders[..at].join("/"),
        _ if let Some(at) = folder(&|name| name.starts_with("layer_outputs")) => root(file, at + 1),
        _ => numbered("output_", file.stem()).map(|_| folders.join("/"))?,
    };
    Some(run.map_or(known, |run| run.to_string()))
}

/// `numpy.savez` of tensors by their names. Numbered files are the inferences of one dump.
fn by_keys(file: &File, names: &TensorNames) -> Option<String> {
    let keys = Npz::open(file)
        .ok()
        .filter(|_| file.has_extension("npz"))?
        .keys;
    let results = keys.iter().filter(|key| names.is_result(key)).count();
    let is_called_so =
        file.stem().starts_with("dump") && !keys.iter().any(|key| names.is_input(key));
    let series = file.stem().trim_end_matches(|c: char| c.is_ascii_digit());
    (2 * results > keys.len() || is_called_so).then(|| match file.folder() {
        _ if series == file.stem() => file.path.clone(),
        "" => series.into(),
        folder => format!("{folder}/{series}").trim_end_matches('/').into(),
    })
}

/// The dump that a file would be in, if it is named after a result. Slashes in that name may have made folders.
fn by_name(file: &File, names: &TensorNames) -> Option<String> {
    let parts = [folders_of(file), vec![file.stem()]].concat();
    let start = (0..parts.len()).find(|&start| names.is_result(&parts[start..].join("/")))?;
    Some(root(file, start))
}

/// Files of one tensor each. A sample may be named like a result by chance, but hardly most of a folder.
fn among_tensors(files: &[(usize, &File)], names: &TensorNames) -> Vec<(usize, String)> {
    let mut by_root = HashMap::<String, Vec<(usize, &File, bool)>>::new();
    for &(index, file) in files {
        let named = by_name(file, names);
        let is_named = named.is_some();
        let root = named.unwrap_or_else(|| root(file, folders_of(file).len()));
        by_root
            .entry(root)
            .or_default()
            .push((index, file, is_named));
    }
    let mut found = Vec::new();
    for (root, members) in by_root {
        let named = Vec::from_iter(
            members
                .iter()
                .filter(|member| member.2)
                .map(|member| member.1.stem()),
        );
        let worded = named
            .iter()
            .filter(|stem| stem.contains(char::is_alphabetic));
        let has_most = 2 * named.len() > members.len();
        let has_several = HashSet::<&&str>::from_iter(worded).len() > 1;
        for (index, file, is_named) in members {
            let is_in_run = folders_of(file)
                .iter()
                .any(|folder| folder.starts_with("run") && is_inference_folder(folder));
            let is_beside = has_most && !file.folder().is_empty() && !names.is_input(file.stem());
            let is_part = is_named && (has_most || has_several)
                || is_beside
                || is_in_run && (has_most || names.results.is_empty());
            found.extend(is_part.then(|| (index, root.clone())));
        }
    }
    found
}

/// For each file, the dump that it is a part of. Models and their weights are given as `None`.
pub fn find_parts(files: &[Option<&File>], names: &TensorNames) -> Vec<Option<DumpPart>> {
    let visible = || {
        let all = files
            .iter()
            .enumerate()
            .filter_map(|(index, file)| Some((index, (*file)?)));
        all.filter(|(_, file)| !file.name().starts_with('.'))
    };
    let manifests = visible().filter(|(_, file)| file.name() == Manifest::NAME);
    let runs = Vec::from_iter(manifests.map(|(_, file)| file.folder()));
    let (mut dumps, mut tensors) = (vec![None; files.len()], Vec::new());
    for (index, file) in visible() {
        dumps[index] = by_form(file, &runs).or_else(|| by_keys(file, names));
        if dumps[index].is_none()
            && is_tensor(file)
            && Purpose::guess(file) != Some(Purpose::Labels)
        {
            tensors.push((index, file));
        }
    }
    for (index, dump) in among_tensors(&tensors, names) {
        dumps[index] = Some(dump);
    }
    let part = |(file, dump): (&Option<&File>, Option<String>)| {
        let (file, dump) = file.zip(dump)?;
        let kind = match () {
            _ if is_etdump(file) => PartKind::Events,
            _ if is_buffer(file) => PartKind::Buffer,
            _ => PartKind::Other,
        };
        Some(DumpPart { dump, kind })
    };
    files.iter().zip(dumps).map(part).collect()
}

/// The files in a zip, unless that holds just a dump and can be read as it is.
pub fn members_of(file: &File) -> Result<Option<Vec<File>>> {
    if !file.has_extension("zip") {
        return Ok(None);
    }
    let members = unpacked(std::slice::from_ref(file))?;
    let has_results = members
        .iter()
        .any(|member| is_tensor(member) || member.has_extension("npz") || is_etdump(member));
    Ok((!has_results || members.iter().any(is_named_as_model)).then_some(members))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::NpzWriter;
    use crate::tensor::{DType, Tensor};

    fn names() -> TensorNames {
        let results = ["conv_0", "block/conv_2", "y", "7"];
        TensorNames {
            inputs: ["x".into()].into(),
            results: results.map(mangle).into(),
        }
    }

    /// The dump that each file is in, or `-`.
    fn dumps(files: &[File], names: &TensorNames) -> String {
        let parts = find_parts(&Vec::from_iter(files.iter().map(Some)), names);
        Vec::from_iter(
            parts
                .into_iter()
                .map(|part| part.map_or("-".into(), |part| format!("[{}]", part.dump))),
        )
        .join(" ")
    }

    #[test]
    fn files_are_sorted_into_their_dumps() {
        let cases = [
            (
                "a/Result_0/q.raw a/Result_1/q.raw b/Result_0/q.raw in/0.raw",
                "[a] [a] [b] -",
            ),
            (
                "run_0/conv_0.raw run_0/x.raw run_1/conv_0.raw run_1/y.raw",
                "[] [] [] []",
            ),
            (
                "out/conv_0.raw out/block/conv_2.raw out/other.raw out/x.raw",
                "[out] [out] - -",
            ),
            (
                "out/conv_0.raw out/block/conv_2.raw out/other.raw",
                "[out] [out] [out]",
            ),
            (
                "d/run_0/etdump.etdp d/run_1/debug_output.bin d.zip",
                "[d] [d] [d.zip]",
            ),
            (
                "layer_outputs/inputs/input_0.raw layer_outputs/outputs/layer_outputs_0/q.raw",
                "[layer_outputs] [layer_outputs]",
            ),
            (
                "r/quantscope_device.json r/inputs/input_0_0.npy r/run_0/etdump.etdp",
                "[r] [r] [r]",
            ),
            ("output_0_1.raw r/inputs/input_0_0.npy", "[] -"),
            ("x.npy y.npy", "- -"),
            ("in/6.npy in/7.npy in/8.npy", "- - -"),
            ("run_0/x.raw run_1/x.raw", "- -"),
        ];
        for (paths, expected) in cases {
            let files = Vec::from_iter(
                paths
                    .split(' ')
                    .map(|path| File::from_bytes(path, Vec::new())),
            );
            assert_eq!(dumps(&files, &names()), expected, "{paths}");
        }
    }

    #[test]
    fn an_npz_is_a_dump_if_most_of_its_keys_are_results() -> Result<()> {
        let npz = |path: &str, keys: &[&str]| {
            let mut bytes = std::io::Cursor::new(Vec::new());
            let mut writer = NpzWriter::new(&mut bytes);
            keys.iter()
                .try_for_each(|key| writer.add(key, &Tensor::new(DType::F32, &[1], vec![0f32])?))?;
            writer.finish("")?;
            Ok(File::from_bytes(path, bytes.into_inner()))
        };
        let files = [
            npz("data.npz", &["x", "y"]),
            npz("phone.npz", &["x", "conv_0", "y"]),
            npz("out/0.npz", &["y"]),
            npz("out/1.npz", &["y"]),
            npz("dump.npz", &["q"]),
        ];
        let files = files.into_iter().collect::<Result<Vec<_>>>()?;
        assert_eq!(
            dumps(&files, &names()),
            "- [phone.npz] [out] [out] [dump.npz]"
        );
        Ok(())
    }
}
