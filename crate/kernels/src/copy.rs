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
    crate::with_wide_vectors(
        #[inline(always)]
        || copy_each(source, step, spans, target),
    );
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

#[cfg(test)]
mod tests {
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
