//! Arithmetic, logic and casts on each value.

use super::{Lowered, Op, one};
use crate::graph::{Binary, Compare, Expr, Primitive, Unary};
use crate::tensor::DType;

fn unary(kind: &str) -> Option<Unary> {
    use Unary::*;
    let all = [
        Abs, Neg, Sign, Floor, Ceil, Round, Sqrt, Exp, Expm1, Log, Log1p, Sigmoid, Softplus, Tanh,
        Erf, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh,
    ];
    // These have the same names in ONNX.
    all.into_iter().find(|unary| format!("{unary:?}") == kind)
}

fn binary(kind: &str) -> Option<Binary> {
    Some(match kind {
        "Add" => Binary::Add,
        "Sub" => Binary::Sub,
        "Mul" => Binary::Mul,
        "Div" => Binary::Div,
        "Pow" => Binary::Pow,
        "And" | "BitwiseAnd" => Binary::And,
        "Or" | "BitwiseOr" => Binary::Or,
        "Xor" | "BitwiseXor" => Binary::Xor,
        _ => return None,
    })
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Some(x) = op.optional(0) else {
        return Ok(None);
    };
    if let Some(kind) = binary(op.kind) {
        return one(x.binary(kind, op.input(1)?));
    }
    let fold = |kind: Binary| {
        op.all_inputs().map(|all| {
            all[1..]
                .iter()
                .fold(x, |sum: Expr, &next| sum.binary(kind, next))
        })
    };
    one(match op.kind {
        "Sum" => fold(Binary::Add)?,
        "Mean" => fold(Binary::Add)? / op.inputs.len() as f64,
        "Min" => fold(Binary::Min)?,
        "Max" => fold(Binary::Max)?,
        "Mod" => x.binary(
            if op.flag("fmod", false)? {
                Binary::Remainder
            } else {
                Binary::Modulo
            },
            op.input(1)?,
        ),
        "BitShift" => x.binary(
            op.choice(
                "direction",
                &[("LEFT", Binary::ShiftLeft), ("RIGHT", Binary::ShiftRight)],
            )?,
            op.input(1)?,
        ),
        "Reciprocal" => x.literal(1.0) / x,
        "Not" => x.negated(),
        "BitwiseNot" => x.unary(Unary::Neg) - 1.0,
        "Equal" => x.compare(Compare::Equal, op.input(1)?),
        "Less" => x.compare(Compare::Less, op.input(1)?),
        "LessOrEqual" => x.compare(Compare::LessOrEqual, op.input(1)?),
        "Greater" => x.above(op.input(1)?),
        "GreaterOrEqual" => op.input(1)?.compare(Compare::LessOrEqual, x),
        "IsNaN" => x.compare(Compare::Equal, x).negated(),
        "IsInf" => {
            let is = |infinity: f64, wanted: bool| {
                x.compare(Compare::Equal, if wanted { infinity } else { f64::NAN })
            };
            is(f64::INFINITY, op.flag("detect_positive", true)?).binary(
                Binary::Or,
                is(f64::NEG_INFINITY, op.flag("detect_negative", true)?),
            )
        }
        "Where" => x.select(op.input(1)?, op.input(2)?),
        "Identity" => x,
        "Dropout" => {
            op.ignore(&["ratio", "seed"]);
            let training = op.optional(2).is_some()
                && op.stored_input(2).is_none_or(|mode| mode.item() != Ok(0u8));
            supported!(!training, "training mode is not supported");
            let kept = op.body.scalar(DType::Bool, 1.0);
            let mask =
                (op.wanted_outputs() > 1).then(|| kept.apply(Primitive::Expand, &[x.shape()]));
            return Ok(Some([x].into_iter().chain(mask).collect()));
        }
        "Cast" | "CastLike" => {
            op.ignore(&["round_mode"]);
            let saturates = op.flag("saturate", true)?;
            let stored = op.known_type(1);
            match op
                .dtype("to")?
                .or(stored.filter(|dtype| dtype.is_minifloat()))
            {
                // ONNX releases disagree on whether it wraps or saturates.
                Some(dtype) if dtype == DType::F8E8M0 || dtype.bits() < 8 && !dtype.is_float() => {
                    return Err(unsupported!("casting to {dtype} is not supported"));
                }
                Some(dtype) if dtype.is_minifloat() && saturates => {
                    let largest = f64::from(dtype.largest());
                    x.cast(DType::F32).clamp(-largest, largest).cast(dtype)
                }
                Some(dtype) => x.cast(dtype),
                None => x.cast_like(op.input(1)?),
            }
        }
        kind => return Ok(unary(kind).map(|kind| vec![x.unary(kind)])),
    })
}
