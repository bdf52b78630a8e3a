//! Laying the right side of a product out as the multiply loop reads it: in *panels* two vectors wide.

use std::array::from_fn;

pub const MAX_BLOCK_COLUMNS: usize = 512;
/// Two vectors of the widest instruction set.
pub const MAX_TILE_COLUMNS: usize = if cfg!(target_arch = "x86_64") { 32 } else { 8 };

/// A matrix whose row `k` has its column `n` at `data[starts[k] + n * step]`. Rows may overlap,
/// which lets a convolution's windows be rows without being copied out first.
#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    pub data: &'a [T],
    pub starts: &'a [usize],
    pub step: usize,
    pub columns: usize,
}

/// A matrix element, of which `PER_LANE` consecutive ones along the depth fill a 32-bit lane.
pub trait Operand: Copy + Default {
    type Lane: Copy + Default;
    const PER_LANE: usize;
    fn lane(first: Self, second: Self) -> Self::Lane;
}

impl Operand for f32 {
    type Lane = f32;
    const PER_LANE: usize = 1;
    #[inline(always)]
    fn lane(first: f32, _: f32) -> f32 {
        first
    }
}

impl Operand for i16 {
    type Lane = i32;
    const PER_LANE: usize = 2;
    #[inline(always)]
    fn lane(first: i16, second: i16) -> i32 {
        let (low, high) = if cfg!(target_endian = "little") {
            (first, second)
        } else {
            (second, first)
        };
        i32::from(low as u16) | i32::from(high) << 16
    }
}

/// A whole matrix in panels, for one that is multiplied many times.
pub struct Packed<T: Operand> {
    pub(crate) lanes: Vec<T::Lane>,
    pub(crate) width: usize,
    pub(crate) depth: usize,
    pub(crate) columns: usize,
}

impl<T: Operand> Packed<T> {
    /// `allocate` gives an empty vector with room for so many lanes.
    pub fn new<E>(b: Rows<T>, allocate: fn(usize) -> Result<Vec<T::Lane>, E>) -> Result<Self, E> {
        Packed::with_width(b, 2 * vector_width(), allocate)
    }

    pub(crate) fn with_width<E>(
        b: Rows<T>,
        width: usize,
        allocate: fn(usize) -> Result<Vec<T::Lane>, E>,
    ) -> Result<Self, E> {
        let (depth, columns) = (b.starts.len(), b.columns);
        let steps = depth.div_ceil(T::PER_LANE);
        let count = steps
            .checked_mul(columns.next_multiple_of(width))
            .expect("the matrix fits in memory");
        let mut lanes = allocate(count)?;
        lanes.resize(count, T::Lane::default());
        for first in (0..columns).step_by(MAX_BLOCK_COLUMNS) {
            let block = (first, MAX_BLOCK_COLUMNS.min(columns - first));
            pack(b, width, (0, steps), block, &mut lanes[first * steps..]);
        }
        Ok(Packed {
            lanes,
            width,
            depth,
            columns,
        })
    }
}

/// In lanes. A product whose columns are a multiple of it is stored fastest.
pub fn vector_width() -> usize {
    use crate::lanes::Lanes;
    #[cfg(target_arch = "x86_64")]
    if crate::lanes::avx512::available() {
        return crate::lanes::avx512::Floats::WIDTH;
    } else if crate::lanes::avx2::available() {
        return crate::lanes::avx2::Floats::WIDTH;
    }
    crate::lanes::baseline::Floats::WIDTH
}

/// Lays a block of `b` out as panels `width` columns wide. Columns past the end keep stale values,
/// whose products are never stored.
// Natively it needs its caller's instruction set. V8 does better with it apart.
#[cfg_attr(target_arch = "wasm32", inline(never))]
#[cfg_attr(not(target_arch = "wasm32"), inline(always))]
pub fn pack<T: Operand>(
    b: Rows<T>,
    width: usize,
    (first_depth, steps): (usize, usize),
    (first_column, columns): (usize, usize),
    packed: &mut [T::Lane],
) {
    // Panels lie a power of two apart, so writing one step to each in turn would keep to one set of the cache.
    const TOGETHER: usize = 8;
    // Unless the width is a constant, the copies below are calls.
    let width = if cfg!(target_arch = "x86_64") {
        width
    } else {
        MAX_TILE_COLUMNS
    };
    let zeros = [T::default(); MAX_BLOCK_COLUMNS];
    let whole_panels = if b.step == 1 && steps >= TOGETHER {
        columns / width
    } else {
        0
    };
    let row =
        |step: usize, part: usize| match b.starts.get((first_depth + step) * T::PER_LANE + part) {
            Some(start) => (
                &b.data[start + first_column * b.step..][..(columns - 1) * b.step + 1],
                b.step,
            ),
            None => (&zeros[..columns], 1),
        };
    for first_step in (0..steps).step_by(TOGETHER) {
        // The last few steps are taken with some before them again.
        let (first_step, count) = (
            first_step.min(steps.saturating_sub(TOGETHER)),
            TOGETHER.min(steps),
        );
        let rows: [_; TOGETHER] =
            from_fn(|i| [0, T::PER_LANE - 1].map(|part| row(first_step + i.min(count - 1), part)));
        for panel in 0..whole_panels {
            let target = &mut packed[(panel * steps + first_step) * width..][..TOGETHER * width];
            for (target, sources) in target.chunks_exact_mut(width).zip(&rows) {
                // SAFETY: with a step of 1, each row has `columns` values, and the panel is whole.
                let [first, second] = sources.map(|(row, _)| unsafe {
                    row.get_unchecked(panel * width..(panel + 1) * width)
                });
                let mut lanes = [T::Lane::default(); MAX_TILE_COLUMNS];
                (0..width).for_each(|i| lanes[i] = T::lane(first[i], second[i]));
                target.copy_from_slice(&lanes[..width]);
            }
        }
        for column in whole_panels * width..columns {
            let target = packed[(column / width * steps + first_step) * width + column % width..]
                .iter_mut()
                .step_by(width);
            for (target, [(first, first_step), (second, second_step)]) in target.zip(&rows[..count])
            {
                *target = T::lane(first[column * first_step], second[column * second_step]);
            }
        }
    }
}
