//! Tensors to and from packed bytes. Types under 8 bits fill each byte from its low end.

use super::shape::{allocate, count};
use super::{DType, Element, Tensor};
use crate::error::Result;
use crate::source::File;
use half::{bf16, f16};
use std::collections::HashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteOrder {
    Little,
    Big,
}

impl Tensor {
    /// Reads all of `file`, a piece at a time, so that the bytes and the values are never both held whole.
    pub fn read(file: &File, dtype: DType, shape: &[usize], order: ByteOrder) -> Result<Tensor> {
        const PIECE: u64 = 1 << 20;
        let count = count(shape)?;
        let size = dtype.stored_bytes(count);
        ensure!(
            file.size() == size,
            "{dtype} of shape {shape:?} takes {size} bytes, but there are {}",
            file.size()
        );
        let mut buffer = vec![0; size.min(PIECE) as usize];
        let tensor = with_element!(dtype, |T| {
            // The last byte may hold up to three values too many.
            let mut values: Vec<T> = allocate(count + 3)?;
            for offset in (0..size).step_by(PIECE as usize) {
                let piece = &mut buffer[..(size - offset).min(PIECE) as usize];
                file.read_at(offset, piece)?;
                if order == ByteOrder::Big {
                    piece
                        .chunks_mut(dtype.stored_bytes(1) as usize)
                        .for_each(<[u8]>::reverse);
                }
                decode(dtype, piece, &mut values);
            }
            values.truncate(count);
            Tensor::new(dtype, shape, values)?
        });
        let overflowed =
            dtype == DType::U64 && tensor.values::<i64>()?.iter().any(|&value| value < 0);
        supported!(
            !overflowed,
            "uint64 values of 2^63 or more are not supported"
        );
        Ok(tensor)
    }

    /// Little-endian bytes in the nearest type that NumPy has, and that type.
    pub fn to_bytes(&self) -> Result<(DType, Vec<u8>)> {
        let dtype = match self.dtype() {
            dtype if dtype == DType::Bf16 || dtype.is_minifloat() => DType::F32,
            DType::I4 | DType::I2 => DType::I8,
            DType::U4 | DType::U2 => DType::U8,
            dtype => dtype,
        };
        let mut bytes =
            allocate(usize::try_from(dtype.stored_bytes(self.count())).unwrap_or(usize::MAX))?;
        self.clone().cast(dtype)?.pack(&mut bytes)?;
        Ok((dtype, bytes))
    }

    /// Appends the values as little-endian bytes of their own type.
    pub fn pack(&self, bytes: &mut Vec<u8>) -> Result<()> {
        let (real, dtype) = (self.clone().real()?, self.dtype());
        let bits = dtype.bits() as usize;
        match dtype {
            DType::F64 => bytes.extend(
                real.values::<f64>()?
                    .iter()
                    .flat_map(|value| value.to_le_bytes()),
            ),
            DType::F32 => bytes.extend(
                real.values::<f32>()?
                    .iter()
                    .flat_map(|value| value.to_le_bytes()),
            ),
            DType::F16 => bytes.extend(
                real.values()?
                    .iter()
                    .flat_map(|&value| f16::from_f32(value).to_le_bytes()),
            ),
            DType::Bf16 => bytes.extend(
                real.values()?
                    .iter()
                    .flat_map(|&value| bf16::from_f32(value).to_le_bytes()),
            ),
            _ if dtype.is_minifloat() => {
                let key = |value: &f32| {
                    if value.is_nan() {
                        u32::MAX
                    } else {
                        value.to_bits()
                    }
                };
                let codes: HashMap<u32, u8> =
                    dtype.levels().iter().map(key).zip(0..=u8::MAX).collect();
                // Only a negative zero may have no code.
                let code = |value: &f32| codes.get(&key(value)).copied().unwrap_or(0);
                let codes = Vec::from_iter(real.rounded()?.values()?.iter().map(code));
                let unsigned = if bits == 8 { DType::U8 } else { DType::U4 };
                Tensor::new(unsigned, &[codes.len()], codes)?.pack(bytes)?
            }
            _ if bits < 8 => {
                let field = |value: &u8| value & ((1 << bits) - 1);
                let fields: Vec<u8> = real.into_vec()?;
                let byte = |fields: &[u8]| {
                    fields
                        .iter()
                        .rfold(0, |byte, value| byte << bits | field(value))
                };
                bytes.extend(fields.chunks(8 / bits).map(byte));
            }
            _ => with_values!(real, |values| {
                values.iter().for_each(|value| {
                    bytes.extend(&value.convert::<i64>().to_le_bytes()[..bits / 8])
                })
            }),
        }
        Ok(())
    }
}

fn decode<T: Element>(dtype: DType, bytes: &[u8], out: &mut Vec<T>) {
    fn each<const N: usize, S: Element, T: Element>(
        bytes: &[u8],
        out: &mut Vec<T>,
        read: impl Fn([u8; N]) -> S,
    ) {
        // Each type is read as the one that stores it, so the other pairs need no code.
        if size_of::<S>() != size_of::<T>() || S::IS_FLOAT != T::IS_FLOAT {
            return;
        }
        out.extend(
            bytes
                .as_chunks()
                .0
                .iter()
                .map(|&chunk| read(chunk).convert::<T>()),
        );
    }
    match dtype {
        DType::F64 => each(bytes, out, f64::from_le_bytes),
        DType::F32 => each(bytes, out, f32::from_le_bytes),
        DType::F16 => each(bytes, out, |chunk| f16::from_le_bytes(chunk).to_f32()),
        DType::Bf16 => each(bytes, out, |chunk| bf16::from_le_bytes(chunk).to_f32()),
        DType::I64 | DType::U64 => each(bytes, out, i64::from_le_bytes),
        DType::I32 => each(bytes, out, i32::from_le_bytes),
        DType::U32 => each(bytes, out, |chunk| i64::from(u32::from_le_bytes(chunk))),
        DType::I16 => each(bytes, out, |chunk| i32::from(i16::from_le_bytes(chunk))),
        DType::U16 => each(bytes, out, |chunk| i32::from(u16::from_le_bytes(chunk))),
        DType::I8 => each(bytes, out, i8::from_le_bytes),
        DType::U8 => each(bytes, out, u8::from_le_bytes),
        DType::Bool => each(bytes, out, |[byte]| u8::from(byte != 0)),
        DType::I4 | DType::U4 | DType::I2 | DType::U2 => {
            let fields = |&byte: &u8| {
                (0..8)
                    .step_by(dtype.bits() as usize)
                    .map(move |shift| i64::from(byte >> shift))
            };
            out.extend(
                bytes
                    .iter()
                    .flat_map(fields)
                    .map(|field| T::from_i64(dtype.wrap(field))),
            );
        }
        _ => {
            let levels = dtype.levels();
            let fields = |&byte: &u8| {
                (0..8)
                    .step_by(dtype.bits() as usize)
                    .map(move |shift| usize::from(byte >> shift))
            };
            out.extend(
                bytes
                    .iter()
                    .flat_map(fields)
                    .map(|field| levels[field % levels.len()].convert::<T>()),
            );
        }
    }
}
