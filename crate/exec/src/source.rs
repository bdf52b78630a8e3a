//! Bytes come through [`Source`], so the core does no I/O and never needs a file whole.

use crate::error::Result;
use crate::tensor::allocate;
use std::borrow::Cow;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

pub trait Source: Send + Sync {
    /// Fills `buffer` from `offset`. The range is always inside the size that the [`File`] was given.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
}

impl Source for Vec<u8> {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.get(offset as usize..)
            .unwrap_or_default()
            .read_exact(buffer)
    }
}

/// A user's file, or a part of one.
#[derive(Clone)]
pub struct File {
    /// As the user knows it, with `/` between folders.
    pub path: String,
    source: Arc<dyn Source>,
    range: Range<u64>,
}

/// A path without the folders above it.
pub fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

impl File {
    pub fn new(path: impl Into<String>, size: u64, source: impl Source + 'static) -> File {
        File {
            path: path.into(),
            source: Arc::new(source),
            range: 0..size,
        }
    }

    pub fn from_bytes(path: impl Into<String>, bytes: Vec<u8>) -> File {
        File::new(path, bytes.len() as u64, bytes)
    }

    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn name(&self) -> &str {
        last_part(&self.path)
    }

    /// The folder, without a final `/`.
    pub fn folder(&self) -> &str {
        self.path.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    pub fn stem(&self) -> &str {
        self.name()
            .rsplit_once('.')
            .map_or(self.name(), |(stem, _)| stem)
    }

    pub fn has_extension(&self, extension: &str) -> bool {
        self.name()
            .rsplit_once('.')
            .is_some_and(|(_, found)| found.eq_ignore_ascii_case(extension))
    }

    pub fn part(&self, offset: u64, length: u64) -> Result<File> {
        let size = self.size();
        ensure!(
            offset.checked_add(length).is_some_and(|end| end <= size),
            "it is cut short: {length} bytes are expected at offset {offset}, but it ends at {size}"
        );
        let start = self.range.start + offset;
        Ok(File {
            range: start..start + length,
            ..self.clone()
        })
    }

    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let start = self.part(offset, buffer.len() as u64)?.range.start;
        self.source
            .read_at(start, buffer)
            .map_err(|error| invalid!("it cannot be read: {error}"))
    }

    pub fn read_all(&self) -> Result<Vec<u8>> {
        let size = usize::try_from(self.size()).unwrap_or(usize::MAX);
        let mut bytes = allocate(size)?;
        bytes.resize(size, 0);
        self.read_at(0, &mut bytes)?;
        Ok(bytes)
    }

    /// UTF-8, or UTF-16 with a byte order mark. Every line ends in `\n`.
    pub fn read_text(&self, limit: u64) -> Result<String> {
        if self.size() > limit {
            return Err(error!(
                TooLarge,
                "it is past the limit of {} MiB for such a file",
                limit >> 20
            ));
        }
        let bytes = self.read_all()?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_malformed, "it is not UTF-8 text. Save it as UTF-8.");
        Ok(with_line_feeds(text))
    }

    /// The start of a text file, to tell its kind by.
    pub fn head(&self) -> String {
        let bytes = self
            .part(0, self.size().min(1 << 14))
            .and_then(|head| head.read_all())
            .unwrap_or_default();
        with_line_feeds(encoding_rs::UTF_8.decode(&bytes).0)
    }

    pub fn starts_with(&self, magic: &[u8]) -> bool {
        let mut head = vec![0; magic.len()];
        self.read_at(0, &mut head).is_ok() && head == magic
    }

    /// Buffered, since each read of a browser's file is slow.
    pub fn reader(&self) -> io::BufReader<Cursor> {
        io::BufReader::with_capacity(
            1 << 16,
            Cursor {
                file: self.clone(),
                position: 0,
            },
        )
    }
}

fn with_line_feeds(text: Cow<str>) -> String {
    if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text.into()
    }
}

pub struct Cursor {
    file: File,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self
            .file
            .size()
            .saturating_sub(self.position)
            .min(buffer.len() as u64) as usize;
        if count > 0 {
            self.file
                .source
                .read_at(self.file.range.start + self.position, &mut buffer[..count])?;
        }
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.file.size().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_system_s_lines_end_alike() {
        let file = File::from_bytes("texts.txt", b"one\r\ntwo\rthree\n\r".to_vec());
        assert_eq!(file.read_text(100).unwrap(), "one\ntwo\nthree\n\n");
    }
}
