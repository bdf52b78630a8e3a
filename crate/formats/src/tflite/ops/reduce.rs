//! Operators that sum up or pick along axes.

use super::{Lowered, Op, one};
use crate::error::Result;
use crate::flatbuffers::tflite::{CumsumOptions, ReducerOptions};
use crate::graph::{Expr, Primitive, Reduce, Role};
use crate::tensor::DType;

pub fn reduce<'a>(op: &Op<'a>, x: Expr<'a>, kind: Reduce) -> Result<Expr<'a>> {
    let keep_axes = op.note("keep_dims", op.options::<ReducerOptions>()?.keep_dims);
    // An axis may be listed twice.
    let rank = op.operand(0)?.info.shape.len().max(1) as i64;
    let listed = op.constant(1).map(|axes| {
        std::collections::BTreeSet::from_iter(
            axes.iter()
                .map(|&axis| if axis < 0 { axis + rank } else { axis }),
        )
    });
    let axes = listed.map_or_else(
        |_| op.list(1),
        |axes| Ok(op.body.integers(&Vec::from_iter(axes))),
    )?;
    Ok(x.apply(
        Primitive::Reduce {
            kind,
            keep_axes,
            empty_is_none: true,
        },
        &[axes],
    ))
}

fn axis(op: &Op) -> Result<i64> {
    op.constant(1)?
        .first()
        .copied()
        .ok_or_else(|| invalid!("it has no axis"))
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Some(x) = op.optional(0) else {
        return Ok(None);
    };
    let named = |kind: &'static str, role: Role, function: Reduce| {
        op.is(kind, role);
        reduce(op, x, function)
    };
    one(match op.name {
        "MEAN" => named("ReduceMean", Role::Pool, Reduce::Mean)?,
        "SUM" => named("ReduceSum", Role::Pool, Reduce::Sum)?,
        "REDUCE_MAX" => named("ReduceMax", Role::Pool, Reduce::Max)?,
        "REDUCE_MIN" => named("ReduceMin", Role::Pool, Reduce::Min)?,
        "REDUCE_PROD" => named("ReduceProd", Role::Other, Reduce::Product)?,
        "REDUCE_ANY" => reduce(op, x.cast(DType::F32), Reduce::Max)?,
        "REDUCE_ALL" => reduce(op, x.cast(DType::F32), Reduce::Min)?,
        "ARG_MAX" | "ARG_MIN" => {
            let largest = op.name == "ARG_MAX";
            op.is(if largest { "ArgMax" } else { "ArgMin" }, Role::Other);
            x.apply(
                Primitive::ArgExtreme {
                    largest,
                    axis: axis(op)?,
                    keep_axis: false,
                    last_tie: false,
                },
                &[],
            )
        }
        "CUMSUM" => {
            let options: CumsumOptions = op.options()?;
            op.is("CumSum", Role::Other);
            x.apply(
                Primitive::Scan {
                    product: false,
                    exclusive: op.note("exclusive", options.exclusive),
                    reverse: op.note("reverse", options.reverse),
                },
                &[op.input(1)?],
            )
        }
        "TOPK_V2" => {
            op.is("TopK", Role::Select);
            return Ok(Some(op.body.step(
                Primitive::TopK {
                    axis: -1,
                    largest: true,
                },
                &[Some(x), Some(op.input(1)?)],
                2,
            )));
        }
        _ => return Ok(None),
    })
}
