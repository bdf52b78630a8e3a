//! Primitives that change a tensor's shape or move its values.

use super::index::take_along;
use crate::error::Result;
use crate::graph::{Edge, Reshape};
use crate::tensor::{Element, Tensor, allocate, shape};

fn strides_of(tensor: &Tensor) -> Vec<isize> {
    shape::strides(tensor.shape())
        .into_iter()
        .map(|stride| stride as isize)
        .collect()
}

/// An index from the end when negative.
fn from_start(index: i64, length: usize) -> i64 {
    if index < 0 {
        index + length as i64
    } else {
        index
    }
}

pub fn shape_of(input: &Tensor, start: i64, end: i64) -> Tensor {
    let [start, end] = [start, end]
        .map(|index| from_start(index, input.rank()).clamp(0, input.rank() as i64) as usize);
    Tensor::integers(
        &input.shape()[start..end.max(start)]
            .iter()
            .map(|&size| size as i64)
            .collect::<Vec<_>>(),
    )
}

fn resolve_shape(input: &Tensor, wanted: &[i64], allow_zero: bool) -> Result<Vec<usize>> {
    let mismatch = || invalid!("shape {:?} cannot become {wanted:?}", input.shape());
    let size = |(axis, &size): (usize, &i64)| match size {
        0 if !allow_zero => input.shape().get(axis).copied().ok_or_else(mismatch),
        -1 => Ok(1),
        _ => shape::size(size),
    };
    let mut sizes = wanted
        .iter()
        .enumerate()
        .map(size)
        .collect::<Result<Vec<_>>>()?;
    if let Some(axis) = wanted.iter().position(|&size| size == -1) {
        sizes[axis] = input
            .count()
            .checked_div(shape::count(&sizes)?)
            .ok_or_else(mismatch)?;
    }
    if shape::count(&sizes)? == input.count() {
        Ok(sizes)
    } else {
        Err(mismatch())
    }
}

pub fn reshape(rule: Reshape, input: Tensor, argument: Option<Tensor>) -> Result<Tensor> {
    let listed = || argument.clone().map_or(Ok(Vec::new()), Tensor::into_list);
    let (own, rank) = (input.shape(), input.rank());
    let shape = match rule {
        Reshape::To { allow_zero } => resolve_shape(&input, &listed()?, allow_zero)?,
        Reshape::Flatten { axis } => {
            let axis = if axis == rank as i64 {
                rank
            } else {
                shape::axis(axis, rank)?
            };
            vec![own[..axis].iter().product(), own[axis..].iter().product()]
        }
        Reshape::Squeeze => {
            let axes = shape::axes(&listed()?, rank)?;
            ensure!(
                axes.iter().all(|&axis| own[axis] == 1),
                "axes {axes:?} of shape {own:?} are not of size 1"
            );
            let kept = |axis: &usize| {
                if axes.is_empty() {
                    own[*axis] != 1
                } else {
                    !axes.contains(axis)
                }
            };
            (0..rank).filter(kept).map(|axis| own[axis]).collect()
        }
        Reshape::Unsqueeze => {
            let listed = listed()?;
            let (mut axes, mut sizes) = (shape::axes(&listed, rank + listed.len())?, own.to_vec());
            tiny_sort::stable::sort(&mut axes);
            axes.into_iter().for_each(|axis| sizes.insert(axis, 1));
            sizes
        }
        Reshape::AlongChannels => {
            let spatial_axes = argument.map_or(0, |other| other.rank().saturating_sub(2));
            [vec![input.count()], vec![1; spatial_axes]].concat()
        }
    };
    input.reshape(&shape)
}

pub fn transpose(input: &Tensor, order: Option<&[i64]>) -> Result<Tensor> {
    let rank = input.rank();
    let order = order.map_or_else(
        || Ok((0..rank).rev().collect()),
        |order| shape::axes(order, rank),
    )?;
    ensure!(
        order.len() == rank,
        "the order {order:?} does not fit shape {:?}",
        input.shape()
    );
    input.transpose(&order)
}

pub fn expand(input: &Tensor, wanted: &[i64]) -> Result<Tensor> {
    input.broadcast_to(&shape::broadcast(input.shape(), &shape::sizes(wanted)?)?)
}

pub fn slice(
    input: &Tensor,
    starts: &[i64],
    ends: &[i64],
    axes: Option<Vec<i64>>,
    steps: Option<Vec<i64>>,
) -> Result<Tensor> {
    let axes = shape::axes(
        &axes.unwrap_or_else(|| (0..starts.len() as i64).collect()),
        input.rank(),
    )?;
    let steps = steps.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [starts.len(); 3],
        "its starts, ends, axes and steps differ in length"
    );
    ensure!(!steps.contains(&0), "a step is zero");
    let (mut offset, mut sizes, mut strides) = (0, input.shape().to_vec(), strides_of(input));
    for (i, &axis) in axes.iter().enumerate() {
        let length = sizes[axis] as i64;
        if length == 0 {
            continue;
        }
        let (start, end) = (
            from_start(starts[i], sizes[axis]),
            from_start(ends[i], sizes[axis]),
        );
        let step = steps[i].clamp(-length, length);
        let (start, distance) = match step > 0 {
            true => (
                start.clamp(0, length),
                end.clamp(0, length) - start.clamp(0, length),
            ),
            false => (
                start.clamp(0, length - 1),
                start.clamp(0, length - 1) - end.clamp(-1, length - 1),
            ),
        };
        sizes[axis] = (distance.max(0) as usize).div_ceil(step.unsigned_abs() as usize);
        offset += start.min(length - 1) as usize * strides[axis] as usize;
        strides[axis] *= step as isize;
    }
    input.view(offset, &sizes, &strides)
}

pub fn split(input: Tensor, axis: i64, parts: usize, sizes: Option<Tensor>) -> Result<Vec<Tensor>> {
    let (axis, input) = (shape::axis(axis, input.rank())?, input.movable()?);
    let length = input.shape()[axis];
    let even = length.div_ceil(parts.max(1));
    let sizes = match sizes.filter(|sizes| sizes.count() > 0) {
        Some(sizes) => {
            ensure!(
                sizes.count() == parts,
                "it has {} sizes for {parts} parts",
                sizes.count()
            );
            shape::sizes(&sizes.into_vec()?)?
        }
        None => (0..parts)
            .map(|part| even.min(length.saturating_sub(part * even)))
            .collect(),
    };
    let total = sizes.iter().map(|&size| size as u64).sum::<u64>();
    ensure!(
        total == length as u64,
        "sizes {sizes:?} do not split {length} values into {parts} parts"
    );
    let starts = sizes
        .iter()
        .scan(0, |next, size| Some(std::mem::replace(next, *next + size)));
    starts
        .zip(&sizes)
        .map(|(start, &size)| input.narrow(axis, start, size))
        .collect()
}

/// The entry that an index past either end stands for. `length` must be positive.
pub fn fold_index(edge: Edge, index: i64, length: i64) -> Option<usize> {
    let folded = match edge {
        Edge::Constant => index,
        Edge::Repeat => index.clamp(0, length - 1),
        Edge::Mirror => index
            .rem_euclid(2 * length)
            .min((-1 - index).rem_euclid(2 * length)),
        Edge::Wrap => index.rem_euclid(length),
        Edge::Reflect => {
            length - 1 - (index.rem_euclid((2 * length - 2).max(1)) - (length - 1)).abs()
        }
    };
    (0..length).contains(&folded).then_some(folded as usize)
}

pub fn pad(
    edge: Edge,
    mut input: Tensor,
    pads: &[i64],
    fill: Option<Tensor>,
    axes: Option<Vec<i64>>,
) -> Result<Tensor> {
    let axes = axes.map_or_else(
        || Ok((0..input.rank()).collect()),
        |axes| shape::axes(&axes, input.rank()),
    )?;
    ensure!(
        pads.len() == 2 * axes.len(),
        "{} pads do not fit {} axes",
        pads.len(),
        axes.len()
    );
    let fill = fill
        .filter(|fill| fill.count() > 0)
        .unwrap_or_else(|| Tensor::scalar(input.dtype(), 0.0));
    for (i, &axis) in axes.iter().enumerate() {
        let (before, after) = (pads[i], pads[axes.len() + i]);
        if (before, after) == (0, 0) {
            continue;
        }
        // Negative pads crop first.
        let kept = shape::size(
            (input.shape()[axis] as i64)
                .saturating_add(before.min(0))
                .saturating_add(after.min(0)),
        )?;
        let (cropped, before, after) = (
            -before.min(0) as usize,
            shape::size(before.max(0))?,
            shape::size(after.max(0))?,
        );
        ensure!(
            kept > 0 || edge == Edge::Constant,
            "an empty axis has no edge to pad from"
        );
        let source =
            |at: usize| Some(cropped + fold_index(edge, at as i64 - before as i64, kept as i64)?);
        input = take_along(&input, axis, before + kept + after, &source, &fill)?;
    }
    Ok(input)
}

pub fn tile(input: &Tensor, repeats: &[i64]) -> Result<Tensor> {
    ensure!(
        repeats.len() == input.rank(),
        "repeats {repeats:?} do not fit shape {:?}",
        input.shape()
    );
    let sizes: Vec<usize> = shape::sizes(repeats)?
        .into_iter()
        .zip(input.shape())
        .flat_map(|(times, &size)| [times, size])
        .collect();
    let strides: Vec<isize> = strides_of(input)
        .into_iter()
        .flat_map(|stride| [0, stride])
        .collect();
    input.view(0, &sizes, &strides)?.reshape(
        &sizes
            .chunks(2)
            .map(|pair| pair[0] * pair[1])
            .collect::<Vec<_>>(),
    )
}

pub fn range(start: &Tensor, limit: &Tensor, step: &Tensor) -> Result<Tensor> {
    fn list<T: Element>(like: &Tensor, count: usize, at: impl Fn(usize) -> T) -> Result<Tensor> {
        let mut values = allocate(count)?;
        values.extend((0..count).map(at));
        Tensor::collect(like.dtype(), &[count], &values)
    }
    let (first, delta) = (start.item::<f64>()?, step.item::<f64>()?);
    ensure!(delta != 0.0, "its step is zero");
    let count = shape::size(((limit.item::<f64>()? - first) / delta).ceil().max(0.0) as i64)?;
    if start.dtype().is_float() {
        return list(start, count, |i| first + i as f64 * delta);
    }
    let (first, delta) = (start.item::<i64>()?, step.item::<i64>()?);
    list(start, count, |i| {
        first.wrapping_add(delta.wrapping_mul(i as i64))
    })
}
