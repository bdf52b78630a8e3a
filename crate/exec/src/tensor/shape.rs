//! Shape arithmetic, checked against the limits, since every shape comes from a user's file.

use crate::error::{Error, Result};
use crate::limits::{MAX_ELEMENTS, MAX_PLACES, MAX_RANK};
use std::cell::Cell;

/// The number of values. Empty shapes are checked too, so that no partial product overflows.
pub fn count(shape: &[usize]) -> Result<usize> {
    let bound = shape
        .iter()
        .try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
    if shape.len() > MAX_RANK {
        return Err(error!(
            TooLarge,
            "a tensor has {} axes, and the limit is {MAX_RANK}",
            shape.len()
        ));
    }
    if bound.is_none_or(|bound| bound > MAX_ELEMENTS) {
        return Err(error!(
            TooLarge,
            "a tensor of shape {shape:?} is past the limit of {MAX_ELEMENTS} values"
        ));
    }
    Ok(shape.iter().product())
}

/// Refuses a table with so many entries, the product of these.
pub fn check_places(factors: &[usize]) -> Result<()> {
    match factors
        .iter()
        .fold(1usize, |places, &factor| places.saturating_mul(factor))
    {
        ..=MAX_PLACES => Ok(()),
        places => Err(error!(
            TooLarge,
            "it goes through {places} places, past the limit of {MAX_PLACES}"
        )),
    }
}

/// Refuses a list of axes, sizes or pads with more than two entries for each axis that a tensor may have.
pub fn check_list(length: usize) -> Result<()> {
    if length > 2 * MAX_RANK {
        return Err(error!(
            TooLarge,
            "it lists {length} sizes or axes, and the limit is {MAX_RANK} axes"
        ));
    }
    Ok(())
}

thread_local! {
    static IS_ASKING: Cell<bool> = const { Cell::new(false) };
}

/// Whether the allocation under way on this thread is one whose failure becomes an error.
pub fn may_fail() -> bool {
    IS_ASKING.get()
}

/// An empty vector with room for `count` values, or an error in place of an abort.
#[inline(never)]
pub fn allocate<T>(count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    IS_ASKING.set(true);
    let reserved = values.try_reserve_exact(count);
    IS_ASKING.set(false);
    reserved.map_err(|_| no_memory((count as u64).saturating_mul(size_of::<T>() as u64)))?;
    Ok(values)
}

#[cold]
fn no_memory(bytes: u64) -> Error {
    error!(
        OutOfMemory,
        "there is no memory left for a tensor of {} MiB",
        bytes.div_ceil(1 << 20)
    )
}

pub fn filled<T: Clone>(shape: &[usize], value: T) -> Result<Vec<T>> {
    let count = count(shape)?;
    let mut values = allocate(count)?;
    values.resize(count, value);
    Ok(values)
}

pub fn listed(count: usize, entry: &dyn Fn(usize) -> Result<usize>) -> Result<Vec<usize>> {
    let mut entries = allocate(count)?;
    (0..count).try_for_each(|at| entry(at).map(|made| entries.push(made)))?;
    Ok(entries)
}

pub fn size(value: i64) -> Result<usize> {
    ensure!(value >= 0, "the size {value} is negative");
    let size = usize::try_from(value)
        .ok()
        .filter(|&size| size <= MAX_ELEMENTS);
    size.ok_or_else(|| {
        error!(
            TooLarge,
            "the size {value} is past the limit of {MAX_ELEMENTS} values"
        )
    })
}

pub fn sizes(values: &[i64]) -> Result<Vec<usize>> {
    values.iter().map(|&value| size(value)).collect()
}

/// Resolves an index that counts from the end when negative.
pub fn position(index: i64, length: usize) -> Option<usize> {
    let index = if index < 0 {
        index + length as i64
    } else {
        index
    };
    usize::try_from(index).ok().filter(|&index| index < length)
}

pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    position(axis, rank)
        .ok_or_else(|| invalid!("axis {axis} does not exist in a tensor with {rank} axes"))
}

pub fn axes(listed: &[i64], rank: usize) -> Result<Vec<usize>> {
    check_list(listed.len())?;
    let resolved = listed
        .iter()
        .map(|&listed| axis(listed, rank))
        .collect::<Result<Vec<_>>>()?;
    ensure!(
        (0..resolved.len()).all(|i| !resolved[..i].contains(&resolved[i])),
        "axes {listed:?} repeat"
    );
    Ok(resolved)
}

/// The sizes before, at and after an axis.
pub fn around(shape: &[usize], axis: usize) -> (usize, usize, usize) {
    (
        shape[..axis].iter().product(),
        shape[axis],
        shape[axis + 1..].iter().product(),
    )
}

pub fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len())
        .map(|axis| shape[axis + 1..].iter().product())
        .collect()
}

pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let rank = a.len().max(b.len());
    let at = |shape: &[usize], axis: usize| {
        (axis + shape.len())
            .checked_sub(rank)
            .map_or(1, |axis| shape[axis])
    };
    let merged = (0..rank).map(|axis| match (at(a, axis), at(b, axis)) {
        (1, size) | (size, 1) => Ok(size),
        (first, second) if first == second => Ok(first),
        _ => Err(invalid!(
            "shapes {a:?} and {b:?} cannot be broadcast together"
        )),
    });
    let merged = merged.collect::<Result<Vec<_>>>()?;
    count(&merged)?;
    Ok(merged)
}

/// Strides that read `shape` as if it had been broadcast to `rank` axes.
pub fn broadcast_strides(shape: &[usize], rank: usize) -> Vec<isize> {
    let own = strides(shape)
        .into_iter()
        .zip(shape)
        .map(|(stride, &size)| if size == 1 { 0 } else { stride as isize });
    std::iter::repeat_n(0, rank - shape.len())
        .chain(own)
        .collect()
}

/// Calls `visit` with every index of `shape`, in row-major order.
pub fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&index);
        for axis in (0..shape.len()).rev() {
            index[axis] += 1;
            if index[axis] < shape[axis] {
                break;
            }
            index[axis] = 0;
        }
    }
}
