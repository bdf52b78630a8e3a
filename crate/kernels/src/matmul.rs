//! Matrix multiplication. The left matrix is read in place. The right one is packed a block at a time, unless it comes packed.

use crate::lanes::{Lanes, baseline};
#[cfg(target_arch = "x86_64")]
use crate::lanes::{avx2, avx512};
use crate::one_row::multiply_row;
use crate::pack::{MAX_BLOCK_COLUMNS, MAX_TILE_COLUMNS, Operand, Packed, Rows, pack};
use std::array::from_fn;

/// The depth and the columns of a packed block.
const DEFAULT_BLOCK: [usize; 2] = [256, 128];
/// With few rows, fetching the right matrix takes much of the time, and long runs of it come sooner.
const WIDE_BLOCK: [usize; 2] = [96, MAX_BLOCK_COLUMNS];
const FEW_ROWS: usize = 128;
/// With nothing to copy, a block need only stay in the cache.
const PACKED_BLOCK: [usize; 2] = [512, 128];

/// The right side of a product.
#[derive(Clone, Copy)]
pub enum Right<'a, T: Operand> {
    Rows(Rows<'a, T>),
    Packed(&'a Packed<T>),
}

impl<T: Operand> Right<'_, T> {
    pub fn depth(&self) -> usize {
        match self {
            Right::Rows(rows) => rows.starts.len(),
            Right::Packed(packed) => packed.depth,
        }
    }
}

/// Appends `a × b` to `out`, row by row. `a` has one row per entry of `bias`, which is added to it.
pub fn matmul_f32(a: &[f32], bias: &[f32], b: Right<f32>, out: &mut Vec<f32>) {
    #[cfg(target_arch = "x86_64")]
    if avx512::available() {
        // SAFETY: the instructions were just detected.
        return unsafe { multiply_avx512::<_, avx512::Floats>(a, bias, b, out) };
    } else if avx2::available() {
        // SAFETY: the same.
        return unsafe { multiply_avx2::<_, avx2::Floats>(a, bias, b, out) };
    }
    #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
    if let Some(loops) = crate::relaxed::LOOPS.get() {
        return (loops.multiply)(a, bias, b, out);
    }
    // SAFETY: the baseline runs everywhere.
    unsafe { multiply::<_, baseline::Floats, { baseline::TILE_ROWS }>(a, bias, b, out) }
}

/// As [`matmul_f32`], exactly; sums wrap at 32 bits. Each row of `a` is padded to an even length.
pub fn matmul_i16(a: &[i16], bias: &[i32], b: Right<i16>, out: &mut Vec<i32>) {
    #[cfg(target_arch = "x86_64")]
    if avx512::available() {
        // SAFETY: the instructions were just detected.
        return unsafe { multiply_avx512::<_, avx512::Pairs>(a, bias, b, out) };
    } else if avx2::available() {
        // SAFETY: the same.
        return unsafe { multiply_avx2::<_, avx2::Pairs>(a, bias, b, out) };
    }
    // SAFETY: the baseline runs everywhere.
    unsafe { multiply::<_, baseline::Pairs, { baseline::TILE_ROWS }>(a, bias, b, out) }
}

macro_rules! multiply_with {
    ($name:ident, $set:ident, $features:literal) => {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = $features)]
        unsafe fn $name<T: Operand, L: Lanes<Scalar = T::Lane>>(
            a: &[T],
            bias: &[T::Lane],
            b: Right<T>,
            out: &mut Vec<T::Lane>,
        ) {
            // SAFETY: the caller detected the instructions.
            unsafe {
                match bias.len() {
                    ..=2 => multiply::<T, L, 2>(a, bias, b, out),
                    _ => multiply::<T, L, { $set::TILE_ROWS }>(a, bias, b, out),
                }
            }
        }
    };
}

multiply_with!(multiply_avx2, avx2, "avx2,fma");
multiply_with!(multiply_avx512, avx512, "avx512f,avx512vnni");

/// Safe whenever the processor has `L`'s instructions.
#[inline(always)]
pub unsafe fn multiply<T: Operand, L: Lanes<Scalar = T::Lane>, const R: usize>(
    a: &[T],
    bias: &[T::Lane],
    b: Right<T>,
    out: &mut Vec<T::Lane>,
) {
    let (rows, depth, width) = (bias.len(), b.depth().div_ceil(T::PER_LANE), 2 * L::WIDTH);
    let (columns, [max_depth, column_block]) = match b {
        Right::Packed(b) => {
            assert_eq!(b.width, width);
            (b.columns, PACKED_BLOCK)
        }
        Right::Rows(b) if rows == 1 && b.step == 1 && T::PER_LANE == 1 => {
            // SAFETY: the caller's promise.
            return unsafe { multiply_row::<T, L>(a, bias[0], b, out) };
        }
        Right::Rows(b) if rows <= FEW_ROWS && b.columns > DEFAULT_BLOCK[1] && b.step == 1 => {
            (b.columns, WIDE_BLOCK)
        }
        Right::Rows(b) => (b.columns, DEFAULT_BLOCK),
    };
    assert_eq!(Some(a.len()), rows.checked_mul(depth * T::PER_LANE));
    let count = rows
        .checked_mul(columns)
        .expect("the product's size fits in memory");
    if depth == 0 {
        return out.extend(
            bias.iter()
                .flat_map(|&value| std::iter::repeat_n(value, columns)),
        );
    }
    out.reserve(count);
    let (a, target) = (
        a.as_ptr().cast::<T::Lane>(),
        out.spare_capacity_mut().as_mut_ptr().cast::<T::Lane>(),
    );
    let depth_block = depth.div_ceil(depth.div_ceil(max_depth));
    let mut block = match b {
        Right::Rows(_) => {
            vec![
                T::Lane::default();
                depth_block * columns.next_multiple_of(width).min(column_block)
            ]
        }
        Right::Packed(_) => Vec::new(),
    };
    let mut spill = [[T::Lane::default(); MAX_TILE_COLUMNS]; R];

    for first_column in (0..columns).step_by(column_block) {
        let block_columns = column_block.min(columns - first_column);
        for first_depth in (0..depth).step_by(depth_block) {
            let steps = depth_block.min(depth - first_depth);
            let (panels, pitch) = match b {
                Right::Rows(b) => {
                    pack(
                        b,
                        width,
                        (first_depth, steps),
                        (first_column, block_columns),
                        &mut block,
                    );
                    (&block[..], steps * width)
                }
                Right::Packed(b) => (
                    &b.lanes[first_column * depth + first_depth * width..],
                    depth * width,
                ),
            };
            for first_row in (0..rows).step_by(R) {
                // Rows past the end repeat the last one, and so store the same values again.
                let row: [usize; R] = from_fn(|i| (first_row + i).min(rows - 1));
                for panel in 0..block_columns.div_ceil(width) {
                    let column = first_column + panel * width;
                    let valid = width.min(columns - column);
                    // SAFETY: rows, depths and `valid` columns are inside `a` and the reserved
                    // output; a tile that would overhang goes through `spill`. The output is read
                    // only after the first depth block has written it.
                    unsafe {
                        let left = row.map(|row| a.add(row * depth + first_depth));
                        let sums = row.map(|row| target.add(row * columns + column));
                        let right = panels.as_ptr().add(panel * pitch);
                        let start =
                            (first_depth == 0).then(|| row.map(|row| bias.as_ptr().add(row)));
                        if valid == width {
                            tile::<L, R, 2>(left, right, steps, start, sums);
                            continue;
                        } else if valid == L::WIDTH {
                            tile::<L, R, 1>(left, right, steps, start, sums);
                            continue;
                        }
                        let spill = spill.each_mut().map(|row| row.as_mut_ptr());
                        if start.is_none() {
                            (0..R).for_each(|i| copy_few(sums[i], spill[i], valid));
                        }
                        if valid > L::WIDTH {
                            tile::<L, R, 2>(left, right, steps, start, spill)
                        } else {
                            tile::<L, R, 1>(left, right, steps, start, spill)
                        }
                        (0..R).for_each(|i| copy_few(spill[i], sums[i], valid));
                    }
                }
            }
        }
    }
    // SAFETY: every tile of the reserved `count` values was stored.
    unsafe { out.set_len(out.len() + count) }
}

/// Volatile, so that it is not turned into `memory.copy`, which costs more than a few moves.
#[inline(always)]
unsafe fn copy_few<T: Copy>(from: *const T, to: *mut T, count: usize) {
    // SAFETY: the caller passes `count` valid values on both sides.
    (0..count).for_each(|i| unsafe { to.add(i).write_volatile(from.add(i).read()) });
}

/// Sums `steps` products into `R` rows of `V` vectors, from `start` or else from what they hold.
#[inline(always)]
#[allow(
    clippy::needless_range_loop,
    reason = "indices keep the sums in registers"
)]
unsafe fn tile<L: Lanes, const R: usize, const V: usize>(
    mut left: [*const L::Scalar; R],
    mut right: *const L::Scalar,
    steps: usize,
    start: Option<[*const L::Scalar; R]>,
    out: [*mut L::Scalar; R],
) {
    // x86 adds an index to an address for nothing, and wasm does not.
    const IS_INDEXED: bool = cfg!(target_arch = "x86_64");
    // SAFETY: the caller passes `steps` values per left row, and two vectors per step and per output row.
    unsafe {
        let mut sums = [[L::splat(right); V]; R];
        for i in 0..R {
            for j in 0..V {
                sums[i][j] = match start {
                    Some(start) => L::splat(start[i]),
                    None => L::load(out[i].add(j * L::WIDTH)),
                };
            }
        }
        // Unrolled, this needs more than 16 vector registers in V8, and runs a third slower.
        for step in 0..steps {
            let vectors = [L::load(right), L::load(right.add(L::WIDTH))];
            for i in 0..R {
                let factor = L::splat(left[i].add(if IS_INDEXED { step } else { 0 }));
                for j in 0..V {
                    sums[i][j] = L::mul_add(factor, vectors[j], sums[i][j]);
                }
                left[i] = left[i].add(usize::from(!IS_INDEXED));
            }
            right = right.add(2 * L::WIDTH);
        }
        for i in 0..R {
            for j in 0..V {
                L::store(out[i].add(j * L::WIDTH), sums[i][j]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::whole_numbers;

    fn as_rows_and_packed<T: Operand>(
        b: Rows<T>,
        width: Option<usize>,
        mut multiply: impl FnMut(Right<T>),
    ) {
        let allocate = |_| Ok::<_, ()>(Vec::new());
        let packed = width.map_or_else(
            || Packed::new(b, allocate),
            |width| Packed::with_width(b, width, allocate),
        );
        multiply(Right::Rows(b));
        multiply(Right::Packed(&packed.unwrap()));
    }

    #[test]
    fn every_kernel_equals_a_plain_loop() {
        // The widest, the baseline, and AVX2 again, since the widest may be another.
        let sets = 2 + usize::from(crate::instruction_set().starts_with("avx"));
        let sizes: [(usize, usize, usize); 8] = [
            (1, 7, 45),
            (1, 1, 1),
            (3, 0, 2),
            (7, 5, 19),
            (13, 258, 49),
            (5, 601, 131),
            (6, 16, 256),
            (2, 9, 530),
        ];
        for ((rows, depth, columns), transposed) in
            sizes.into_iter().flat_map(|s| [(s, false), (s, true)])
        {
            let pitch = depth.next_multiple_of(2);
            let (a, data) = (
                whole_numbers(rows * pitch, 1),
                whole_numbers(depth * columns, 2),
            );
            let (row_step, step) = if transposed { (1, depth) } else { (columns, 1) };
            let starts: Vec<usize> = (0..depth).map(|k| k * row_step).collect();
            let bias: Vec<i32> = (0..rows as i32).collect();
            let product = |m: usize, n: usize, k: usize| {
                a[m * pitch + k] as i32 * data[starts[k] + n * step] as i32
            };
            let expected: Vec<i32> = (0..rows * columns)
                .map(|i| {
                    bias[i / columns]
                        + (0..depth)
                            .map(|k| product(i / columns, i % columns, k))
                            .sum::<i32>()
                })
                .collect();

            let b = Rows {
                data: &data,
                starts: &starts,
                step,
                columns,
            };
            let mut integers = Vec::new();
            as_rows_and_packed(b, None, |b| matmul_i16(&a, &bias, b, &mut integers));
            // SAFETY: the baseline runs everywhere.
            as_rows_and_packed(b, Some(8), |b| unsafe {
                multiply::<_, baseline::Pairs, 4>(&a, &bias, b, &mut integers)
            });
            #[cfg(target_arch = "x86_64")]
            if avx2::available() {
                // SAFETY: just detected.
                as_rows_and_packed(b, Some(16), |b| unsafe {
                    multiply_avx2::<_, avx2::Pairs>(&a, &bias, b, &mut integers)
                });
            }
            assert_eq!(
                integers,
                expected.repeat(2 * sets),
                "{rows}x{depth}x{columns}"
            );

            let a: Vec<f32> = (0..rows * depth)
                .map(|i| a[i / depth * pitch + i % depth].into())
                .collect();
            let data: Vec<f32> = data.iter().map(|&value| value.into()).collect();
            let bias: Vec<f32> = bias.iter().map(|&value| value as f32).collect();
            let b = Rows {
                data: &data,
                starts: &starts,
                step,
                columns,
            };
            let mut floats = Vec::new();
            as_rows_and_packed(b, None, |b| matmul_f32(&a, &bias, b, &mut floats));
            // SAFETY: the baseline runs everywhere.
            as_rows_and_packed(b, Some(8), |b| unsafe {
                multiply::<_, baseline::Floats, 4>(&a, &bias, b, &mut floats)
            });
            #[cfg(target_arch = "x86_64")]
            if avx2::available() {
                // SAFETY: just detected.
                as_rows_and_packed(b, Some(16), |b| unsafe {
                    multiply_avx2::<_, avx2::Floats>(&a, &bias, b, &mut floats)
                });
            }
            assert_eq!(
                floats.iter().map(|&value| value as i32).collect::<Vec<_>>(),
                expected.repeat(2 * sets)
            );
        }
    }
}
