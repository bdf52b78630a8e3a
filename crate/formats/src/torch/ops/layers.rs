//! Convolutions, matrix products, attention and norms.

use super::activation::zero_where_all_masked;
use super::{Lowered, Op, one};
use crate::error::Result;
use crate::formulas::{diagonals, standardize};
use crate::graph::{
    Binary, Compare, Expr, Linear, Padding, Primitive, Reduce, Role, Unary, WeightLayout, Window,
};
use crate::tensor::{DType, shape};

fn convolution<'a>(op: &Op<'a>) -> Result<Expr<'a>> {
    let (x, weight, bias) = (op.first()?, op.tensor("weight")?, op.optional("bias"));
    let (rank, groups) = (
        op.shape_of("weight")?.len().saturating_sub(2),
        shape::size(op.int("groups", 1)?)?,
    );
    let padding = match op.text("padding") {
        Some("same") => Padding::Same { extra_at_end: true },
        Some(_) => Padding::Explicit(Vec::new()),
        None => Padding::Explicit(op.sizes("padding", rank)?.repeat(2)),
    };
    let window = Window {
        kernel: Vec::new(),
        strides: op.sizes("stride", rank)?,
        dilations: op.sizes("dilation", rank)?,
        padding,
        round_up: false,
    };
    let output_padding = op.sizes("output_padding", rank)?;
    op.has_operands(&[op.first_name(), "weight", "bias"]);
    let primitive = if op.flag("transposed", op.name().contains("transpose")) {
        op.is(
            Role::linear(WeightLayout::ConvTranspose { groups }),
            "ConvTranspose",
        );
        Primitive::ConvTranspose {
            window,
            groups,
            output_padding,
            output_shape: Vec::new(),
        }
    } else {
        op.is(Role::linear(WeightLayout::Conv { groups }), "Conv");
        Primitive::Conv {
            window,
            groups,
            accumulate: false,
        }
    };
    supported!(
        op.rank()? == rank + 2,
        "an input with no batch axis is not supported"
    );
    Ok(x.apply_optional(primitive, &[Some(weight), bias]))
}

fn attention<'a>(op: &Op<'a>) -> Result<Expr<'a>> {
    supported!(
        op.float("dropout_p").unwrap_or(0.0) == 0.0 && !op.flag("enable_gqa", false),
        "dropout and grouped heads are not supported"
    );
    let (query, key) = (op.tensor("query")?, op.tensor("key")?);
    let mut scores = match op.float("scale") {
        Some(scale) => query.matmul(key, true) * scale,
        None => query.matmul(key, true) / query.size(-1).cast_like(query).unary(Unary::Sqrt),
    };
    if op.flag("is_causal", false) {
        scores = diagonals(query.size(-2), key.size(-2))
            .compare(Compare::LessOrEqual, 0.0)
            .select(scores, f64::NEG_INFINITY);
    }
    scores = match op.optional("attn_mask") {
        Some(mask) if op.type_of("attn_mask") == Some(DType::Bool) => {
            mask.select(scores, f64::NEG_INFINITY)
        }
        mask => scores.plus(mask),
    };
    op.is(Role::Other, "Attention");
    let shares = scores.apply(
        Primitive::Softmax {
            axis: -1,
            log: false,
        },
        &[],
    );
    Ok(zero_where_all_masked(scores, shares, -1, op).matmul(op.tensor("value")?, false))
}

fn norm<'a>(op: &Op<'a>, x: Expr<'a>) -> Result<Option<Expr<'a>>> {
    let epsilon = op.float("eps").unwrap_or(if op.name() == "rms_norm" {
        f32::EPSILON.into()
    } else {
        1e-5
    });
    let first_axis = || Ok(-(op.ints("normalized_shape")?.map_or(1, |sizes| sizes.len()) as i64));
    let uses_own_statistics = op.name() == "instance_norm" && op.flag("use_input_stats", true);
    let (role, kind, normalized) = match op.name() {
        "layer_norm" | "native_layer_norm" => (
            Role::Norm { axis: None },
            "LayerNormalization",
            standardize(x, first_axis()?, epsilon),
        ),
        "rms_norm" => {
            let mean_square = (x * x).reduce(Reduce::Mean, x.axes_from(first_axis()?));
            (
                Role::Norm { axis: None },
                "RMSNormalization",
                x / (mean_square + epsilon).unary(Unary::Sqrt),
            )
        }
        "group_norm" | "native_group_norm" => {
            op.ignore(&["N", "C", "HxW"]);
            let groups = x.reshape_to(&[0, op.int("num_groups", op.int("group", 1)?)?, -1]);
            (
                Role::Norm { axis: Some(1) },
                "GroupNormalization",
                standardize(groups, 2, epsilon).reshape(x.shape()),
            )
        }
        _ if uses_own_statistics => {
            op.ignore(&["running_mean", "running_var"]);
            (
                Role::Norm { axis: Some(1) },
                "InstanceNormalization",
                standardize(x, 2, epsilon),
            )
        }
        "native_batch_norm_legit" if op.overload() == "no_stats" => {
            op.ignore(&["training"]);
            let axes = op.body.integers(&[0]).join(0, &[x.axes_from(2)]);
            let centred = x - x.reduce(Reduce::Mean, axes);
            let deviation = (centred.binary(Binary::Pow, 2.0).reduce(Reduce::Mean, axes) + epsilon)
                .unary(Unary::Sqrt);
            (
                Role::Norm { axis: Some(1) },
                "InstanceNormalization",
                centred / deviation,
            )
        }
        "batch_norm"
        | "instance_norm"
        | "native_batch_norm"
        | "native_batch_norm_legit"
        | "native_batch_norm_legit_no_training" => {
            supported!(
                !op.flag("training", false),
                "training mode is not supported. Call eval() before exporting."
            );
            let [mean, variance] = [op.tensor("running_mean")?, op.tensor("running_var")?]
                .map(|vector| vector.along_channels_of(x));
            (
                Role::BatchNorm { epsilon },
                "BatchNormalization",
                (x - mean) / (variance + epsilon).unary(Unary::Sqrt),
            )
        }
        _ => return Ok(None),
    };
    op.is(role, kind);
    let operands = [
        op.first_name(),
        "weight",
        "bias",
        "running_mean",
        "running_var",
    ];
    op.has_operands(&operands[..if kind == "BatchNormalization" { 5 } else { 3 }]);
    let spread = |name: &str| {
        op.optional(name).map(|vector| {
            if role == (Role::Norm { axis: None }) {
                vector
            } else {
                vector.along_channels_of(x)
            }
        })
    };
    Ok(Some(
        spread("weight")
            .map_or(normalized, |weight| normalized * weight)
            .plus(spread("bias")),
    ))
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    one(match op.name() {
        "convolution" | "conv1d" | "conv2d" | "conv3d" | "conv_transpose1d"
        | "conv_transpose2d" | "conv_transpose3d" => convolution(op)?,
        "linear" => {
            op.is(Role::linear(WeightLayout::Rows), "MatMul");
            op.has_operands(&["input", "weight", "bias"]);
            op.first()?
                .matmul(op.tensor("weight")?, true)
                .plus(op.optional("bias"))
        }
        "matmul" | "mm" | "bmm" => {
            op.is(Role::linear(WeightLayout::Columns), "MatMul");
            op.first()?
                .matmul(op.tensor("other").or(op.tensor("mat2"))?, false)
        }
        name @ ("addmm" | "baddbmm") => {
            let [left, right] = if name == "addmm" {
                ["mat1", "mat2"]
            } else {
                ["batch1", "batch2"]
            };
            let (weight_factor, bias_factor) = (
                op.float("alpha").unwrap_or(1.0),
                op.float("beta").unwrap_or(1.0),
            );
            op.is(
                Role::Linear(Linear {
                    weight_factor,
                    bias_factor,
                    ..Linear::new(WeightLayout::Columns)
                }),
                "MatMul",
            );
            op.has_operands(&[left, right, "self"]);
            let bias = op
                .optional("self")
                .filter(|_| bias_factor != 0.0)
                .map(|bias| bias.scaled(bias_factor));
            op.tensor(left)?
                .matmul(op.tensor(right)?, false)
                .scaled(weight_factor)
                .plus(bias)
        }
        "einsum" => {
            op.ignore(&["path"]);
            op.is(Role::Other, "Einsum");
            return Ok(Some(op.body.step(
                Primitive::Einsum(op.text("equation").unwrap_or_default().into()),
                &op.tensors("tensors"),
                1,
            )));
        }
        "scaled_dot_product_attention" => attention(op)?,
        name if name.contains("norm") && op.optional(op.first_name()).is_some() => {
            return Ok(norm(op, op.first()?)?.map(|result| vec![result]));
        }
        _ => return Ok(None),
    })
}
