//! Copies of many short rows, for which a call to `memcpy` each would cost more than the copying.

/// `length` values, read from `from` and written side by side at `to`.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub from: usize,
    pub to: usize,
    pub length: usize,
}

/// Copies each span, reading every `step`th value of `source`.
pub fn copy_spans<T: Copy>(source: &[T], step: usize, spans: &[Span], target: &mut [T]) {
    wide!(copy_each(source, step, spans, target));
}

#[inline(always)]
fn copy_each<T: Copy>(source: &[T], step: usize, spans: &[Span], target: &mut [T]) {
    const CHUNK: usize = 4;
    for span in spans {
        let (from, to) = (&source[span.from..], &mut target[span.to..][..span.length]);
        if step == 1 && span.length >= CHUNK {
            let from = &from[..span.length];
            for index in 0..span.length.div_ceil(CHUNK) {
                let at = (index * CHUNK).min(span.length - CHUNK);
                // SAFETY: `at + CHUNK` is at most the length of both slices, which cannot overlap.
                unsafe {
                    std::ptr::copy_nonoverlapping(
                        from.as_ptr().add(at),
                        to.as_mut_ptr().add(at),
                        CHUNK,
                    )
                };
            }
        } else if let (2, Some((last, rest))) = (step, to.split_last_mut()) {
            rest.iter_mut()
                .zip(from.as_chunks::<2>().0)
                .for_each(|(to, pair)| *to = pair[0]);
            *last = from[2 * rest.len()];
        } else {
            to.iter_mut()
                .enumerate()
                .for_each(|(i, to)| *to = from[i * step]);
        }
    }
}

/// Appends the transpose of a matrix whose rows start `pitch` apart.
pub fn transpose<T: Copy>(
    source: &[T],
    [rows, columns]: [usize; 2],
    pitch: usize,
    out: &mut Vec<T>,
) {
    // So many rows are read side by side, and their lines stay in the cache meanwhile.
    const BAND: usize = 16;
    let count = rows * columns;
    assert!(count == 0 || (rows - 1) * pitch + columns <= source.len());
    out.reserve(count);
    let (source, target) = (
        source.as_ptr(),
        out.spare_capacity_mut().as_mut_ptr().cast::<T>(),
    );
    // SAFETY: each row and column is inside the source, as checked, and each of the reserved values is written.
    unsafe {
        let copy = |row: usize, column: usize| {
            target
                .add(column * rows + row)
                .write(source.add(row * pitch + column).read())
        };
        for first in (0..rows).step_by(BAND) {
            if first + BAND <= rows {
                (0..columns)
                    .for_each(|column| (first..first + BAND).for_each(|row| copy(row, column)));
            } else {
                (0..columns).for_each(|column| (first..rows).for_each(|row| copy(row, column)));
            }
        }
        out.set_len(out.len() + count)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_transpose_is_appended_and_skips_the_ends_of_rows() {
        let source = Vec::from_iter(0..2000);
        for [rows, columns] in [[0, 4], [1, 1], [3, 40], [37, 5], [16, 16]] {
            let mut out = vec![-1];
            super::transpose(&source, [rows, columns], 41, &mut out);
            let expected = (0..rows * columns).map(|at| (at % rows * 41 + at / rows) as i32);
            assert_eq!(out, Vec::from_iter([-1].into_iter().chain(expected)));
        }
    }

    use super::*;

    #[test]
    fn reads_at_the_step_and_writes_nothing_else() {
        let source: Vec<i32> = (0..30).collect();
        for (step, copied) in [
            (1, [2, 3, 4, 5, 6]),
            (2, [2, 4, 6, 8, 10]),
            (3, [2, 5, 8, 11, 14]),
        ] {
            let mut target = [-1; 7];
            copy_spans(
                &source,
                step,
                &[Span {
                    from: 2,
                    to: 1,
                    length: 5,
                }],
                &mut target,
            );
            assert_eq!((target[0], &target[1..6], target[6]), (-1, &copied[..], -1));
        }
    }
}
