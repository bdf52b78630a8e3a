use super::{Lowered, Op, one};
use crate::formulas::{below_zero, gelu_by_tanh, leaky, swish};
use crate::graph::{Binary, Compare, Expr, Primitive, Reshape, Unary};
use crate::onnx::is_standard;
use crate::tensor::DType;

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Some(x) = op.optional(0) else {
        return Ok(None);
    };
    one(match op.kind {
        "Relu" => x.clamp(0.0, f64::INFINITY),
        "Clip" if op.opset < 11 => x.clamp(
            op.float("min", f64::NEG_INFINITY)?,
            op.float("max", f64::INFINITY)?,
        ),
        "Clip" => x.apply_optional(Primitive::Clamp, &[op.optional(1), op.optional(2)]),
        "LeakyRelu" => leaky(x, op.float("alpha", 0.01)?),
        "PRelu" => leaky(x, op.input(1)?),
        "Elu" => below_zero(x, x.unary(Unary::Expm1) * op.float("alpha", 1.0)?),
        "Selu" => {
            below_zero(
                x,
                x.unary(Unary::Expm1) * op.float("alpha", 1.673_263_192_176_818_8)?,
            ) * op.float("gamma", 1.050_701_022_148_132_3)?
        }
        "Celu" => {
            let alpha = op.float("alpha", 1.0)?;
            x.clamp(0.0, f64::INFINITY)
                + ((x / alpha).unary(Unary::Expm1) * alpha).binary(Binary::Min, 0.0)
        }
        "ThresholdedRelu" => x.above(op.float("alpha", 1.0)?).select(x, 0.0),
        "HardSigmoid" => (x * op.float("alpha", 0.2)? + op.float("beta", 0.5)?).clamp(0.0, 1.0),
        "HardSwish" => x * (x * (1.0 / 6.0) + 0.5).clamp(0.0, 1.0),
        "Gelu" => match op.choice("approximate", &[("none", false), ("tanh", true)])? {
            true => gelu_by_tanh(x),
            false => x.unary(Unary::Gelu),
        },
        "Swish" => swish(x, op.float("alpha", 1.0)?),
        "Mish" => x * x.unary(Unary::Softplus).unary(Unary::Tanh),
        "Softsign" => x / (x.unary(Unary::Abs) + 1.0),
        "Shrink" => {
            let shrunk = x - x.unary(Unary::Sign) * op.float("bias", 0.0)?;
            x.unary(Unary::Abs)
                .cast(DType::F64)
                .above(op.float("lambd", 0.5)?)
                .select(shrunk, 0.0)
        }
        "Softmax" | "LogSoftmax" | "Hardmax" if op.opset < 13 => {
            // QLinearSoftmax has its own default, whichever opset it stands for.
            let axis = op.int("axis", if is_standard(op.domain) { 1 } else { -1 })?;
            let rows = x.apply(Primitive::Reshape(Reshape::Flatten { axis }), &[]);
            along_axis(op, rows, -1).reshape(x.shape())
        }
        "Softmax" | "LogSoftmax" | "Hardmax" => along_axis(op, x, op.int("axis", -1)?),
        _ => return Ok(None),
    })
}

fn along_axis<'a>(op: &Op<'a>, x: Expr<'a>, axis: i64) -> Expr<'a> {
    if op.kind != "Hardmax" {
        return x.apply(
            Primitive::Softmax {
                axis,
                log: op.kind == "LogSoftmax",
            },
            &[],
        );
    }
    let best = x.apply(
        Primitive::ArgExtreme {
            largest: true,
            axis,
            keep_axis: true,
            last_tie: false,
        },
        &[],
    );
    super::index::positions_along(op, x.shape(), axis)
        .compare(Compare::Equal, best)
        .cast_like(x)
}
