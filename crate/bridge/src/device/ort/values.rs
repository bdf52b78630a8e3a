//! Tensors to and from the runtime's own.

use anyhow::{Result, bail};
use half::f16;
use ort::value::{DynValue, PrimitiveTensorElementType, TensorElementType as Type};
use quantscope_exec::tensor::{DType, Element, Tensor};
use std::convert::identity;
use std::fmt::Debug;

pub fn to_ort(tensor: &Tensor) -> Result<DynValue> {
    fn made<S: Element, T: PrimitiveTensorElementType + Debug + Clone + 'static>(
        tensor: &Tensor,
        convert: fn(S) -> T,
    ) -> Result<DynValue> {
        let values: Vec<T> = tensor.to_vec()?.into_iter().map(convert).collect();
        Ok(ort::value::Tensor::from_array((tensor.shape().to_vec(), values))?.into_dyn())
    }
    match tensor.dtype() {
        DType::F64 => made(tensor, identity::<f64>),
        DType::F32 => made(tensor, identity::<f32>),
        DType::F16 => made(tensor, f16::from_f32),
        DType::I64 => made(tensor, identity::<i64>),
        DType::I32 => made(tensor, identity::<i32>),
        DType::I16 => made(tensor, |value: i32| value as i16),
        DType::I8 => made(tensor, identity::<i8>),
        DType::U64 => made(tensor, |value: i64| value as u64),
        DType::U32 => made(tensor, |value: i64| value as u32),
        DType::U16 => made(tensor, |value: i32| value as u16),
        DType::U8 => made(tensor, identity::<u8>),
        DType::Bool => made(tensor, |value: u8| value != 0),
        dtype => bail!("an input of type {dtype} is not supported"),
    }
}

/// `None` for what is not a tensor of numbers.
pub fn from_ort(value: &DynValue) -> Option<Result<Tensor>> {
    fn read<T: PrimitiveTensorElementType + Copy, S: Element>(
        value: &DynValue,
        dtype: DType,
        convert: fn(T) -> S,
    ) -> Result<Tensor> {
        let (shape, values) = value.try_extract_tensor::<T>()?;
        let shape = Vec::from_iter(shape.iter().map(|&size| size as usize));
        Ok(Tensor::collect(
            dtype,
            &shape,
            &Vec::from_iter(values.iter().copied().map(convert)),
        )?)
    }
    Some(match value.dtype().tensor_type()? {
        Type::Float64 => read(value, DType::F64, identity::<f64>),
        Type::Float32 => read(value, DType::F32, identity::<f32>),
        Type::Float16 => read(value, DType::F16, f16::to_f32),
        Type::Bfloat16 => read(value, DType::Bf16, half::bf16::to_f32),
        Type::Int64 => read(value, DType::I64, identity::<i64>),
        Type::Int32 => read(value, DType::I32, identity::<i32>),
        Type::Int16 => read::<i16, i32>(value, DType::I16, i32::from),
        Type::Int8 => read(value, DType::I8, identity::<i8>),
        Type::Uint64 => read(value, DType::U64, |value: u64| value as i64),
        Type::Uint32 => read::<u32, i64>(value, DType::U32, i64::from),
        Type::Uint16 => read::<u16, i32>(value, DType::U16, i32::from),
        Type::Uint8 => read(value, DType::U8, identity::<u8>),
        Type::Bool => read::<bool, u8>(value, DType::Bool, u8::from),
        _ => return None,
    })
}
