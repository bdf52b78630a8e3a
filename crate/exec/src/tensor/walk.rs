//! Walks strided views in row-major order, one run at a time, so that inner loops see plain slices.

/// `N` views of one shape, with axes merged wherever all of them are contiguous across the two.
pub struct Walk<const N: usize> {
    outer: Vec<(usize, [isize; N])>,
    /// Values in each run.
    pub run: usize,
    /// Each view's stride inside a run.
    pub steps: [isize; N],
}

impl<const N: usize> Walk<N> {
    pub fn new(shape: &[usize], strides: [&[isize]; N]) -> Self {
        let mut outer: Vec<(usize, [isize; N])> = Vec::new();
        for (axis, &size) in shape.iter().enumerate().filter(|&(_, &size)| size != 1) {
            let steps = strides.map(|strides| strides[axis]);
            match outer.last_mut() {
                Some(last) if last.1 == steps.map(|step| step.wrapping_mul(size as isize)) => {
                    *last = (last.0 * size, steps);
                }
                _ => outer.push((size, steps)),
            }
        }
        let (run, steps) = outer.pop().unwrap_or((1, [1; N]));
        Walk { outer, run, steps }
    }

    /// The size and the strides of the axis just outside a run, and a walk that comes to the start of each pass over it.
    pub fn split_rows(&self) -> Option<((usize, [isize; N]), Walk<N>)> {
        let (&rows, outer) = self.outer.split_last()?;
        Some((
            rows,
            Walk {
                outer: outer.into(),
                ..*self
            },
        ))
    }

    /// Calls `visit` with each view's offset at the start of every run.
    pub fn for_each(&self, starts: [usize; N], visit: &mut dyn FnMut([usize; N])) {
        fn descend<const N: usize>(
            axes: &[(usize, [isize; N])],
            mut offsets: [usize; N],
            visit: &mut dyn FnMut([usize; N]),
        ) {
            let Some(((size, steps), inner)) = axes.split_first() else {
                return visit(offsets);
            };
            for _ in 0..*size {
                if inner.is_empty() {
                    visit(offsets)
                } else {
                    descend(inner, offsets, visit)
                }
                (0..N).for_each(|view| {
                    offsets[view] = offsets[view].wrapping_add_signed(steps[view])
                });
            }
        }
        if self.run > 0 {
            descend(&self.outer, starts, visit);
        }
    }
}
