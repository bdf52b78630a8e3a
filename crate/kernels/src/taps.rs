//! The inner loop of depthwise convolution and average pooling.

use crate::lanes::{Lanes, baseline};

/// `out[i] = bias + Σ weights[t] · source[offsets[t] + i]`.
pub fn weighted_taps(
    source: &[f32],
    offsets: &[usize],
    weights: &[f32],
    bias: f32,
    out: &mut [f32],
) {
    assert!(offsets.iter().all(|&offset| {
        source
            .get(offset..)
            .is_some_and(|rest| rest.len() >= out.len())
    }));
    #[cfg(target_arch = "x86_64")]
    if crate::lanes::avx2::available() {
        // SAFETY: the instructions were just detected, and the offsets checked.
        return unsafe { sweep_avx2(source, offsets, weights, bias, out) };
    }
    #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
    if let Some(loops) = crate::relaxed::LOOPS.get() {
        // SAFETY: the offsets were checked.
        return unsafe { (loops.sweep)(source, offsets, weights, bias, out) };
    }
    // SAFETY: the baseline runs everywhere, and the offsets were checked.
    unsafe { sweep::<baseline::Floats>(source, offsets, weights, bias, out) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
unsafe fn sweep_avx2(
    source: &[f32],
    offsets: &[usize],
    weights: &[f32],
    bias: f32,
    out: &mut [f32],
) {
    // SAFETY: passed on from the caller.
    unsafe { sweep::<crate::lanes::avx2::Floats>(source, offsets, weights, bias, out) }
}

#[inline(always)]
pub unsafe fn sweep<L: Lanes<Scalar = f32>>(
    source: &[f32],
    offsets: &[usize],
    weights: &[f32],
    bias: f32,
    out: &mut [f32],
) {
    const VECTORS: usize = 6;
    let chunk = VECTORS * L::WIDTH;
    let Some(last_chunk) = out.len().checked_sub(chunk) else {
        for (i, out) in out.iter_mut().enumerate() {
            *out = offsets
                .iter()
                .zip(weights)
                .fold(bias, |sum, (offset, weight)| {
                    sum + weight * source[offset + i]
                });
        }
        return;
    };
    for index in 0..out.len().div_ceil(chunk) {
        // The last chunk overlaps the one before it, in place of a scalar tail.
        let start = (index * chunk).min(last_chunk);
        // SAFETY: `start + chunk` is inside `out`, and inside `source` from every offset.
        unsafe {
            let mut sums = [L::splat(&bias); VECTORS];
            for (offset, weight) in offsets.iter().zip(weights) {
                let (from, weight) = (source.as_ptr().add(offset + start), L::splat(weight));
                for (i, sum) in sums.iter_mut().enumerate() {
                    *sum = L::mul_add(weight, L::load(from.add(i * L::WIDTH)), *sum);
                }
            }
            for (i, sum) in sums.into_iter().enumerate() {
                L::store(out.as_mut_ptr().add(start + i * L::WIDTH), sum);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn equals_a_plain_loop() {
        let source: Vec<f32> = crate::tests::whole_numbers(200, 3)
            .into_iter()
            .map(f32::from)
            .collect();
        for count in [0, 5, 48, 131] {
            let mut out = vec![f32::NAN; count];
            super::weighted_taps(&source, &[0, 9], &[2.0, -3.0], 1.0, &mut out);
            assert_eq!(
                out,
                (0..count)
                    .map(|i| 1.0 + 2.0 * source[i] - 3.0 * source[i + 9])
                    .collect::<Vec<_>>()
            );
        }
    }
}
