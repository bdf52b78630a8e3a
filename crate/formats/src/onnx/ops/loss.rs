//! Losses, which a model has if it was exported with its labels.

use super::{Lowered, Op};
use crate::graph::{Compare, Expr, Indexing, Primitive, Reduce};
use crate::tensor::DType;

fn sum(x: Expr) -> Expr {
    x.apply(
        Primitive::Reduce {
            kind: Reduce::Sum,
            keep_axes: false,
            empty_is_none: false,
        },
        &[],
    )
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let logs = match op.kind {
        "NegativeLogLikelihoodLoss" => op.input(0)?,
        "SoftmaxCrossEntropyLoss" => op
            .input(0)?
            .apply(Primitive::Softmax { axis: 1, log: true }, &[]),
        _ => return Ok(None),
    };
    let labels = op.input(1)?.cast(DType::I64);
    let counts = labels
        .compare(Compare::Equal, op.int("ignore_index", i64::MAX)? as f64)
        .negated();
    let labels = counts.select(labels, 0.0);
    let weights = op
        .optional(2)
        .map_or(logs.literal(1.0), |weights| weights.gather(0, labels));
    let picked = logs
        .apply(
            Primitive::Gather(Indexing::Elements { axis: 1 }),
            &[labels.unsqueeze(1)],
        )
        .squeeze(1);
    let losses = counts.select(picked * weights * -1.0, 0.0);
    let mean = || sum(losses) / sum(counts.select(weights, 0.0));
    let reductions: [(_, &dyn Fn() -> Expr<'a>); 3] = [
        ("mean", &mean),
        ("sum", &|| sum(losses)),
        ("none", &|| losses),
    ];
    Ok(Some(vec![op.choice("reduction", &reductions)?(), logs]))
}
