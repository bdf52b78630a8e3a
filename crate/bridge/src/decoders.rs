//! The decoders, linked into the command.

use quantscope_core::api::{Decoders, ReadArray, TextCodec};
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

    fn tokenizer(&self, json: &str) -> Result<Box<dyn TextCodec>, String> {
        Ok(Box::new(LinkedTokenizer(Tokenizer::new(json)?)))
    }

    fn mask_classes(&self, bytes: &[u8]) -> Result<Vec<u16>, String> {
        quantscope_decoders::mask_classes(bytes)
    }

    fn waveform(&self, bytes: Vec<u8>, rate: u32) -> Result<Vec<f32>, String> {
        quantscope_decoders::waveform(bytes, rate)
    }

    fn log_mel(
        &self,
        samples: &[f32],
        rate: u32,
        mels: usize,
        window: usize,
        hop: usize,
    ) -> Result<Vec<f32>, String> {
        quantscope_decoders::log_mel(samples, rate, mels, window, hop)
    }
}

struct LinkedTokenizer(Tokenizer);

impl TextCodec for LinkedTokenizer {
    fn encode(&self, first: &str, second: Option<&str>) -> Result<Vec<u32>, String> {
        self.0.encode(first, second.map(String::from))
    }

    fn decode(&self, ids: &[u32]) -> Result<String, String> {
        self.0.decode(ids)
    }
}
