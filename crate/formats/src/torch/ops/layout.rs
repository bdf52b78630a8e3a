//! Operators that make tensors, change their shape or move their values.

use super::{Lowered, Op, one};
use crate::error::Result;
use crate::formulas::diagonals;
use crate::graph::{Binary, Compare, Expr, Indexing, Primitive, Reshape, Role};
use crate::tensor::DType;

/// Tensors of one value, and ranges.
fn create<'a>(op: &Op<'a>) -> Result<Option<Expr<'a>>> {
    let (dtype, name) = (op.result_type()?, op.name());
    let value = match name.trim_start_matches("new_").trim_end_matches("_like") {
        "zeros" | "zero" | "empty" => op.body.scalar(dtype, 0.0),
        "ones" => op.body.scalar(dtype, 1.0),
        "full" => op.required_term("fill_value", dtype)?,
        "fill" => op.required_term("value", dtype)?,
        "scalar_tensor" => return op.term("s", dtype),
        "eye" => {
            let rows = op.required_vector("n")?;
            return Ok(Some(
                diagonals(rows, op.vector("m")?.unwrap_or(rows))
                    .compare(Compare::Equal, 0.0)
                    .cast(dtype),
            ));
        }
        "arange" => {
            let exact = if dtype.is_float() {
                DType::F64
            } else {
                DType::I64
            };
            let term = |name: &str, default: f64| {
                Ok(op
                    .term(name, exact)?
                    .unwrap_or_else(|| op.body.scalar(exact, default)))
            };
            return Ok(Some(
                term("start", 0.0)?
                    .apply(Primitive::Range, &[term("end", 0.0)?, term("step", 1.0)?])
                    .cast(dtype),
            ));
        }
        _ => return Ok(None),
    };
    if op.optional("self").is_some() {
        op.is(Role::Shape, "ConstantOfShape");
    }
    let shape = op
        .vector("size")?
        .map_or_else(|| op.first().map(Expr::shape), Ok)?;
    Ok(Some(value.apply(Primitive::Expand, &[shape])))
}

fn reshape<'a>(op: &Op<'a>, x: Expr<'a>) -> Result<Option<Expr<'a>>> {
    let around = |start: usize, sizes: Expr<'a>, end: usize| {
        x.reshape(
            x.sizes(0, start as i64)
                .join(0, &[sizes, x.sizes(end as i64 + 1, i64::MAX)]),
        )
    };
    Ok(Some(match op.name() {
        "view" | "unsafe_view" => x.reshape(op.required_vector("size")?),
        "reshape" => x.reshape(op.required_vector("shape")?),
        "view_as" | "reshape_as" => x.reshape(op.tensor("other")?.shape()),
        "flatten" => around(
            op.axis("start_dim", 0)?,
            op.body.integers(&[-1]),
            op.axis("end_dim", -1)?,
        ),
        "unflatten" => around(
            op.axis("dim", 0)?,
            op.required_vector("sizes")?,
            op.axis("dim", 0)?,
        ),
        "unsqueeze" => x.unsqueeze(op.int("dim", 0)?),
        "squeeze" => {
            let (shape, listed) = (op.shape_of(op.first_name())?, op.ints("dim")?);
            let is_listed = |axis: i64| {
                listed.as_ref().is_none_or(|listed| {
                    listed.contains(&axis) || listed.contains(&(axis - shape.len() as i64))
                })
            };
            let axes: Vec<i64> = (0..)
                .zip(&shape)
                .filter(|&(axis, size)| *size == Some(1) && is_listed(axis))
                .map(|(axis, _)| axis)
                .collect();
            if axes.is_empty() {
                x
            } else {
                x.apply(
                    Primitive::Reshape(Reshape::Squeeze),
                    &[op.body.integers(&axes)],
                )
            }
        }
        _ => return Ok(None),
    }))
}

fn move_values<'a>(op: &Op<'a>, x: Expr<'a>) -> Result<Option<(&'static str, Vec<Expr<'a>>)>> {
    let (axis, integer) = (op.int("dim", 0), |value: i64| op.body.integers(&[value]));
    let single = |kind: &'static str, result: Expr<'a>| Ok(Some((kind, vec![result])));
    let pick = |axis: i64, index: Expr<'a>| {
        x.apply(Primitive::Gather(Indexing::Slices { axis }), &[index])
    };
    let parts = 0..op.output_count() as i64;
    match op.name() {
        "permute" => {
            let (order, rank) = (
                op.ints("dims")?.unwrap_or_default(),
                op.rank()?.max(1) as i64,
            );
            single(
                "Transpose",
                x.transpose(
                    &order
                        .iter()
                        .map(|axis| axis.rem_euclid(rank))
                        .collect::<Vec<_>>(),
                ),
            )
        }
        "t" | "mT" | "transpose" => {
            let mut order: Vec<i64> = (0..op.rank()?.max(1) as i64).collect();
            order.swap(
                op.axis("dim0", if op.name() == "mT" { -2 } else { 0 })?,
                op.axis("dim1", -1)?,
            );
            single("Transpose", x.transpose(&order[..op.rank()?]))
        }
        "expand" | "broadcast_to" => {
            let sizes = op.required_vector("size")?;
            single(
                "Expand",
                x.apply(
                    Primitive::Expand,
                    &[sizes
                        .compare(Compare::Less, 0.0)
                        .select(sizes.literal(1.0), sizes)],
                ),
            )
        }
        "tile" => {
            let listed = op.ints("dims")?.unwrap_or_default();
            let repeats = [vec![1; op.rank()?.saturating_sub(listed.len())], listed].concat();
            let spread = x.apply(
                Primitive::Expand,
                &[op.body.integers(&vec![1; repeats.len()])],
            );
            single(
                "Tile",
                spread.apply(Primitive::Tile, &[op.body.integers(&repeats)]),
            )
        }
        "expand_as" => single(
            "Expand",
            x.apply(Primitive::Expand, &[op.tensor("other")?.shape()]),
        ),
        "repeat" => {
            let repeats = op.required_vector("repeats")?;
            let ones = repeats * 0.0 + 1.0;
            single(
                "Tile",
                x.apply(Primitive::Expand, &[ones])
                    .apply(Primitive::Tile, &[repeats]),
            )
        }
        "slice" => {
            let bound =
                |name: &str, default: i64| Ok(op.vector(name)?.unwrap_or_else(|| integer(default)));
            single(
                "Slice",
                x.apply(
                    Primitive::Slice,
                    &[
                        bound("start", 0)?,
                        bound("end", i64::MAX)?,
                        integer(axis?),
                        bound("step", 1)?,
                    ],
                ),
            )
        }
        "narrow" => single(
            "Slice",
            x.slice(axis.clone()?, op.int("start", 0)?, i64::MAX).slice(
                axis?,
                0,
                op.int("length", 0)?,
            ),
        ),
        "flip" => {
            let axes = op.ints("dims")?.unwrap_or_default();
            let [starts, ends, steps] =
                [-1, i64::MIN, -1].map(|value| op.body.integers(&vec![value; axes.len()]));
            single(
                "Slice",
                x.apply(
                    Primitive::Slice,
                    &[starts, ends, op.body.integers(&axes), steps],
                ),
            )
        }
        "roll" => {
            let (shifts, axes) = (
                op.ints("shifts")?.unwrap_or_default(),
                op.ints("dims")?.unwrap_or_default(),
            );
            supported!(
                shifts.len() == axes.len(),
                "a roll with no axes is not supported"
            );
            let roll = |x: Expr<'a>, (shift, axis): (i64, i64)| {
                let places =
                    (x.size(axis).counting() - shift as f64).binary(Binary::Modulo, x.size(axis));
                x.apply(Primitive::Gather(Indexing::Slices { axis }), &[places])
            };
            single("Gather", shifts.into_iter().zip(axes).fold(x, roll))
        }
        "select" => single(
            "Gather",
            pick(axis?, op.required_term("index", DType::I64)?),
        ),
        "unbind" => Ok(Some((
            "Split",
            parts
                .map(|index| {
                    Ok(pick(
                        axis.clone()?,
                        op.body.scalar(DType::I64, index as f64),
                    ))
                })
                .collect::<Result<_>>()?,
        ))),
        "split_with_sizes" => {
            let split = Primitive::Split {
                axis: axis?,
                parts: op.output_count(),
            };
            Ok(Some((
                "Split",
                op.body.step(
                    split,
                    &[Some(x), Some(op.required_vector("split_sizes")?)],
                    op.output_count(),
                ),
            )))
        }
        "split" | "chunk" => {
            let (axis, chunks) = (axis?, op.int("chunks", 1)?.max(1) as f64);
            let size = op
                .vector("split_size")?
                .unwrap_or_else(|| (x.size(axis) + (chunks - 1.0)) / chunks);
            let part = |index: i64| {
                x.apply(
                    Primitive::Slice,
                    &[
                        size * index as f64,
                        size * (index + 1) as f64,
                        integer(axis),
                    ],
                )
            };
            Ok(Some(("Split", parts.map(part).collect())))
        }
        _ => Ok(None),
    }
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    if let Some(made) = create(op)? {
        return one(made);
    }
    let Ok(x) = op.first() else { return Ok(None) };
    if let Some(reshaped) = reshape(op, x)? {
        op.is(Role::Reshape, "Reshape");
        return one(reshaped);
    }
    one(match op.name() {
        "clone" | "alias" | "detach" | "contiguous" | "lift_fresh" | "clone_dim_order"
        | "dropout" | "feature_dropout" => {
            op.ignore(&["p"]);
            supported!(
                !op.flag("train", false),
                "training mode is not supported. Call eval() before exporting."
            );
            op.is(Role::Copy, "Identity");
            x
        }
        "sym_size" => {
            op.is(Role::Shape, "Shape");
            x.size(op.int("dim", 0)?).reshape(op.body.integers(&[]))
        }
        name @ ("cat" | "concat" | "concatenate" | "stack") => {
            let (axis, dtype) = (op.int("dim", 0)?, op.result_type()?);
            let part = |part: Expr<'a>| {
                if name == "stack" {
                    part.unsqueeze(axis).cast(dtype)
                } else {
                    part.cast(dtype)
                }
            };
            op.is(Role::Concat, "Concat");
            part(x).join(
                axis,
                &op.tensors("tensors")
                    .into_iter()
                    .flatten()
                    .skip(1)
                    .map(part)
                    .collect::<Vec<_>>(),
            )
        }
        "permute" | "t" | "mT" | "transpose" | "expand" | "broadcast_to" | "expand_as"
        | "repeat" | "tile" | "slice" | "narrow" | "flip" | "roll" | "select" | "unbind"
        | "split_with_sizes" | "split" | "chunk" => {
            return Ok(move_values(op, x)?.map(|(kind, results)| {
                op.is(Role::Move, kind);
                results
            }));
        }
        _ => return Ok(None),
    })
}
