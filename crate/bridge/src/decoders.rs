//! The decoders, linked into the command.

use quantscope_core::data::{Decoders, Encode};
use quantscope_decoders::Tokenizer;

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

    fn tokenizer(&self, json: &str) -> Result<Encode, String> {
        let tokenizer = Tokenizer::new(json)?;
        Ok(Box::new(move |first, second| tokenizer.encode(first, second.map(String::from))))
    }
}
