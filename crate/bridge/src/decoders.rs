//! The decoders, linked into the command.

use quantscope_core::api::{Decoders, Encode, ReadArray};
use quantscope_decoders::{Hdf5, Tokenizer};
use quantscope_exec::source::File;

pub struct Linked;

impl Decoders for Linked {
    fn image_size(&self, bytes: &[u8]) -> Result<Vec<u32>, String> {
        quantscope_decoders::image_size(bytes)
    }

    fn image_pixels(
        &self,
        bytes: &[u8],
        height: u32,
        width: u32,
        interpolation: &str,
    ) -> Result<Vec<u8>, String> {
        quantscope_decoders::image_pixels(bytes, height, width, interpolation)
    }

    fn hdf5(&self, file: &File) -> Result<(String, ReadArray), String> {
        let own = file.clone();
        let read_at = move |offset, length: usize| {
            own.part(offset, length as u64)
                .and_then(|part| part.read_all())
                .map_err(|error| error.message)
        };
        let opened = Hdf5::open(file.size(), Box::new(read_at))?;
        Ok((
            opened.contents()?,
            Box::new(move |sample, input| opened.read(sample, input)),
        ))
    }

    fn tokenizer(&self, json: &str) -> Result<Encode, String> {
        let tokenizer = Tokenizer::new(json)?;
        Ok(Box::new(move |first, second| {
            tokenizer.encode(first, second.map(String::from))
        }))
    }
}
