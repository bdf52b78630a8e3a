//! Operators that make tensors, change their shape or move their values.

use super::{Lowered, Op, one};
use crate::error::Result;
use crate::graph::{Edge, Expr, Indexing, Primitive, Reduce, Reshape};
use crate::tensor::{DType, Tensor};

pub fn constant(op: &Op) -> Result<Tensor> {
    let floats = op
        .floats("value_floats")?
        .map(|values| Tensor::new(DType::F32, &[values.len()], values));
    let int = op
        .optional_int("value_int")?
        .map(|value| Tensor::new(DType::I64, &[], vec![value]));
    let tensor = op
        .tensor("value")?
        .or(floats.or(int).transpose()?)
        .or(op
            .ints("value_ints")?
            .map(|values| Tensor::integers(&values)))
        .or(op
            .optional_float("value_float")?
            .map(|value| Tensor::scalar(DType::F32, value)));
    tensor.ok_or_else(|| unsupported!("sparse and string constants are not supported"))
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Some(x) = op.optional(0) else {
        return Ok(None);
    };
    let reshape = |rule: Reshape, argument: Option<Expr<'a>>| {
        x.apply_optional(Primitive::Reshape(rule), &[argument])
    };
    one(match op.kind {
        "Shape" => x.sizes(op.int("start", 0)?, op.int("end", i64::MAX)?),
        "Size" => x.shape().apply(
            Primitive::Reduce {
                kind: Reduce::Product,
                keep_axes: false,
                empty_is_none: false,
            },
            &[],
        ),
        "ConstantOfShape" => {
            let value = op
                .tensor("value")?
                .unwrap_or_else(|| Tensor::scalar(DType::F32, 0.0));
            op.body
                .constant(value.reshape(&[])?)
                .apply(Primitive::Expand, &[x])
        }
        "Range" => {
            op.ignore(&["stash_type"]);
            x.apply(Primitive::Range, &[op.input(1)?, op.input(2)?])
        }
        "Reshape" => reshape(
            Reshape::To {
                allow_zero: op.flag("allowzero", false)?,
            },
            Some(op.input(1)?),
        ),
        "Flatten" => reshape(
            Reshape::Flatten {
                axis: op.int("axis", 1)?,
            },
            None,
        ),
        "Squeeze" => reshape(Reshape::Squeeze, op.list("axes", 1)?),
        "Unsqueeze" => reshape(Reshape::Unsqueeze, Some(op.required_list("axes", 1)?)),
        "Transpose" => x.apply(Primitive::Transpose(op.ints("perm")?), &[]),
        "Expand" => x.apply(Primitive::Expand, &[op.input(1)?]),
        "Tile" => x.apply(Primitive::Tile, &[op.input(1)?]),
        "Concat" => x.join(op.required_int("axis")?, &op.all_inputs()?[1..]),
        "Slice" => x.apply_optional(
            Primitive::Slice,
            &[
                op.list("starts", 1)?,
                op.list("ends", 2)?,
                op.list("axes", 3)?,
                op.optional(4),
            ],
        ),
        "Split" => {
            let parts = op.output_count();
            op.only("num_outputs", parts as i64)?;
            let split = Primitive::Split {
                axis: op.int("axis", 0)?,
                parts,
            };
            return Ok(Some(op.body.step(
                split,
                &[Some(x), op.list("split", 1)?],
                parts,
            )));
        }
        "Pad" => {
            let edges = [
                ("constant", Edge::Constant),
                ("reflect", Edge::Reflect),
                ("edge", Edge::Repeat),
                ("wrap", Edge::Wrap),
            ];
            let fill = op
                .optional_float("value")?
                .map(|value| x.literal(value))
                .or(op.optional(2));
            x.apply_optional(
                Primitive::Pad(op.choice("mode", &edges)?),
                &[op.list("pads", 1)?, fill, op.optional(3)],
            )
        }
        "CenterCropPad" => {
            let axes = op
                .list("axes", 2)?
                .unwrap_or_else(|| x.shape().shape().counting());
            let (own, wanted) = (x.shape().gather(0, axes), op.input(1)?.cast(DType::I64));
            let [cut, added] =
                [own - wanted, wanted - own].map(|extra| extra.clamp(0.0, f64::INFINITY));
            let pads = (added / 2.0).join(0, &[added - added / 2.0]);
            x.apply(Primitive::Slice, &[cut / 2.0, cut / 2.0 + wanted, axes])
                .apply_optional(
                    Primitive::Pad(Edge::Constant),
                    &[Some(pads), None, Some(axes)],
                )
        }
        "ReverseSequence" => {
            let time_axis = op.int("time_axis", 0)?;
            op.only("batch_axis", 1 - time_axis.clamp(0, 1))?;
            let (steps, lengths) = (
                x.size(time_axis)
                    .counting()
                    .unsqueeze(1 - time_axis.clamp(0, 1)),
                op.input(1)?.unsqueeze(time_axis),
            );
            let (sources, rows) = (
                lengths.above(steps).select(lengths - steps - 1.0, steps),
                x.reshape_to(&[0, 0, -1]),
            );
            rows.apply(
                Primitive::Gather(Indexing::Elements { axis: time_axis }),
                &[sources.unsqueeze(2).expand(rows.shape())],
            )
            .reshape(x.shape())
        }
        "DepthToSpace" | "SpaceToDepth" => rearrange_blocks(op, x)?,
        _ => return Ok(None),
    })
}

fn rearrange_blocks<'a>(op: &Op<'a>, x: Expr<'a>) -> Result<Expr<'a>> {
    let size = op.size("blocksize", 0)? as i64;
    ensure!(size > 0, "its block size must be positive");
    let channels_last = op.choice("mode", &[("DCR", true), ("CRD", false)])?;
    let ([batch, channels, height, width], block) = (
        [0, 1, 2, 3].map(|axis| x.size(axis)),
        op.body.integers(&[size]),
    );
    let (split, order, merged) = if op.kind == "DepthToSpace" {
        let depth = channels / block / block;
        let merged = [depth, height * block, width * block];
        match channels_last {
            true => (
                [block, block, depth, height, width],
                [0, 3, 4, 1, 5, 2],
                merged,
            ),
            false => (
                [depth, block, block, height, width],
                [0, 1, 4, 2, 5, 3],
                merged,
            ),
        }
    } else {
        let order = if channels_last {
            [0, 3, 5, 1, 2, 4]
        } else {
            [0, 1, 3, 5, 2, 4]
        };
        (
            [channels, height / block, block, width / block, block],
            order,
            [channels * block * block, height / block, width / block],
        )
    };
    Ok(x.reshape(batch.join(0, &split))
        .transpose(&order)
        .reshape(batch.join(0, &merged)))
}
