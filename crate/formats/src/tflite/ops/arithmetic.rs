//! Functions of each value.

use super::{Lowered, Op, one};
use crate::flatbuffers::tflite::{
    ActivationFunction, AddOptions, DivOptions, GeluOptions, LeakyReluOptions, MulOptions,
    SubOptions,
};
use crate::formulas::{below_zero, gelu_by_tanh, leaky};
use crate::graph::{Binary, Compare, Expr, Role, Unary};
use crate::tensor::DType;
use crate::tflite::Arithmetic;

const UNARY: [(&str, &str, Unary); 13] = [
    ("ABS", "Abs", Unary::Abs),
    ("NEG", "Neg", Unary::Neg),
    ("SIGN", "Sign", Unary::Sign),
    ("FLOOR", "Floor", Unary::Floor),
    ("CEIL", "Ceil", Unary::Ceil),
    ("ROUND", "Round", Unary::Round),
    ("SQRT", "Sqrt", Unary::Sqrt),
    ("EXP", "Exp", Unary::Exp),
    ("LOG", "Log", Unary::Log),
    ("LOGISTIC", "Sigmoid", Unary::Sigmoid),
    ("TANH", "Tanh", Unary::Tanh),
    ("SIN", "Sin", Unary::Sin),
    ("COS", "Cos", Unary::Cos),
];

const BINARY: [(&str, &str, Binary, Role); 10] = [
    ("ADD", "Add", Binary::Add, Role::Add),
    ("SUB", "Sub", Binary::Sub, Role::Sub),
    ("MUL", "Mul", Binary::Mul, Role::Mul),
    ("DIV", "Div", Binary::Div, Role::Div),
    ("MAXIMUM", "Max", Binary::Max, Role::Symmetric),
    ("MINIMUM", "Min", Binary::Min, Role::Symmetric),
    ("POW", "Pow", Binary::Pow, Role::Other),
    ("FLOOR_MOD", "Mod", Binary::Modulo, Role::Other),
    ("LOGICAL_AND", "And", Binary::And, Role::Other),
    ("LOGICAL_OR", "Or", Binary::Or, Role::Other),
];

pub fn clamp_bounds(name: &str) -> Option<(f64, f64)> {
    let bounds = [
        ("RELU", (0.0, f64::INFINITY)),
        ("RELU6", (0.0, 6.0)),
        ("RELU_N1_TO_1", (-1.0, 1.0)),
        ("RELU_0_TO_1", (0.0, 1.0)),
    ];
    bounds
        .into_iter()
        .find(|(known, _)| *known == name)
        .map(|(_, bounds)| bounds)
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Some(x) = op.optional(0) else {
        return Ok(None);
    };
    let named = |kind: &'static str, role: Role, result: Expr<'a>| {
        op.is(kind, role);
        one(result)
    };
    if let Some(&(_, kind, function)) = UNARY.iter().find(|(name, ..)| *name == op.name) {
        let role = if matches!(function, Unary::Abs | Unary::Neg) {
            Role::Homogeneous
        } else {
            Role::Other
        };
        return named(kind, role, x.unary(function));
    }
    if let Some(&(_, kind, function, role)) = BINARY.iter().find(|(name, ..)| *name == op.name) {
        op.fuse_activation(match function {
            Binary::Add => op.options::<AddOptions>()?.fused_activation_function,
            Binary::Sub => op.options::<SubOptions>()?.fused_activation_function,
            Binary::Mul => op.options::<MulOptions>()?.fused_activation_function,
            Binary::Div => op.options::<DivOptions>()?.fused_activation_function,
            _ => ActivationFunction::None,
        })?;
        return named(kind, role, x.binary(function, op.input(1)?));
    }
    if let Some((low, high)) = clamp_bounds(op.name) {
        return named(
            if op.name == "RELU" { "Relu" } else { "Clip" },
            Role::Clamp,
            x.clamp(low, high),
        );
    }
    let is_rounded = op.arithmetic.is_some();
    match op.name {
        "QUANTIZE" => named(
            "QuantizeLinear",
            if is_rounded {
                Role::Quantize
            } else {
                Role::Copy
            },
            x,
        ),
        "DENSIFY" => named("Identity", Role::Copy, x),
        "DEQUANTIZE" => named("DequantizeLinear", Role::Dequantize, x),
        // The kernel knows nothing of scales.
        "CAST" => named(
            "Cast",
            Role::Cast,
            if op.arithmetic == Some(Arithmetic::Integer) {
                op.codes(0)?
            } else {
                x
            },
        ),
        "LEAKY_RELU" => named(
            "LeakyRelu",
            Role::Homogeneous,
            leaky(
                x,
                f64::from(op.note("alpha", op.options::<LeakyReluOptions>()?.alpha)),
            ),
        ),
        "PRELU" => named("PRelu", Role::Homogeneous, leaky(x, op.input(1)?)),
        "ELU" => named("Elu", Role::Other, below_zero(x, x.unary(Unary::Expm1))),
        "HARD_SWISH" => named(
            "HardSwish",
            Role::Other,
            x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
        ),
        "GELU" if op.note("approximate", op.options::<GeluOptions>()?.approximate) => {
            named("Gelu", Role::Other, gelu_by_tanh(x))
        }
        "GELU" => named("Gelu", Role::Other, x.unary(Unary::Gelu)),
        "RSQRT" => one(x.literal(1.0) / x.unary(Unary::Sqrt)),
        "SQUARE" => named("Pow", Role::Other, x * x),
        "SQUARED_DIFFERENCE" => one((x - op.input(1)?).binary(Binary::Pow, 2.0)),
        "FLOOR_DIV" => {
            one((x.cast(DType::F64) / op.input(1)?.cast(DType::F64)).unary(Unary::Floor))
        }
        "ADD_N" => named(
            "Sum",
            Role::Add,
            op.all_inputs()?
                .into_iter()
                .skip(1)
                .fold(x, |sum, term| sum + term),
        ),
        "EQUAL" => named(
            "Equal",
            Role::Other,
            x.compare(Compare::Equal, op.input(1)?),
        ),
        "NOT_EQUAL" => one(x.compare(Compare::Equal, op.input(1)?).negated()),
        "LESS" => named("Less", Role::Other, x.compare(Compare::Less, op.input(1)?)),
        "LESS_EQUAL" => named(
            "LessOrEqual",
            Role::Other,
            x.compare(Compare::LessOrEqual, op.input(1)?),
        ),
        "GREATER" => named("Greater", Role::Other, x.above(op.input(1)?)),
        "GREATER_EQUAL" => named(
            "GreaterOrEqual",
            Role::Other,
            op.input(1)?.compare(Compare::LessOrEqual, x),
        ),
        "LOGICAL_NOT" => named("Not", Role::Other, x.negated()),
        "SELECT" | "SELECT_V2" => {
            // The first form lines a vector up with the first axis.
            let ranks = [op.operand(0)?, op.operand(1)?].map(|operand| operand.info.shape.len());
            let spare = if op.name == "SELECT" && ranks[0] == 1 {
                1..ranks[1]
            } else {
                0..0
            };
            named(
                "Where",
                Role::Other,
                spare
                    .fold(x, |x, _| x.unsqueeze(-1))
                    .select(op.input(1)?, op.input(2)?),
            )
        }
        _ => Ok(None),
    }
}
