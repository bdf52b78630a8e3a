//! SIMD loops over slices, and an allocator. This is the only crate with `unsafe`, and none of it leaks: every
//! public function checks its lengths first, and panics if the caller got them wrong.

#[macro_use]
mod wide;

mod allocator;
mod codes;
mod copy;
mod lanes;
mod mask;
mod math;
mod matmul;
mod moments;
mod one_row;
mod pack;
mod passes;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
mod relaxed;
mod taps;

pub use allocator::Watched;
pub use codes::{FixedPoint, nearest_code, nearest_code_away, whole};
pub use copy::{Span, copy_spans, transpose};
pub use mask::Mask;
pub use math::{
    erf, exp, gelu, highest, log_softmax, lowest, mean_and_variance, round_to_half, sigmoid, sine,
    softmax, sum, tanh,
};
pub use matmul::{Right, matmul_f32, matmul_i16};
pub use moments::{Moments, moments};
pub use one_row::row_times_codes;
pub use pack::{Operand, Packed, Rows, vector_width};
pub use passes::{
    BinTotals, Combination, add_channel_totals, add_products, bin_by_bits, column_extremes,
    combine_in_place, count_outside, dot, errors_in_place, extremes, lowest_above, map_channels,
    scale_runs,
};
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
pub use relaxed::use_relaxed_simd;
pub use taps::{channel_taps, weighted_taps};
pub use wide::{extend_mapped, extend_zipped, map_in_place, with_wide_vectors};

/// The vector instructions that this build uses on this machine.
pub fn instruction_set() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if lanes::avx512::available() {
        return "avx512";
    } else if lanes::avx2::available() {
        return "avx2";
    }
    #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
    if relaxed::LOOPS.get().is_some() {
        return "relaxed-simd";
    }
    lanes::baseline::NAME
}

#[cfg(test)]
mod tests {
    /// Whole numbers from -255 to 255, so that sums are exact in any order.
    pub fn whole_numbers(count: usize, seed: usize) -> Vec<i16> {
        (0..count)
            .map(|i| ((i * i * 31 + i * 7 + seed * 101) % 511) as i16 - 255)
            .collect()
    }
}
