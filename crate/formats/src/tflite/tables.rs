//! Integer kernels that map each code to another, as a table of all of them.

use super::integer::{Step, UNBOUNDED};
use super::op::Op;
use super::ops::clamp_bounds;
use crate::fixed::{Multiplier, Rounding, shift_down};
use crate::flatbuffers::tflite::{GeluOptions, LeakyReluOptions};
use crate::graph::{Expr, Indexing, Primitive};
use crate::tensor::Tensor;
use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

/// From a code to a code, each less its zero point.
type Function = Box<dyn Fn(i64) -> i64>;

fn times(real: f64) -> impl Fn(i64) -> i64 {
    let multiplier = Multiplier::new(real);
    move |value| multiplier.apply(value, Rounding::Double)
}

/// In 16-bit fixed point, with the gate from 0 to 1 over inputs from -3 to 3.
fn hard_swish(input: Step, output: Step) -> impl Fn(i64) -> i64 {
    let fine = input.scale / 128.0;
    let [to_output, to_gate] =
        [output.scale, 3.0 / 32768.0].map(|scale| Multiplier::new((fine / scale).into()));
    let narrow = |value: i64| value.clamp(i16::MIN.into(), i16::MAX.into());
    let product = |value: i64, by: Multiplier| (value * by.short_fraction() + (1 << 14)) >> 15;
    move |code| {
        let gate = match to_gate.exponent {
            up @ 1.. => narrow(product(narrow((code * 128) << (up - 1)), to_gate) * 2),
            down => shift_down(product(code * 128, to_gate), -down),
        };
        shift_down(
            ((gate + (1 << 15)) >> 1) * product(code * 128, to_output) / (1 << 15),
            -to_output.exponent,
        )
    }
}

fn in_floats(op: &Op) -> Option<fn(f32) -> f32> {
    Some(match op.name {
        "LOGISTIC" => |x| 1.0 / (1.0 + libm::expf(-x)),
        "TANH" => libm::tanhf,
        "EXP" => libm::expf,
        "ELU" => |x| if x < 0.0 { libm::expf(x) - 1.0 } else { x },
        "GELU" if !op.options::<GeluOptions>().ok()?.approximate => {
            |x| 0.5 * x * libm::erfcf(x * -FRAC_1_SQRT_2)
        }
        "GELU" => |x| {
            0.5 * x
                * (1.0 + libm::tanhf(FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x)))
        },
        _ => return None,
    })
}

fn function(op: &Op, input: Step, output: Step) -> Option<Function> {
    let (ratio, is_narrow) = (
        f64::from(input.scale / output.scale),
        input.code.bits() == 8,
    );
    Some(match op.name {
        "QUANTIZE" => Box::new(times(input.real() / output.real())),
        name if clamp_bounds(name).is_some() => Box::new(times(ratio)),
        "ABS" => Box::new(move |code| times(ratio)(code.abs())),
        "LEAKY_RELU" => {
            let alpha = op.options::<LeakyReluOptions>().ok()?.alpha;
            let (above, below) = (
                times(ratio),
                times((input.scale * alpha / output.scale).into()),
            );
            Box::new(move |code| if code < 0 { below(code) } else { above(code) })
        }
        "HARD_SWISH" if is_narrow => Box::new(hard_swish(input, output)),
        "RSQRT" if is_narrow => {
            let scale =
                times(1.0 / f64::from(input.scale.sqrt() * output.scale) / f64::from(1 << 20));
            Box::new(move |code| {
                if code <= 0 {
                    i32::MAX.into()
                } else {
                    scale((f64::from(1 << 20) / (code as f64).sqrt()).round() as i64)
                }
            })
        }
        _ => {
            let (function, inverse) = (in_floats(op).filter(|_| is_narrow)?, 1.0 / output.scale);
            Box::new(move |code| {
                ((function(input.scale * code as f32) * inverse).round() as i32).into()
            })
        }
    })
}

pub fn look_up<'a>(op: &Op<'a>, input: Step, output: Step) -> Option<Expr<'a>> {
    let function = function(op, input, output)?;
    let (low, high) = output.codes_within(clamp_bounds(op.name).unwrap_or(UNBOUNDED));
    // A negative index counts from the end, so a signed code is its own index.
    let entry = |index: i64| {
        (function(input.code.wrap(index) - input.zero) + output.zero)
            .max(low)
            .min(high)
    };
    let entries = Vec::from_iter((0..1 << input.code.bits()).map(entry));
    let table = op
        .body
        .constant(Tensor::collect(output.code, &[entries.len()], &entries).ok()?);
    Some(table.apply(
        Primitive::Gather(Indexing::Slices { axis: 0 }),
        &[op.codes(0).ok()?],
    ))
}
