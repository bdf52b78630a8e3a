//! Operators that work by index or select by value.

use super::{Lowered, Op, one};
use crate::formulas::diagonals;
use crate::graph::{Binary, Compare, Expr, Indexing, Primitive};
use crate::tensor::DType;

/// A tensor of this shape that holds each value's own position along `axis`.
pub fn positions_along<'a>(op: &Op<'a>, shape: Expr<'a>, axis: i64) -> Expr<'a> {
    let ones = op
        .body
        .scalar(DType::I64, 1.0)
        .apply(Primitive::Expand, &[shape]);
    ones.apply(
        Primitive::Scan {
            product: false,
            exclusive: true,
            reverse: false,
        },
        &[op.body.integers(&[axis])],
    )
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Some(x) = op.optional(0) else {
        return Ok(None);
    };
    let gather = |indexing: Indexing| {
        op.input(1)
            .map(|indices| x.apply(Primitive::Gather(indexing), &[indices]))
    };
    one(match op.kind {
        "Gather" => gather(Indexing::Slices {
            axis: op.int("axis", 0)?,
        })?,
        "GatherElements" => gather(Indexing::Elements {
            axis: op.int("axis", 0)?,
        })?,
        "GatherND" => gather(Indexing::Coordinates {
            batch_axes: op.size("batch_dims", 0)?,
        })?,
        "Scatter" | "ScatterElements" | "ScatterND" => {
            let indexing = match op.kind {
                "ScatterND" => Indexing::Coordinates { batch_axes: 0 },
                _ => Indexing::Elements {
                    axis: op.int("axis", 0)?,
                },
            };
            let options = [
                ("none", None),
                ("add", Some(Binary::Add)),
                ("mul", Some(Binary::Mul)),
                ("max", Some(Binary::Max)),
                ("min", Some(Binary::Min)),
            ];
            x.apply(
                Primitive::Scatter {
                    indexing,
                    combine: op.choice("reduction", &options)?,
                },
                &[op.input(1)?, op.input(2)?],
            )
        }
        "NonZero" => x.apply(Primitive::NonZero, &[]),
        "Compress" => {
            let kept = op
                .input(1)?
                .apply(Primitive::NonZero, &[])
                .reshape_to(&[-1]);
            let (x, axis) = op
                .optional_int("axis")?
                .map_or_else(|| (x.reshape_to(&[-1]), 0), |axis| (x, axis));
            x.apply(Primitive::Gather(Indexing::Slices { axis }), &[kept])
        }
        "OneHot" => {
            let (axis, depth) = (
                op.int("axis", -1)?,
                op.input(1)?.cast(DType::I64).reshape_to(&[1]),
            );
            let indices = x.cast(DType::I64).unsqueeze(axis);
            let indices = indices
                .compare(Compare::Less, 0.0)
                .select(indices + depth, indices);
            let (before, after) = if axis == -1 {
                (x.shape(), x.sizes(0, 0))
            } else {
                let split = if axis < 0 { axis + 1 } else { axis };
                (x.sizes(0, split), x.sizes(split, i64::MAX))
            };
            let (hot, values) = (
                positions_along(op, before.join(0, &[depth, after]), axis)
                    .compare(Compare::Equal, indices),
                op.input(2)?,
            );
            hot.select(values.slice(0, 1, 2), values.slice(0, 0, 1))
        }
        "Trilu" => {
            let (diagonals, k) = (
                diagonals(x.size(-2), x.size(-1)),
                op.optional(1).unwrap_or_else(|| op.body.integers(&[0])),
            );
            let (low, high) = if op.flag("upper", true)? {
                (k, diagonals)
            } else {
                (diagonals, k)
            };
            low.compare(Compare::LessOrEqual, high).select(x, 0.0)
        }
        "EyeLike" => {
            let eye =
                diagonals(x.size(0), x.size(1)).compare(Compare::Equal, op.int("k", 0)? as f64);
            op.dtype("dtype")?
                .map_or_else(|| eye.cast_like(x), |dtype| eye.cast(dtype))
        }
        "TopK" => {
            // Unsorted results may come in any order, so sorted ones serve.
            op.ignore(&["sorted"]);
            let k = op
                .optional_int("k")?
                .map_or_else(|| op.input(1), |k| Ok(op.body.integers(&[k])))?;
            let top = Primitive::TopK {
                axis: op.int("axis", -1)?,
                largest: op.flag("largest", true)?,
            };
            return Ok(Some(op.body.step(top, &[Some(x), Some(k)], 2)));
        }
        "NonMaxSuppression" => x.apply_optional(
            Primitive::NonMaxSuppression {
                centre_boxes: op.flag("center_point_box", false)?,
            },
            &op.inputs[1..],
        ),
        _ => return Ok(None),
    })
}
