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

/// The same for pixels whose channels lie side by side, `step` apart in `source`. `weights` has a row for each tap:
/// `out[p, c] = bias[c] + Σ weights[t, c] · source[offsets[t] + p · step + c]`.
pub fn channel_taps(
    (source, step): (&[f32], usize),
    offsets: &[usize],
    weights: &[f32],
    bias: &[f32],
    out: &mut [f32],
) {
    let channels = bias.len();
    let Some(last_pixel) = (out.len() / channels.max(1)).checked_sub(1) else {
        return;
    };
    assert!(out.len().is_multiple_of(channels) && weights.len() == offsets.len() * channels);
    assert!(
        offsets
            .iter()
            .all(|offset| offset + last_pixel * step + channels <= source.len())
    );
    let taps = Taps {
        source,
        step,
        offsets,
        weights,
        bias,
    };
    #[cfg(target_arch = "x86_64")]
    {
        use crate::lanes::{avx2, avx512};
        #[target_feature(enable = "avx512f")]
        unsafe fn with_avx512(taps: Taps, out: &mut [f32]) {
            // SAFETY: passed on from the caller.
            unsafe { sweep_channels::<avx512::Floats>(taps, out) }
        }
        #[target_feature(enable = "avx2,fma")]
        unsafe fn with_avx2(taps: Taps, out: &mut [f32]) {
            // SAFETY: the same.
            unsafe { sweep_channels::<avx2::Floats>(taps, out) }
        }
        if channels >= avx512::Floats::WIDTH && avx512::available() {
            // SAFETY: the instructions were just detected, and the sizes checked.
            return unsafe { with_avx512(taps, out) };
        } else if channels >= avx2::Floats::WIDTH && avx2::available() {
            // SAFETY: the same.
            return unsafe { with_avx2(taps, out) };
        }
    }
    if channels >= baseline::Floats::WIDTH {
        // SAFETY: the baseline runs everywhere, and the sizes were checked.
        return unsafe { sweep_channels::<baseline::Floats>(taps, out) };
    }
    for (at, out) in out.iter_mut().enumerate() {
        let (start, channel) = (at / channels * step, at % channels);
        let terms = offsets.iter().zip(weights.chunks(channels));
        *out = terms.fold(bias[channel], |sum, (offset, weights)| {
            sum + weights[channel] * source[start + offset + channel]
        });
    }
}

struct Taps<'a> {
    source: &'a [f32],
    step: usize,
    offsets: &'a [usize],
    weights: &'a [f32],
    bias: &'a [f32],
}

/// There must be a pixel, and a whole vector of channels.
#[inline(always)]
unsafe fn sweep_channels<L: Lanes<Scalar = f32>>(
    Taps {
        source,
        step,
        offsets,
        weights,
        bias,
    }: Taps,
    out: &mut [f32],
) {
    const PIXELS: usize = 6;
    let (channels, pixels) = (bias.len(), out.len() / bias.len());
    for first in (0..pixels).step_by(PIXELS) {
        // Pixels past the end repeat the last one, and the last vector overlaps the one before it.
        let own: [usize; PIXELS] = std::array::from_fn(|i| (first + i).min(pixels - 1));
        for channel in (0..channels).step_by(L::WIDTH) {
            let channel = channel.min(channels - L::WIDTH);
            // SAFETY: the caller checked that every pixel's channels are inside the source from each offset.
            unsafe {
                let mut sums = [L::load(bias.as_ptr().add(channel)); PIXELS];
                for (tap, offset) in offsets.iter().enumerate() {
                    let weight = L::load(weights.as_ptr().add(tap * channels + channel));
                    for i in 0..PIXELS {
                        sums[i] = L::mul_add(
                            weight,
                            L::load(source.as_ptr().add(offset + own[i] * step + channel)),
                            sums[i],
                        );
                    }
                }
                for i in 0..PIXELS {
                    L::store(out.as_mut_ptr().add(own[i] * channels + channel), sums[i]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn channels_side_by_side_equal_a_plain_loop() {
        let source = Vec::from_iter(
            crate::tests::whole_numbers(2000, 3)
                .into_iter()
                .map(f32::from),
        );
        for (channels, pixels) in [(1, 3), (3, 9), (16, 1), (37, 10), (80, 5)] {
            let (weights, bias) = (&source[7..][..2 * channels], &source[500..][..channels]);
            let mut out = vec![f32::NAN; pixels * channels];
            super::channel_taps((&source, 2 * channels), &[0, 90], weights, bias, &mut out);
            let expected = (0..out.len())
                .map(|at| (at / channels * 2 * channels, at % channels))
                .map(|(pixel, c)| {
                    bias[c]
                        + weights[c] * source[pixel + c]
                        + weights[channels + c] * source[90 + pixel + c]
                });
            assert_eq!(out, Vec::from_iter(expected));
        }
    }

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
