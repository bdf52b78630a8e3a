//! What the core needs of the libraries that read images and text. Their caller supplies them, so
//! that the page can load them on demand. `crate/decoders` describes each call.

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
    fn tokenizer(&self, json: &str) -> Result<Encode, String>;
}
