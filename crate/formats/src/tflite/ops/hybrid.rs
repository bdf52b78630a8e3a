//! Layers with float inputs and integer weights. Their kernels quantize each input as it comes.

use super::Op;
use crate::graph::{Compare, Dynamic, Expr, Primitive, QuantLayout, Reduce, Unary};
use crate::tensor::DType;
use crate::tflite::Arithmetic;

fn nearest<'a>(op: &Op<'a>, x: Expr<'a>, code: DType) -> Expr<'a> {
    let layout = QuantLayout {
        ties_away: true,
        ..QuantLayout::along(0)
    };
    x.apply(
        Primitive::Quantize {
            layout,
            code: Some(code),
        },
        &[op.body.scalar(DType::F32, 1.0)],
    )
    .cast(DType::F32)
}

/// The input's codes less their zero point, and their scale. The values along `axes` share one. `None` if it is no such layer.
pub fn quantized_input<'a>(
    op: &Op<'a>,
    x: Expr<'a>,
    axes: &[i64],
    is_asymmetric: bool,
) -> Option<(Expr<'a>, Expr<'a>)> {
    let [input, weight] = [op.operand(0).ok()?, op.operand(1).ok()?].map(|operand| operand.info);
    if op.arithmetic != Some(Arithmetic::Integer)
        || input.dtype != DType::F32
        || weight.params.is_none()
        || weight.dtype.bits() > 8
    {
        return None;
    }
    op.rounds_input.set(Some(Dynamic {
        first_axis: axes[0],
        symmetric: !is_asymmetric,
        block: None,
    }));
    let axes = op.body.integers(axes);
    let unless_zero = |value: Expr<'a>, then: f64| {
        value
            .compare(Compare::Equal, 0.0)
            .select(value.literal(then), value)
    };
    if !is_asymmetric {
        let range = unless_zero(x.unary(Unary::Abs).reduce(Reduce::Max, axes), 127.0);
        return Some((
            nearest(op, x * (range.literal(127.0) / range), DType::I8),
            range / 127.0,
        ));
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
        nearest(op, (low / exact_scale + 128.0) * -1.0, DType::I8),
        exact_scale.cast(DType::F32),
    );
    // Ties go away from zero before the zero point is added.
    let steps = nearest(op, x * (scale.literal(1.0) / scale), DType::I16);
    Some(((steps + zero).clamp(-128.0, 127.0) - zero, scale))
}
