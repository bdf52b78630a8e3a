//! Arithmetic, logic and casts on each value. Operands take the type that PyTorch gave the result.

use super::{Lowered, Op, one};
use crate::error::Result;
use crate::graph::{Binary, Compare, Expr, Primitive, Role, Unary};
use crate::tensor::DType;

/// With the ONNX operator.
fn unary(name: &str) -> Option<(Unary, &'static str)> {
    use Unary::*;
    let all = [
        (Abs, "Abs"),
        (Neg, "Neg"),
        (Sign, "Sign"),
        (Floor, "Floor"),
        (Ceil, "Ceil"),
        (Round, "Round"),
        (Sqrt, "Sqrt"),
        (Exp, "Exp"),
        (Expm1, "Expm1"),
        (Log, "Log"),
        (Log1p, "Log1p"),
        (Sigmoid, "Sigmoid"),
        (Tanh, "Tanh"),
        (Erf, "Erf"),
        (Sin, "Sin"),
        (Cos, "Cos"),
        (Tan, "Tan"),
        (Asin, "Asin"),
        (Acos, "Acos"),
        (Atan, "Atan"),
        (Sinh, "Sinh"),
        (Cosh, "Cosh"),
        (Asinh, "Asinh"),
        (Acosh, "Acosh"),
        (Atanh, "Atanh"),
    ];
    all.into_iter()
        .find(|(_, kind)| kind.eq_ignore_ascii_case(name))
}

/// Python's operators on sizes call their arguments `a` and `b`.
fn both<'a>(op: &Op<'a>, dtype: DType) -> Result<(Expr<'a>, Expr<'a>)> {
    let second = ["other", "exponent", "b"]
        .into_iter()
        .find(|name| op.argument(name).is_some())
        .unwrap_or("other");
    Ok((
        op.required_term(op.first_name(), dtype)?,
        op.required_term(second, dtype)?,
    ))
}

fn divide<'a>(op: &Op<'a>, dtype: DType, rounding: Option<&str>) -> Result<Expr<'a>> {
    let (a, b) = both(op, dtype)?;
    let exact = |remainder: Binary| {
        let quotient = (a - a.binary(remainder, b)) / b;
        if dtype.is_float() {
            quotient.unary(Unary::Round)
        } else {
            quotient
        }
    };
    Ok(match rounding {
        None => a / b,
        Some("floor") => exact(Binary::Modulo),
        Some(_) => exact(Binary::Remainder),
    })
}

fn compare<'a>(op: &Op<'a>) -> Result<Expr<'a>> {
    let types = [op.type_of(op.first_name()), op.type_of("other")]
        .into_iter()
        .flatten();
    let has_fraction = op.float("other").is_some_and(|value| value.fract() != 0.0);
    let widest = types
        .filter(|dtype| dtype.is_float())
        .max_by_key(|dtype| dtype.bits());
    let (a, b) = both(
        op,
        widest.unwrap_or(if has_fraction { DType::F64 } else { DType::I64 }),
    )?;
    Ok(match op.name() {
        "eq" => a.compare(Compare::Equal, b),
        "ne" => a.compare(Compare::Equal, b).negated(),
        "lt" => a.compare(Compare::Less, b),
        "le" => a.compare(Compare::LessOrEqual, b),
        "gt" => b.compare(Compare::Less, a),
        _ => b.compare(Compare::LessOrEqual, a),
    })
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let (dtype, name) = (op.result_type()?, op.name());
    let x = || op.required_term(op.first_name(), dtype);
    if let Some((kind, onnx)) = unary(name) {
        op.is(
            if matches!(kind, Unary::Abs | Unary::Neg) {
                Role::Homogeneous
            } else {
                Role::Other
            },
            onnx,
        );
        return one(x()?.unary(kind));
    }
    let binary = |kind: Binary, role: Role, onnx: &'a str| {
        op.is(role, onnx);
        both(op, dtype).map(|(a, b)| a.binary(kind, b))
    };
    one(match name {
        "add" | "sub" | "rsub" => {
            let ((a, b), alpha) = (both(op, dtype)?, op.float("alpha").unwrap_or(1.0));
            match name {
                "add" if alpha == 1.0 => op.is(Role::Add, "Add"),
                "sub" if alpha == 1.0 => op.is(Role::Sub, "Sub"),
                _ => op.is(Role::Other, "Sub"),
            }
            match name {
                "add" => a + b.scaled(alpha),
                "sub" => a - b.scaled(alpha),
                _ => b - a.scaled(alpha),
            }
        }
        "mul" => binary(Binary::Mul, Role::Mul, "Mul")?,
        "div" | "true_divide" => {
            op.is(
                if op.text("rounding_mode").is_none() {
                    Role::Div
                } else {
                    Role::Other
                },
                "Div",
            );
            divide(op, dtype, op.text("rounding_mode"))?
        }
        "floor_divide" | "floordiv" => divide(op, dtype, Some("floor"))?,
        "remainder" | "mod" => binary(Binary::Modulo, Role::Other, "Mod")?,
        "fmod" => binary(Binary::Remainder, Role::Other, "Mod")?,
        "pow" => binary(Binary::Pow, Role::Other, "Pow")?,
        "maximum" | "sym_max" => binary(Binary::Max, Role::Symmetric, "Max")?,
        "minimum" | "sym_min" => binary(Binary::Min, Role::Symmetric, "Min")?,
        "max" if op.overload() == "other" => binary(Binary::Max, Role::Symmetric, "Max")?,
        "min" if op.overload() == "other" => binary(Binary::Min, Role::Symmetric, "Min")?,
        "and" | "bitwise_and" | "logical_and" => binary(Binary::And, Role::Other, "And")?,
        "or" | "bitwise_or" | "logical_or" => binary(Binary::Or, Role::Other, "Or")?,
        "xor" | "bitwise_xor" | "logical_xor" => binary(Binary::Xor, Role::Other, "Xor")?,
        "lshift" | "bitwise_left_shift" => binary(Binary::ShiftLeft, Role::Other, "BitShift")?,
        "rshift" | "bitwise_right_shift" => binary(Binary::ShiftRight, Role::Other, "BitShift")?,
        "logical_not" | "bitwise_not" if dtype == DType::Bool => x()?.negated(),
        "bitwise_not" => x()?.unary(Unary::Neg) - 1.0,
        "eq" | "ne" | "lt" | "le" | "gt" | "ge" => compare(op)?,
        "isnan" => op.first()?.compare(Compare::Equal, op.first()?).negated(),
        "isinf" => op
            .first()?
            .cast(DType::F64)
            .unary(Unary::Abs)
            .compare(Compare::Equal, f64::INFINITY),
        "isfinite" => op
            .first()?
            .cast(DType::F64)
            .unary(Unary::Abs)
            .compare(Compare::Less, f64::INFINITY),
        "reciprocal" => x()?.literal(1.0) / x()?,
        "rsqrt" => x()?.literal(1.0) / x()?.unary(Unary::Sqrt),
        "square" => x()? * x()?,
        "log2" => x()?.unary(Unary::Log) / std::f64::consts::LN_2,
        "log10" => x()?.unary(Unary::Log) / std::f64::consts::LN_10,
        "trunc" => x()?.unary(Unary::Abs).unary(Unary::Floor) * x()?.unary(Unary::Sign),
        "where" => {
            op.is(Role::Other, "Where");
            op.tensor("condition")?.select(
                op.required_term("self", dtype)?,
                op.required_term("other", dtype)?,
            )
        }
        "masked_fill" => op
            .tensor("mask")?
            .select(op.required_term("value", dtype)?, x()?),
        "to" | "type_as" | "to_dim_order" => {
            op.ignore(&["other"]);
            op.has_operands(&[op.first_name()]);
            op.is(Role::Cast, "Cast");
            x()?
        }
        "copy" => op
            .required_term("src", dtype)?
            .apply(Primitive::Expand, &[op.first()?.shape()]),
        _ => return Ok(None),
    })
}
