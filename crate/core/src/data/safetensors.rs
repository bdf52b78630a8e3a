//! `.safetensors`: the length of a JSON header, the header, and then the values.

use super::array::Array;
use super::array::array_label;
use super::bundle::Bundle;
use crate::error::Result;
use crate::limits::MAX_LIST_BYTES;
use crate::source::File;
use crate::tensor::{ByteOrder, DType, shape};
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Deserialize)]
struct Described {
    dtype: String,
    shape: Vec<i64>,
    data_offsets: [u64; 2],
}

fn data_type(name: &str) -> Result<DType> {
    use DType::*;
    let names = [
        "F16", "BF16", "F32", "F64", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "BOOL",
    ];
    let index = names
        .iter()
        .position(|known| *known == name)
        .ok_or_else(|| unsupported!("its type {name} is not supported"))?;
    Ok([
        F16, Bf16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool,
    ][index])
}

/// The header's entries, and the bytes after it.
fn read_header(file: &File) -> Result<(Map<String, Value>, File)> {
    let mut length = [0; 8];
    file.read_at(0, &mut length)?;
    let length = u64::from_le_bytes(length);
    ensure!(
        length <= MAX_LIST_BYTES,
        "it has no safetensors header of up to 64 MiB"
    );
    let header = serde_json::from_slice(&file.part(8, length)?.read_all()?);
    Ok((
        header.map_err(|error| invalid!("its header is damaged ({error})"))?,
        file.part(8 + length, file.size() - 8 - length)?,
    ))
}

fn array(label: &str, entry: &Value, values: &File) -> Result<Array> {
    let Described {
        dtype,
        shape,
        data_offsets: [start, end],
    } = Described::deserialize(entry)
        .map_err(|error| invalid!("its header is damaged ({error})"))?;
    let (dtype, shape) = (data_type(&dtype)?, shape::sizes(&shape)?);
    let size = shape.iter().fold(dtype.stored_bytes(1), |bytes, &size| {
        bytes.saturating_mul(size as u64)
    });
    ensure!(
        end.checked_sub(start) == Some(size),
        "{dtype} {shape:?} takes {size} bytes, and its offsets are {start} and {end}"
    );
    Ok(Array::in_file(
        label.into(),
        dtype,
        shape,
        values.part(start, size)?,
        ByteOrder::Little,
    ))
}

pub fn open(file: &File) -> Result<Bundle> {
    let (header, values) = read_header(file).map_err(|error| error.within(&file.path))?;
    let (entries, file) = (
        Vec::from_iter(header.into_iter().filter(|(key, _)| key != "__metadata__")),
        file.clone(),
    );
    let keys = entries.iter().map(|(key, _)| key.clone()).collect();
    let open = move |index: usize| {
        let (key, entry) = &entries[index];
        let label = array_label(&file.path, key);
        array(&label, entry, &values).map_err(|error| error.within(&label))
    };
    Ok(Bundle {
        keys,
        open: Box::new(open),
    })
}
