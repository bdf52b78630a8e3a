//! The decoders, which are another wasm module. The worker hands over its exports if the data needs them.

use js_sys::{Array, Function, Reflect};
use quantscope_core::api::{Decoders, ReadArray, TextCodec};
use quantscope_exec::source::File;
use std::cell::RefCell;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    #[derive(Clone)]
    #[wasm_bindgen(typescript_type = "object")]
    pub type Exports;
    #[wasm_bindgen(method, catch, js_name = imageSize)]
    fn image_size(this: &Exports, bytes: &[u8]) -> Result<Vec<u32>, JsValue>;
    #[wasm_bindgen(method, catch, js_name = imagePixels)]
    fn image_pixels(
        this: &Exports,
        bytes: &[u8],
        height: u32,
        width: u32,
        interpolation: &str,
    ) -> Result<Vec<u8>, JsValue>;
    #[wasm_bindgen(method, catch, js_name = maskClasses)]
    fn mask_classes(this: &Exports, bytes: &[u8]) -> Result<Vec<u16>, JsValue>;
    #[wasm_bindgen(method, catch)]
    fn waveform(this: &Exports, bytes: Vec<u8>, rate: u32) -> Result<Vec<f32>, JsValue>;
    #[wasm_bindgen(method, catch, js_name = logMel)]
    fn log_mel(
        this: &Exports,
        samples: &[f32],
        rate: u32,
        mels: usize,
        window: usize,
        hop: usize,
    ) -> Result<Vec<f32>, JsValue>;
    #[wasm_bindgen(method, getter, js_name = Tokenizer)]
    fn tokenizer_class(this: &Exports) -> Function;

    #[wasm_bindgen(method, catch, js_name = openHdf5)]
    fn open_hdf5(this: &Exports, size: f64, reader: JsValue) -> Result<Hdf5, JsValue>;

    type Hdf5;
    #[wasm_bindgen(method, catch)]
    fn contents(this: &Hdf5) -> Result<String, JsValue>;
    #[wasm_bindgen(method, catch)]
    fn read(this: &Hdf5, sample: usize, input: usize) -> Result<Vec<u8>, JsValue>;

    type Tokenizer;
    #[wasm_bindgen(method, catch)]
    fn encode(this: &Tokenizer, first: &str, second: Option<&str>) -> Result<Vec<u32>, JsValue>;
    #[wasm_bindgen(method, catch)]
    fn decode(this: &Tokenizer, ids: &[u32]) -> Result<String, JsValue>;
}

thread_local! {
    /// Decoders must be `Send`, which these are not. They live as long as their worker, which does one job.
    static EXPORTS: RefCell<Option<Exports>> = const { RefCell::new(None) };
    static HDF5_FILES: RefCell<Vec<Hdf5>> = const { RefCell::new(Vec::new()) };
    static TOKENIZERS: RefCell<Vec<Tokenizer>> = const { RefCell::new(Vec::new()) };
}

#[wasm_bindgen(js_name = useDecoders)]
pub fn use_decoders(exports: Exports) {
    EXPORTS.set(Some(exports));
}

pub struct Loaded;

/// A class and not a closure, whose binding would have another name in each build of the engine.
#[wasm_bindgen]
pub struct PartReader(File);

#[wasm_bindgen]
impl PartReader {
    pub fn read(&self, offset: f64, length: u32) -> Result<Vec<u8>, String> {
        self.0
            .part(offset as u64, length.into())
            .and_then(|part| part.read_all())
            .map_err(|error| error.message)
    }
}

/// Anything thrown but a string is a panic.
fn message(thrown: JsValue) -> String {
    thrown.as_string().unwrap_or("it is damaged".into())
}

fn call<T>(work: impl FnOnce(&Exports) -> Result<T, JsValue>) -> Result<T, String> {
    EXPORTS.with_borrow(|exports| {
        work(exports.as_ref().ok_or("the decoders are not loaded")?).map_err(message)
    })
}

impl Decoders for Loaded {
    fn image_size(&self, bytes: &[u8]) -> Result<Vec<u32>, String> {
        call(|exports| exports.image_size(bytes))
    }

    fn image_pixels(
        &self,
        bytes: &[u8],
        height: u32,
        width: u32,
        interpolation: &str,
    ) -> Result<Vec<u8>, String> {
        call(|exports| exports.image_pixels(bytes, height, width, interpolation))
    }

    fn hdf5(&self, file: &File) -> Result<(String, ReadArray), String> {
        let opened =
            call(|exports| exports.open_hdf5(file.size() as f64, PartReader(file.clone()).into()))?;
        let (contents, index) = (
            opened.contents().map_err(message)?,
            HDF5_FILES.with_borrow(Vec::len),
        );
        HDF5_FILES.with_borrow_mut(|all| all.push(opened));
        Ok((
            contents,
            Box::new(move |sample, input| {
                HDF5_FILES.with_borrow(|all| all[index].read(sample, input).map_err(message))
            }),
        ))
    }

    fn tokenizer(&self, json: &str) -> Result<Box<dyn TextCodec>, String> {
        let tokenizer = call(|exports| {
            Reflect::construct(&exports.tokenizer_class(), &Array::of1(&json.into()))
        })?;
        let index = TOKENIZERS.with_borrow(Vec::len);
        TOKENIZERS.with_borrow_mut(|all| all.push(tokenizer.unchecked_into()));
        Ok(Box::new(LoadedTokenizer(index)))
    }

    fn mask_classes(&self, bytes: &[u8]) -> Result<Vec<u16>, String> {
        call(|exports| exports.mask_classes(bytes))
    }

    fn waveform(&self, bytes: Vec<u8>, rate: u32) -> Result<Vec<f32>, String> {
        call(|exports| exports.waveform(bytes, rate))
    }

    fn log_mel(
        &self,
        samples: &[f32],
        rate: u32,
        mels: usize,
        window: usize,
        hop: usize,
    ) -> Result<Vec<f32>, String> {
        call(|exports| exports.log_mel(samples, rate, mels, window, hop))
    }
}

/// Its place in [`TOKENIZERS`].
struct LoadedTokenizer(usize);

impl TextCodec for LoadedTokenizer {
    fn encode(&self, first: &str, second: Option<&str>) -> Result<Vec<u32>, String> {
        TOKENIZERS.with_borrow(|all| all[self.0].encode(first, second).map_err(message))
    }

    fn decode(&self, ids: &[u32]) -> Result<String, String> {
        TOKENIZERS.with_borrow(|all| all[self.0].decode(ids).map_err(message))
    }
}
