//! ONNX's sequences and optionals. A sequence is a vector of all its items' values, so it is moved and scored like any tensor.
//! An optional that has a value is that value.

use super::{DType, Tensor};
use crate::error::Result;
use std::sync::Arc;

#[derive(Debug)]
pub(super) enum Items {
    Shapes(Vec<Vec<usize>>),
    Nothing,
}

impl Tensor {
    /// `dtype` serves if there are no items.
    pub fn sequence(dtype: DType, items: Vec<Tensor>) -> Result<Tensor> {
        let shapes = Vec::from_iter(items.iter().map(|item| item.shape().to_vec()));
        let flat = items
            .iter()
            .map(|item| item.clone().reshape(&[item.count()]));
        let values = match items.is_empty() {
            true => Tensor::collect::<u8>(dtype, &[0], &[])?,
            false => Tensor::concat(&flat.collect::<Result<Vec<_>>>()?, 0)?,
        };
        Ok(Tensor {
            items: Some(Arc::new(Items::Shapes(shapes))),
            ..values
        })
    }

    pub fn empty_optional() -> Tensor {
        Tensor {
            items: Some(Arc::new(Items::Nothing)),
            ..Tensor::integers(&[])
        }
    }

    pub fn is_empty_optional(&self) -> bool {
        matches!(self.items.as_deref(), Some(Items::Nothing))
    }

    /// Whether it is a sequence or an empty optional.
    pub fn has_items(&self) -> bool {
        self.items.is_some()
    }

    /// These values, split into items as the other tensor's are.
    pub fn with_items_of(self, other: &Tensor) -> Tensor {
        let items = other
            .items
            .clone()
            .filter(|_| self.shape() == other.shape());
        Tensor { items, ..self }
    }

    pub fn item_shapes(&self) -> Result<&[Vec<usize>]> {
        match self.items.as_deref() {
            Some(Items::Shapes(shapes)) => Ok(shapes),
            _ => Err(invalid!("its input is not a sequence")),
        }
    }

    pub fn items(&self, wanted: std::ops::Range<usize>) -> Result<Vec<Tensor>> {
        let (shapes, count) = (self.item_shapes()?, |shape: &Vec<usize>| {
            shape.iter().product::<usize>()
        });
        let (mut start, values) = (
            shapes[..wanted.start].iter().map(count).sum::<usize>(),
            Tensor {
                items: None,
                ..self.clone()
            },
        );
        let item = |shape: &Vec<usize>| {
            start += count(shape);
            values
                .narrow(0, start - count(shape), count(shape))?
                .reshape(shape)
        };
        shapes[wanted].iter().map(item).collect()
    }
}
