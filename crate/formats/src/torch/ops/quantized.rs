//! PT2E's quantize and dequantize.

use super::{Lowered, Op, one};
use crate::QuantizedSlot;
use crate::graph::{Primitive, QuantLayout, Reduce, Role, Unary};
use crate::tensor::DType;
use crate::torch::schema::{content, data_type};

/// A scale and zero point from the input's own range.
fn choose_params<'a>(op: &Op<'a>) -> Lowered<'a> {
    let (x, [lowest, highest]) = (
        op.first()?,
        [op.int("quant_min", 0)?, op.int("quant_max", 0)?].map(|code| code as f64),
    );
    let extreme = |kind: Reduce| {
        x.apply(
            Primitive::Reduce {
                kind,
                keep_axes: false,
                empty_is_none: false,
            },
            &[],
        )
        .reshape_to(&[1])
    };
    let (low, high) = (
        extreme(Reduce::Min).clamp(f64::NEG_INFINITY, 0.0),
        extreme(Reduce::Max).clamp(0.0, f64::INFINITY),
    );
    let scale =
        ((high - low) / (highest - lowest)).clamp(op.float("eps").unwrap_or(0.0), f64::INFINITY);
    let zero = ((low / scale).unary(Unary::Round) * -1.0 + lowest).clamp(lowest, highest);
    Ok(Some(vec![scale.cast(DType::F64), zero.cast(DType::I64)]))
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let (scale, zero, layout) = match op.name() {
        "choose_qparams" => return choose_params(op),
        "quantize_per_tensor" | "dequantize_per_tensor" => {
            ("scale", "zero_point", QuantLayout::along(-1))
        }
        "quantize_per_channel" | "dequantize_per_channel" => (
            "scales",
            "zero_points",
            QuantLayout::along(op.int("axis", 0)?),
        ),
        _ => return Ok(None),
    };
    let (x, scale, zero) = (op.first()?, op.tensor(scale)?, op.optional(zero));
    let (low, high) = (op.int("quant_min", 0)?, op.int("quant_max", 0)?);
    op.has_operands(&["input"]);
    let note = |codes: usize| {
        op.encoded.replace(Some(QuantizedSlot {
            codes,
            scale: scale.slot,
            zero: zero.map(|zero| zero.slot),
            layout,
        }))
    };
    if op.name().starts_with("de") {
        op.is(Role::Dequantize, "DequantizeLinear");
        note(x.slot);
        let dequantize = Primitive::Dequantize {
            layout,
            real: Some(
                op.result_type()
                    .ok()
                    .filter(|dtype| dtype.is_float())
                    .unwrap_or(DType::F32),
            ),
        };
        return one(x.apply_optional(
            dequantize,
            &[Some(scale), zero.map(|zero| zero.cast_like(x))],
        ));
    }
    op.is(Role::Quantize, "QuantizeLinear");
    let stated = data_type(
        op.argument("dtype")
            .and_then(|dtype| content(dtype).as_i64())
            .unwrap_or(0),
    )?;
    // 16-bit codes are held in int32.
    let holds = |dtype: &DType| dtype.range().0 <= low && high <= dtype.range().1;
    let code = [DType::U16, DType::I16]
        .into_iter()
        .filter(|_| stated == DType::I32)
        .find(holds)
        .unwrap_or(stated);
    // PyTorch multiplies by the reciprocal, which moves some values across a tie.
    let reciprocal = (op.body.scalar(DType::F64, 1.0) / scale.cast(DType::F64)).cast(DType::F32);
    let quantize = Primitive::Quantize {
        layout,
        code: Some(code),
    };
    let codes = match op.name() {
        "quantize_per_tensor" => (x.cast(DType::F32) * reciprocal)
            .apply_optional(quantize, &[Some(op.body.scalar(DType::F32, 1.0)), zero]),
        _ => x.apply_optional(quantize, &[Some(scale), zero]),
    };
    let codes = if code.range() == (low, high) {
        codes
    } else {
        codes.clamp(low as f64, high as f64)
    };
    note(codes.slot);
    one(codes)
}
