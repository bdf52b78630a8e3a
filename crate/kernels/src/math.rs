//! Functions of each value or of one row, in place.

use rten_simd::{SimdOp, SimdUnaryOp};
use rten_vecmath as vecmath;

/// The vector approximations clamp their argument, which would turn NaN into a number.
fn keeping_nan(values: &mut [f32], function: impl Fn(&mut [f32])) {
    for chunk in values.chunks_mut(1024) {
        if highest(chunk).is_nan() {
            chunk.split_mut(|value| value.is_nan()).for_each(&function);
        } else {
            function(chunk);
        }
    }
}

pub fn exp(values: &mut [f32]) {
    keeping_nan(values, |values| vecmath::Exp {}.map_mut(values));
}

pub fn sigmoid(values: &mut [f32]) {
    keeping_nan(values, |values| vecmath::Sigmoid {}.map_mut(values));
}

pub fn tanh(values: &mut [f32]) {
    keeping_nan(values, |values| vecmath::Tanh {}.map_mut(values));
}

/// A ratio of polynomials, fitted to erf for the least relative error. In wasm it is far quicker than one with exp.
#[inline(always)]
#[allow(clippy::approx_constant, reason = "it is fitted")]
fn erf_of(x: f32) -> f32 {
    const ABOVE: [f32; 6] = [
        2.050_095_9e-6,
        2.848_817e-4,
        3.765_571_4e-3,
        5.274_858_7e-2,
        0.190_405_4,
        1.128_379_1,
    ];
    const BELOW: [f32; 6] = [
        3.809_175e-5,
        1.162_524_5e-3,
        1.496_912_6e-2,
        0.114_108_674,
        0.502_075_14,
        1.0,
    ];
    // Not `clamp`, whose instructions are slow in wasm.
    let within = |x: f32, most: f32| {
        let x = if most < x { most } else { x };
        if x < -most { -most } else { x }
    };
    // From here on, it rounds to 1.
    let x = within(x, 3.92);
    let at = |factors: [f32; 6]| {
        factors[1..]
            .iter()
            .fold(factors[0], |sum, factor| sum * (x * x) + factor)
    };
    within(x * at(ABOVE) / at(BELOW), 1.0)
}

pub fn erf(values: &mut [f32]) {
    wide!(for x in values {
        *x = erf_of(*x);
    })
}

pub fn gelu(values: &mut [f32]) {
    wide!(for x in values {
        *x *= 0.5 * (1.0 + erf_of(*x * std::f32::consts::FRAC_1_SQRT_2));
    })
}

/// It is NaN by definition if the row has NaN or infinity, or nothing above minus infinity.
pub fn softmax(row: &mut [f32]) {
    let most = highest(row);
    if !most.is_finite() {
        return row.fill(f32::NAN);
    }
    wide!(for value in &mut *row {
        *value -= most;
    });
    vecmath::Exp {}.map_mut(row);
    let factor = (1.0 / sum(row)) as f32;
    wide!(for value in row {
        *value *= factor;
    })
}

pub fn log_softmax(row: &mut [f32]) {
    if !highest(row).is_finite() {
        return row.fill(f32::NAN);
    }
    vecmath::LogSoftmax::new_mut(row).dispatch();
}

/// Long rows are summed in pieces, so that rounding error does not grow with their length.
const PIECE: usize = 2048;

pub fn sum(row: &[f32]) -> f64 {
    row.chunks(PIECE)
        .map(|piece| f64::from(vecmath::Sum::new(piece).dispatch()))
        .sum()
}

pub fn mean_and_variance(row: &[f32]) -> (f32, f32) {
    let mean = (sum(row) / row.len() as f64) as f32;
    let squares = row
        .chunks(PIECE)
        .map(|piece| f64::from(vecmath::SumSquareSub::new(piece, mean).dispatch()));
    (mean, (squares.sum::<f64>() / row.len() as f64) as f32)
}

/// Unless there is NaN, which it then returns.
#[inline(always)]
fn extreme(row: &[f32], sign: u32) -> f32 {
    // Integers vectorize. With their magnitudes flipped below zero, they order as the floats do.
    let ordered = |bits: u32| (bits ^ ((bits as i32 >> 31) as u32 >> 1)) as i32;
    let (mut most, mut magnitude) = (ordered(f32::NEG_INFINITY.to_bits()), 0);
    for value in row {
        most = most.max(ordered(value.to_bits() ^ sign));
        magnitude = magnitude.max(value.abs().to_bits() as i32);
    }
    match magnitude > f32::INFINITY.to_bits() as i32 {
        true => f32::NAN,
        false => f32::from_bits(ordered(most as u32) as u32 ^ sign),
    }
}

/// It is NaN if any value is.
pub fn highest(row: &[f32]) -> f32 {
    wide!(extreme(row, 0))
}

pub fn lowest(row: &[f32]) -> f32 {
    wide!(extreme(row, 1 << 31))
}

/// To the nearest values of float16, with ties to even.
pub fn round_to_half(values: &mut [f32]) {
    const LARGEST: f32 = 65504.0;
    const EXPONENTS: [i32; 2] = [(127 - 14) << 23, (127 + 16) << 23];
    wide!(for value in values {
        // Beside a number that is 2^13 times as large, a float has just the bits that float16 does.
        let exponent = (value.to_bits() as i32 & 0xff << 23).clamp(EXPONENTS[0], EXPONENTS[1]);
        let shifter = f32::from_bits((exponent + (13 << 23)) as u32);
        let rounded = value.abs() + shifter - shifter;
        *value = if rounded > LARGEST {
            f32::INFINITY
        } else {
            rounded
        }
        .copysign(*value);
    })
}

/// Of each value plus so many half turns: 0 for the sine, and 0.5 for the cosine. It computes in `f64`, and returns
/// false, with nothing changed, if some value is too large for that to reduce it exactly.
pub fn sine(values: &mut [f32], phase: f64) -> bool {
    use std::f64::consts::{FRAC_1_PI, PI};
    const SHIFTER: f64 = (3u64 << 51) as f64;
    // Half a turn is cut in two, so that a whole multiple of the first part is exact.
    const HEAD: f64 = PI as f32 as f64;
    const TAIL: f64 = -8.742_278_000_372_485e-8;
    if !(highest(values) < 1e8 && lowest(values) > -1e8) {
        return false;
    }
    wide!(for value in values {
        let x = f64::from(*value);
        let shifted = x * FRAC_1_PI + phase + SHIFTER;
        let turns = shifted - SHIFTER - phase;
        let rest = x - turns * HEAD - turns * TAIL;
        let mut series = 1.0;
        for order in [12.0, 10.0, 8.0, 6.0, 4.0, 2.0] {
            series = 1.0 - series * (rest * rest * (1.0 / (order * (order + 1.0))));
        }
        *value = f64::from_bits((rest * series).to_bits() ^ shifted.to_bits() << 63) as f32;
    });
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sines_and_cosines_are_within_a_rounding() {
        let points = Vec::from_iter(
            (-50_000..50_000).flat_map(|step| [1e-9, 1e-4, 1777.7].map(|unit| step as f32 * unit)),
        );
        for (phase, exact) in [(0.0, libm::sin as fn(f64) -> f64), (0.5, libm::cos)] {
            let mut values = points.clone();
            assert!(sine(&mut values, phase));
            for (&x, found) in points.iter().zip(values) {
                let expected = exact(x.into());
                assert!(
                    (f64::from(found) - expected).abs() <= 7e-8 * expected.abs(),
                    "{x} gives {found}"
                );
            }
        }
        assert!(!sine(&mut [f32::NAN], 0.0));
    }

    #[test]
    fn extremes_keep_their_signs_and_nan() {
        let row = [-3.0, -0.5, -7.0].repeat(30);
        assert_eq!(
            [
                lowest(&row),
                highest(&row),
                highest(&[]),
                lowest(&[2.0, 1.0])
            ],
            [-7.0, -0.5, f32::NEG_INFINITY, 1.0]
        );
        assert!(lowest(&[1.0, f32::NAN]).is_nan() && highest(&[-f32::NAN, 1.0]).is_nan());
    }

    #[test]
    fn erf_is_within_a_few_roundings() {
        let points = Vec::from_iter((-60_000..60_000).map(|step| step as f32 / 10_000.0));
        let mut values = points.clone();
        erf(&mut values);
        for (x, found) in points.into_iter().zip(values) {
            let expected = libm::erf(x.into());
            assert!(
                (f64::from(found) - expected).abs() <= 5e-7 * expected.abs(),
                "erf({x}) is not {found}"
            );
        }
    }

    #[test]
    fn values_that_are_not_finite_keep_their_meaning() {
        const INF: f32 = f32::INFINITY;
        type Function = fn(&mut [f32]);
        let cases: [(Function, [f32; 2]); 4] = [
            (exp, [0.0, INF]),
            (sigmoid, [0.0, 1.0]),
            (tanh, [-1.0, 1.0]),
            (erf, [-1.0, 1.0]),
        ];
        for (function, limits) in cases {
            let mut values = [-INF, INF, f32::NAN];
            function(&mut values);
            assert_eq!(values[..2], limits);
            assert!(values[2].is_nan());
        }
        let (mut masked, mut poisoned) = ([0.0, -INF, f32::MIN, 0.0], [1.0, f32::NAN]);
        softmax(&mut masked);
        softmax(&mut poisoned);
        assert_eq!(masked, [0.5, 0.0, 0.0, 0.5]);
        assert!(poisoned.iter().all(|value| value.is_nan()));
    }
}
