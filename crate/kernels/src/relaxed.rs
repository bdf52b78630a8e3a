//! The multiply loops with wasm's relaxed SIMD. They are all `#[inline]`, so that they are compiled only in
//! `quantscope-relaxed`, and one build of everything else serves browsers with those instructions and without.

use crate::lanes::baseline::TILE_ROWS;
use crate::lanes::relaxed::Floats;
use crate::matmul::{Right, multiply};
use crate::taps::sweep;
use std::sync::OnceLock;

type Multiply = fn(&[f32], &[f32], Right<f32>, &mut Vec<f32>);
type Sweep = unsafe fn(&[f32], &[usize], &[f32], f32, &mut [f32]);

pub struct Loops {
    pub multiply: Multiply,
    pub sweep: Sweep,
}

pub static LOOPS: OnceLock<Loops> = OnceLock::new();

#[inline]
#[target_feature(enable = "relaxed-simd")]
fn multiply_relaxed(a: &[f32], bias: &[f32], b: Right<f32>, out: &mut Vec<f32>) {
    // SAFETY: a module with instructions that the engine lacks does not load.
    unsafe { multiply::<_, Floats, TILE_ROWS>(a, bias, b, out) }
}

#[inline]
#[target_feature(enable = "relaxed-simd")]
unsafe fn sweep_relaxed(
    source: &[f32],
    offsets: &[usize],
    weights: &[f32],
    bias: f32,
    out: &mut [f32],
) {
    // SAFETY: the same, and the caller checked the offsets.
    unsafe { sweep::<Floats>(source, offsets, weights, bias, out) }
}

#[inline]
pub fn use_relaxed_simd() {
    LOOPS.get_or_init(|| Loops {
        multiply: |a, bias, b, out| multiply_relaxed(a, bias, b, out),
        sweep: sweep_relaxed,
    });
}
