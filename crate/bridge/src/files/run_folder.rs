//! The folder of `run --out`. It holds one whole run, beside any files of the user's.

use super::writing::{AddArray, Scratch, create_folder, unwritable, write_marked_arrays};
use super::{opened, peek};
use crate::stop;
use anyhow::{Context, Result, ensure};
use quantscope_core::api::Manifest;
use std::path::{Path, PathBuf};

/// Each archive ends in it, and loses it if another program saves that file again.
const MARK: &str = "written by quantscope run";

pub struct RunFolder {
    path: PathBuf,
    scratch: Scratch,
}

fn name_of(sample: usize) -> String {
    format!("{sample}.npz")
}

fn is_ours(path: &Path) -> bool {
    let end = |file: quantscope_exec::source::File| {
        file.part(
            file.size().checked_sub(MARK.len() as u64)?,
            MARK.len() as u64,
        )
        .ok()
    };
    peek(path)
        .ok()
        .and_then(end)
        .is_some_and(|end| end.starts_with(MARK.as_bytes()))
}

/// Fails if the folder has results that are not ours to replace.
fn earlier_results(folder: &Path) -> Result<Vec<PathBuf>> {
    let (mut results, inputs) = (Vec::new(), opened());
    for entry in folder.read_dir().into_iter().flatten() {
        let path = entry.with_context(|| unwritable(folder))?.path();
        let (name, shown) = (
            path.file_name().unwrap_or_default().to_string_lossy(),
            path.display(),
        );
        if name
            .strip_suffix(".npz")
            .is_some_and(|stem| stem.parse::<u64>().is_ok())
            || name == Manifest::NAME
        {
            let is_input = path
                .canonicalize()
                .is_ok_and(|canonical| inputs.contains(&canonical));
            ensure!(
                !is_input,
                "{shown}: it is one of the inputs. Write to another folder."
            );
            ensure!(
                is_ours(&path),
                "{shown}: `quantscope run` did not write it, so it is left as it is. Write to another folder, or remove it."
            );
            results.push(path);
        }
    }
    Ok(results)
}

impl RunFolder {
    pub fn open(path: &Path) -> Result<RunFolder> {
        earlier_results(path)?;
        create_folder(path)?;
        Ok(RunFolder {
            path: path.into(),
            scratch: Scratch::inside(path)?,
        })
    }

    pub fn write(&self, sample: usize, fill: impl FnOnce(AddArray) -> Result<()>) -> Result<()> {
        let name = name_of(sample);
        write_marked_arrays(
            &self.scratch.path().join(&name),
            (&self.path.join(&name), MARK),
            fill,
        )
    }

    /// Only now is an earlier run removed.
    pub fn keep(self, samples: usize) -> Result<()> {
        stop::check()?;
        let moved =
            |name: String| std::fs::rename(self.scratch.path().join(&name), self.path.join(&name));
        let removed = earlier_results(&self.path)?
            .iter()
            .try_for_each(std::fs::remove_file);
        removed
            .and_then(|()| (0..samples).map(name_of).try_for_each(moved))
            .with_context(|| unwritable(&self.path))
    }
}
