//! Models and data that the caller has in memory.

use crate::error::raised;
use anyhow::Context;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use quantscope_exec::source::{File, Source};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Past this, what a DataLoader gives goes to disk, since it may be more than the machine's memory.
const MAX_HELD_BYTES: u64 = 1 << 30;

struct Borrowed(PyBackedBytes);

impl Source for Borrowed {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0
            .get(offset as usize..)
            .unwrap_or_default()
            .read_exact(buffer)
    }
}

/// A temporary file with no name, which goes when it is closed, however the process ends.
#[derive(Clone)]
struct Spool(Arc<Mutex<std::fs::File>>);

impl Spool {
    fn lock(&self) -> MutexGuard<'_, std::fs::File> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn append(&self, name: &str, bytes: &[u8]) -> anyhow::Result<File> {
        let start = self.lock().seek(SeekFrom::End(0))?;
        self.lock().write_all(bytes)?;
        let size = bytes.len() as u64;
        Ok(File::new(name, start + size, self.clone()).part(start, size)?)
    }
}

impl Source for Spool {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut file = self.lock();
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(buffer)
    }
}

#[pyclass(module = "quantscope._native")]
pub struct Files {
    pub files: Vec<File>,
    /// How many more bytes may stay in memory.
    room: u64,
    spool: Option<Spool>,
}

impl Files {
    fn spooled(&mut self, name: &str, bytes: &[u8]) -> anyhow::Result<File> {
        let spool = match &self.spool {
            Some(spool) => spool,
            None => self
                .spool
                .insert(Spool(Arc::new(Mutex::new(tempfile::tempfile()?)))),
        };
        spool.append(name, bytes)
    }
}

#[pymethods]
impl Files {
    #[new]
    #[pyo3(signature = (room = MAX_HELD_BYTES))]
    fn new(room: u64) -> Files {
        Files {
            files: Vec::new(),
            room,
            spool: None,
        }
    }

    fn add(&mut self, name: &str, bytes: PyBackedBytes) -> PyResult<()> {
        let size = bytes.len() as u64;
        let file = if size <= self.room {
            self.room -= size;
            File::new(name, size, Borrowed(bytes))
        } else {
            let advice = || {
                format!(
                    "{name}: it cannot be kept in a temporary file. Set TMPDIR to a folder with more room"
                )
            };
            self.spooled(name, &bytes)
                .with_context(advice)
                .map_err(raised)?
        };
        self.files.push(file);
        Ok(())
    }

    fn size(&self) -> u64 {
        self.files.iter().map(File::size).sum()
    }

    fn contents(&self) -> PyResult<Vec<(String, Vec<u8>)>> {
        let content = |file: &File| Ok((file.path.clone(), file.read_all().map_err(raised)?));
        self.files.iter().map(content).collect()
    }
}
