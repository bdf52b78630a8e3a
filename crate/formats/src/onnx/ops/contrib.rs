//! The fused float operators that onnxruntime's optimizer writes.

use super::control::first_axis_to;
use super::spatial::layout_orders;
use super::{Lowered, Op, attention, lower_float, one, rotary};
use crate::error::Result;
use crate::formulas::{gelu_by_tanh, inverse_rms, rms_normalize, standardize, swish};
use crate::graph::{Compare, Expr, Linear, Reduce, Role, Unary, WeightLayout};

pub fn lower<'a>(op: &mut Op<'a>) -> Lowered<'a> {
    let Some(x) = op.optional(0) else {
        return Ok(None);
    };
    one(match op.kind {
        "Gelu" | "BiasGelu" => x.plus(op.optional(1)).unary(Unary::Gelu),
        "FastGelu" => gelu_by_tanh(x.plus(op.optional(1))),
        "QuickGelu" => swish(x, op.float("alpha", 1.702)?),
        "SkipLayerNormalization" => return skip_norm(op, true).map(Some),
        "SkipSimplifiedLayerNormalization" => return skip_norm(op, false).map(Some),
        "GroupQueryAttention" => return attention::group_query(op).map(Some),
        "MultiHeadAttention" => return attention::multi_head(op).map(Some),
        "Attention" => {
            // ONNX has another operator of this name.
            op.kind = "SelfAttention";
            return attention::packed(op).map(Some);
        }
        "EmbedLayerNormalization" => return embed_and_normalize(op).map(Some),
        "NhwcMaxPool" => {
            let [first, last] = layout_orders(op.sizes("kernel_shape")?.len());
            (op.kind, op.inputs[0]) = ("MaxPool", Some(x.transpose(&first)));
            lower_float(op)?[0].transpose(&last)
        }
        "RotaryEmbedding" => rotary::contrib(op)?,
        "FusedMatMul" | "TransposeMatMul" => {
            let transposes_value = op.flag("transA", false)?;
            let (x, other) = (
                batch_first(x, op.flag("transBatchA", false)?),
                batch_first(op.input(1)?, op.flag("transBatchB", false)?),
            );
            let x = if transposes_value {
                x.reshape(op.body.integers(&[-1]).join(0, &[x.sizes(-2, i64::MAX)]))
                    .transpose(&[0, 2, 1])
                    .reshape(x.sizes(0, -2).join(0, &[x.size(-1), x.size(-2)]))
            } else {
                x
            };
            let (transpose_b, weight_factor) = (op.flag("transB", false)?, op.float("alpha", 1.0)?);
            let layout = if transpose_b {
                WeightLayout::Rows
            } else {
                WeightLayout::Columns
            };
            op.role.set(Role::Linear(Linear {
                weight_factor,
                transposes_value,
                ..Linear::new(layout)
            }));
            x.matmul(other, transpose_b).scaled(weight_factor)
        }
        "FusedConv" | "FusedGemm" => {
            let (fused, listed) = (op.kind, op.floats("activation_params")?.unwrap_or_default());
            let parameter = |index: usize, name: &str| {
                op.float(name, listed.get(index).copied().unwrap_or_default().into())
            };
            let parameters = (
                parameter(0, "activation_alpha")?,
                parameter(1, "activation_beta")?,
            );
            op.kind = &fused["Fused".len()..];
            let sum = lower_float(op)?[0].plus(op.optional(3));
            activate(op, sum, parameters)?
        }
        _ => return Ok(None),
    })
}

/// The rows may come before the batch.
fn batch_first(x: Expr, has_rows_first: bool) -> Expr {
    if has_rows_first {
        first_axis_to(x, -2)
    } else {
        x
    }
}

/// The result, how many tokens of each row count, and the sum that was normalized.
pub(super) fn embed_and_normalize<'a>(op: &Op<'a>) -> Result<Vec<Expr<'a>>> {
    op.ignore(&["mask_index_type"]);
    let ids = op.input(0)?;
    let positions = op.optional(8).unwrap_or_else(|| ids.size(1).counting());
    let segments = op
        .optional(1)
        .zip(op.optional(4))
        .map(|(ids, table)| table.gather(0, ids));
    let sum = (op.input(2)?.gather(0, ids) + op.input(3)?.gather(0, positions)).plus(segments);
    let result = standardize(sum, -1, op.float("epsilon", 1e-12)?) * op.input(5)? + op.input(6)?;
    let counted = op.optional(7).map_or(ids * 0.0, |mask| {
        mask.compare(Compare::Equal, 1.0).cast_like(ids)
    });
    Ok(vec![
        result,
        counted
            .reduce(Reduce::Sum, op.body.integers(&[1]))
            .squeeze(1),
        sum,
    ])
}

/// The result, the mean, the inverse deviation, and the sum that was normalized.
fn skip_norm<'a>(op: &Op<'a>, is_centred: bool) -> Result<Vec<Expr<'a>>> {
    let epsilon = op.float("epsilon", 1e-12)?;
    let sum = (op.input(0)? + op.input(1)?).plus(op.optional(3 + usize::from(is_centred)));
    let mean = sum.reduce(Reduce::Mean, sum.axes_from(-1));
    let (result, mean) = match is_centred {
        true => (
            (standardize(sum, -1, epsilon) * op.input(2)?).plus(op.optional(3)),
            mean,
        ),
        false => (rms_normalize(sum, -1, epsilon) * op.input(2)?, mean * 0.0),
    };
    Ok(match op.wanted_outputs() {
        1 => vec![result],
        _ => vec![result, mean, inverse_rms(sum - mean, -1, epsilon), sum],
    })
}

fn activate<'a>(op: &Op<'a>, x: Expr<'a>, (alpha, beta): (f64, f64)) -> Result<Expr<'a>> {
    Ok(match op.text("activation")?.as_deref() {
        None => x,
        Some("Relu") => x.clamp(0.0, f64::INFINITY),
        Some("Clip") => x.clamp(alpha, beta),
        Some("LeakyRelu") => crate::formulas::leaky(x, alpha),
        Some("HardSigmoid") => (x * alpha + beta).clamp(0.0, 1.0),
        Some("Sigmoid") => x.unary(Unary::Sigmoid),
        Some("Tanh") => x.unary(Unary::Tanh),
        Some(other) => return Err(unsupported!("activation=\"{other}\" is not supported")),
    })
}
