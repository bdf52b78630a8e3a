//! The operators in real numbers, one module per family. Each family's `lower` returns `None` for one that is not its own.

mod arithmetic;
mod control;
mod detection;
mod hybrid;
pub mod layers;
mod layout;
mod mediapipe;
mod recurrent;
pub mod reduce;

pub use arithmetic::clamp_bounds;

use super::op::Op;
use crate::error::Result;
use crate::graph::{Expr, Graph};
use std::sync::Arc;

type Lowered<'a> = Result<Option<Vec<Expr<'a>>>>;

type Family = for<'a> fn(&Op<'a>) -> Lowered<'a>;

fn one(result: Expr) -> Lowered {
    Ok(Some(vec![result]))
}

/// `called` are the subgraphs that it runs.
pub fn lower<'a>(op: &Op<'a>, called: &[Arc<Graph>]) -> Result<Vec<Expr<'a>>> {
    if !called.is_empty() {
        return control::lower(op, called);
    }
    let families: [Family; 7] = [
        arithmetic::lower,
        layers::lower,
        layout::lower,
        reduce::lower,
        recurrent::lower,
        mediapipe::lower,
        detection::lower,
    ];
    let results = families.iter().find_map(|family| family(op).transpose());
    results.unwrap_or_else(|| Err(unsupported!("this operator is not supported")))
}
