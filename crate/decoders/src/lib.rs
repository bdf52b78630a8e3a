//! The heavy libraries that read images, audio, text and HDF5. The command links them in. For the page they are a
//! wasm module of their own, so only numbers, bytes and strings cross this boundary.

#![forbid(unsafe_code)]

mod audio;
mod hdf5;
mod images;
mod mel;
mod resample;
mod text;

pub use audio::waveform;
pub use hdf5::Hdf5;
pub use images::{image_pixels, image_size, mask_classes};
pub use mel::log_mel;
pub use text::Tokenizer;

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// These libraries panic on some damaged files. In wasm that is an exception, which the engine catches.
fn guarded<T>(work: impl FnOnce() -> Outcome<T>) -> Result<T, String> {
    let outcome =
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("it is damaged".into()));
    outcome.map_err(|error| error.to_string())
}
