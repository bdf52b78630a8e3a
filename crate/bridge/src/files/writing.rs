//! Results, which appear whole or not at all, and scratch space, which is always removed.

use super::temporary::Listed;
use super::{Kind, folder_of, opened, peek};
use crate::stop::{self, Hold};
use anyhow::{Context, Result, ensure};
use quantscope_core::api::NpzWriter;
use quantscope_exec::source::File;
use quantscope_exec::tensor::Tensor;
use quantscope_formats::onnx::{Encoded, OnnxModel};
use quantscope_formats::summarize;
use std::collections::HashSet;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempDir};

pub(super) fn unwritable(path: &Path) -> String {
    format!("{}: it cannot be written", path.display())
}

/// A file that appears whole, once kept, or not at all.
pub struct Pending {
    path: PathBuf,
    pub file: NamedTempFile,
    _listed: Listed,
    _hold: Hold,
}

impl Pending {
    pub fn new(path: &Path) -> Result<Pending> {
        ensure!(
            !path.is_dir(),
            "{}: it is a folder. Name a file to write.",
            path.display()
        );
        let hold = Hold::new()?;
        let create = |name: &Path| std::fs::File::create_new(name);
        let file = tempfile::Builder::new()
            .prefix(".quantscope")
            .make_in(folder_of(path), create);
        let file = file.with_context(|| unwritable(path))?;
        // A private file stays private when it is replaced. Some file systems have no permissions to set.
        _ = path
            .metadata()
            .and_then(|old| file.as_file().set_permissions(old.permissions()));
        Ok(Pending {
            path: path.into(),
            _listed: Listed::new(file.path()),
            file,
            _hold: hold,
        })
    }

    fn holding(path: &Path, content: &[u8]) -> Result<Pending> {
        let pending = Pending::new(path)?;
        pending
            .file
            .as_file()
            .write_all(content)
            .with_context(|| unwritable(path))?;
        Ok(pending)
    }

    pub fn keep(self) -> Result<()> {
        self.file
            .persist(&self.path)
            .with_context(|| unwritable(&self.path))?;
        stop::check()
    }
}

/// Devices and pipes, such as `/dev/stdout`, are written to and not replaced.
fn is_stream(path: &Path) -> bool {
    path.starts_with("/dev") && !path.starts_with("/dev/shm")
        || path
            .metadata()
            .is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// Fails before the work is done if a path cannot be written, is given twice, is one of the files being read, or holds
/// something else than its kind of result.
pub fn check_writable<P: AsRef<Path>>(results: impl IntoIterator<Item = (P, Kind)>) -> Result<()> {
    let (inputs, mut targets) = (opened(), HashSet::new());
    for (path, kind) in results {
        let (path, shown) = (path.as_ref(), path.as_ref().display());
        let is_of_kind = || {
            peek(path)
                .ok()
                .is_none_or(|old| old.size() == 0 || kind.includes(&old))
        };
        let is_input = path
            .canonicalize()
            .is_ok_and(|target| inputs.contains(&target));
        // A recipe may be saved over the one that it started from.
        ensure!(
            !is_input || kind == Kind::Recipe && is_of_kind(),
            "{shown}: it is one of the inputs. Write to another file."
        );
        if !is_stream(path) {
            Pending::new(path)?;
            ensure!(
                is_of_kind(),
                "{shown}: it exists and is not {}, so it is left as it is. Write to another file, or remove this one.",
                kind.name()
            );
            let target = folder_of(path)
                .canonicalize()?
                .join(path.file_name().unwrap_or_default());
            ensure!(
                targets.insert(target),
                "{shown}: two results would be written to it. Give each a file of its own."
            );
        }
    }
    Ok(())
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    if is_stream(path) {
        return std::fs::write(path, content).with_context(|| unwritable(path));
    }
    Pending::holding(path, content.as_ref())?.keep()
}

pub fn copy(file: &File, path: &Path) -> Result<()> {
    let mut pending = Pending::new(path)?;
    io::copy(&mut file.reader(), &mut pending.file).with_context(|| unwritable(path))?;
    pending.keep()
}

/// The file beside a model may be replaced only if it holds the weights of the model that is replaced.
fn check_weights_are_ours(model: &Path) -> Result<()> {
    let weights = model.with_added_extension("data");
    let old = peek(model).ok().and_then(|old| summarize(&old)?.ok());
    let is_of_old = old.is_some_and(|old| {
        old.external_files
            .iter()
            .any(|location| *location == weights_name(model))
    });
    ensure!(
        weights
            .canonicalize()
            .ok()
            .is_none_or(|target| is_of_old && !opened().contains(&target)),
        "{}: the weights would replace it, and it belongs to another file. Write the model under another name.",
        weights.display()
    );
    Ok(())
}

/// With its weights beside it, if they are too large to be inside.
pub fn write_model(
    Encoded {
        model, external, ..
    }: &Encoded,
    path: &Path,
) -> Result<()> {
    let Some(external) = external else {
        return write(path, model);
    };
    check_weights_are_ours(path)?;
    // Both are written before either is kept, so that new weights never stand beside an old model.
    let weights = Pending::holding(&path.with_added_extension("data"), external)?;
    let model = Pending::holding(path, model)?;
    weights
        .file
        .persist(&weights.path)
        .with_context(|| unwritable(&weights.path))?;
    model.keep()
}

pub fn write_onnx(onnx: &OnnxModel, path: &Path) -> Result<()> {
    write_model(&onnx.encode(&weights_name(path))?, path)
}

/// What a model calls the file of its weights.
pub fn weights_name(model: &Path) -> String {
    model
        .with_added_extension("data")
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

pub type AddArray<'a> = &'a mut dyn FnMut(&str, &Tensor) -> quantscope_exec::error::Result<()>;

/// An `.npz` of the arrays that `fill` adds.
pub fn write_arrays(path: &Path, fill: impl FnOnce(AddArray) -> Result<()>) -> Result<()> {
    write_marked_arrays(path, (path, ""), fill)
}

/// The same, with a comment at its end. Messages call it by the path that is `shown`.
pub(super) fn write_marked_arrays(
    path: &Path,
    (shown, comment): (&Path, &str),
    fill: impl FnOnce(AddArray) -> Result<()>,
) -> Result<()> {
    let mut pending = Pending::new(path)?;
    let (mut archive, mut written) = (NpzWriter::new(BufWriter::new(&mut pending.file)), Ok(()));
    let filled = fill(&mut |name, tensor| {
        written = archive.add(name, tensor);
        written.clone()
    });
    written.with_context(|| unwritable(shown))?;
    filled?;
    archive
        .finish(comment)
        .with_context(|| unwritable(shown))?
        .flush()
        .with_context(|| unwritable(shown))?;
    pending.keep()
}

pub fn create_folder(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path)
        .with_context(|| format!("{}: it cannot be created", path.display()))
}

/// A folder that is removed when this is dropped.
pub struct Scratch {
    folder: TempDir,
    _listed: Listed,
    _hold: Hold,
}

impl Scratch {
    /// Among the system's temporary files, for this user alone.
    pub fn new() -> Result<Scratch> {
        let scratch = Scratch::inside(&std::env::temp_dir())?;
        #[cfg(unix)]
        std::fs::set_permissions(
            scratch.path(),
            std::os::unix::fs::PermissionsExt::from_mode(0o700),
        )?;
        Ok(scratch)
    }

    pub fn inside(parent: &Path) -> Result<Scratch> {
        let (hold, folder) = (
            Hold::new()?,
            tempfile::Builder::new()
                .prefix(".quantscope")
                .tempdir_in(parent),
        );
        let folder = folder.with_context(|| unwritable(parent))?;
        Ok(Scratch {
            _listed: Listed::new(folder.path()),
            folder,
            _hold: hold,
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// A folder that appears whole, once kept, or not at all.
pub struct PendingFolder {
    path: PathBuf,
    scratch: Scratch,
}

impl PendingFolder {
    pub fn new(path: &Path) -> Result<PendingFolder> {
        let is_empty = path
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_none());
        ensure!(
            is_empty || !path.exists(),
            "{}: it already exists, and is not empty. Name a new folder.",
            path.display()
        );
        let mut above = path.ancestors().map(|folder| {
            if folder.as_os_str().is_empty() {
                Path::new(".")
            } else {
                folder
            }
        });
        let nearest = above.find(|folder| folder.exists()).unwrap_or(path);
        Ok(PendingFolder {
            path: path.into(),
            scratch: Scratch::inside(nearest)?,
        })
    }

    pub fn path(&self) -> &Path {
        self.scratch.path()
    }

    pub fn keep(self) -> Result<()> {
        stop::check()?;
        let moved = || -> io::Result<()> {
            // An empty folder may be a mount, or someone's current one, so it stays.
            if self.path.exists() {
                return self.path().read_dir()?.try_for_each(|entry| {
                    entry.and_then(|entry| {
                        std::fs::rename(entry.path(), self.path.join(entry.file_name()))
                    })
                });
            }
            std::fs::create_dir_all(folder_of(&self.path))?;
            std::fs::rename(self.path(), &self.path)
        };
        moved().with_context(|| unwritable(&self.path))
    }
}
