//! ATen and edge operators as primitives, one module per family. Each family's `lower` returns `None`
//! for an operator that is not its own.

mod activation;
mod affine;
mod arithmetic;
mod index;
mod layers;
mod layout;
mod quantized;
mod reduce;
mod spatial;

use super::op::Op;
use crate::error::Result;
use crate::graph::Expr;

type Lowered<'a> = Result<Option<Vec<Expr<'a>>>>;

type Family = for<'a> fn(&Op<'a>) -> Lowered<'a>;

fn one(result: Expr) -> Lowered {
    Ok(Some(vec![result]))
}

pub fn lower<'a>(op: &Op<'a>) -> Result<Vec<Expr<'a>>> {
    let families: [Family; 9] = [
        affine::lower,
        quantized::lower,
        layout::lower,
        arithmetic::lower,
        activation::lower,
        layers::lower,
        spatial::lower,
        reduce::lower,
        index::lower,
    ];
    let results = families.iter().find_map(|family| family(op).transpose());
    results.unwrap_or_else(|| Err(unsupported!("this operator is not supported")))
}
