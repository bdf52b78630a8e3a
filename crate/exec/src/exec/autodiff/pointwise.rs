//! Rules for functions of each value.

use super::{Call, Rule, linear, sum_to, times};
use crate::error::Result;
use crate::exec::ops::elementwise::{self, update};
use crate::graph::{Binary, Compare, Unary};
use crate::tensor::{DType, Tensor};
use quantscope_kernels::wide;
use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

/// A function of two tensors' values, in the shape of the first.
pub(super) fn joined(
    first: Tensor,
    second: &Tensor,
    join: impl Fn(f32, f32) -> f32,
) -> Result<Tensor> {
    let second = second.broadcast_to(first.shape())?;
    let second = second.values::<f32>()?;
    update(first, |values: &mut [f32]| {
        wide!(for (a, &b) in values.iter_mut().zip(second) {
            *a = join(*a, b);
        })
    })
}

/// A slope without end, as of a square root at zero, says nothing about a step of real size.
pub(super) fn bounded(slope: Tensor) -> Result<Tensor> {
    update(slope, |slopes: &mut [f32]| {
        wide!(quantscope_kernels::map_in_place(slopes, |x| {
            if x.is_finite() { x } else { 0.0 }
        }))
    })
}

fn sloped<'a>(call: &Call<'a>, slope: Tensor) -> Result<Rule<'a>> {
    let (shape, slope) = (call.shape()?, bounded(slope)?);
    linear(move |gradient| sum_to(times(gradient, &slope)?, shape))
}

fn bell(x: &Tensor, width: f32) -> Result<Tensor> {
    elementwise::unary(Unary::Exp, joined(x.clone(), x, |x, _| -width * x * x)?)
}

pub fn unary<'a>(call: &Call<'a>, kind: Unary) -> Result<Rule<'a>> {
    let (x, y) = (call.floats(0)?, call.output()?);
    let slope: fn(f32, f32) -> f32 = match kind {
        Unary::Sign | Unary::Floor | Unary::Ceil | Unary::Round => return Ok(Rule::Zero),
        Unary::Erf => {
            return sloped(
                call,
                joined(bell(&x, 1.0)?, &x, |bell, _| FRAC_2_SQRT_PI * bell)?,
            );
        }
        Unary::Gelu => {
            let below =
                elementwise::unary(Unary::Erf, joined(x.clone(), &x, |x, _| x * FRAC_1_SQRT_2)?)?;
            let density = joined(bell(&x, 0.5)?, &x, |bell, x| {
                x * bell * FRAC_2_SQRT_PI * FRAC_1_SQRT_2
            })?;
            return sloped(
                call,
                joined(below, &density, |erf, density| 0.5 * (1.0 + erf + density))?,
            );
        }
        Unary::Abs => |x, _| f32::from(x > 0.0) - f32::from(x < 0.0),
        Unary::Neg => |_, _| -1.0,
        Unary::Sqrt => |_, y| 0.5 / y,
        Unary::Exp => |_, y| y,
        Unary::Expm1 => |_, y| y + 1.0,
        Unary::Log => |x, _| 1.0 / x,
        Unary::Log1p => |x, _| 1.0 / (1.0 + x),
        Unary::Sigmoid => |_, y| y * (1.0 - y),
        Unary::Softplus => |_, y| -(-y).exp_m1(),
        Unary::Tanh => |_, y| 1.0 - y * y,
        Unary::Sin => |x, _| x.cos(),
        Unary::Cos => |x, _| -x.sin(),
        Unary::Tan => |_, y| 1.0 + y * y,
        Unary::Asin => |x, _| 1.0 / (1.0 - x * x).sqrt(),
        Unary::Acos => |x, _| -1.0 / (1.0 - x * x).sqrt(),
        Unary::Atan => |x, _| 1.0 / (1.0 + x * x),
        Unary::Sinh => |x, _| x.cosh(),
        Unary::Cosh => |x, _| x.sinh(),
        Unary::Asinh => |x, _| 1.0 / (x * x + 1.0).sqrt(),
        Unary::Acosh => |x, _| 1.0 / (x * x - 1.0).sqrt(),
        Unary::Atanh => |x, _| 1.0 / (1.0 - x * x),
    };
    sloped(call, joined(x, &y, slope)?)
}

pub fn binary<'a>(call: &Call<'a>, kind: Binary) -> Result<Rule<'a>> {
    let (a, b, y) = (call.floats(0)?, call.floats(1)?, call.output()?);
    let slope = match (kind, call.argument) {
        (Binary::Add, _) | (Binary::Sub | Binary::Modulo | Binary::Remainder, 0) => {
            let shape = call.shape()?;
            return linear(move |gradient| sum_to(gradient.clone(), shape));
        }
        (Binary::Sub, _) => Tensor::scalar(DType::F32, -1.0),
        (Binary::Mul, 0) => b,
        (Binary::Mul, _) => a,
        (Binary::Div, 0) => joined(b.clone(), &b, |b, _| 1.0 / b)?,
        (Binary::Div, _) => joined(y, &b, |y, b| -y / b)?,
        (Binary::Pow, 0) => joined(a.broadcast_to(y.shape())?, &b, |a, b| {
            if b == 2.0 {
                2.0 * a
            } else {
                b * a.powf(b - 1.0)
            }
        })?,
        (Binary::Pow, _) => joined(y, &a, |y, a| y * a.ln())?,
        (Binary::Leaky, 0) => joined(a.broadcast_to(y.shape())?, &b, |a, b| {
            if a < 0.0 { b } else { 1.0 }
        })?,
        (Binary::Leaky, _) => joined(a.clone(), &a, |a, _| a.min(0.0))?,
        (Binary::Min | Binary::Max, 0) => joined(y, &a, |y, a| f32::from(y == a))?,
        (Binary::Min | Binary::Max, _) => joined(y, &a, |y, a| f32::from(y != a))?,
        (Binary::Modulo | Binary::Remainder, _) => {
            joined(joined(y, &a, |y, a| y - a)?, &b, |rest, b| rest / b)?
        }
        _ => return Ok(Rule::Zero),
    };
    sloped(call, slope)
}

pub fn clamp<'a>(call: &Call<'a>) -> Result<Rule<'a>> {
    let (x, y) = (call.floats(0)?, call.output()?);
    let slope = match call.argument {
        0 => joined(y, &x, |y, x| f32::from(y == x)),
        1 => joined(y, &x, |y, x| f32::from(y > x)),
        _ => joined(y, &x, |y, x| f32::from(y < x)),
    };
    sloped(call, slope?)
}

pub fn select<'a>(call: &Call<'a>) -> Result<Rule<'a>> {
    let taken = Tensor::scalar(DType::F32, f64::from(call.argument == 1));
    sloped(
        call,
        elementwise::compare(Compare::Equal, &call.floats(0)?, &taken)?.cast(DType::F32)?,
    )
}

/// For a float model that quantizes too, as TFLite's hybrid layers do. Over many steps, rounding has a slope of one.
pub fn straight_through<'a>(call: &Call<'a>) -> Result<Rule<'a>> {
    let Ok(scale) = call.stored(1)?.item::<f64>() else {
        return Ok(Rule::Unknown);
    };
    let is_decoding = call.results[0].dtype().is_float();
    sloped(
        call,
        Tensor::scalar(DType::F32, if is_decoding { scale } else { 1.0 / scale }),
    )
}
