//! Rotary position embeddings: ONNX's and onnxruntime's.

use super::Op;
use super::heads::{integer, reshaped, with_head_axis};
use crate::error::Result;
use crate::graph::{Binary, Compare, Expr, Indexing, Primitive};

/// The cosines and sines of each token's angles, as `[batch, tokens, angles]`.
pub struct Rotation<'a> {
    pub angles: [Expr<'a>; 2],
    pub is_interleaved: bool,
}

impl<'a> Rotation<'a> {
    /// `caches` have a row for each position.
    pub fn at(
        caches: [Expr<'a>; 2],
        positions: Option<Expr<'a>>,
        is_interleaved: bool,
    ) -> Rotation<'a> {
        let rows = |cache: Expr<'a>| {
            positions.map_or(cache, |positions| {
                cache.apply(
                    Primitive::Gather(Indexing::Slices { axis: 0 }),
                    &[positions],
                )
            })
        };
        Rotation {
            angles: caches.map(rows),
            is_interleaved,
        }
    }

    /// `x` is `[batch, heads, tokens, heads, size]`, with its heads on either axis. Values past the angles stay as they are.
    pub fn apply(&self, op: &Op<'a>, x: Expr<'a>) -> Expr<'a> {
        let [cos, sin] = self.angles.map(|angles| angles.unsqueeze(1).unsqueeze(3));
        let (half, zero) = (cos.size(-1), integer(op, 0));
        let part = |start: Expr<'a>, end: Expr<'a>, step: i64| {
            x.apply(
                Primitive::Slice,
                &[start, end, integer(op, -1), integer(op, step)],
            )
        };
        let whole = half * 2.0;
        let [first, second] = match self.is_interleaved {
            true => [part(zero, whole, 2), part(integer(op, 1), whole, 2)],
            false => [part(zero, half, 1), part(half, whole, 1)],
        };
        let (real, imaginary) = (first * cos - second * sin, first * sin + second * cos);
        let turned = match self.is_interleaved {
            true => real
                .unsqueeze(5)
                .join(5, &[imaginary.unsqueeze(5)])
                .reshape_to(&[0, 0, 0, 0, -1]),
            false => real.join(4, &[imaginary]),
        };
        turned.join(4, &[part(whole, x.size(-1), 1)])
    }
}

fn rotated<'a>(
    op: &Op<'a>,
    caches: [Expr<'a>; 2],
    positions: Option<Expr<'a>>,
) -> Result<Expr<'a>> {
    let (x, width, heads) = (
        op.input(0)?,
        op.int("rotary_embedding_dim", 0)?,
        op.int("num_heads", 0)?,
    );
    let mut rotation = Rotation::at(caches, positions, op.flag("interleaved", false)?);
    let (outer, rest) = (with_head_axis(op, x).sizes(0, 3), integer(op, -1));
    let sizes = if width > 0 {
        rotation.angles = rotation.angles.map(|angles| angles.slice(-1, 0, width / 2));
        let beside = (integer(op, heads) / outer.slice(0, 1, 2)).binary(Binary::Max, 1.0);
        [outer, beside, rest]
    } else {
        [outer, rest, rotation.angles[0].size(-1) * 2.0]
    };
    Ok(rotation.apply(op, reshaped(x, &sizes)).reshape(x.shape()))
}

pub fn standard<'a>(op: &Op<'a>) -> Result<Expr<'a>> {
    rotated(op, [op.input(1)?, op.input(2)?], op.optional(3))
}

pub fn contrib<'a>(op: &Op<'a>) -> Result<Expr<'a>> {
    op.only("is_packed_batching", 0)?;
    supported!(
        op.float("scale", 1.0)? == 1.0,
        "a scale other than 1 is not supported"
    );
    // A single position is that of the first token.
    let (given, tokens) = (op.input(1)?, op.input(0)?.size(-2));
    let given = reshaped(given, &[integer(op, -1), given.size(-1)]);
    let is_start = given
        .size(-1)
        .compare(Compare::Equal, 1.0)
        .cast_like(tokens);
    rotated(
        op,
        [op.input(2)?, op.input(3)?],
        Some(given + tokens.counting() * is_start),
    )
}
