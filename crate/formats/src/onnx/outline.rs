//! Reads a model's structure and steps over its weights, which are then read straight into tensors.

use super::proto::{
    GRAPH_INITIALIZER, GraphProto, MODEL_GRAPH, ModelProto, TENSOR_RAW, TensorProto,
};
use crate::error::{Error, Result};
use crate::source::{Cursor, File};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use std::io::{BufReader, Read};

/// A tensor whose raw bytes, if it has any, are still in the file.
pub struct StoredTensor {
    pub proto: TensorProto,
    pub raw: Option<File>,
}

pub struct Outline {
    pub model: ModelProto,
    /// Without its initializers.
    pub graph: GraphProto,
    pub initializers: Vec<StoredTensor>,
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    invalid!("it is not ONNX, or it is damaged ({cause})")
}

struct Scanner<'a> {
    file: &'a File,
    reader: BufReader<Cursor>,
    position: u64,
}

impl<'a> Scanner<'a> {
    fn new(file: &'a File) -> Self {
        Scanner {
            file,
            reader: file.reader(),
            position: 0,
        }
    }

    fn read_into(&mut self, bytes: &mut Vec<u8>, length: u64) -> Result<()> {
        let read = self
            .reader
            .by_ref()
            .take(length)
            .read_to_end(bytes)
            .map_err(|error| invalid!("it cannot be read: {error}"))?;
        self.position += length;
        ensure!(
            read as u64 == length,
            "it is cut short after {} bytes",
            self.file.size()
        );
        Ok(())
    }

    /// Appends one varint's bytes, and returns them.
    fn varint<'b>(&mut self, bytes: &'b mut Vec<u8>) -> Result<&'b [u8]> {
        let start = bytes.len();
        while bytes.len() == start || bytes[bytes.len() - 1] >= 0x80 && bytes.len() - start < 10 {
            self.read_into(bytes, 1)?;
        }
        Ok(&bytes[start..])
    }

    /// Merges the next `length` bytes into `message`, except the field `tag`: `special` gets its length and consumes it.
    fn merge(
        &mut self,
        length: u64,
        message: &mut impl Message,
        tag: u32,
        mut special: impl FnMut(&mut Self, u64) -> Result<()>,
    ) -> Result<()> {
        let (end, mut field) = (self.position + length, Vec::new());
        while self.position < end {
            field.clear();
            let (found, wire_type) = decode_key(&mut self.varint(&mut field)?).map_err(damaged)?;
            let length = match wire_type {
                WireType::Varint => self.varint(&mut field).map(|_| 0)?,
                WireType::ThirtyTwoBit => 4,
                WireType::SixtyFourBit => 8,
                WireType::LengthDelimited => {
                    decode_varint(&mut self.varint(&mut field)?).map_err(damaged)?
                }
                WireType::StartGroup | WireType::EndGroup => {
                    return Err(damaged("unknown field type"));
                }
            };
            let (needed, size) = (self.position.saturating_add(length), self.file.size());
            ensure!(
                needed <= size,
                "it is cut short: it ends after {size} bytes, and needs at least {needed}"
            );
            if needed > end {
                return Err(damaged("a field overruns its message"));
            } else if found == tag && wire_type == WireType::LengthDelimited {
                special(self, length)?;
            } else {
                self.read_into(&mut field, length)?;
                message.merge(&field[..]).map_err(damaged)?;
            }
        }
        Ok(())
    }

    fn tensor(&mut self, length: u64) -> Result<StoredTensor> {
        let (mut proto, mut raw) = (TensorProto::default(), None);
        self.merge(length, &mut proto, TENSOR_RAW, |scanner, length| {
            raw = Some(scanner.file.part(scanner.position, length)?);
            scanner.position += length;
            scanner.reader.seek_relative(length as i64).map_err(damaged)
        })?;
        Ok(StoredTensor { proto, raw })
    }
}

impl StoredTensor {
    /// Opens a file that is one tensor: a `.pb`.
    pub fn open(file: &File) -> Result<StoredTensor> {
        Scanner::new(file).tensor(file.size())
    }
}

impl Outline {
    pub fn read(file: &File) -> Result<Outline> {
        ensure!(file.size() > 0, "it is empty");
        ensure!(
            !file.starts_with(b"version https://git-lfs"),
            "it is a Git LFS pointer, and not the model itself"
        );
        if super::ort::is_one(file) {
            return super::ort::read(file);
        }
        let (mut model, mut graph, mut initializers) =
            (ModelProto::default(), GraphProto::default(), Vec::new());
        Scanner::new(file).merge(file.size(), &mut model, MODEL_GRAPH, |scanner, length| {
            scanner.merge(length, &mut graph, GRAPH_INITIALIZER, |scanner, length| {
                initializers.push(scanner.tensor(length)?);
                Ok(())
            })
        })?;
        if graph.outputs.is_empty() || model.opsets.is_empty() {
            return Err(damaged("it has no graph with outputs, or no opset"));
        }
        if !model.functions.is_empty() {
            super::functions::inline(&mut model, &mut graph)?;
        }
        Ok(Outline {
            model,
            graph,
            initializers,
        })
    }
}
