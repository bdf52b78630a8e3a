//! The disk, as the core sees it.

mod kind;
mod run_folder;
mod temporary;
mod writing;

pub use kind::Kind;
pub use run_folder::RunFolder;
pub use temporary::remove_temporaries;
pub use writing::*;

use anyhow::{Context, Result, ensure};
use quantscope_exec::error::{Error, ErrorKind};
use quantscope_exec::source::{File, Source};
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Opened for each read, since a dataset may have more files than a process may hold open.
struct OnDisk(PathBuf);

impl Source for OnDisk {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut file = std::fs::File::open(&self.0)?;
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(buffer)
    }
}

thread_local! {
    /// Every file that has been opened for reading, which no result may then replace. Each of a library's calls has a thread.
    static OPENED: RefCell<Vec<PathBuf>> = RefCell::default();
    /// What a library's caller has in memory, by the paths that stand for it.
    static HELD: RefCell<HashMap<PathBuf, File>> = RefCell::default();
}

static FIRST_OPENED: OnceLock<PathBuf> = OnceLock::new();

pub fn protect(path: &Path) {
    FIRST_OPENED.get_or_init(|| path.into());
    OPENED.with_borrow_mut(|opened| opened.push(path.into()));
}

/// Those that exist, by their canonical paths.
pub fn opened() -> HashSet<PathBuf> {
    OPENED.with_borrow(|opened| {
        opened
            .iter()
            .filter_map(|input| input.canonicalize().ok())
            .collect()
    })
}

/// It neither waits nor allocates.
pub fn first_opened() -> Option<&'static PathBuf> {
    FIRST_OPENED.get()
}

/// Does some work apart from all other work of this thread, with `held` as if they were on disk.
pub fn holding<T>(held: &[File], work: impl FnOnce() -> T) -> T {
    let held = held
        .iter()
        .map(|file| (PathBuf::from(&file.path), file.clone()));
    let earlier = (OPENED.take(), HELD.replace(held.collect()));
    let result = work();
    OPENED.set(earlier.0);
    HELD.set(earlier.1);
    result
}

pub fn open(path: &Path) -> Result<File> {
    protect(path);
    peek(path)
}

/// Opens a file that may turn out not to be an input.
pub fn peek(path: &Path) -> Result<File> {
    if let Some(file) = HELD.with_borrow(|held| held.get(path).cloned()) {
        return Ok(file);
    }
    let metadata = path
        .metadata()
        .with_context(|| format!("{}: it cannot be opened", path.display()))?;
    ensure!(metadata.is_file(), "{}: it is not a file", path.display());
    Ok(File::new(
        path.to_string_lossy()
            .replace(std::path::MAIN_SEPARATOR, "/"),
        metadata.len(),
        OnDisk(path.into()),
    ))
}

/// The files in a folder and below it, without hidden ones.
pub fn inside(folder: &Path) -> Result<Vec<PathBuf>> {
    let visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.')
    };
    let entries = walkdir::WalkDir::new(folder)
        .follow_links(true)
        .into_iter()
        .filter_entry(visible)
        .collect::<Result<Vec<_>, _>>()?;
    Ok(entries
        .into_iter()
        .filter(|entry| entry.file_type().is_file())
        .map(walkdir::DirEntry::into_path)
        .collect())
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// A link may not lead out of the model's folder. If the model is itself a link, as in a Hugging
/// Face cache, the folder that it leads to counts as well.
fn open_neighbour(model: &Path, target: &Path, path: &Path) -> Result<File> {
    let inside = target.starts_with(folder_of(model).canonicalize()?)
        || target.starts_with(folder_of(&model.canonicalize()?));
    ensure!(inside, "it links to a file outside the model's folder");
    open(path)
}

pub fn missing(cause: &dyn std::fmt::Display) -> Error {
    Error {
        kind: ErrorKind::MissingFile,
        message: format!("{cause:#}"),
    }
}

pub fn neighbours_of(model: PathBuf) -> impl Fn(&str) -> Result<File, Error> {
    move |location| {
        let path = folder_of(&model).join(location);
        let target = path.canonicalize().map_err(|_| missing(&"it is missing"))?;
        open_neighbour(&model, &target, &path).map_err(|error| Error {
            kind: ErrorKind::Invalid,
            message: format!("{error:#}"),
        })
    }
}
