//! Expressions that several formats share.

use crate::graph::{Compare, Expr, Primitive, Unary};
use std::f64::consts::PI;

pub fn gelu_by_tanh(x: Expr) -> Expr {
    x * 0.5 * (((x + x * x * x * 0.044715) * (2.0 / PI).sqrt()).unary(Unary::Tanh) + 1.0)
}

pub fn swish(x: Expr, alpha: f64) -> Expr {
    x * x.scaled(alpha).unary(Unary::Sigmoid)
}

pub fn below_zero<'a>(x: Expr<'a>, then: Expr<'a>) -> Expr<'a> {
    x.compare(Compare::Less, 0.0).select(then, x)
}

pub fn standardize(x: Expr, first_axis: i64, epsilon: f64) -> Expr {
    x.apply(
        Primitive::Standardize {
            first_axis,
            epsilon: epsilon as f32,
        },
        &[],
    )
}

/// For a matrix of this size, each value's column less its row.
pub fn diagonals<'a>(rows: Expr<'a>, columns: Expr<'a>) -> Expr<'a> {
    columns.counting() - rows.counting().unsqueeze(1)
}
