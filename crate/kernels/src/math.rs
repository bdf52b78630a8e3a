//! Functions of each value or of one row, in place.

use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_vecmath as vecmath;

/// The vector approximations clamp their argument, which would turn NaN into a number.
fn keeping_nan(values: &mut [f32], function: impl Fn(&mut [f32])) {
    for chunk in values.chunks_mut(1024) {
        if chunk
            .iter()
            .fold(false, |found, value| found | value.is_nan())
        {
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
    values.iter_mut().for_each(|x| *x = erf_of(*x));
}

pub fn gelu(values: &mut [f32]) {
    values
        .iter_mut()
        .for_each(|x| *x *= 0.5 * (1.0 + erf_of(*x * std::f32::consts::FRAC_1_SQRT_2)));
}

/// Whether a softmax of this row is NaN by definition.
fn has_no_softmax(row: &[f32]) -> bool {
    let poisoned = row.iter().fold(false, |found, &value| {
        found | value.is_nan() | (value == f32::INFINITY)
    });
    poisoned || row.iter().all(|&value| value == f32::NEG_INFINITY)
}

pub fn softmax(row: &mut [f32]) {
    if has_no_softmax(row) {
        return row.fill(f32::NAN);
    }
    vecmath::Softmax::new_mut(row).dispatch();
}

pub fn log_softmax(row: &mut [f32]) {
    if has_no_softmax(row) {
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

/// Writes `clamp(round(value / scale) + zero, low, high)`, with ties to even. NaN becomes `low`.
///
/// It divides, as ONNX defines it: multiplying by the reciprocal moves values across ties.
pub fn round_to_params(
    values: &[f32],
    scale: f32,
    zero: i32,
    (low, high): (i32, i32),
    codes: &mut [i32],
) {
    struct Round<'a>(&'a [f32], [f32; 4], &'a mut [i32]);

    impl SimdOp for Round<'_> {
        type Output = ();

        #[inline(always)]
        fn eval<I: Isa>(self, isa: I) {
            let Round(values, [scale, zero, low, high], codes) = self;
            let (floats, width) = (isa.f32(), isa.f32().len());
            let (divisor, offset) = (floats.splat(scale), floats.splat(zero));
            let (lowest, highest) = (floats.splat(low), floats.splat(high));
            for (values, codes) in values
                .chunks_exact(width)
                .zip(codes.chunks_exact_mut(width))
            {
                let code = floats.add(
                    floats.round_ties_even(floats.div(floats.load(values), divisor)),
                    offset,
                );
                let code = floats.select(code, lowest, floats.gt(code, lowest));
                let code = floats.select(highest, code, floats.gt(code, highest));
                isa.i32().store(floats.to_int_trunc(code), codes);
            }
            for i in values.len() / width * width..values.len() {
                codes[i] = ((values[i] / scale).round_ties_even() + zero)
                    .max(low)
                    .min(high) as i32;
            }
        }
    }

    assert_eq!(values.len(), codes.len());
    Round(values, [scale, zero as f32, low as f32, high as f32], codes).dispatch();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_goes_to_even_and_saturates() {
        let values = [1.0, 3.0, -1.0, 5.0, 1e30, -1e30, f32::NAN].repeat(5);
        let mut codes = vec![0; values.len()];
        round_to_params(&values, 2.0, 10, (0, 255), &mut codes);
        assert_eq!(codes, [10, 12, 10, 12, 255, 0, 0].repeat(5));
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
