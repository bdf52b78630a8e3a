//! A compressed array as a source of bytes, so that it is never unpacked whole.

use crate::source::{Cursor, File, Source};
use flate2::bufread::DeflateDecoder;
use std::io::{self, BufReader, Read};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Threads read samples nearly in order, so each comes to have a stream that need only go forwards.
const MAX_STREAMS: usize = 256;

/// A stream takes memory too, and a folder may hold thousands of archives. So none is kept for a
/// small one, or after reading a header.
const MIN_STREAMED: u64 = 1 << 20;

/// With how far it has come.
type Stream = (u64, DeflateDecoder<BufReader<Cursor>>);

pub struct Inflated {
    compressed: File,
    /// Those that are not in use.
    streams: Mutex<Vec<Stream>>,
    size: u64,
}

impl Inflated {
    pub fn open(compressed: File, size: u64) -> File {
        File::new(
            compressed.path.clone(),
            size,
            Inflated {
                compressed,
                streams: Mutex::default(),
                size,
            },
        )
    }

    fn streams(&self) -> MutexGuard<'_, Vec<Stream>> {
        self.streams.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn nearest_before(&self, offset: u64) -> Option<Stream> {
        let mut streams = self.streams();
        let nearest = (0..streams.len())
            .filter(|&index| streams[index].0 <= offset)
            .max_by_key(|&index| streams[index].0)?;
        Some(streams.swap_remove(nearest))
    }
}

impl Source for Inflated {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (position, mut decoder) = self
            .nearest_before(offset)
            .unwrap_or_else(|| (0, DeflateDecoder::new(self.compressed.reader())));
        io::copy(
            &mut decoder.by_ref().take(offset - position),
            &mut io::sink(),
        )?;
        decoder.read_exact(buffer)?;
        let (end, mut streams) = (offset + buffer.len() as u64, self.streams());
        if offset > 0 && end < self.size && self.size > MIN_STREAMED && streams.len() < MAX_STREAMS
        {
            streams.push((end, decoder));
        }
        Ok(())
    }
}
