//! Operators that work by index or select by value.

use super::{Lowered, Op, one};
use crate::error::Result;
use crate::formulas::diagonals;
use crate::graph::{Binary, Compare, Expr, Indexing, Primitive, Role};
use crate::tensor::DType;

/// The axes that have index tensors, and those tensors broadcast together as coordinates on a last axis.
fn coordinates<'a>(op: &Op<'a>) -> Result<(Vec<i64>, Expr<'a>)> {
    supported!(
        !matches!(op.type_of("indices"), Some(DType::Bool | DType::U8)),
        "indexing by a mask is not supported"
    );
    let (axes, indices): (Vec<i64>, Vec<Expr>) = (0..)
        .zip(op.tensors("indices"))
        .filter_map(|(axis, index)| Some((axis, index?.cast(DType::I64))))
        .unzip();
    let zeros = indices
        .iter()
        .map(|&index| index * 0.0)
        .reduce(|a, b| a + b)
        .ok_or_else(|| invalid!("it has no indices"))?;
    let columns: Vec<Expr> = indices
        .iter()
        .map(|&index| (index + zeros).unsqueeze(-1))
        .collect();
    Ok((axes, columns[0].join(-1, &columns[1..])))
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Ok(x) = op.first() else { return Ok(None) };
    let gather = |x: Expr<'a>, indexing: Indexing, indices: Expr<'a>| {
        op.is(Role::Move, "Gather");
        x.apply(Primitive::Gather(indexing), &[indices])
    };
    one(match op.name() {
        "embedding" => {
            // These matter to gradients alone.
            op.ignore(&["padding_idx", "scale_grad_by_freq", "sparse"]);
            gather(x, Indexing::Slices { axis: 0 }, op.tensor("indices")?)
        }
        "index_select" => gather(
            x,
            Indexing::Slices {
                axis: op.int("dim", 0)?,
            },
            op.tensor("index")?.reshape_to(&[-1]),
        ),
        "gather" => gather(
            x,
            Indexing::Elements {
                axis: op.int("dim", 0)?,
            },
            op.tensor("index")?,
        ),
        "index" | "unsafe_index" => {
            let (axes, places) = coordinates(op)?;
            let (first, count, rank) = (axes[0], axes.len() as i64, op.rank()? as i64);
            let order: Vec<i64> = axes
                .iter()
                .copied()
                .chain((0..rank).filter(|axis| !axes.contains(axis)))
                .collect();
            let picked = gather(
                x.transpose(&order),
                Indexing::Coordinates { batch_axes: 0 },
                places,
            );
            // The picked axes stay where they were if they are neighbours, and else come first.
            let new_axes = op.result_rank() as i64 - (rank - count);
            let back: Vec<i64> = (new_axes..new_axes + first)
                .chain(0..new_axes)
                .chain(new_axes + first..op.result_rank() as i64)
                .collect();
            if axes[axes.len() - 1] - first == count - 1 {
                picked.transpose(&back)
            } else {
                picked
            }
        }
        "index_put" => {
            let (axes, places) = coordinates(op)?;
            let count = axes.len() as i64;
            supported!(
                axes.iter().copied().eq(0..count),
                "only indices on the first axes are supported"
            );
            let values = op.required_term("values", op.result_type()?)?.apply(
                Primitive::Expand,
                &[places.sizes(0, -1).join(0, &[x.sizes(count, i64::MAX)])],
            );
            let combine = op.flag("accumulate", false).then_some(Binary::Add);
            x.apply(
                Primitive::Scatter {
                    indexing: Indexing::Coordinates { batch_axes: 0 },
                    combine,
                },
                &[places, values],
            )
        }
        "one_hot" => {
            supported!(
                op.int("num_classes", -1)? > 0,
                "the number of classes must be given"
            );
            x.unsqueeze(-1)
                .compare(
                    Compare::Equal,
                    op.required_vector("num_classes")?.counting(),
                )
                .cast(DType::I64)
        }
        "nms" => {
            // It keeps every box that survives, whatever its score.
            let (scores, all) = (op.tensor("scores")?.reshape_to(&[1, 1, -1]), x.size(0));
            let threshold = op
                .body
                .scalar(DType::F32, op.float("iou_threshold").unwrap_or(0.0));
            op.is(Role::Select, "NonMaxSuppression");
            x.unsqueeze(0)
                .apply(
                    Primitive::NonMaxSuppression {
                        centre_boxes: false,
                    },
                    &[scores, all, threshold],
                )
                .slice(1, 2, 3)
                .reshape_to(&[-1])
        }
        name @ ("scatter" | "scatter_add" | "scatter_reduce") => {
            let combine = match (name, op.text("reduce")) {
                ("scatter_add", _) | (_, Some("sum" | "add")) => Some(Binary::Add),
                (_, Some("prod" | "multiply")) => Some(Binary::Mul),
                (_, Some("amax")) => Some(Binary::Max),
                (_, Some("amin")) => Some(Binary::Min),
                (_, None) => None,
                (_, Some(other)) => {
                    return Err(unsupported!("reduce=\"{other}\" is not supported"));
                }
            };
            supported!(
                op.flag("include_self", true),
                "include_self=False is not supported"
            );
            let (indices, dtype) = (op.tensor("index")?, op.result_type()?);
            let values = op
                .term("src", dtype)?
                .map_or_else(|| op.required_term("value", dtype), Ok)?
                .apply(Primitive::Expand, &[indices.shape()]);
            let indexing = Indexing::Elements {
                axis: op.int("dim", 0)?,
            };
            x.apply(Primitive::Scatter { indexing, combine }, &[indices, values])
        }
        name @ ("slice_scatter" | "select_scatter") => {
            let (axis, source) = (op.axis("dim", 0)? as i64, op.tensor("src")?);
            let (all, rank) = (x.size(axis).counting(), op.rank()? as i64);
            let (source, places) = match name {
                "select_scatter" => (source.unsqueeze(axis), op.required_vector("index")?),
                _ => (
                    source,
                    all.apply(
                        Primitive::Slice,
                        &[
                            op.int("start", 0)?,
                            op.int("end", i64::MAX)?,
                            0,
                            op.int("step", 1)?,
                        ]
                        .map(|value| op.body.integers(&[value])),
                    ),
                ),
            };
            let along: Vec<i64> = (0..rank)
                .map(|other| if other == axis { -1 } else { 1 })
                .collect();
            let places = places
                .reshape_to(&along)
                .apply(Primitive::Expand, &[source.shape()]);
            x.apply(
                Primitive::Scatter {
                    indexing: Indexing::Elements { axis },
                    combine: None,
                },
                &[places, source],
            )
        }
        name @ ("tril" | "triu") => {
            let (diagonals, edge) = (
                diagonals(x.size(-2), x.size(-1)),
                op.body.integers(&[op.int("diagonal", 0)?]),
            );
            let (low, high) = if name == "triu" {
                (edge, diagonals)
            } else {
                (diagonals, edge)
            };
            low.compare(Compare::LessOrEqual, high).select(x, 0.0)
        }
        "nonzero" => {
            op.is(Role::Select, "NonZero");
            x.apply(Primitive::NonZero, &[]).transpose(&[1, 0])
        }
        name @ ("topk" | "sort") => {
            // Unsorted results may come in any order, so sorted ones serve.
            op.ignore(&["sorted", "stable"]);
            let (axis, largest) = (
                op.int("dim", -1)?,
                op.flag("largest", name == "topk") || op.flag("descending", false),
            );
            op.is(Role::Select, "TopK");
            let count = op.vector("k")?.unwrap_or_else(|| x.size(axis));
            return Ok(Some(op.body.step(
                Primitive::TopK { axis, largest },
                &[Some(x), Some(count)],
                2,
            )));
        }
        _ => return Ok(None),
    })
}
