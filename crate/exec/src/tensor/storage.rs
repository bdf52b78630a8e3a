//! Six storage types hold every [`DType`](super::DType), which keeps generic code small in wasm.

use super::{DType, Tensor};
use crate::error::Result;
use ndarray::{ArcArray, IxDyn};

/// Always in standard (row-major, contiguous) layout.
pub type Array<T> = ArcArray<T, IxDyn>;

#[derive(Clone, Debug, PartialEq)]
pub enum Storage {
    F64(Array<f64>),
    F32(Array<f32>),
    I64(Array<i64>),
    I32(Array<i32>),
    I8(Array<i8>),
    U8(Array<u8>),
}

pub trait Element: Copy + Default + PartialOrd + 'static {
    const IS_FLOAT: bool;

    fn store(array: Array<Self>) -> Storage;
    fn view(storage: &Storage) -> Option<&Array<Self>>;
    fn extract(storage: Storage) -> Option<Array<Self>>;
    /// Converts as `as` does.
    fn convert<T: Element>(self) -> T;
    fn from_f64(value: f64) -> Self;
    fn from_f32(value: f32) -> Self;
    fn from_i32(value: i32) -> Self;
    fn from_i64(value: i64) -> Self;
    /// These two are not generic, so that their loops are compiled once, and in this crate.
    fn values_of(tensor: Tensor) -> Result<Vec<Self>>;
    fn collect(dtype: DType, shape: &[usize], values: &[Self]) -> Result<Tensor>;
}

macro_rules! element {
    ($type:ty, $variant:ident, $through:ident) => {
        impl Element for $type {
            const IS_FLOAT: bool = 0.5 as $type != 0 as $type;

            #[inline(never)]
            fn values_of(tensor: Tensor) -> Result<Vec<Self>> {
                tensor.converted()
            }
            #[inline(never)]
            fn collect(dtype: DType, shape: &[usize], values: &[Self]) -> Result<Tensor> {
                Tensor::collected(dtype, shape, values)
            }

            fn store(array: Array<Self>) -> Storage {
                Storage::$variant(array)
            }
            fn view(storage: &Storage) -> Option<&Array<Self>> {
                if let Storage::$variant(array) = storage {
                    Some(array)
                } else {
                    None
                }
            }
            fn extract(storage: Storage) -> Option<Array<Self>> {
                if let Storage::$variant(array) = storage {
                    Some(array)
                } else {
                    None
                }
            }
            #[inline(always)]
            fn convert<T: Element>(self) -> T {
                T::$through(self.into())
            }
            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as _
            }
            #[inline(always)]
            fn from_i64(value: i64) -> Self {
                value as _
            }
            #[inline(always)]
            fn from_f32(value: f32) -> Self {
                value as _
            }
            #[inline(always)]
            fn from_i32(value: i32) -> Self {
                value as _
            }
        }
    };
}

element!(f64, F64, from_f64);
element!(f32, F32, from_f32);
element!(i64, I64, from_i64);
element!(i32, I32, from_i32);
element!(i8, I8, from_i32);
element!(u8, U8, from_i32);

pub fn slice_of<T>(array: &Array<T>) -> &[T] {
    array
        .as_slice()
        .expect("tensors are built only in standard layout")
}

/// Evaluates `$body` with `$values` as the tensor's stored slice, whatever its element type.
#[macro_export]
macro_rules! with_values {
    ($tensor:expr, |$values:ident| $body:expr) => {
        $crate::with_values!(@each $tensor, $values, $body, F64 F32 I64 I32 I8 U8)
    };
    (@each $tensor:expr, $values:ident, $body:expr, $($variant:ident)+) => {
        match $tensor.storage() {
            $($crate::tensor::Storage::$variant(array) => {
                let $values = $crate::tensor::slice_of(array);
                $body
            })+
        }
    };
}

/// Evaluates `$body` with `$element` as the type that stores `$dtype`.
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, |$element:ident| $body:expr) => {
        $crate::with_element!(@each $dtype, $element, $body,
            f64: F64, f32: F32 F16 Bf16 F8E4M3 F8E4M3Uz F8E5M2 F8E5M2Uz F8E8M0 F4E2M1 Nf4 Fp4,
            i64: I64 U64 U32, i32: I32 I16 U16, i8: I8 I4 I2, u8: U8 U4 U2 Bool)
    };
    (@each $dtype:expr, $element:ident, $body:expr, $($type:ty: $($variant:ident)+),+) => {
        match $dtype {
            $($($crate::tensor::DType::$variant)|+ => {
                type $element = $type;
                $body
            })+
        }
    };
}
