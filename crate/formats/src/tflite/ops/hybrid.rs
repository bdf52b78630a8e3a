//! Layers with float inputs and integer weights. Their kernels quantize each input as it comes.

use super::Op;
use crate::graph::{BodyBuilder, Compare, Dynamic, Expr, Primitive, QuantLayout, Reduce, Unary};
use crate::tensor::DType;
use crate::tflite::Arithmetic;

fn nearest<'a>(body: &'a BodyBuilder, x: Expr<'a>, code: DType) -> Expr<'a> {
    let layout = QuantLayout {
        ties_away: true,
        ..QuantLayout::along(0)
    };
    x.apply(
        Primitive::Quantize {
            layout,
            code: Some(code),
        },
        &[body.scalar(DType::F32, 1.0)],
    )
    .cast(DType::F32)
}

/// Whether it is such a layer, by the weight at this input. If so, the node says how it rounds.
pub fn is_hybrid(op: &Op, weight: usize, first_axis: i64, is_asymmetric: bool) -> bool {
    let is_hybrid = op.arithmetic == Some(Arithmetic::Integer)
        && op
            .operand(0)
            .is_ok_and(|input| input.info.dtype == DType::F32)
        && op
            .operand(weight)
            .is_ok_and(|weight| weight.info.params.is_some() && weight.info.dtype.bits() <= 8);
    op.rounds_input.set(is_hybrid.then_some(Dynamic {
        first_axis,
        symmetric: !is_asymmetric,
        block: None,
    }));
    is_hybrid
}

/// `None` if it is no such layer.
pub fn quantized_input<'a>(
    op: &Op<'a>,
    x: Expr<'a>,
    axes: &[i64],
    is_asymmetric: bool,
) -> Option<(Expr<'a>, Expr<'a>)> {
    is_hybrid(op, 1, axes[0], is_asymmetric)
        .then(|| codes_and_scale(op.body, x, axes, is_asymmetric))
}

/// The codes are less their zero point. The values along `axes` share a scale.
pub fn codes_and_scale<'a>(
    body: &'a BodyBuilder,
    x: Expr<'a>,
    axes: &[i64],
    is_asymmetric: bool,
) -> (Expr<'a>, Expr<'a>) {
    let axes = body.integers(axes);
    let unless_zero = |value: Expr<'a>, then: f64| {
        value
            .compare(Compare::Equal, 0.0)
            .select(value.literal(then), value)
    };
    if !is_asymmetric {
        let range = unless_zero(x.unary(Unary::Abs).reduce(Reduce::Max, axes), 127.0);
        return (
            nearest(body, x * (range.literal(127.0) / range), DType::I8),
            range / 127.0,
        );
    }
    let low = x
        .reduce(Reduce::Min, axes)
        .clamp(f64::NEG_INFINITY, 0.0)
        .cast(DType::F64);
    let high = x
        .reduce(Reduce::Max, axes)
        .clamp(0.0, f64::INFINITY)
        .cast(DType::F64);
    let exact_scale = unless_zero((high - low) / 255.0, 1.0);
    let (zero, scale) = (
        nearest(body, (low / exact_scale + 128.0) * -1.0, DType::I8),
        exact_scale.cast(DType::F32),
    );
    // Ties go away from zero before the zero point is added.
    let steps = nearest(body, x * (scale.literal(1.0) / scale), DType::I16);
    ((steps + zero).clamp(-128.0, 127.0) - zero, scale)
}
