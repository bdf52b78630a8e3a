//! Functions of each value, with broadcasting. Integers are computed as `i64` and wrapped to their type.

use crate::error::Result;
use crate::graph::{Binary, Compare, Unary};
use crate::tensor::shape::{self, broadcast_strides};
use crate::tensor::{DType, Element, Storage, Tensor, Walk, allocate};
use quantscope_kernels::{self as kernels, extend_mapped, extend_zipped, wide};
use std::borrow::Cow;

fn scalar_function(kind: Unary) -> fn(f64) -> f64 {
    match kind {
        Unary::Abs => f64::abs,
        Unary::Neg => |x| -x,
        Unary::Sign => |x| if x == 0.0 { 0.0 } else { x.signum() },
        Unary::Floor => f64::floor,
        Unary::Ceil => f64::ceil,
        Unary::Round => f64::round_ties_even,
        Unary::Sqrt => f64::sqrt,
        Unary::Exp => f64::exp,
        Unary::Expm1 => f64::exp_m1,
        Unary::Log => f64::ln,
        Unary::Log1p => f64::ln_1p,
        Unary::Sigmoid => |x| 1.0 / (1.0 + (-x).exp()),
        Unary::Softplus => |x| x.max(0.0) + (-x.abs()).exp().ln_1p(),
        Unary::Tanh => f64::tanh,
        Unary::Erf => libm::erf,
        Unary::Gelu => |x| 0.5 * x * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2),
        Unary::Sin => f64::sin,
        Unary::Cos => f64::cos,
        Unary::Tan => f64::tan,
        Unary::Asin => f64::asin,
        Unary::Acos => f64::acos,
        Unary::Atan => f64::atan,
        Unary::Sinh => f64::sinh,
        Unary::Cosh => f64::cosh,
        Unary::Asinh => f64::asinh,
        Unary::Acosh => f64::acosh,
        Unary::Atanh => f64::atanh,
    }
}

/// Changes the values in place, or in a copy if they are shared.
pub fn update<T: Element>(input: Tensor, mut change: impl FnMut(&mut [T])) -> Result<Tensor> {
    update_with(input, &mut change)
}

#[inline(never)]
fn update_with<T: Element>(input: Tensor, change: &mut dyn FnMut(&mut [T])) -> Result<Tensor> {
    let (dtype, shape) = (input.dtype(), input.shape().to_vec());
    let mut values = input.into_vec()?;
    change(&mut values);
    if with_element!(dtype, |Stored| size_of::<Stored>() == size_of::<T>()) && dtype.is_float() {
        return Tensor::new(dtype, &shape, values);
    }
    Tensor::collect(dtype, &shape, &values)
}

fn map<T: Element>(input: Tensor, function: impl Fn(T) -> T + Copy) -> Result<Tensor> {
    update(input, |values: &mut [T]| {
        wide!(kernels::map_in_place(values, function))
    })
}

fn sine(input: Tensor, phase: f64, exact: fn(f64) -> f64) -> Result<Tensor> {
    update(input, |values: &mut [f32]| {
        for chunk in values.chunks_mut(1024) {
            if !kernels::sine(chunk, phase) {
                chunk
                    .iter_mut()
                    .for_each(|x| *x = exact((*x).into()) as f32);
            }
        }
    })
}

pub fn unary(kind: Unary, input: Tensor) -> Result<Tensor> {
    let single = matches!(input.storage(), Storage::F32(_));
    match kind {
        Unary::Exp if single => update(input, kernels::exp),
        Unary::Sigmoid if single => update(input, kernels::sigmoid),
        Unary::Tanh if single => update(input, kernels::tanh),
        Unary::Erf if single => update(input, kernels::erf),
        Unary::Gelu if single => update(input, kernels::gelu),
        Unary::Sin if single => sine(input, 0.0, f64::sin),
        Unary::Cos if single => sine(input, 0.5, f64::cos),
        Unary::Round if single => map(input, f32::round_ties_even),
        Unary::Floor if single => map(input, f32::floor),
        Unary::Sqrt if single => map(input, f32::sqrt),
        Unary::Abs if single => map(input, f32::abs),
        Unary::Neg if single => map(input, |x: f32| -x),
        Unary::Abs if !input.dtype().is_float() => map(input, i64::wrapping_abs),
        Unary::Neg if !input.dtype().is_float() => map(input, i64::wrapping_neg),
        _ => map(input, scalar_function(kind)),
    }
}

/// NaN stays NaN.
pub fn clamp(input: Tensor, low: Option<Tensor>, high: Option<Tensor>) -> Result<Tensor> {
    fn between<T: Element>(
        input: Tensor,
        bounds: [Option<Tensor>; 2],
        widest: [T; 2],
    ) -> Result<Tensor> {
        let bound = |i: usize| bounds[i].as_ref().map_or(Ok(widest[i]), Tensor::item);
        let (low, high) = (bound(0)?, bound(1)?);
        map(input, move |x: T| {
            let x = if x < low { low } else { x };
            if x > high { high } else { x }
        })
    }
    match input.storage() {
        Storage::F32(_) => between(input, [low, high], [f32::NEG_INFINITY, f32::INFINITY]),
        Storage::F64(_) => between(input, [low, high], [f64::NEG_INFINITY, f64::INFINITY]),
        _ => between(input, [low, high], [i64::MIN, i64::MAX]),
    }
}

/// Two tensors, seen in the shape that they broadcast to.
struct Pair {
    shape: Vec<usize>,
    walk: Walk<2>,
}

impl Pair {
    fn new(a: &Tensor, b: &Tensor) -> Result<Pair> {
        let shape = shape::broadcast(a.shape(), b.shape())?;
        let strides = [a, b].map(|tensor| broadcast_strides(tensor.shape(), shape.len()));
        Ok(Pair {
            walk: Walk::new(&shape, [&strides[0], &strides[1]]),
            shape,
        })
    }

    /// Walks longer runs, if `b` is a short one that each of `a`'s meets, as a bias does where the channels are last.
    fn lengthened<'b, T: Copy>(&self, a: &[T], b: &'b [T]) -> Option<Cow<'b, [T]>> {
        const LONG: usize = 1024;
        let repeats = self.walk.steps == [1, 1]
            && self.walk.run == b.len()
            && a.len() == self.count()
            && !b.is_empty();
        repeats.then(|| match LONG.min(a.len()) / b.len() {
            ..=1 => b.into(),
            times => b.repeat(times).into(),
        })
    }

    fn count(&self) -> usize {
        self.shape.iter().product()
    }

    fn zip<T: Copy, U>(&self, a: &[T], b: &[T], join: impl Fn(T, T) -> U + Copy) -> Result<Vec<U>> {
        let (mut out, run) = (allocate(self.count())?, self.walk.run);
        let both = |out: &mut Vec<U>, a: &[T], b: &[T]| wide!(extend_zipped(out, a, b, join));
        match self.lengthened(a, b) {
            Some(b) => a.chunks(b.len()).for_each(|a| both(&mut out, a, &b)),
            None => self
                .walk
                .for_each([0, 0], &mut |[i, j]| match (self.walk.steps, a[i], b[j]) {
                    ([0, _], a, _) => {
                        wide!(extend_mapped(&mut out, &b[j..j + run], move |b| join(a, b)))
                    }
                    ([_, 0], _, b) => {
                        wide!(extend_mapped(&mut out, &a[i..i + run], move |a| join(a, b)))
                    }
                    _ => both(&mut out, &a[i..i + run], &b[j..j + run]),
                }),
        }
        Ok(out)
    }

    /// The result takes the place of `a`, if that has its shape and nothing else holds it.
    fn combine<T: Element>(
        &self,
        a: Tensor,
        b: &[T],
        join: impl Fn(T, T) -> T + Copy,
    ) -> Result<Tensor> {
        let (dtype, run) = (a.dtype(), self.walk.run);
        if a.is_shared() || a.shape() != self.shape {
            return Tensor::new(dtype, &self.shape, self.zip(a.values()?, b, join)?);
        }
        let both = |a: &mut [T], b: &[T]| {
            wide!(for (a, &b) in a.iter_mut().zip(b) {
                *a = join(*a, b);
            })
        };
        let mut a = a.into_vec()?;
        match self.lengthened(&a, b) {
            Some(b) => a.chunks_mut(b.len()).for_each(|a| both(a, &b)),
            None => self.walk.for_each([0, 0], &mut |[i, j]| match (
                &mut a[i..i + run],
                self.walk.steps[1],
                b[j],
            ) {
                (a, 0, b) => wide!(kernels::map_in_place(a, move |a| join(a, b))),
                (a, ..) => both(a, &b[j..j + run]),
            }),
        }
        Tensor::new(dtype, &self.shape, a)
    }
}

fn lesser<T: PartialOrd + Copy>(a: T, b: T) -> T {
    if (b < a) | b.partial_cmp(&b).is_none() {
        b
    } else {
        a
    }
}

/// NaN wins, as it does in [`lesser`].
#[inline(always)]
pub fn greater<T: PartialOrd + Copy>(a: T, b: T) -> T {
    if (b > a) | b.partial_cmp(&b).is_none() {
        b
    } else {
        a
    }
}

pub fn float_function(kind: Binary) -> Result<fn(f64, f64) -> f64> {
    Ok(match kind {
        Binary::Add => |a, b| a + b,
        Binary::Sub => |a, b| a - b,
        Binary::Mul => |a, b| a * b,
        Binary::Div => |a, b| a / b,
        Binary::Pow => f64::powf,
        Binary::Min => lesser,
        Binary::Max => greater,
        Binary::Leaky => |a, b| if a < 0.0 { a * b } else { a },
        Binary::Modulo => |a, b| {
            if a % b != 0.0 && (a < 0.0) != (b < 0.0) {
                a % b + b
            } else {
                a % b
            }
        },
        Binary::Remainder => |a, b| a % b,
        _ => return Err(invalid!("it takes integers, not floats")),
    })
}

/// A zero divisor gives 0; [`binary`] refuses it first.
pub fn integer_function(kind: Binary) -> fn(i64, i64) -> i64 {
    fn shift(by: i64) -> u32 {
        u32::try_from(by).unwrap_or(u32::MAX)
    }
    match kind {
        Binary::Add => i64::wrapping_add,
        Binary::Sub => i64::wrapping_sub,
        Binary::Mul => i64::wrapping_mul,
        Binary::Div => |a, b| a.checked_div(b).unwrap_or(0),
        Binary::Pow => {
            |a, b| u32::try_from(b).map_or((a as f64).powf(b as f64) as i64, |b| a.wrapping_pow(b))
        }
        Binary::Min => i64::min,
        Binary::Max => i64::max,
        Binary::Leaky => |a, b| if a < 0 { a.wrapping_mul(b) } else { a },
        Binary::Modulo => |a, b| match a.checked_rem(b).unwrap_or(0) {
            rest if rest != 0 && (a < 0) != (b < 0) => rest + b,
            rest => rest,
        },
        Binary::Remainder => |a, b| a.checked_rem(b).unwrap_or(0),
        Binary::And => |a, b| a & b,
        Binary::Or => |a, b| a | b,
        Binary::Xor => |a, b| a ^ b,
        Binary::ShiftLeft => |a, b| a.unbounded_shl(shift(b)),
        Binary::ShiftRight => |a, b| a.unbounded_shr(shift(b)),
    }
}

pub fn ensure_alike(a: &Tensor, b: &Tensor) -> Result<()> {
    let (a, b) = (a.dtype(), b.dtype());
    let single = |dtype: DType| dtype.is_float() && dtype != DType::F64;
    ensure!(
        a == b || single(a) && single(b),
        "its inputs are {a} and {b}, but must have one type"
    );
    Ok(())
}

pub fn binary(kind: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    binary_in_place(kind, a.clone(), b)
}

/// In the first tensor's memory, if nothing else holds that.
pub fn binary_in_place(kind: Binary, a: Tensor, b: &Tensor) -> Result<Tensor> {
    if kind != Binary::Pow {
        ensure_alike(&a, b)?;
    }
    let (pair, dtype) = (Pair::new(&a, b)?, a.dtype());
    match (a.storage(), b.storage(), kind) {
        (Storage::F32(_), Storage::F32(_), _) if a.params().is_none() && b.params().is_none() => {
            let b = b.values::<f32>()?;
            return match kind {
                Binary::Add => pair.combine(a, b, |a, b| a + b),
                Binary::Sub => pair.combine(a, b, |a, b| a - b),
                Binary::Mul => pair.combine(a, b, |a, b| a * b),
                Binary::Div => pair.combine(a, b, |a, b| a / b),
                Binary::Min => pair.combine(a, b, lesser),
                Binary::Max => pair.combine(a, b, greater),
                Binary::Leaky => pair.combine(a, b, |a, b| if a < 0.0 { a * b } else { a }),
                Binary::Pow if b == [2.0] && a.shape() == pair.shape => map(a, |a: f32| a * a),
                Binary::Pow if b == [3.0] && a.shape() == pair.shape => map(a, |a: f32| a * a * a),
                _ => {
                    let function = float_function(kind)?;
                    pair.combine(a, b, |a, b| function(a.into(), b.into()) as f32)
                }
            };
        }
        (.., Binary::Add) if dtype == DType::I32 => {
            return pair.combine(a, b.values()?, i32::wrapping_add);
        }
        (.., Binary::Sub) if dtype == DType::I32 => {
            return pair.combine(a, b.values()?, i32::wrapping_sub);
        }
        (.., Binary::Mul) if dtype == DType::I32 => {
            return pair.combine(a, b.values()?, i32::wrapping_mul);
        }
        _ => {}
    }
    if dtype.is_float() || b.dtype().is_float() {
        return Tensor::collect(
            dtype,
            &pair.shape,
            &pair.zip(&a.to_vec()?, &b.to_vec()?, float_function(kind)?)?,
        );
    }
    let (left, right) = (a.to_vec::<i64>()?, b.to_vec::<i64>()?);
    let divides = matches!(kind, Binary::Div | Binary::Modulo | Binary::Remainder);
    ensure!(
        !divides || !right.contains(&0),
        "it divides an integer by zero"
    );
    Tensor::collect(
        dtype,
        &pair.shape,
        &pair.zip(&left, &right, integer_function(kind))?,
    )
}

pub fn compare(kind: Compare, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    fn test<T: Element>(kind: Compare, pair: &Pair, a: &[T], b: &[T]) -> Result<Vec<u8>> {
        let (less, equal) = (kind != Compare::Equal, kind != Compare::Less);
        pair.zip(a, b, move |a, b| {
            u8::from((less & (a < b)) | (equal & (a == b)))
        })
    }
    ensure_alike(a, b)?;
    let pair = Pair::new(a, b)?;
    let values = match a.storage() {
        Storage::F32(_) => test::<f32>(kind, &pair, a.values()?, b.values()?),
        Storage::F64(_) => test::<f64>(kind, &pair, a.values()?, b.values()?),
        Storage::I32(_) => test::<i32>(kind, &pair, a.values()?, b.values()?),
        _ => test::<i64>(kind, &pair, &a.to_vec()?, &b.to_vec()?),
    };
    Tensor::new(DType::Bool, &pair.shape, values?)
}

pub fn select(condition: &Tensor, then: &Tensor, otherwise: &Tensor) -> Result<Tensor> {
    ensure_alike(then, otherwise)?;
    let shape = shape::broadcast(
        condition.shape(),
        &shape::broadcast(then.shape(), otherwise.shape())?,
    )?;
    let (condition, otherwise) = (
        condition.broadcast_to(&shape)?,
        otherwise.broadcast_to(&shape)?,
    );
    with_element!(then.dtype(), |T| {
        let mut values: Vec<T> = then.broadcast_to(&shape)?.into_vec()?;
        let (condition, otherwise) = (condition.values::<u8>()?, otherwise.values()?);
        wide!(
            for ((value, &keep), &other) in values.iter_mut().zip(condition).zip(otherwise) {
                *value = std::hint::select_unpredictable(keep != 0, *value, other);
            }
        );
        Tensor::new(then.dtype(), &shape, values)
    })
}
