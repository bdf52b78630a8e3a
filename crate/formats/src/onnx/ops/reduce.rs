use super::{Lowered, Op, one};
use crate::error::Result;
use crate::graph::{Compare, Expr, Primitive, Reduce, Unary};

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Some(x) = op.optional(0) else {
        return Ok(None);
    };
    let reduce_keeping = |kind: Reduce, x: Expr<'a>, keep_axes: bool| -> Result<Expr<'a>> {
        let empty_is_none = op.flag("noop_with_empty_axes", false)?;
        Ok(x.apply_optional(
            Primitive::Reduce {
                kind,
                keep_axes,
                empty_is_none,
            },
            &[op.list("axes", 1)?],
        ))
    };
    let reduce = |kind: Reduce, x: Expr<'a>| reduce_keeping(kind, x, op.flag("keepdims", true)?);
    one(match op.kind {
        "ReduceSum" => reduce(Reduce::Sum, x)?,
        "ReduceMean" => reduce(Reduce::Mean, x)?,
        "ReduceProd" => reduce(Reduce::Product, x)?,
        "ReduceMin" => reduce(Reduce::Min, x)?,
        "ReduceMax" => reduce(Reduce::Max, x)?,
        "ReduceL1" => reduce(Reduce::Sum, x.unary(Unary::Abs))?,
        "ReduceL2" => reduce(Reduce::Sum, x * x)?.unary(Unary::Sqrt),
        "ReduceSumSquare" => reduce(Reduce::Sum, x * x)?,
        "ReduceLogSum" => reduce(Reduce::Sum, x)?.unary(Unary::Log),
        "ReduceLogSumExp" => {
            let peak = reduce_keeping(Reduce::Max, x, true)?;
            let peak = peak
                .unary(Unary::Abs)
                .compare(Compare::Less, f64::INFINITY)
                .select(peak, 0.0);
            let logs = reduce(Reduce::Sum, (x - peak).unary(Unary::Exp))?.unary(Unary::Log);
            logs + peak.reshape(logs.shape())
        }
        "ArgMax" | "ArgMin" => {
            let (axis, keep_axis, last_tie) = (
                op.int("axis", 0)?,
                op.flag("keepdims", true)?,
                op.flag("select_last_index", false)?,
            );
            x.apply(
                Primitive::ArgExtreme {
                    largest: op.kind == "ArgMax",
                    axis,
                    keep_axis,
                    last_tie,
                },
                &[],
            )
        }
        "CumSum" | "CumProd" => {
            let (exclusive, reverse) = (op.flag("exclusive", false)?, op.flag("reverse", false)?);
            x.apply(
                Primitive::Scan {
                    product: op.kind == "CumProd",
                    exclusive,
                    reverse,
                },
                &[op.input(1)?],
            )
        }
        _ => return Ok(None),
    })
}
