//! Dropped files as the core's sources. They can be read only in a worker.

use quantscope_core::source::{File, Source};
use std::cell::RefCell;
use std::io;
use wasm_bindgen::prelude::*;
use web_sys::{Blob, FileReaderSync};

#[wasm_bindgen(typescript_custom_section)]
const NAMED_BLOB: &str = "export interface NamedBlob { path: string; blob: Blob }";

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(typescript_type = "NamedBlob")]
    pub type NamedBlob;
    #[wasm_bindgen(method, getter)]
    fn path(this: &NamedBlob) -> String;
    #[wasm_bindgen(method, getter)]
    fn blob(this: &NamedBlob) -> Blob;
}

thread_local! {
    /// A source must be `Send`, which a blob is not. They live as long as their worker, which does one job.
    static BLOBS: RefCell<Vec<Blob>> = const { RefCell::new(Vec::new()) };
}

struct Dropped(usize);

impl Source for Dropped {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (start, end) = (offset as f64, (offset + buffer.len() as u64) as f64);
        let read = BLOBS.with_borrow(|blobs| {
            FileReaderSync::new()?.read_as_array_buffer(&blobs[self.0].slice_with_f64_and_f64(start, end)?)
        });
        let bytes = read
            .ok()
            .map(|bytes| js_sys::Uint8Array::new(&bytes))
            .filter(|bytes| bytes.length() as usize == buffer.len());
        bytes
            .ok_or_else(|| io::Error::other("it changed after it was dropped, so drop it again"))?
            .copy_to(buffer);
        Ok(())
    }
}

pub fn open(dropped: &[NamedBlob]) -> Vec<File> {
    let open = |named: &NamedBlob| {
        BLOBS.with_borrow_mut(|blobs| {
            blobs.push(named.blob());
            File::new(named.path(), named.blob().size() as u64, Dropped(blobs.len() - 1))
        })
    };
    dropped.iter().map(open).collect()
}
