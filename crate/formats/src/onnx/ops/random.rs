//! No two runtimes draw the same numbers, so a stated seed is of no use. `Graph::seed_random_nodes` gives ours.

use super::heads::integer;
use super::{Lowered, Op, one};
use crate::graph::{Expr, Primitive, Reduce};
use crate::tensor::DType;

fn noise(shape: Expr, is_normal: bool) -> Expr {
    shape.apply(Primitive::Random { is_normal, seed: 0 }, &[])
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let shape = || match op.optional(0) {
        Some(like) => Ok(like.shape()),
        None => op.required_list("shape", 0),
    };
    let drawn = match op.kind {
        "RandomNormal" | "RandomNormalLike" => {
            noise(shape()?, true) * op.float("scale", 1.0)? + op.float("mean", 0.0)?
        }
        "RandomUniform" | "RandomUniformLike" => {
            let (low, high) = (op.float("low", 0.0)?, op.float("high", 1.0)?);
            noise(shape()?, false) * (high - low) + low
        }
        "Bernoulli" => op.input(0)?.cast(DType::F32).above(noise(shape()?, false)),
        "Multinomial" => {
            let chances = op.input(0)?.cast(DType::F32).apply(
                Primitive::Softmax {
                    axis: 1,
                    log: false,
                },
                &[],
            );
            let sum = Primitive::Scan {
                product: false,
                exclusive: false,
                reverse: false,
            };
            let bounds = chances
                .apply(sum, &[integer(op, 1)])
                .slice(1, 0, -1)
                .unsqueeze(1);
            let sizes = chances
                .size(0)
                .join(0, &[op.body.integers(&[op.int("sample_size", 1)?, 1])]);
            noise(sizes, false)
                .above(bounds)
                .cast(DType::I32)
                .reduce(Reduce::Sum, integer(op, 2))
                .squeeze(2)
        }
        _ => return Ok(None),
    };
    op.ignore(&["seed"]);
    one(match (op.dtype("dtype")?, op.optional(0)) {
        (Some(dtype), _) => drawn.cast(dtype),
        (None, Some(like)) if op.kind != "Multinomial" => drawn.cast_like(like),
        _ => drawn,
    })
}
