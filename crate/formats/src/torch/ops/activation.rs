use super::{Lowered, Op, one};
use crate::formulas::{below_zero, gelu_by_tanh, leaky, swish};
use crate::graph::{Binary, Compare, Expr, Primitive, Reduce, Role, Unary};

fn elu(x: Expr, alpha: f64, input_scale: f64) -> Expr {
    below_zero(x, x.scaled(input_scale).unary(Unary::Expm1) * alpha)
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Ok(x) = op.first() else { return Ok(None) };
    let float = |name: &str, default: f64| op.float(name).unwrap_or(default);
    let magnitude_within = |bound: f64| x.unary(Unary::Abs).compare(Compare::LessOrEqual, bound);
    let (role, kind, result) = match op.name() {
        "relu" => (Role::Clamp, "Relu", x.clamp(0.0, f64::INFINITY)),
        "relu6" => (Role::Clamp, "Clip", x.clamp(0.0, 6.0)),
        "hardtanh" => (
            Role::Clamp,
            "Clip",
            x.clamp(float("min_val", -1.0), float("max_val", 1.0)),
        ),
        "clamp" | "clip" | "clamp_min" | "clamp_max" => {
            let dtype = op.result_type()?;
            (
                Role::Clamp,
                "Clip",
                x.cast(dtype).apply_optional(
                    Primitive::Clamp,
                    &[op.term("min", dtype)?, op.term("max", dtype)?],
                ),
            )
        }
        "leaky_relu" => (
            Role::Homogeneous,
            "LeakyRelu",
            leaky(x, float("negative_slope", 0.01)),
        ),
        "rrelu" | "rrelu_with_noise" | "rrelu_with_noise_functional" => {
            op.ignore(&["noise"]);
            supported!(
                !op.flag("training", false),
                "training mode is not supported"
            );
            (
                Role::Homogeneous,
                "LeakyRelu",
                leaky(x, (float("lower", 0.125) + float("upper", 1.0 / 3.0)) / 2.0),
            )
        }
        "prelu" => {
            let slope = if op.rank()? > 1 {
                op.tensor("weight")?.reshape_to(&[-1]).along_channels_of(x)
            } else {
                op.tensor("weight")?
            };
            (Role::Homogeneous, "PRelu", leaky(x, slope))
        }
        "elu" => (
            Role::Other,
            "Elu",
            elu(x, float("alpha", 1.0), float("input_scale", 1.0)).scaled(float("scale", 1.0)),
        ),
        "selu" => (
            Role::Other,
            "Selu",
            elu(x, 1.673_263_242_354_377_2, 1.0) * 1.050_700_987_355_480_5,
        ),
        "celu" => (
            Role::Other,
            "Celu",
            elu(x, float("alpha", 1.0), 1.0 / float("alpha", 1.0)),
        ),
        "gelu" if op.text("approximate") == Some("tanh") => (Role::Other, "Gelu", gelu_by_tanh(x)),
        "gelu" => (Role::Other, "Gelu", x.unary(Unary::Gelu)),
        "silu" => (Role::Other, "Swish", swish(x, 1.0)),
        "mish" => (
            Role::Other,
            "Mish",
            x * x.unary(Unary::Softplus).unary(Unary::Tanh),
        ),
        "hardsigmoid" => (Role::Other, "HardSigmoid", (x + 3.0).clamp(0.0, 6.0) / 6.0),
        "hardswish" => (
            Role::Other,
            "HardSwish",
            x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
        ),
        "softplus" => {
            let (beta, scaled) = (float("beta", 1.0), x.scaled(float("beta", 1.0)));
            (
                Role::Other,
                "Softplus",
                scaled
                    .above(float("threshold", 20.0))
                    .select(x, scaled.unary(Unary::Softplus) / beta),
            )
        }
        "log_sigmoid" | "log_sigmoid_forward" => (
            Role::Other,
            "LogSigmoid",
            x.binary(Binary::Min, 0.0)
                - (x.unary(Unary::Abs) * -1.0)
                    .unary(Unary::Exp)
                    .unary(Unary::Log1p),
        ),
        "threshold" => (
            Role::Other,
            "ThresholdedRelu",
            x.above(float("threshold", 0.0))
                .select(x, float("value", 0.0)),
        ),
        "hardshrink" => (
            Role::Other,
            "Shrink",
            magnitude_within(float("lambd", 0.5)).select(x.literal(0.0), x),
        ),
        "softshrink" => {
            let bound = float("lambd", 0.5);
            (
                Role::Other,
                "Shrink",
                magnitude_within(bound).select(x.literal(0.0), x - x.unary(Unary::Sign) * bound),
            )
        }
        "glu" => {
            let halves = op.body.step(
                Primitive::Split {
                    axis: op.int("dim", -1)?,
                    parts: 2,
                },
                &[Some(x), None],
                2,
            );
            (
                Role::Other,
                "Glu",
                halves[0] * halves[1].unary(Unary::Sigmoid),
            )
        }
        name @ ("softmax" | "log_softmax" | "safe_softmax") => {
            let (log, axis) = (name == "log_softmax", op.int("dim", -1)?);
            let result = x
                .cast(op.result_type()?)
                .apply(Primitive::Softmax { axis, log }, &[]);
            let result = if name == "safe_softmax" {
                zero_where_all_masked(x, result, axis, op)
            } else {
                result
            };
            (
                Role::Other,
                if log { "LogSoftmax" } else { "Softmax" },
                result,
            )
        }
        _ => return Ok(None),
    };
    op.is(role, kind);
    one(result)
}

/// PyTorch's attention gives zeros for a row with nothing to attend to.
pub fn zero_where_all_masked<'a>(
    scores: Expr<'a>,
    shares: Expr<'a>,
    axis: i64,
    op: &Op<'a>,
) -> Expr<'a> {
    let peak = scores.reduce(Reduce::Max, op.body.integers(&[axis]));
    peak.compare(Compare::Equal, f64::NEG_INFINITY)
        .select(shares.literal(0.0), shares)
}
