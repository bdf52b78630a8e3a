//! Quantizers, and the operators that read or write codes. Most of the latter are their float
//! counterpart between a dequantization and a quantization; the executor multiplies the codes exactly.

use super::spatial::layout_orders;
use super::{Lowered, Op, attention, contrib, linear, lower_float, one, recurrent};
use crate::QuantizedSlot;
use crate::error::Result;
use crate::graph::{
    Compare, Dynamic, Expr, Linear, Primitive, QuantLayout, Reduce, Role, WeightLayout,
};
use crate::tensor::DType;

const FIRST_AXIS: QuantLayout = QuantLayout::along(0);
const LAST_AXIS: QuantLayout = QuantLayout::along(-1);
const QUANTIZE: Primitive = Primitive::Quantize {
    layout: LAST_AXIS,
    code: None,
};

/// ONNX's and onnxruntime's operators on integer codes, whether they are supported or not.
const QUANTIZED_OPERATORS: &[&str] = &[
    "ConvInteger",
    "DequantizeBFP",
    "DequantizeLinear",
    "DequantizeWithOrder",
    "DynamicQuantizeLSTM",
    "DynamicQuantizeLinear",
    "DynamicQuantizeMatMul",
    "GatherBlockQuantized",
    "MatMulBnb4",
    "MatMulFpQ4",
    "MatMulInteger",
    "MatMulInteger16",
    "MatMulIntegerToFloat",
    "MatMulNBits",
    "MulInteger",
    "QAttention",
    "QEmbedLayerNormalization",
    "QGemm",
    "QLinearAdd",
    "QLinearAveragePool",
    "QLinearConcat",
    "QLinearConv",
    "QLinearConvTranspose",
    "QLinearGlobalAveragePool",
    "QLinearLeakyRelu",
    "QLinearMatMul",
    "QLinearMul",
    "QLinearReduceMean",
    "QLinearSigmoid",
    "QLinearSoftmax",
    "QLinearWhere",
    "QMoE",
    "QuantizeBFP",
    "QuantizeLinear",
    "QuantizeWithOrder",
    "ReduceSumInteger",
];

pub fn is_quantized(op_type: &str) -> bool {
    QUANTIZED_OPERATORS.contains(&op_type)
}

fn note_encoding(op: &Op, codes: Expr, scale: Expr, zero: Option<Expr>, layout: QuantLayout) {
    op.encoded.borrow_mut().push(QuantizedSlot {
        codes: codes.slot,
        scale: scale.slot,
        zero: zero.map(|zero| zero.slot),
        layout,
    });
}

pub(super) fn decode<'a>(
    op: &Op<'a>,
    codes: Expr<'a>,
    scale: Expr<'a>,
    zero: Option<Expr<'a>>,
    layout: QuantLayout,
) -> Expr<'a> {
    note_encoding(op, codes, scale, zero, layout);
    codes.apply_optional(
        Primitive::Dequantize { layout, real: None },
        &[Some(scale), zero],
    )
}

/// The input at `index` in real numbers, where its scale and zero point come right after it.
fn decoded<'a>(
    op: &Op<'a>,
    index: usize,
    layout: QuantLayout,
) -> Result<(usize, Option<Expr<'a>>)> {
    let scale = op.input(index + 1)?.cast(DType::F32);
    note_encoding(
        op,
        op.input(index)?,
        op.input(index + 1)?,
        op.optional(index + 2),
        layout,
    );
    Ok((
        index,
        Some(decode(
            op,
            op.input(index)?,
            scale,
            op.optional(index + 2),
            layout,
        )),
    ))
}

fn encode<'a>(
    op: &Op<'a>,
    real: Expr<'a>,
    scale: Expr<'a>,
    zero: Option<Expr<'a>>,
    layout: QuantLayout,
    code: Option<DType>,
) -> Expr<'a> {
    let codes = real.apply_optional(Primitive::Quantize { layout, code }, &[Some(scale), zero]);
    note_encoding(op, codes, scale, zero, layout);
    codes
}

/// Turns the node into the float operator `kind`, with these inputs. Each names the input that it comes from.
pub(super) fn become_float<'a>(
    op: &mut Op<'a>,
    kind: &'a str,
    inputs: Vec<(usize, Option<Expr<'a>>)>,
) {
    op.kind = kind;
    (op.sources, op.inputs) = inputs.into_iter().unzip();
}

/// Runs the float operator, and quantizes its result by the scale at `output` and the zero point after it.
fn through_float<'a>(
    op: &mut Op<'a>,
    kind: &'a str,
    inputs: Vec<(usize, Option<Expr<'a>>)>,
    output: usize,
) -> Result<Expr<'a>> {
    let like = op.input(
        inputs
            .last()
            .filter(|_| kind == "Where")
            .or(inputs.first())
            .map_or(0, |input| input.0),
    )?;
    let (scale, zero) = (op.optional(output), op.optional(output + 1));
    become_float(op, kind, inputs);
    let real = lower_float(op)?[0];
    let Some(scale) = scale else { return Ok(real) };
    let codes = encode(
        op,
        real,
        scale,
        Some(zero.unwrap_or_else(|| like.literal(0.0))),
        LAST_AXIS,
        None,
    );
    note_encoding(op, codes, scale, zero, LAST_AXIS);
    Ok(codes)
}

/// An int32 bias, whose scale is the product of the two that the operands have at these inputs.
fn integer_bias<'a>(
    op: &Op<'a>,
    index: usize,
    scales: [usize; 2],
    factor: f64,
) -> Result<(usize, Option<Expr<'a>>)> {
    let scale = (op.input(scales[0])? * op.input(scales[1])?).scaled(factor);
    Ok((
        index,
        op.optional(index)
            .map(|bias| decode(op, bias, scale, None, LAST_AXIS)),
    ))
}

/// The scale and the zero point that an 8-bit quantizer chooses for these values.
fn dynamic_params(x: Expr) -> [Expr; 2] {
    let extreme = |kind: Reduce| {
        x.apply(
            Primitive::Reduce {
                kind,
                keep_axes: false,
                empty_is_none: false,
            },
            &[],
        )
    };
    let (low, high) = (
        extreme(Reduce::Min).clamp(f64::NEG_INFINITY, 0.0),
        extreme(Reduce::Max).clamp(0.0, f64::INFINITY),
    );
    let scale = low
        .compare(Compare::Less, high)
        .select((high - low) / 255.0, 1.0);
    [scale, (low * -1.0).apply(QUANTIZE, &[scale])]
}

pub(super) fn rounded_dynamically(x: Expr) -> Expr {
    let params = dynamic_params(x);
    x.apply(QUANTIZE, &params).apply(
        Primitive::Dequantize {
            layout: LAST_AXIS,
            real: None,
        },
        &params,
    )
}

/// Runs a spatial operator whose input may have its channels last.
fn in_either_layout<'a>(
    op: &mut Op<'a>,
    kind: &'a str,
    mut inputs: Vec<(usize, Option<Expr<'a>>)>,
    output: usize,
) -> Result<Expr<'a>> {
    if !op.flag("channels_last", false)? {
        return through_float(op, kind, inputs, output);
    }
    let (x, stated) = (inputs[0].1, op.sizes("kernel_shape")?.len());
    let spatial = match op.stored_input(3).filter(|_| kind == "Conv") {
        Some(weight) => weight.rank().saturating_sub(2),
        None if stated == 0 => 2,
        None => stated,
    };
    let [first, last] = layout_orders(spatial);
    inputs[0].1 = x.map(|x| x.transpose(&first));
    let result = through_float(op, kind, inputs, output)?.transpose(&last);
    note_encoding(
        op,
        result,
        op.input_as_given(output)?,
        op.input_as_given(output + 1).ok(),
        LAST_AXIS,
    );
    op.inputs[0] = x;
    Ok(result)
}

pub fn lower<'a>(op: &mut Op<'a>) -> Lowered<'a> {
    let Some(x) = op.optional(0).filter(|_| is_quantized(op.kind)) else {
        return Ok(None);
    };
    let float_kind = op.kind.strip_prefix("QLinear").unwrap_or_default();
    one(match op.kind {
        "QuantizeLinear" | "DequantizeLinear" => {
            op.only("saturate", 1)?;
            let precision = op
                .dtype("precision")?
                .filter(|precision| precision.is_narrow_float());
            let layout = QuantLayout::in_blocks(op.int("axis", 1)?, op.size("block_size", 0)?);
            let (scale, zero, dtype) = (op.input(1)?, op.optional(2), op.dtype("output_dtype")?);
            become_float(op, op.kind, vec![(0, Some(x))]);
            if op.kind == "QuantizeLinear" {
                op.role.set(Role::Quantize);
                let Some(narrow) = precision else {
                    return one(encode(op, x, scale, zero, layout, dtype));
                };
                supported!(
                    op.stored_input(1).is_some_and(|scale| scale.count() == 1),
                    "a 16-bit precision needs a single, constant scale"
                );
                let (steps, unit) = (
                    (x.cast(narrow) / scale.cast(narrow)).cast(narrow),
                    op.body.scalar(DType::F32, 1.0),
                );
                let codes = steps.apply_optional(
                    Primitive::Quantize {
                        layout,
                        code: dtype,
                    },
                    &[Some(unit), zero],
                );
                note_encoding(op, codes, scale, zero, layout);
                return one(codes);
            }
            op.role.set(Role::Dequantize);
            note_encoding(op, x, scale, zero, layout);
            x.apply_optional(
                Primitive::Dequantize {
                    layout,
                    real: dtype,
                },
                &[Some(scale), zero],
            )
        }
        "DynamicQuantizeLinear" => {
            op.role.set(Role::DynamicQuantize);
            let [scale, zero] = dynamic_params(x);
            return Ok(Some(vec![
                encode(op, x, scale, Some(zero), LAST_AXIS, None),
                scale,
                zero,
            ]));
        }
        "ConvInteger" | "MatMulInteger" => {
            let is_conv = op.kind == "ConvInteger";
            let (unit, layouts) = (
                op.body.scalar(DType::F32, 1.0),
                if is_conv {
                    [FIRST_AXIS; 2]
                } else {
                    [QuantLayout::along(-2), LAST_AXIS]
                },
            );
            let centred = |index: usize| {
                op.input(index)
                    .map(|codes| decode(op, codes, unit, op.optional(index + 2), layouts[index]))
            };
            let (x, weight) = (centred(0)?, centred(1)?);
            become_float(
                op,
                if is_conv { "Conv" } else { "MatMul" },
                vec![(0, Some(x)), (1, Some(weight))],
            );
            if is_conv {
                return one(linear::conv(op, true)?);
            }
            op.role.set(Role::Linear(Linear {
                accumulates: true,
                ..Linear::new(WeightLayout::Columns)
            }));
            x.apply(
                Primitive::MatMul {
                    transpose_b: false,
                    accumulate: true,
                },
                &[weight],
            )
        }
        "DynamicQuantizeMatMul" => {
            op.rounds_input = Some(Dynamic::default());
            let inputs = vec![
                (0, Some(rounded_dynamically(x))),
                decoded(op, 1, LAST_AXIS)?,
                (4, op.optional(4)),
            ];
            become_float(op, "MatMul", inputs);
            lower_float(op)?[0]
        }
        "MatMulIntegerToFloat" => {
            let real = |index: usize| -> Result<_> {
                Ok((
                    index,
                    Some(decode(
                        op,
                        op.input(index)?,
                        op.input(index + 2)?,
                        op.optional(index + 4),
                        LAST_AXIS,
                    )),
                ))
            };
            let inputs = vec![real(0)?, real(1)?, (6, op.optional(6))];
            become_float(op, "MatMul", inputs);
            lower_float(op)?[0]
        }
        "DynamicQuantizeLSTM" => return recurrent::dynamic_lstm(op).map(Some),
        "QAttention" => {
            let real = |index: usize| {
                Ok::<_, crate::error::Error>((
                    index,
                    Some(decode(
                        op,
                        op.input(index)?,
                        op.input(index + 3)?,
                        op.optional(index + 6),
                        LAST_AXIS,
                    )),
                ))
            };
            let inputs = [
                vec![real(0)?, real(1)?],
                [2, 5, 8].map(|index| (index, op.optional(index))).into(),
            ]
            .concat();
            become_float(op, "SelfAttention", inputs);
            return attention::packed(op).map(Some);
        }
        "QEmbedLayerNormalization" => {
            let mut inputs = Vec::from_iter((0..8).map(|index| (index, op.optional(index))));
            for (index, table) in &mut inputs[2..7] {
                if let Some(codes) = table {
                    *codes = decode(
                        op,
                        *codes,
                        op.input(*index + 6)?,
                        op.optional(*index + 11),
                        LAST_AXIS,
                    );
                }
            }
            become_float(op, "EmbedLayerNormalization", inputs);
            return contrib::embed_and_normalize(op).map(Some);
        }
        "MatMulBnb4" => super::n_bits::bnb4(op, x)?,
        "MatMulNBits" => super::n_bits::matmul(op, x)?,
        "GatherBlockQuantized" => super::n_bits::gather(op, x)?,
        "QLinearConv" => {
            let inputs = vec![
                decoded(op, 0, LAST_AXIS)?,
                decoded(op, 3, FIRST_AXIS)?,
                integer_bias(op, 8, [1, 4], 1.0)?,
            ];
            in_either_layout(op, float_kind, inputs, 6)?
        }
        "QGemm" => {
            let columns = if op.flag("transB", false)? {
                FIRST_AXIS
            } else {
                LAST_AXIS
            };
            let inputs = vec![
                decoded(op, 0, LAST_AXIS)?,
                decoded(op, 3, columns)?,
                integer_bias(op, 6, [1, 4], op.float("alpha", 1.0)?)?,
            ];
            through_float(op, "Gemm", inputs, 7)?
        }
        "QLinearMatMul" | "QLinearAdd" | "QLinearMul" => {
            let inputs = vec![
                decoded(op, 0, QuantLayout::along(-2))?,
                decoded(op, 3, LAST_AXIS)?,
            ];
            through_float(op, float_kind, inputs, 6)?
        }
        "QLinearSigmoid"
        | "QLinearLeakyRelu"
        | "QLinearSoftmax"
        | "QLinearAveragePool"
        | "QLinearGlobalAveragePool"
        | "QLinearReduceMean" => {
            op.opset = op.int("opset", op.opset)?;
            let inputs = vec![decoded(op, 0, LAST_AXIS)?];
            in_either_layout(op, float_kind, inputs, 3)?
        }
        "QLinearConcat" => {
            let inputs = (2..op.inputs.len())
                .step_by(3)
                .map(|index| decoded(op, index, LAST_AXIS))
                .collect::<Result<_>>()?;
            through_float(op, float_kind, inputs, 0)?
        }
        "QLinearWhere" => {
            let inputs = vec![
                (0, Some(x)),
                decoded(op, 1, LAST_AXIS)?,
                decoded(op, 4, LAST_AXIS)?,
            ];
            through_float(op, float_kind, inputs, 7)?
        }
        _ => return Ok(None),
    })
}
