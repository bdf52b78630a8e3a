//! Gathering and scattering by indices.

use super::elementwise::{ensure_alike, float_function, integer_function};
use crate::error::Result;
use crate::graph::{Binary, Indexing};
use crate::tensor::shape::{self, allocate};
use crate::tensor::{DType, Element, Tensor};
use quantscope_kernels::extend_mapped;

/// Rebuilds an axis with `length` entries, each a copy of the entry that `source` names, or else `fill`.
pub fn take_along(
    input: &Tensor,
    axis: usize,
    length: usize,
    source: &dyn Fn(usize) -> Option<usize>,
    fill: &Tensor,
) -> Result<Tensor> {
    let (outer, own, inner) = shape::around(input.shape(), axis);
    let mut sizes = input.shape().to_vec();
    sizes[axis] = length;
    let count = shape::count(&sizes)?;
    let mut sources = allocate(length)?;
    sources.extend((0..length).map(source));
    let follows = |a: &Option<usize>, b: &Option<usize>| a.map(|at| at + 1) == *b;
    let runs = Vec::from_iter(
        sources
            .chunk_by(follows)
            .take(length / 4 + 1)
            .map(|run| (run[0], run.len() * inner)),
    );
    let has_long_runs = runs.len() <= length / 4;
    with_values!(input, |values| {
        let (mut out, fill) = (allocate(count)?, fill.item()?);
        for block in (0..outer).map(|block| &values[block * own * inner..]) {
            let mut append = |(source, length): (Option<usize>, usize)| match source {
                Some(at) => out.extend_from_slice(&block[at * inner..][..length]),
                None => out.resize(out.len() + length, fill),
            };
            if has_long_runs {
                runs.iter().copied().for_each(append);
            } else if inner != 1 {
                sources.iter().for_each(|&source| append((source, inner)));
            } else {
                extend_mapped(&mut out, &sources, |source| {
                    source.map_or(fill, |at| block[at])
                });
            }
        }
        input.like(&sizes, out)
    })
}

/// The runs of values that some indices name, and the shape that they make together.
struct Places {
    starts: Vec<usize>,
    run: usize,
    shape: Vec<usize>,
}

fn resolve(index: i64, length: usize) -> Result<usize> {
    shape::position(index, length)
        .ok_or_else(|| invalid!("index {index} is outside an axis of size {length}"))
}

fn places(indexing: Indexing, data: &[usize], indices: &Tensor) -> Result<Places> {
    ensure!(
        !indices.dtype().is_float(),
        "its indices are {}, but must be integers",
        indices.dtype()
    );
    let (listed, strides) = (indices.to_vec::<i64>()?, shape::strides(data));
    let mismatch = || {
        invalid!(
            "indices of shape {:?} do not fit data of shape {data:?}",
            indices.shape()
        )
    };
    let along = |axis: usize| shape::listed(listed.len(), &|at| resolve(listed[at], data[axis]));
    match indexing {
        Indexing::Slices { axis } => {
            let axis = shape::axis(axis, data.len())?;
            let ((outer, length, run), entries) = (shape::around(data, axis), along(axis)?);
            let shape = [&data[..axis], indices.shape(), &data[axis + 1..]].concat();
            shape::count(&shape)?;
            let mut starts = allocate(outer * entries.len())?;
            (0..outer).for_each(|block| {
                starts.extend(entries.iter().map(|entry| (block * length + entry) * run))
            });
            Ok(Places { starts, run, shape })
        }
        Indexing::Elements { axis } => {
            let axis = shape::axis(axis, data.len())?;
            if indices.rank() != data.len()
                || (0..data.len()).any(|i| i != axis && indices.shape()[i] > data[i])
            {
                return Err(mismatch());
            }
            let (mut starts, mut next) = (along(axis)?, 0);
            shape::for_each_index(indices.shape(), |index| {
                starts[next] = (0..data.len())
                    .map(|i| strides[i] * if i == axis { starts[next] } else { index[i] })
                    .sum();
                next += 1;
            });
            Ok(Places {
                starts,
                run: 1,
                shape: indices.shape().to_vec(),
            })
        }
        Indexing::Coordinates { batch_axes } => {
            let (&depth, leading) = indices.shape().split_last().ok_or_else(mismatch)?;
            let rest = data.get(batch_axes + depth..).ok_or_else(mismatch)?;
            if depth == 0 || leading.get(..batch_axes) != Some(&data[..batch_axes]) {
                return Err(mismatch());
            }
            let (per_batch, batch_length) = (
                shape::count(&leading[batch_axes..])?,
                shape::count(&data[batch_axes..])?,
            );
            let start = |row: usize| {
                let offsets = listed[row * depth..][..depth]
                    .iter()
                    .zip(batch_axes..)
                    .map(|(&index, axis)| Ok(resolve(index, data[axis])? * strides[axis]));
                Ok(row / per_batch * batch_length + offsets.sum::<Result<usize>>()?)
            };
            let starts = shape::listed(listed.len() / depth, &start)?;
            Ok(Places {
                starts,
                run: rest.iter().product(),
                shape: [leading, rest].concat(),
            })
        }
    }
}

/// A table with an entry for each byte, in which a negative code counts from the end.
fn look_up<T: Element>(table: &[T; 256], codes: &Tensor) -> Result<Vec<T>> {
    let mut out = allocate(codes.count())?;
    match codes.dtype() {
        DType::I8 => extend_mapped(&mut out, codes.values()?, |code: i8| {
            table[usize::from(code as u8)]
        }),
        _ => extend_mapped(&mut out, codes.values()?, |code: u8| {
            table[usize::from(code)]
        }),
    }
    Ok(out)
}

pub fn gather(indexing: Indexing, data: Tensor, indices: &Tensor) -> Result<Tensor> {
    if let (Indexing::Slices { axis: 0 }, DType::I8 | DType::U8, [256], None) =
        (indexing, indices.dtype(), data.shape(), data.params())
    {
        return with_values!(data, |table| data
            .like(indices.shape(), look_up(&table.as_chunks().0[0], indices)?));
    }
    let Places { starts, run, shape } = places(indexing, data.shape(), indices)?;
    // A few rows of a table with several scales are decoded by themselves.
    let has_scales = data.params().is_some_and(|params| params.scales.len() > 1);
    if has_scales && run > 0 && !starts.is_empty() && starts.len() < data.shape()[0] / 8 {
        let rows = starts.iter().map(|&start| data.view(start, &[run], &[1]));
        return Tensor::concat(&rows.collect::<Result<Vec<_>>>()?, 0)?.reshape(&shape);
    }
    let data = data.movable()?;
    with_values!(data, |values| {
        let mut out = allocate(shape::count(&shape)?)?;
        match run {
            1 => extend_mapped(&mut out, &starts, |start| values[start]),
            _ => starts
                .iter()
                .for_each(|&start| out.extend_from_slice(&values[start..start + run])),
        }
        data.like(&shape, out)
    })
}

pub fn scatter(
    indexing: Indexing,
    combine: Option<Binary>,
    data: Tensor,
    indices: &Tensor,
    updates: &Tensor,
) -> Result<Tensor> {
    fn write<T: Element>(
        data: &Tensor,
        places: &Places,
        updates: &Tensor,
        combine: Option<fn(T, T) -> T>,
    ) -> Result<Tensor> {
        let mut values = data.to_vec::<T>()?;
        let targets = places
            .starts
            .iter()
            .flat_map(|&start| start..start + places.run);
        for (target, update) in targets.zip(updates.to_vec()?) {
            values[target] = combine.map_or(update, |combine| combine(values[target], update));
        }
        Tensor::collect(data.dtype(), data.shape(), &values)
    }
    ensure_alike(&data, updates)?;
    let places = places(indexing, data.shape(), indices)?;
    ensure!(
        updates.shape() == places.shape,
        "its updates have shape {:?}, not {:?}",
        updates.shape(),
        places.shape
    );
    match data.dtype().is_float() {
        true => write(
            &data,
            &places,
            updates,
            combine.map(float_function).transpose()?,
        ),
        false => write(&data, &places, updates, combine.map(integer_function)),
    }
}

pub fn non_zero(input: Tensor) -> Result<Tensor> {
    let mask = input.cast(DType::Bool)?;
    let flags = mask.values::<u8>()?;
    let mut found = allocate(flags.iter().filter(|&&set| set != 0).count())?;
    found.extend((0..flags.len()).filter(|&at| flags[at] != 0));
    let shape = [mask.rank(), found.len()];
    let mut coordinates = allocate(shape::count(&shape)?)?;
    for (stride, size) in shape::strides(mask.shape()).into_iter().zip(mask.shape()) {
        coordinates.extend(found.iter().map(|at| (at / stride % size) as i64));
    }
    Tensor::new(DType::I64, &shape, coordinates)
}
