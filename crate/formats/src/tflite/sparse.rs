//! Weights that are stored without their zeros.

use super::schema::{damaged, field};
use crate::error::Result;
use crate::flatbuffers::ReadBudget;
use crate::flatbuffers::tflite::{NumbersRef, SparseLevelRef, SparsityRef};
use crate::source::File;
use crate::tensor::{ByteOrder, DType, Element, Tensor, shape};

/// One axis, or the axis within a block.
struct Level {
    size: usize,
    /// In the dense tensor.
    stride: usize,
    /// The segments and the indices, if it is compressed.
    listed: Option<[Vec<usize>; 2]>,
}

pub struct Sparsity(Vec<Level>);

fn numbers(budget: &ReadBudget, list: planus::Result<Option<NumbersRef>>) -> Result<Vec<usize>> {
    Ok(match field(list)?.ok_or_else(damaged)? {
        NumbersRef::Ints(list) => budget
            .items(field(list.values())?)?
            .into_iter()
            .map(|number| number as usize)
            .collect(),
        NumbersRef::Shorts(list) => budget
            .items(field(list.values())?)?
            .into_iter()
            .map(usize::from)
            .collect(),
        NumbersRef::Bytes(list) => {
            let bytes = field(list.values())?.unwrap_or_default();
            budget.spend(bytes.len() as u64)?;
            bytes.iter().copied().map(usize::from).collect()
        }
    })
}

impl Sparsity {
    pub fn read(table: SparsityRef, shape: &[usize], budget: &ReadBudget) -> Result<Sparsity> {
        let (order, blocked) = (
            budget.items(field(table.traversal_order())?)?,
            budget.items(field(table.block_map())?)?,
        );
        let tables = budget
            .items(field(table.levels())?)?
            .into_iter()
            .map(field)
            .collect::<Result<Vec<_>>>()?;
        let axes = shape.len() + blocked.len();
        if blocked.len() > shape.len() || tables.len() != axes || order.len() != axes {
            return Err(damaged());
        }
        let level_of = |axis: usize| {
            order
                .iter()
                .position(|&listed| listed as usize == axis)
                .ok_or_else(damaged)
        };
        let mut extents = Vec::from_iter(shape.iter().copied().zip(shape::strides(shape)));
        for (block, &axis) in blocked.iter().enumerate() {
            let size =
                shape::size(field(tables[level_of(shape.len() + block)?].dense_size())?.into())?;
            let fits = |(whole, _): &&mut (usize, usize)| {
                (1..=*whole).contains(&size) && whole.is_multiple_of(size)
            };
            let (whole, stride) = extents[..shape.len()]
                .get_mut(axis as usize)
                .filter(fits)
                .ok_or_else(damaged)?;
            let within = (size, *stride);
            (*whole, *stride) = (*whole / size, *stride * size);
            extents.push(within);
        }
        (0..axes).try_for_each(|axis| level_of(axis).map(drop))?;
        let level = |(&axis, table): (&i32, &SparseLevelRef)| {
            let (size, stride) = extents[axis as usize];
            let listed = match field(table.is_compressed())? {
                true => Some([
                    numbers(budget, table.segments())?,
                    numbers(budget, table.indices())?,
                ]),
                false => None,
            };
            Ok(Level {
                size,
                stride,
                listed,
            })
        };
        order
            .iter()
            .zip(&tables)
            .map(level)
            .collect::<Result<_>>()
            .map(Sparsity)
    }

    /// Where each stored value belongs.
    fn places(&self, most: usize) -> Option<Vec<usize>> {
        let mut places = vec![0];
        for Level {
            size,
            stride,
            listed,
        } in &self.0
        {
            let mut next = Vec::new();
            for (number, &place) in places.iter().enumerate() {
                let mut add = |index: usize| {
                    (index < *size && next.len() < most).then(|| next.push(place + index * stride))
                };
                match listed {
                    None => (0..*size).try_for_each(add)?,
                    Some([segments, indices]) => indices
                        .get(*segments.get(number)?..*segments.get(number + 1)?)?
                        .iter()
                        .try_for_each(|&index| add(index))?,
                }
            }
            places = next;
        }
        Some(places)
    }

    pub fn densify(&self, bytes: &File, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let places = self.places(shape::count(shape)?).ok_or_else(damaged)?;
        let stored = Tensor::read(bytes, dtype, &[places.len()], ByteOrder::Little)?;
        fn spread<T: Element>(
            stored: &Tensor,
            values: &[T],
            places: &[usize],
            shape: &[usize],
        ) -> Result<Tensor> {
            let mut dense = shape::filled(shape, T::default())?;
            places
                .iter()
                .zip(values)
                .for_each(|(&place, &value)| dense[place] = value);
            stored.like(shape, dense)
        }
        with_values!(stored, |values| spread(&stored, values, &places, shape))
    }
}
