//! `.npy` and `.npz`.

use super::array::Array;
use super::array::array_label;
use crate::error::{Error, Result};
use crate::formats::archive::Archive;
use crate::source::File;
use crate::tensor::{ByteOrder, DType, Tensor, shape};
use npyz::{Endianness, NpyHeader, Order, TypeChar};
use std::io::{self, Read, Seek, Write};
use zip::{CompressionMethod, ZipWriter};

pub const NPY_MAGIC: &[u8] = b"\x93NUMPY";
const SAVE_AGAIN: &str = "Save it again with numpy.";

fn damaged(cause: impl std::fmt::Display) -> Error {
    invalid!(
        "it is cut short or damaged ({})",
        cause.to_string().lines().next().unwrap_or_default()
    )
    .advise(SAVE_AGAIN)
}

#[derive(Clone)]
struct Header {
    length: u64,
    dtype: DType,
    shape: Vec<usize>,
    order: ByteOrder,
    column_major: bool,
}

/// Reads the header's bytes, within limits that keep the parser's memory and recursion small.
fn header_bytes(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; 12];
    reader.read_exact(&mut bytes)?;
    let length = match bytes[6] {
        1 => 10 + usize::from(u16::from_le_bytes([bytes[8], bytes[9]])),
        _ => 12usize.saturating_add(
            u32::from_le_bytes([bytes[8], bytes[9], bytes[10], bytes[11]]) as usize,
        ),
    };
    if bytes.starts_with(NPY_MAGIC) && (12..1 << 16).contains(&length) {
        bytes.resize(length, 0);
        reader.read_exact(&mut bytes[12..])?;
        if bytes[12..]
            .iter()
            .filter(|byte| b"([{".contains(byte))
            .count()
            <= 8
        {
            return Ok(bytes);
        }
    }
    Err(io::Error::other("no header of a plain array"))
}

impl Header {
    /// `size` is that of the header and the values together.
    fn read(mut reader: impl Read, size: u64) -> Result<Header> {
        let bytes = header_bytes(&mut reader).map_err(damaged)?;
        let header = NpyHeader::from_reader(&bytes[..]).map_err(damaged)?;
        let not_numbers = || {
            unsupported!(
                "it holds objects, text or records. Save plain numeric arrays, one file per sample if their lengths differ."
            )
        };
        let npyz::DType::Plain(kind) = header.dtype() else {
            return Err(not_numbers());
        };
        let types: &[DType] = match kind.type_char() {
            TypeChar::Float => &[DType::F16, DType::F32, DType::F64],
            TypeChar::Int => &[DType::I8, DType::I16, DType::I32, DType::I64],
            TypeChar::Uint => &[DType::U8, DType::U16, DType::U32, DType::U64],
            TypeChar::Bool => &[DType::Bool],
            _ => &[],
        };
        let dtype = *types
            .iter()
            .find(|dtype| dtype.stored_bytes(1) == kind.size_field())
            .ok_or_else(not_numbers)?;
        let shape = header
            .shape()
            .iter()
            .map(|&size| shape::size(size.try_into().unwrap_or(i64::MAX)))
            .collect::<Result<Vec<_>>>()?;
        let length = bytes.len() as u64;
        let expected = header
            .shape()
            .iter()
            .fold(dtype.stored_bytes(1), |bytes, &size| {
                bytes.saturating_mul(size)
            })
            .saturating_add(length);
        if size != expected {
            return Err(damaged(format_args!(
                "{dtype} {shape:?} takes {expected} bytes, and there are {size}"
            )));
        }
        let order = if kind.endianness() == Endianness::Big {
            ByteOrder::Big
        } else {
            ByteOrder::Little
        };
        Ok(Header {
            length,
            dtype,
            shape,
            order,
            column_major: header.order() == Order::Fortran,
        })
    }

    fn values(&self, file: &File) -> Result<File> {
        file.part(self.length, file.size().saturating_sub(self.length))
    }

    fn load(&self, file: &File) -> Result<Tensor> {
        let (mut stored, mut axes) = (
            self.shape.clone(),
            (0..self.shape.len()).collect::<Vec<_>>(),
        );
        if self.column_major {
            stored.reverse();
            axes.reverse();
        }
        Tensor::read(&self.values(file)?, self.dtype, &stored, self.order)?.transpose(&axes)
    }
}

pub fn open_npy(label: String, file: File) -> Result<Array> {
    let header = Header::read(file.reader(), file.size()).map_err(|error| error.within(&label))?;
    let (dtype, shape) = (header.dtype, header.shape.clone());
    if header.column_major {
        return Ok(Array::whole(label, dtype, shape, move || {
            header.load(&file)
        }));
    }
    Ok(Array::in_file(
        label,
        dtype,
        shape,
        header.values(&file)?,
        header.order,
    ))
}

pub struct Npz {
    archive: Archive,
    path: String,
    /// The arrays' names.
    pub keys: Vec<String>,
}

impl Npz {
    pub fn open(file: &File) -> Result<Npz> {
        let archive =
            Archive::open(file).map_err(|error| error.advise(SAVE_AGAIN).within(&file.path))?;
        let keys: Vec<String> = archive
            .names()
            .filter_map(|name| name.strip_suffix(".npy"))
            .map(String::from)
            .collect();
        ensure!(
            !keys.is_empty(),
            "{}: it holds no arrays. Save the inputs with numpy.savez.",
            file.path
        );
        Ok(Npz {
            archive,
            path: file.path.clone(),
            keys,
        })
    }

    pub fn array(&self, key: &str) -> Result<Array> {
        let label = array_label(&self.path, key);
        let values = self
            .archive
            .member(&format!("{key}.npy"))
            .map_err(|error| error.within(&label))?;
        open_npy(label, values)
    }
}

/// The header, and the values.
fn npy_parts(tensor: &Tensor) -> Result<[Vec<u8>; 2]> {
    let (dtype, values) = tensor.to_bytes()?;
    let kind = match dtype {
        DType::Bool => 'b',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    let sizes: String = tensor
        .shape()
        .iter()
        .map(|size| format!("{size},"))
        .collect();
    let header = format!(
        "{{'descr': '<{kind}{}', 'fortran_order': False, 'shape': ({sizes})}}",
        dtype.stored_bytes(1)
    );
    // With the ten bytes before it, the header fills whole lines of 64.
    let header = format!(
        "{header:width$}\n",
        width = (header.len() + 11).next_multiple_of(64) - 11
    );
    Ok([
        [
            NPY_MAGIC,
            &[1, 0],
            &(header.len() as u16).to_le_bytes(),
            header.as_bytes(),
        ]
        .concat(),
        values,
    ])
}

pub fn npy_bytes(tensor: &Tensor) -> Result<Vec<u8>> {
    Ok(npy_parts(tensor)?.concat())
}

pub struct NpzWriter<W: Write + Seek>(ZipWriter<W>);

impl<W: Write + Seek> NpzWriter<W> {
    pub fn new(writer: W) -> Self {
        NpzWriter(ZipWriter::new(writer))
    }

    pub fn add(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        let [header, values] = npy_parts(tensor)?;
        let options = zip::write::SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(values.len() >= 1 << 31);
        self.0
            .start_file(format!("{name}.npy"), options)
            .map_err(|error| invalid!("{error}"))?;
        [header, values]
            .iter()
            .try_for_each(|part| self.0.write_all(part))
            .map_err(|error| invalid!("{error}"))
    }

    /// NumPy passes the comment over.
    pub fn finish(mut self, comment: &str) -> Result<W> {
        self.0
            .set_comment(comment)
            .map_err(|error| invalid!("{error}"))?;
        self.0.finish().map_err(|error| invalid!("{error}"))
    }
}
