//! Attention heads. A node's rank is not known when it is lowered, so these take either of the two usual layouts:
//! `[batch, tokens, heads × size]` and `[batch, heads, tokens, size]`.

use super::Op;
use crate::graph::Expr;

pub fn integer<'a>(op: &Op<'a>, value: i64) -> Expr<'a> {
    op.body.integers(&[value])
}

pub fn reshaped<'a>(x: Expr<'a>, sizes: &[Expr<'a>]) -> Expr<'a> {
    x.reshape(sizes[0].join(0, &sizes[1..]))
}

/// With an axis for the heads, which has size 1 if they are side by side.
pub fn with_head_axis<'a>(op: &Op<'a>, x: Expr<'a>) -> Expr<'a> {
    reshaped(x, &[x.size(0), integer(op, -1), x.sizes(-2, i64::MAX)])
}

/// To `[batch, heads, tokens, size]`. With no count, it is so already.
pub fn split<'a>(op: &Op<'a>, x: Expr<'a>, heads: Option<i64>) -> Expr<'a> {
    let Some(heads) = heads.map(|heads| integer(op, heads)) else {
        return x;
    };
    let (x, rest) = (with_head_axis(op, x), integer(op, -1));
    let apart = reshaped(x, &[x.sizes(0, 3), heads / x.size(1), rest]).transpose(&[0, 1, 3, 2, 4]);
    reshaped(apart, &[x.size(0), heads, x.size(2), rest])
}

/// From `[batch, heads, tokens, size]` to the layout of `like`.
pub fn merge<'a>(op: &Op<'a>, x: Expr<'a>, like: Expr<'a>) -> Expr<'a> {
    let (outer, rest) = (with_head_axis(op, like).sizes(0, 2), integer(op, -1));
    let beside = reshaped(x, &[outer, rest, x.sizes(2, 4)]).transpose(&[0, 1, 3, 2, 4]);
    reshaped(beside, &[like.sizes(0, -1), rest])
}
