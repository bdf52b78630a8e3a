//! Plain loops, compiled again for the wider vectors that an x86 processor may have. Their results are the same.

/// Only what is inlined into `work` gains. See [`wide!`].
#[inline(always)]
pub fn with_wide_vectors<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if crate::lanes::avx512::available() {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the instructions were just detected.
        return unsafe { with_avx512(work) };
    } else if crate::lanes::avx2::available() {
        #[target_feature(enable = "avx2")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the same.
        return unsafe { with_avx2(work) };
    }
    work()
}

/// Evaluates an expression with the widest vectors. Write its loops with `for`, since iterators' own may not be inlined.
/// Copy what a loop reads of its surroundings inside it, as `move` does, or each store seems to change that.
#[macro_export]
macro_rules! wide {
    ($work:expr) => {
        $crate::with_wide_vectors(
            #[inline(always)]
            || $work,
        )
    };
}

#[inline(always)]
pub fn map_in_place<T: Copy>(values: &mut [T], map: impl Fn(T) -> T) {
    for value in values {
        *value = map(*value);
    }
}

/// As `Vec::extend`, but always inlined.
#[inline(always)]
pub fn extend_mapped<T: Copy, U>(out: &mut Vec<U>, values: &[T], map: impl Fn(T) -> U) {
    extend_zipped(out, values, values, |value, _| map(value));
}

/// As far as the shorter side goes.
#[inline(always)]
pub fn extend_zipped<A: Copy, B: Copy, U>(
    out: &mut Vec<U>,
    a: &[A],
    b: &[B],
    join: impl Fn(A, B) -> U,
) {
    let count = a.len().min(b.len());
    out.reserve(count);
    for ((target, &a), &b) in out.spare_capacity_mut().iter_mut().zip(a).zip(b) {
        target.write(join(a, b));
    }
    // SAFETY: so many of the reserved values were just written.
    unsafe { out.set_len(out.len() + count) }
}
