//! What the core needs of the libraries that read images, text and HDF5. Their caller supplies them, so
//! that the page can load them on demand. `crate/decoders` describes each call.

use crate::source::File;

/// From a sample and an input.
pub type ReadArray = Box<dyn Fn(usize, usize) -> Result<Vec<u8>, String> + Send + Sync>;
pub type Encode = Box<dyn Fn(&str, Option<&str>) -> Result<Vec<u32>, String> + Send + Sync>;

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
    fn tokenizer(&self, json: &str) -> Result<Encode, String>;
}
