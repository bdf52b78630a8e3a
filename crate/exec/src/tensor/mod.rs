//! Tensors: shared `ndarray` arrays with an element type.

#[macro_use]
mod storage;
mod bytes;
mod dtype;
mod minifloat;
mod moves;
mod packing;
mod quant_params;
mod sequence;
pub mod shape;
mod walk;

pub use bytes::ByteOrder;
pub use dtype::DType;
pub use packing::{Forms, OnSecondUse, Packings};
pub use quant_params::{Granularity, QuantParams};
pub use shape::allocate;
pub use storage::{Array, Element, Storage, slice_of};
pub use walk::Walk;

use crate::error::Result;
use quantscope_kernels::{extend_mapped, wide};
use std::sync::Arc;

/// Cloning and reshaping share the values.
///
/// A *quantized* tensor is a float tensor held as integer codes with their [`QuantParams`]. Dequantizing makes one
/// without copying, so weights stay small, and Conv and MatMul can multiply the codes exactly.
#[derive(Debug)]
pub struct Tensor {
    dtype: DType,
    storage: Storage,
    params: Option<Arc<QuantParams>>,
    /// They hold for these values, this shape and these parameters alone.
    packings: Option<Arc<Packings>>,
    /// Set if it stands for a sequence or an empty optional.
    items: Option<Arc<sequence::Items>>,
}

/// What holds an 8-bit code less its zero point.
pub trait Code {
    fn of(code: i32) -> Self;
}

impl Code for i16 {
    #[inline(always)]
    fn of(code: i32) -> i16 {
        code as i16
    }
}

impl Code for f32 {
    #[inline(always)]
    fn of(code: i32) -> f32 {
        code as f32
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Tensor) -> bool {
        (self.dtype, &self.storage, &self.params) == (other.dtype, &other.storage, &other.params)
    }
}

// This, like much below, is called from so many places that inlining it swells the page.
impl Clone for Tensor {
    #[inline(never)]
    fn clone(&self) -> Tensor {
        Tensor {
            dtype: self.dtype,
            storage: self.storage.clone(),
            params: self.params.clone(),
            packings: self.packings.clone(),
            items: self.items.clone(),
        }
    }
}

impl Tensor {
    /// `T` must be the type that stores `dtype`.
    #[inline(never)]
    pub fn new<T: Element>(dtype: DType, shape: &[usize], values: Vec<T>) -> Result<Tensor> {
        ensure!(
            shape::count(shape)? == values.len(),
            "shape {shape:?} does not hold {} values",
            values.len()
        );
        let array = Array::from_shape_vec(shape, values).map_err(|error| invalid!("{error}"))?;
        Ok(Tensor {
            dtype,
            storage: T::store(array),
            params: None,
            packings: None,
            items: None,
        })
    }

    /// Converts the values to `dtype`: integers wrap, and floats are not yet rounded to a narrow type.
    pub fn collect<T: Element>(dtype: DType, shape: &[usize], values: &[T]) -> Result<Tensor> {
        T::collect(dtype, shape, values)
    }

    fn collected<T: Element>(dtype: DType, shape: &[usize], values: &[T]) -> Result<Tensor> {
        with_element!(dtype, |Out| {
            let mut out: Vec<Out> = allocate(values.len())?;

            match dtype {
                _ if Out::IS_FLOAT
                    || !T::IS_FLOAT
                        && dtype != DType::Bool
                        && dtype.bits() as usize / 8 == size_of::<Out>() =>
                {
                    wide!(extend_mapped(&mut out, values, T::convert))
                }
                DType::Bool => out.extend(
                    values
                        .iter()
                        .map(|&value| Out::from_i64((value != T::default()).into())),
                ),
                _ => out.extend(
                    values
                        .iter()
                        .map(|value| Out::from_i64(dtype.wrap(value.convert()))),
                ),
            }
            Tensor::new(dtype, shape, out)
        })
    }

    #[inline(never)]
    pub fn integers(values: &[i64]) -> Tensor {
        let array = ndarray::arr1(values).into_dyn().into_shared();
        Tensor {
            dtype: DType::I64,
            storage: Storage::I64(array),
            params: None,
            packings: None,
            items: None,
        }
    }

    #[inline(never)]
    pub fn scalar(dtype: DType, value: f64) -> Tensor {
        let storage = with_element!(dtype, |T| T::store(
            ndarray::arr0(T::from_f64(value)).into_dyn().into_shared()
        ));
        Tensor {
            dtype,
            storage,
            params: None,
            packings: None,
            items: None,
        }
    }

    /// New values with this tensor's type and parameters: what moving values around gives.
    #[inline(never)]
    pub fn like<T: Element>(&self, shape: &[usize], values: Vec<T>) -> Result<Tensor> {
        Ok(Tensor {
            params: self.params.clone(),
            ..Tensor::new(self.dtype, shape, values)?
        })
    }

    /// These integer codes as a tensor of the float type `real`.
    pub fn with_params(self, params: QuantParams, real: DType) -> Tensor {
        Tensor {
            dtype: real,
            storage: self.storage,
            params: Some(Arc::new(params)),
            packings: None,
            items: None,
        }
    }

    /// The reverse of [`Tensor::with_params`].
    pub fn codes(&self) -> Tensor {
        let dtype = self.params().map_or(self.dtype, |params| params.code);
        Tensor {
            dtype,
            storage: self.storage.clone(),
            params: None,
            packings: None,
            items: None,
        }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn params(&self) -> Option<&QuantParams> {
        self.params.as_deref()
    }

    /// Lets products and convolutions keep a second copy of this weight, which makes them faster.
    pub fn allow_packing(&mut self) {
        self.packings.get_or_insert_default();
    }

    pub fn packings(&self) -> Option<&Packings> {
        self.packings.as_deref()
    }

    /// For a quantized tensor, the codes.
    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    #[inline(never)]
    pub fn shape(&self) -> &[usize] {
        match &self.storage {
            Storage::F64(array) => array.shape(),
            Storage::F32(array) => array.shape(),
            Storage::I64(array) => array.shape(),
            Storage::I32(array) => array.shape(),
            Storage::I8(array) => array.shape(),
            Storage::U8(array) => array.shape(),
        }
    }

    /// Whether another tensor holds the same values.
    pub fn is_shared(&self) -> bool {
        !match &self.storage {
            Storage::F64(array) => array.is_unique(),
            Storage::F32(array) => array.is_unique(),
            Storage::I64(array) => array.is_unique(),
            Storage::I32(array) => array.is_unique(),
            Storage::I8(array) => array.is_unique(),
            Storage::U8(array) => array.is_unique(),
        }
    }

    /// Whether the two are clones of one tensor.
    pub fn is(&self, other: &Tensor) -> bool {
        let identity = |tensor: &Tensor| {
            let values = with_values!(tensor, |values| values.as_ptr().addr());
            (
                values,
                tensor.dtype,
                tensor.params.as_ref().map(Arc::as_ptr),
            )
        };
        identity(self) == identity(other) && self.shape() == other.shape()
    }

    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    #[inline(never)]
    pub fn count(&self) -> usize {
        self.shape().iter().product()
    }

    /// The values of a tensor that is stored as `T` and is not quantized.
    #[inline(never)]
    pub fn values<T: Element>(&self) -> Result<&[T]> {
        let array = T::view(&self.storage).filter(|_| self.params.is_none());
        array
            .map(slice_of)
            .ok_or_else(|| unsupported!("{} values are not supported here", self.dtype))
    }

    /// The real values, converted as `as` does. They are copied unless this is their only owner.
    pub fn into_vec<T: Element>(self) -> Result<Vec<T>> {
        T::values_of(self)
    }

    fn converted<T: Element>(self) -> Result<Vec<T>> {
        let real = self.real()?;
        if T::view(&real.storage).is_some_and(Array::is_unique) {
            let array = T::extract(real.storage)
                .map(|array| array.into_owned().into_raw_vec_and_offset().0);
            return Ok(array.unwrap_or_default());
        }
        let mut out = allocate(real.count())?;
        match T::view(&real.storage) {
            Some(array) => out.extend_from_slice(slice_of(array)),
            None => with_values!(real, |values| wide!(extend_mapped(
                &mut out,
                values,
                Element::convert
            ))),
        }
        Ok(out)
    }

    #[inline(never)]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.clone().into_vec()
    }

    /// Sizes, axes or pads.
    pub fn into_list(self) -> Result<Vec<i64>> {
        shape::check_list(self.count())?;
        self.into_vec()
    }

    #[inline(never)]
    pub fn item<T: Element>(&self) -> Result<T> {
        ensure!(
            self.count() == 1,
            "a single value is needed, not shape {:?}",
            self.shape()
        );
        Ok(self.to_vec()?[0])
    }

    /// Decodes a quantized tensor, and passes any other through.
    #[inline(never)]
    pub fn real(self) -> Result<Tensor> {
        let Some(params) = &self.params else {
            return Ok(self);
        };
        let real = |code: i32, scale: f32| code as f32 * scale;
        let values = match &self.storage {
            Storage::I8(codes) => params.decode(slice_of(codes), self.shape(), real)?,
            Storage::U8(codes) => params.decode(slice_of(codes), self.shape(), real)?,
            Storage::I32(codes) => params.decode(slice_of(codes), self.shape(), real)?,
            Storage::F32(_) => {
                let mut values = self.codes().into_vec::<f32>()?;
                params.for_each_run(self.shape(), |run, index| {
                    values[run]
                        .iter_mut()
                        .for_each(|value| *value *= params.scales[index])
                });
                values
            }
            _ => params.decode(
                &Tensor {
                    params: None,
                    ..self.clone()
                }
                .into_vec::<i32>()?,
                self.shape(),
                real,
            )?,
        };
        Tensor::new(DType::F32, self.shape(), values)?.cast(self.dtype)
    }

    /// An 8-bit quantized tensor's codes, less their zero points.
    pub fn centred_codes<T: Code>(&self) -> Result<Vec<T>> {
        match (&self.storage, &self.params) {
            (Storage::I8(codes), Some(params)) => {
                params.decode(slice_of(codes), self.shape(), |code, _| T::of(code))
            }
            (Storage::U8(codes), Some(params)) => {
                params.decode(slice_of(codes), self.shape(), |code, _| T::of(code))
            }
            _ => Err(invalid!(
                "8-bit integers are needed, not {}",
                self.params().map_or(self.dtype, |params| params.code)
            )),
        }
    }

    /// Converts, and rounds to the new type.
    #[inline(never)]
    pub fn cast(self, dtype: DType) -> Result<Tensor> {
        let real = self.real()?;
        let same_storage = matches!(real.storage, Storage::F32(_))
            && (dtype == DType::F32 || dtype.is_narrow_float());
        if real.dtype == dtype || same_storage {
            return Tensor { dtype, ..real }.rounded();
        }
        with_values!(real, |values| Tensor::collect(dtype, real.shape(), values))?.rounded()
    }

    /// Narrow floats are computed in `f32`; this rounds them to their type.
    #[inline(never)]
    pub fn rounded(self) -> Result<Tensor> {
        if !self.dtype.is_narrow_float() || self.params.is_some() || self.items.is_some() {
            return Ok(self);
        }
        let (dtype, shape) = (self.dtype, self.shape().to_vec());
        let mut values = self.into_vec()?;
        dtype.round(&mut values);
        Tensor::new(dtype, &shape, values)
    }

    /// Decodes only if the scales are tied to the axes, so that the values can be moved around.
    #[inline(never)]
    pub fn movable(self) -> Result<Tensor> {
        if self
            .params()
            .is_some_and(|params| params.granularity != Granularity::Tensor)
        {
            self.real()
        } else {
            Ok(self)
        }
    }

    #[inline(never)]
    pub fn reshape(self, shape: &[usize]) -> Result<Tensor> {
        fn reshaped<T: Element>(array: Array<T>, shape: &[usize]) -> Result<Storage> {
            array
                .into_shape_with_order(shape)
                .map(T::store)
                .map_err(|error| invalid!("{error}"))
        }
        if self.shape() == shape {
            return Ok(self);
        }
        ensure!(
            shape::count(shape)? == self.count(),
            "shape {:?} cannot become {shape:?}",
            self.shape()
        );
        let tensor = self.movable()?;
        let storage = match tensor.storage {
            Storage::F64(array) => reshaped(array, shape),
            Storage::F32(array) => reshaped(array, shape),
            Storage::I64(array) => reshaped(array, shape),
            Storage::I32(array) => reshaped(array, shape),
            Storage::I8(array) => reshaped(array, shape),
            Storage::U8(array) => reshaped(array, shape),
        }?;
        Ok(Tensor {
            storage,
            packings: None,
            items: None,
            ..tensor
        })
    }
}
