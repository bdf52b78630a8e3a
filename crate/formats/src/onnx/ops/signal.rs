//! Fourier transforms, as products with their basis, and the windows and filters that go with them.

use super::heads::integer;
use super::{Lowered, Op, one};
use crate::error::Result;
use crate::graph::{Binary, Compare, Edge, Expr, Primitive, Unary};
use crate::tensor::DType;
use std::f64::consts::TAU;

fn length_of(scalar: Expr) -> Expr {
    scalar.cast(DType::I64).reshape_to(&[1])
}

/// Cut or padded with zeros, on the last axis but one.
fn resized<'a>(op: &Op<'a>, x: Expr<'a>, length: Expr<'a>) -> Expr<'a> {
    let (zero, axis) = (integer(op, 0), integer(op, -2));
    let kept = x.apply(Primitive::Slice, &[zero, length, axis]);
    let pads = zero.join(0, &[length - kept.size(-2)]);
    kept.apply_optional(
        Primitive::Pad(Edge::Constant),
        &[Some(pads), None, Some(axis)],
    )
}

/// From `[…, points, 1 or 2]` to `[…, bins, 2]`, where the last axis has the real and the imaginary part.
fn transform<'a>(op: &Op<'a>, x: Expr<'a>, [period, bins]: [Expr<'a>; 2], sign: f64) -> Expr<'a> {
    let turns = period.counting().cast(DType::F64) / period.cast(DType::F64);
    // Exporters write a phase as an atan2 that asks whether the imaginary part is above zero. So it must not be noise in the middle bin,
    // and in the first it has a trace of the sign that gives PyTorch's and onnxruntime's phase.
    const TRACE: f64 = -1e-12;
    let sines = turns
        .compare(Compare::Equal, 0.5)
        .negated()
        .select((turns * TAU).unary(Unary::Sin) * sign, 0.0);
    let (cosines, sines) = (
        (turns * TAU).unary(Unary::Cos),
        turns.above(0.0).select(sines, TRACE),
    );
    let pairs = |first: Expr<'a>, second: Expr<'a>| {
        first
            .reshape_to(&[-1, 1, 1])
            .join(2, &[second.reshape_to(&[-1, 1, 1])])
    };
    let rotations = pairs(cosines, sines)
        .join(1, &[pairs(sines * -1.0, cosines)])
        .cast_like(x);
    let used = rotations.apply(
        Primitive::Slice,
        &[integer(op, 0), x.size(-1), integer(op, 1)],
    );
    let places =
        (x.size(-2).counting().unsqueeze(1) * bins.counting()).binary(Binary::Modulo, period);
    let (basis, leading) = (
        used.gather(0, places).transpose(&[0, 2, 1, 3]),
        x.sizes(0, -2),
    );
    let depth = x.size(-2) * x.size(-1);
    let sums = x
        .reshape(leading.join(0, &[depth]))
        .matmul(basis.reshape(depth.join(0, &[bins * 2.0])), false);
    sums.reshape(leading.join(0, &[bins, integer(op, 2)]))
}

fn bins_of<'a>(op: &Op<'a>, period: Expr<'a>, is_usually_onesided: bool) -> Result<Expr<'a>> {
    Ok(if op.flag("onesided", is_usually_onesided)? {
        period / 2.0 + 1.0
    } else {
        period
    })
}

fn dft<'a>(op: &Op<'a>, x: Expr<'a>) -> Result<Expr<'a>> {
    let axis = op.optional(2).map_or(
        integer(op, op.int("axis", if op.opset < 20 { 1 } else { -2 })?),
        length_of,
    );
    let rank = x.shape().shape();
    let axis = axis.binary(Binary::Modulo, rank);
    let part = |start: Expr<'a>, end: Expr<'a>| x.shape().apply(Primitive::Slice, &[start, end]);
    let (before, points, after) = (
        part(integer(op, 0), axis),
        part(axis, axis + 1.0),
        part(axis + 1.0, rank - 1.0),
    );
    let rows = x
        .reshape(
            before
                .product()
                .join(0, &[points, after.product(), x.size(-1)]),
        )
        .transpose(&[0, 2, 1, 3]);
    let result = match (op.flag("inverse", false)?, op.flag("onesided", false)?) {
        (true, true) => {
            // Each bin but the first and the middle one also stands for its mirror image.
            let period = op.optional(1).map_or((points - 1.0) * 2.0, length_of);
            let half = resized(op, rows, period / 2.0 + 1.0);
            let is_mirrored = (half.size(-2).counting() * 2.0)
                .binary(Binary::Modulo, period)
                .above(0.0);
            let doubled = half * (is_mirrored.cast_like(x) + 1.0).unsqueeze(1);
            transform(op, doubled, [period, period], 1.0).slice(-1, 0, 1) / period.cast_like(x)
        }
        (is_inverse, _) => {
            let period = op.optional(1).map_or(points, length_of);
            let sums = transform(
                op,
                resized(op, rows, period),
                [period, bins_of(op, period, false)?],
                if is_inverse { 1.0 } else { -1.0 },
            );
            if is_inverse {
                sums / period.cast_like(x)
            } else {
                sums
            }
        }
    };
    Ok(result
        .transpose(&[0, 2, 1, 3])
        .reshape(before.join(0, &[result.size(2), after, result.size(3)])))
}

fn stft<'a>(op: &Op<'a>, x: Expr<'a>) -> Result<Expr<'a>> {
    let (step, window) = (length_of(op.input(1)?), op.optional(2));
    let length = op
        .optional(3)
        .map(length_of)
        .or(window.map(|window| window.size(0)))
        .unwrap_or(x.size(1));
    let starts = ((x.size(1) - length) / step + 1.0).counting() * step;
    // PyTorch leaves out the last axis of a real signal.
    let frames = x
        .reshape_to(&[0, 0, -1])
        .gather(1, starts.unsqueeze(1) + length.counting());
    let frames = window.map_or(frames, |window| frames * window.unsqueeze(1));
    Ok(transform(
        op,
        frames,
        [length, bins_of(op, length, true)?],
        -1.0,
    ))
}

/// The weights of a constant, and of the cosines with one and two periods.
fn window<'a>(op: &Op<'a>, size: Expr<'a>, weights: [f64; 3]) -> Result<Expr<'a>> {
    let size = size.cast(DType::F64);
    let angles = size.counting() * TAU / (size - f64::from(!op.flag("periodic", true)?));
    Ok(angles.unary(Unary::Cos) * weights[1]
        + (angles * 2.0).unary(Unary::Cos) * weights[2]
        + weights[0])
}

/// Triangles between whole bins.
fn mel_filters<'a>(op: &Op<'a>) -> Result<Expr<'a>> {
    let number = |index: usize| op.input(index).map(|number| number.cast(DType::F64));
    let (filters, points, rate) = (number(0)?, number(1)?, number(2)?);
    let [low, high] = [number(3)?, number(4)?].map(|hertz| (hertz / 700.0).unary(Unary::Log1p));
    let hertz = ((filters + 2.0).counting() * (high - low) / (filters + 2.0) + low)
        .unary(Unary::Expm1)
        * 700.0;
    let corners = (hertz * (points + 1.0) / rate).unary(Unary::Floor);
    let [left, peak, right] =
        [(0, -2), (1, -1), (2, i64::MAX)].map(|(start, end)| corners.slice(0, start, end));
    let bins = ((points / 2.0).unary(Unary::Floor) + 1.0)
        .counting()
        .unsqueeze(1);
    let slopes = peak.above(bins).select(
        (bins - left) / (peak - left),
        (right - bins) / (right - peak),
    );
    Ok(bins
        .compare(Compare::Equal, peak)
        .negated()
        .select(slopes.above(0.0).select(slopes, 0.0), 1.0))
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Some(x) = op.optional(0) else {
        return Ok(None);
    };
    let table = match op.kind {
        "DFT" => return one(dft(op, x)?),
        "STFT" => return one(stft(op, x)?),
        "HannWindow" => window(op, x, [0.5, -0.5, 0.0])?,
        "HammingWindow" => window(op, x, [25.0 / 46.0, -21.0 / 46.0, 0.0])?,
        "BlackmanWindow" => window(op, x, [0.42, -0.5, 0.08])?,
        "MelWeightMatrix" => mel_filters(op)?,
        _ => return Ok(None),
    };
    one(table.cast(op.dtype("output_datatype")?.unwrap_or(DType::F32)))
}
