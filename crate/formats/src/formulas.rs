//! Expressions that several formats share.

use crate::graph::{Binary, Compare, Expr, Indexing, Primitive, Reduce, Term, Unary};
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

pub fn leaky<'a>(x: Expr<'a>, slope: impl Term<'a>) -> Expr<'a> {
    x.binary(Binary::Leaky, slope)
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

/// One over the root mean square of the axes from `first_axis` on.
pub fn inverse_rms(x: Expr, first_axis: i64, epsilon: f64) -> Expr {
    x.literal(1.0) / root_mean_square(x, first_axis, epsilon)
}

fn root_mean_square(x: Expr, first_axis: i64, epsilon: f64) -> Expr {
    ((x * x).reduce(Reduce::Mean, x.axes_from(first_axis)) + epsilon).unary(Unary::Sqrt)
}

pub fn rms_normalize(x: Expr, first_axis: i64, epsilon: f64) -> Expr {
    x / root_mean_square(x, first_axis, epsilon)
}

/// For a matrix of this size, each value's column less its row.
pub fn diagonals<'a>(rows: Expr<'a>, columns: Expr<'a>) -> Expr<'a> {
    columns.counting() - rows.counting().unsqueeze(1)
}

/// Zeros of this shape, with the values at these places of it, counted through all of its axes.
pub fn unpooled<'a>(values: Expr<'a>, places: Expr<'a>, shape: Expr<'a>) -> Expr<'a> {
    let scatter = Primitive::Scatter {
        indexing: Indexing::Elements { axis: 0 },
        combine: None,
    };
    values
        .literal(0.0)
        .expand(shape.product())
        .apply(scatter, &[places, values].map(|x| x.reshape_to(&[-1])))
        .reshape(shape)
}
