//! Files as the core's sources. A blob can be read only in a worker, and bytes anywhere.

use js_sys::Uint8Array;
use quantscope_exec::source::{File, Source};
use std::cell::RefCell;
use std::io;
use std::ops::Range;
use wasm_bindgen::prelude::*;
use web_sys::{Blob, FileReaderSync};

#[wasm_bindgen(typescript_custom_section)]
const NAMED_CONTENT: &str =
    "export interface NamedContent { path: string; blob: Blob | Uint8Array }";

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(typescript_type = "NamedContent")]
    pub type NamedContent;
    #[wasm_bindgen(method, getter)]
    fn path(this: &NamedContent) -> String;
    #[wasm_bindgen(method, getter)]
    fn blob(this: &NamedContent) -> JsValue;
}

/// A read of a blob takes as long as a megabyte of it does, and a model may have 50,000 tiny tensors. So more is
/// read than is asked for: four times as much each time that the reader goes on from near where it was.
const MIN_BLOCK: u64 = 1 << 16;
const MAX_BLOCK: u64 = 1 << 24;
/// A model's structure is read first and then its weights, which are mostly still here.
const MAX_KEPT_BYTES: u64 = 1 << 27;
const MAX_BLOCKS: usize = 32;

struct Block {
    file: usize,
    range: Range<u64>,
    /// Outside wasm's memory, which is never given back.
    bytes: Uint8Array,
}

thread_local! {
    /// The last used comes first.
    static BLOCKS: RefCell<Vec<Block>> = const { RefCell::new(Vec::new()) };
    /// A source must be `Send`, which nothing of JavaScript's is.
    static CONTENTS: RefCell<Vec<JsValue>> = const { RefCell::new(Vec::new()) };
}

struct Held {
    index: usize,
    size: u64,
}

impl Drop for Held {
    fn drop(&mut self) {
        CONTENTS.with_borrow_mut(|contents| contents[self.index] = JsValue::UNDEFINED);
        BLOCKS.with_borrow_mut(|blocks| blocks.retain(|block| block.file != self.index));
    }
}

impl Held {
    fn read(&self, range: Range<u64>) -> io::Result<Block> {
        let (start, end) = (range.start as f64, range.end as f64);
        let read =
            CONTENTS.with_borrow(
                |contents| match contents[self.index].dyn_ref::<Uint8Array>() {
                    Some(bytes) => Ok(bytes.subarray(start as u32, end as u32)),
                    None => {
                        let part = contents[self.index]
                            .unchecked_ref::<Blob>()
                            .slice_with_f64_and_f64(start, end)?;
                        FileReaderSync::new()?
                            .read_as_array_buffer(&part)
                            .map(|bytes| Uint8Array::new(&bytes))
                    }
                },
            );
        let bytes = read
            .ok()
            .filter(|bytes| u64::from(bytes.length()) == range.end - range.start)
            .ok_or_else(|| io::Error::other("it changed after it was dropped, so drop it again"))?;
        Ok(Block {
            file: self.index,
            range,
            bytes,
        })
    }

    /// Puts the block that holds `offset` first.
    fn fetch(&self, offset: u64, wanted: u64, blocks: &mut Vec<Block>) -> io::Result<()> {
        let own = |block: &&Block| block.file == self.index;
        if let Some(place) = blocks
            .iter()
            .position(|block| own(&block) && block.range.contains(&offset))
        {
            blocks[..=place].rotate_right(1);
            return Ok(());
        }
        let is_near = |range: &Range<u64>| {
            (range.end..2 * range.end - range.start + 2 * MIN_BLOCK).contains(&offset)
        };
        let before = blocks
            .iter()
            .filter(own)
            .map(|block| block.range.clone())
            .find(is_near);
        let length = before
            .map_or(0, |range| 4 * (range.end - range.start))
            .max(wanted);
        blocks.insert(
            0,
            self.read(offset..self.size.min(offset + length.clamp(MIN_BLOCK, MAX_BLOCK)))?,
        );
        while blocks.len() > MAX_BLOCKS
            || blocks
                .iter()
                .map(|block| block.range.end - block.range.start)
                .sum::<u64>()
                > MAX_KEPT_BYTES
        {
            blocks.pop();
        }
        Ok(())
    }
}

impl Source for Held {
    fn read_at(&self, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        BLOCKS.with_borrow_mut(|blocks| {
            while !buffer.is_empty() {
                self.fetch(offset, buffer.len() as u64, blocks)?;
                let Block { range, bytes, .. } = &blocks[0];
                let (from, count) = (
                    (offset - range.start) as u32,
                    buffer.len().min((range.end - offset) as usize),
                );
                let (filled, rest) = std::mem::take(&mut buffer).split_at_mut(count);
                bytes.subarray(from, from + count as u32).copy_to(filled);
                (offset, buffer) = (offset + count as u64, rest);
            }
            Ok(())
        })
    }
}

pub fn open(files: &[NamedContent]) -> Vec<File> {
    let open = |named: &NamedContent| {
        let content = named.blob();
        let size = content.dyn_ref::<Uint8Array>().map_or_else(
            || content.unchecked_ref::<Blob>().size(),
            |bytes| bytes.length().into(),
        );
        let index = CONTENTS.with_borrow_mut(|contents| {
            contents.push(content);
            contents.len() - 1
        });
        File::new(
            named.path(),
            size as u64,
            Held {
                index,
                size: size as u64,
            },
        )
    };
    files.iter().map(open).collect()
}
