//! What the core needs of the libraries that read images, audio, text and HDF5. Their caller supplies them, so
//! that the page can load them on demand. `crate/decoders` describes each call.

use crate::source::File;

/// From a sample and an input.
pub type ReadArray = Box<dyn Fn(usize, usize) -> Result<Vec<u8>, String> + Send + Sync>;

pub trait TextCodec: Send + Sync {
    fn encode(&self, first: &str, second: Option<&str>) -> Result<Vec<u32>, String>;
    fn decode(&self, ids: &[u32]) -> Result<String, String>;
}

pub trait Decoders: Send + Sync {
    fn image_size(&self, bytes: &[u8]) -> Result<Vec<u32>, String>;
    fn image_pixels(
        &self,
        bytes: &[u8],
        height: u32,
        width: u32,
        interpolation: &str,
    ) -> Result<Vec<u8>, String>;
    /// With its contents.
    fn hdf5(&self, file: &File) -> Result<(String, ReadArray), String>;
    fn tokenizer(&self, json: &str) -> Result<Box<dyn TextCodec>, String>;
    fn mask_classes(&self, bytes: &[u8]) -> Result<Vec<u16>, String>;
    fn waveform(&self, bytes: Vec<u8>, rate: u32) -> Result<Vec<f32>, String>;
    fn log_mel(
        &self,
        samples: &[f32],
        rate: u32,
        mels: usize,
        window: usize,
        hop: usize,
    ) -> Result<Vec<f32>, String>;
}
