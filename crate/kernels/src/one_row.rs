//! A row times a matrix, as in each step of a decoder. Every value of the matrix is used once, so packing it would not pay.

use crate::lanes::Lanes;
use crate::pack::{MAX_TILE_COLUMNS, Operand, Rows};
use std::array::from_fn;

/// So many rows of the matrix are read side by side.
const TOGETHER: usize = 4;

/// Appends `a × b + bias`, summed in the order of the tiled product. `b`'s step is 1, and each of its values is a lane.
///
/// Safe whenever the processor has `L`'s instructions.
#[inline(always)]
pub unsafe fn multiply_row<T: Operand, L: Lanes<Scalar = T::Lane>>(
    a: &[T],
    bias: T::Lane,
    b: Rows<T>,
    out: &mut Vec<T::Lane>,
) {
    assert!(T::PER_LANE == 1 && b.step == 1 && a.len() == b.starts.len());
    let (first, whole) = (out.len(), b.columns - b.columns % L::WIDTH);
    out.resize(first + b.columns, bias);
    let (sums, last_sums) = out[first..].split_at_mut(whole);
    let row = |start: usize| &b.data[start..][..b.columns];
    let ((factors, other_factors), (starts, other_starts)) =
        (a.as_chunks::<TOGETHER>(), b.starts.as_chunks::<TOGETHER>());
    // SAFETY: the rows are longer than `sums`, which is whole vectors. The last columns go through buffers of a vector or more.
    unsafe {
        for (factors, starts) in factors.iter().zip(starts) {
            add_rows::<T, L, TOGETHER>(factors, starts.map(row), sums);
        }
        for (&factor, &start) in other_factors.iter().zip(other_starts) {
            add_rows::<T, L, 1>(&[factor], [row(start)], sums);
        }
        if !last_sums.is_empty() {
            let (mut sums, mut values) =
                ([bias; MAX_TILE_COLUMNS], [T::default(); MAX_TILE_COLUMNS]);
            for (&factor, &start) in a.iter().zip(b.starts) {
                values[..last_sums.len()].copy_from_slice(&row(start)[whole..]);
                add_rows::<T, L, 1>(&[factor], [&values], &mut sums[..L::WIDTH]);
            }
            last_sums.copy_from_slice(&sums[..last_sums.len()]);
        }
    }
}

#[inline(always)]
unsafe fn add_rows<T: Operand, L: Lanes<Scalar = T::Lane>, const N: usize>(
    factors: &[T; N],
    rows: [&[T]; N],
    sums: &mut [T::Lane],
) {
    // SAFETY: the caller passes whole vectors of sums, and rows that are no shorter.
    unsafe {
        let mut splats = [L::splat(factors.as_ptr().cast()); N];
        for (splat, factor) in splats.iter_mut().zip(factors) {
            *splat = L::splat(std::ptr::from_ref(factor).cast());
        }
        for column in (0..sums.len()).step_by(L::WIDTH) {
            let target = sums.as_mut_ptr().add(column);
            let mut sum = L::load(target);
            for (&factor, row) in splats.iter().zip(rows) {
                sum = L::mul_add(factor, L::load(row.as_ptr().add(column).cast()), sum);
            }
            L::store(target, sum);
        }
    }
}

/// Appends `a × (b - zeros)`, with one zero point for each column of the 8-bit codes `b`. Sums wrap at 32 bits.
pub fn row_times_codes<B: Copy + Into<i16>>(a: &[i16], b: &[B], zeros: &[i32], out: &mut Vec<i32>) {
    let (first, columns) = (out.len(), zeros.len());
    assert_eq!(Some(b.len()), a.len().checked_mul(columns));
    let total = a
        .iter()
        .fold(0i32, |total, &factor| total.wrapping_sub(factor.into()));
    out.extend(zeros.iter().map(|zero| zero.wrapping_mul(total)));
    let sums = &mut out[first..][..columns];
    for depth in (0..a.len()).step_by(TOGETHER) {
        // Past the end, the last row is taken zero times.
        let factors: [i16; TOGETHER] = from_fn(|i| a.get(depth + i).copied().unwrap_or(0));
        let rows: [&[B]; TOGETHER] =
            from_fn(|i| &b[(depth + i).min(a.len() - 1) * columns..][..columns]);
        wide!({
            let ([f0, f1, f2, f3], [r0, r1, r2, r3]) = (factors, rows);
            let term = |factor: i16, code: B| i32::from(factor) * i32::from(code.into());
            for ((((sum, &c0), &c1), &c2), &c3) in sums.iter_mut().zip(r0).zip(r1).zip(r2).zip(r3) {
                *sum = sum.wrapping_add(term(f0, c0) + term(f1, c1) + term(f2, c2) + term(f3, c3));
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::whole_numbers;
    use crate::{Packed, Right, matmul_f32};

    #[test]
    fn a_row_of_floats_gives_the_bits_of_the_packed_product() {
        let uneven = |count, seed| {
            Vec::from_iter(
                whole_numbers(count, seed)
                    .into_iter()
                    .map(|value| f32::from(value) / 7.0),
            )
        };
        let (depth, columns) = (23, 37);
        let (a, data, starts) = (
            uneven(depth, 1),
            uneven(depth * columns, 2),
            Vec::from_iter((0..depth).map(|k| k * columns)),
        );
        let b = Rows {
            data: &data,
            starts: &starts,
            step: 1,
            columns,
        };
        let packed = Packed::new(b, |_| Ok::<_, ()>(Vec::new())).unwrap();
        let [direct, tiled] = [Right::Rows(b), Right::Packed(&packed)].map(|b| {
            let mut out = vec![9.0];
            matmul_f32(&a, &[0.3], b, &mut out);
            out
        });
        assert_eq!(direct, tiled);
    }

    #[test]
    fn zero_points_are_taken_from_the_codes() {
        let mut sums = vec![7];
        let codes: [u8; 10] = [255, 0, 1, 2, 3, 4, 5, 6, 7, 8];
        row_times_codes(&[-255, 1, 2, 3, 4], &codes, &[5, 128], &mut sums);
        assert_eq!(
            sums,
            [7, -255 * 250 - 4 - 4 + 8, 255 * 128 - 126 - 248 - 366 - 480]
        );
    }
}
