//! Convolutions, matrix products and attention.

use super::spatial::window;
use super::{Lowered, Op, attention, one, rotary};
use crate::error::Result;
use crate::graph::{Expr, Linear, Primitive, Role, WeightLayout};

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Some(x) = op.optional(0) else {
        return Ok(None);
    };
    one(match op.kind {
        "Conv" => conv(op, false)?,
        "ConvTranspose" => {
            let groups = op.size("group", 1)?;
            op.role
                .set(Role::linear(WeightLayout::ConvTranspose { groups }));
            let (output_padding, output_shape) =
                (op.sizes("output_padding")?, op.sizes("output_shape")?);
            let transposed = Primitive::ConvTranspose {
                window: window(op, false)?,
                groups,
                output_padding,
                output_shape,
            };
            x.apply_optional(transposed, &[Some(op.input(1)?), op.optional(2)])
        }
        "MatMul" => {
            op.role.set(Role::linear(WeightLayout::Columns));
            x.matmul(op.input(1)?, false).plus(op.optional(2))
        }
        "Gemm" => {
            let (transpose_b, weight_factor, bias_factor) = (
                op.flag("transB", false)?,
                op.float("alpha", 1.0)?,
                op.float("beta", 1.0)?,
            );
            let layout = if transpose_b {
                WeightLayout::Rows
            } else {
                WeightLayout::Columns
            };
            let transposes_value = op.flag("transA", false)?;
            op.role.set(Role::Linear(Linear {
                weight_factor,
                bias_factor,
                transposes_value,
                ..Linear::new(layout)
            }));
            let x = if transposes_value {
                x.transpose(&[1, 0])
            } else {
                x
            };
            let bias = op
                .optional(2)
                .filter(|_| bias_factor != 0.0)
                .map(|bias| bias.scaled(bias_factor));
            x.matmul(op.input(1)?, transpose_b)
                .scaled(weight_factor)
                .plus(bias)
        }
        "Einsum" => x.apply(
            Primitive::Einsum(op.text("equation")?.unwrap_or_default()),
            &op.all_inputs()?[1..],
        ),
        "Attention" => return attention::standard(op).map(Some),
        "RotaryEmbedding" => rotary::standard(op)?,
        _ => return Ok(None),
    })
}

pub fn conv<'a>(op: &Op<'a>, accumulate: bool) -> Result<Expr<'a>> {
    let groups = op.size("group", 1)?;
    let layout = WeightLayout::Conv { groups };
    op.role.set(Role::Linear(Linear {
        accumulates: accumulate,
        ..Linear::new(layout)
    }));
    let conv = Primitive::Conv {
        window: window(op, false)?,
        groups,
        accumulate,
    };
    Ok(op
        .input(0)?
        .apply_optional(conv, &[Some(op.input(1)?), op.optional(2)]))
}
