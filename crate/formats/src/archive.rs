//! Zip files. Their members are read in place, and never unpacked whole.

use crate::error::{Error, Result};
use crate::inflate::Inflated;
use crate::limits::MAX_UNPACKED_BYTES;
use crate::source::File;
use indexmap::IndexMap;
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use zip::{CompressionMethod, ZipArchive};

struct Member {
    start: u64,
    stored_size: u64,
    size: u64,
    method: CompressionMethod,
    checksum: u32,
    /// Many tensors may be views of one member.
    is_checked: AtomicBool,
}

pub struct Archive {
    file: File,
    members: IndexMap<String, Member>,
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    invalid!(
        "it is cut short or damaged ({})",
        cause.to_string().lines().next().unwrap_or_default()
    )
}

fn check(file: &File, checksum: u32) -> Result<()> {
    // In large pieces, since a compressed file starts afresh at a small one.
    let mut reader = flate2::CrcReader::new(file.reader().into_inner());
    let mut piece = vec![0; file.size().clamp(1, 1 << 20) as usize];
    while reader
        .read(&mut piece)
        .map_err(|error: io::Error| damaged(error))?
        > 0
    {}
    // PyTorch may leave the checksum out.
    if checksum != 0 && reader.crc().sum() != checksum {
        return Err(damaged("its checksum is wrong"));
    }
    Ok(())
}

impl Archive {
    pub fn is_one(file: &File) -> bool {
        file.starts_with(b"PK\x03\x04")
    }

    pub fn open(file: &File) -> Result<Archive> {
        let mut zip = ZipArchive::new(file.reader()).map_err(damaged)?;
        let mut members = IndexMap::new();
        for index in 0..zip.len() {
            let entry = zip.by_index_raw(index).map_err(damaged)?;
            let (start, stored_size) = (
                entry.data_start().unwrap_or(u64::MAX),
                entry.compressed_size(),
            );
            let member = Member {
                start,
                stored_size,
                size: entry.size(),
                method: entry.compression(),
                checksum: entry.crc32(),
                is_checked: AtomicBool::new(false),
            };
            members.insert(entry.name().map_err(damaged)?.to_string(), member);
        }
        Ok(Archive {
            file: file.clone(),
            members,
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.members.keys().map(String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.members.contains_key(name)
    }

    /// Its path is the archive's and then its own. It is read through once, to check it.
    pub fn member(&self, name: &str) -> Result<File> {
        let &Member {
            start,
            stored_size,
            size,
            method,
            checksum,
            ref is_checked,
        } = self
            .members
            .get(name)
            .ok_or_else(|| invalid!("it has no entry {name}"))?;
        let stored = self.file.part(start, stored_size)?;
        let mut file = match method {
            CompressionMethod::Stored => stored,
            _ if size > MAX_UNPACKED_BYTES => {
                return Err(error!(
                    TooLarge,
                    "it unpacks to {size} bytes, past the limit of 2 GiB. Save it without compression."
                ));
            }
            CompressionMethod::Deflated => Inflated::open(stored, size),
            _ => {
                return Err(unsupported!(
                    "its compression is not supported. Save it with Deflate, or with none."
                ));
            }
        };
        if !is_checked.load(Relaxed) {
            check(&file, checksum)?;
            is_checked.store(true, Relaxed);
        }
        file.path = format!("{}/{name}", self.file.path);
        Ok(file)
    }
}
