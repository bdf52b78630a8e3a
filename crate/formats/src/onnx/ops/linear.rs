//! Convolutions, matrix products and attention.

use super::spatial::window;
use super::{Lowered, Op, one};
use crate::error::Result;
use crate::formulas::diagonals;
use crate::graph::{Compare, Expr, Linear, Primitive, Role, Unary, WeightLayout};
use crate::tensor::DType;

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
        "Attention" => attention(op)?,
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

/// As encoders use it: no cache, and as many heads for keys as for queries.
fn attention<'a>(op: &Op<'a>) -> Result<Expr<'a>> {
    supported!(
        op.inputs.iter().skip(4).all(Option::is_none),
        "a key and value cache is not supported"
    );
    supported!(op.float("softcap", 0.0)? == 0.0, "softcap is not supported");
    op.only("left_window_size", -1)?;
    op.only("right_window_size", -1)?;
    op.ignore(&["softmax_precision", "qk_matmul_output_mode"]);
    // ONNX releases disagree on how three axes split into heads.
    supported!(
        op.optional_int("q_num_heads")?.is_none(),
        "inputs with three axes are not supported"
    );
    let (query, key, value) = (op.input(0)?, op.input(1)?, op.input(2)?);
    let scores = query.matmul(key, true);
    let mut scores = match op.optional_float("scale")? {
        Some(scale) => scores * scale,
        None => scores / query.size(-1).cast(DType::F32).unary(Unary::Sqrt),
    };
    if op.flag("is_causal", false)? {
        scores = diagonals(query.size(2), key.size(2))
            .compare(Compare::LessOrEqual, 0.0)
            .select(scores, f64::NEG_INFINITY);
    }
    if let Some(mask) = op.optional(3) {
        // A bool mask says which keys count, and any other is added. Only a bool stays 1 when made from 2.
        let is_bool = op
            .body
            .scalar(DType::F32, 2.0)
            .cast_like(mask)
            .cast(DType::F32)
            .compare(Compare::Equal, 1.0);
        let added = mask.cast(DType::F32);
        scores = scores + is_bool.select(added.unary(Unary::Log), added);
    }
    Ok(scores
        .apply(
            Primitive::Softmax {
                axis: -1,
                log: false,
            },
            &[],
        )
        .matmul(value, false))
}
