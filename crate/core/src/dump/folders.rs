//! Dumps that are a file or an array for each tensor: from qnn-net-run, AIMET, ExecuTorch's runner or a script.

use super::{Dump, Entry, Inference, Key};
use crate::data::{Npz, is_array, is_hdf5, open_npy};
use crate::error::Result;
use crate::formats::archive::Archive;
use crate::report::Unused;
use crate::source::File;
use indexmap::IndexMap;

/// Like `Result_3` or `layer_outputs_0`.
pub fn is_inference_folder(name: &str) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    stem.len() < name.len()
        && matches!(
            &*stem.trim_end_matches(['_', '-']).to_lowercase(),
            "" | "result" | "layer_outputs" | "run" | "sample" | "inference"
        )
}

/// Like `output_3_0`, as the inference and the index.
pub fn numbered<'a>(prefix: &str, stem: &'a str) -> Option<(&'a str, usize)> {
    let (inference, index) = stem.strip_prefix(prefix)?.split_once('_')?;
    Some((
        inference,
        index
            .parse()
            .ok()
            .filter(|_| inference.parse::<u64>().is_ok())?,
    ))
}

/// With the members of zip files in their place, in natural order.
pub fn unpacked(files: &[File]) -> Result<Vec<File>> {
    let mut found = Vec::new();
    for file in files {
        if file.has_extension("zip") {
            let archive = Archive::open(file).map_err(|error| error.within(&file.path))?;
            let is_visible = |name: &&str| {
                !name.ends_with('/')
                    && !name
                        .split('/')
                        .any(|part| part.starts_with('.') || part == "__MACOSX")
            };
            for name in archive.names().filter(is_visible) {
                found.push(
                    archive
                        .member(name)
                        .map_err(|error| error.within(format_args!("{}/{name}", file.path)))?,
                );
            }
        } else {
            found.push(file.clone());
        }
    }
    tiny_sort::stable::sort_by(&mut found, |a, b| natord::compare(&a.path, &b.path));
    Ok(found)
}

pub fn read(files: &[File]) -> Result<Dump> {
    let is_tensor = |file: &&File| {
        is_array(file)
            && !is_hdf5(file)
            && !["pb", "pt", "pth", "safetensors"]
                .iter()
                .any(|extension| file.has_extension(extension))
    };
    let (arrays, others): (Vec<&File>, Vec<&File>) = files.iter().partition(is_tensor);
    let mut unused = Vec::from_iter(
        others
            .iter()
            .map(|file| Unused::new(&file.path, "it is no .raw, .npy or .npz tensor of the dump")),
    );
    let first = arrays.first().ok_or_else(|| {
        invalid!(
            "{}: it holds no .raw, .npy or .npz tensors, and no ETDump",
            files.first().map_or("", |file| file.folder())
        )
    })?;
    // The folders that all files are in say nothing.
    let shared = arrays
        .iter()
        .map(|file| {
            file.folder()
                .split('/')
                .zip(first.folder().split('/'))
                .take_while(|(a, b)| a == b)
                .count()
        })
        .min()
        .unwrap_or(0);
    // Unless one is the only inference's: names with slashes make folders inside it.
    let shared = first
        .folder()
        .split('/')
        .take(shared)
        .position(|folder| folder.starts_with("Result_"))
        .unwrap_or(shared);
    let (mut inferences, mut input_files) = (IndexMap::<String, Inference>::new(), Vec::new());
    for &file in &arrays {
        let mut parts: Vec<&str> = file.folder().split('/').chain([file.stem()]).collect();
        let folders = parts.len() - 1;
        if parts[shared..folders].first() == Some(&"inputs") {
            input_files.push(file.clone());
        } else if Archive::is_one(file) && !file.has_extension("raw") {
            let archive = Npz::open(file)?;
            let entries = archive.keys.iter().map(|key| {
                Ok((
                    Key::Named(key.clone()),
                    Entry::of_array(key, archive.array(key)?),
                ))
            });
            inferences.insert(
                file.path.clone(),
                Inference {
                    tensors: entries.collect::<Result<_>>()?,
                    inputs: None,
                },
            );
        } else {
            let depth = parts[shared..folders]
                .iter()
                .position(|folder| is_inference_folder(folder))
                .map_or(shared, |index| shared + index + 1);
            let name = parts.split_off(depth).join("/");
            let entry = if file.has_extension("npy") {
                Entry::of_array(&name, open_npy(file.path.clone(), file.clone())?)
            } else {
                Entry::raw(&name, file.clone())
            };
            let (inference, key) = match numbered("output_", file.stem()) {
                Some((inference, index)) => (format!("output {inference}"), Key::Output(index)),
                None => (parts.join("/"), Key::Named(name)),
            };
            inferences
                .entry(inference)
                .or_default()
                .tensors
                .push((key, entry));
        }
    }
    // Loose files beside the inferences' folders are not results.
    if inferences
        .keys()
        .any(|key| key.split('/').skip(shared).any(is_inference_folder))
    {
        let loose = inferences.extract_if(.., |key, _| {
            !key.split('/').skip(shared).any(is_inference_folder)
        });
        let loose = loose.flat_map(|(_, inference)| inference.tensors);
        unused.extend(
            loose.map(|(_, entry)| {
                Unused::new(&entry.label, "it is in none of the dump's inferences")
            }),
        );
    }
    let path = if arrays.len() == 1 {
        first.path.clone()
    } else {
        first
            .folder()
            .split('/')
            .take(shared)
            .collect::<Vec<_>>()
            .join("/")
    };
    let (path, inferences) = (
        if path.is_empty() {
            "the dump".into()
        } else {
            path
        },
        inferences.into_values().collect(),
    );
    Ok(Dump {
        path,
        inferences,
        input_files,
        unused,
        ..Dump::default()
    })
}
