//! One tensor of a dump. Its values stay in the file until they are scored.

use crate::data::{Array, fits, holds_whole_floats};
use crate::error::Result;
use crate::graph::Declared;
use crate::source::File;
use crate::tensor::{ByteOrder, DType, Tensor, shape};
use std::sync::Arc;

#[derive(Clone)]
pub struct Entry {
    pub label: String,
    values: Values,
}

#[derive(Clone)]
enum Values {
    /// With no type or shape.
    Raw(File),
    Typed(Arc<Array>),
}

impl Entry {
    pub fn raw(label: &str, file: File) -> Entry {
        Entry {
            label: label.into(),
            values: Values::Raw(file),
        }
    }

    pub fn of_array(label: &str, array: Array) -> Entry {
        Entry {
            label: label.into(),
            values: Values::Typed(Arc::new(array)),
        }
    }

    /// Dense values whose axes lie in the order of their strides.
    pub fn strided(
        label: &str,
        file: File,
        dtype: DType,
        sizes: Vec<usize>,
        strides: &[usize],
    ) -> Entry {
        let mut order: Vec<usize> = (0..sizes.len()).collect();
        tiny_sort::stable::sort_by_key(&mut order, |&axis| {
            std::cmp::Reverse(
                strides
                    .get(axis)
                    .filter(|_| strides.len() == sizes.len())
                    .copied(),
            )
        });
        let stored: Vec<usize> = order.iter().map(|&axis| sizes[axis]).collect();
        let mut back: Vec<usize> = (0..sizes.len()).collect();
        tiny_sort::stable::sort_by_key(&mut back, |&place| order[place]);
        let path = file.path.clone();
        Entry::of_array(
            label,
            Array::whole(path, dtype, sizes, move || {
                Tensor::read(&file, dtype, &stored, ByteOrder::Little)?.transpose(&back)
            }),
        )
    }

    pub fn stated(&self) -> Option<(DType, &[usize])> {
        if let Values::Typed(array) = &self.values {
            Some((array.dtype, &array.shape))
        } else {
            None
        }
    }

    pub fn bytes(&self) -> u64 {
        match &self.values {
            Values::Raw(file) => file.size(),
            Values::Typed(array) => array
                .dtype
                .stored_bytes(shape::count(&array.shape).unwrap_or(0)),
        }
    }

    pub fn fits(&self, declared: &Declared) -> bool {
        self.stated().is_some_and(|(dtype, shape)| {
            dtype == declared.dtype && declared.shape.as_ref().is_none_or(|dims| fits(dims, shape))
        })
    }

    /// One of its `parts` equal parts. A raw file is read as a vector of this type.
    pub fn read(&self, dtype: DType, (part, parts): (usize, usize)) -> Result<Tensor> {
        match &self.values {
            Values::Typed(array) if parts == 1 => array.read(None),
            Values::Typed(array) => {
                let rows = array.shape.first().map_or(0, |rows| rows / parts);
                array.read(Some(part * rows..(part + 1) * rows))
            }
            Values::Raw(file) => {
                let size = file.size() / parts as u64;
                let dtype = if dtype.bits() == 32 && !dtype.is_float() && holds_whole_floats(file) {
                    DType::F32
                } else {
                    dtype
                };
                let count = shape::size((size / dtype.stored_bytes(1)) as i64)?;
                let read = Tensor::read(
                    &file.part(size * part as u64, size)?,
                    dtype,
                    &[count],
                    ByteOrder::Little,
                );
                read.map_err(|error| error.within(&file.path))
            }
        }
    }
}
