//! Quantized operators as LiteRT's reference kernels compute them, to the last bit. `None` leaves one to be simulated in floats.

use super::op::Op;
use super::ops::layers::{self, AVERAGE, CHANNELS_FIRST, CHANNELS_LAST, Product};
use super::ops::reduce::reduce;
use super::tables;
use crate::fixed::{self, Multiplier, Rounding};
use crate::flatbuffers::tflite::SoftmaxOptions;
use crate::graph::{Binary, Compare, Expr, Primitive, QuantLayout, Reduce, Rescale, Unary};
use crate::tensor::{DType, Granularity, QuantParams};
use std::sync::Arc;

/// Parameters with one scale.
#[derive(Clone, Copy)]
pub struct Step {
    pub scale: f32,
    pub zero: i64,
    pub code: DType,
}

impl Step {
    fn of(params: &Option<QuantParams>) -> Option<Step> {
        let params = params.as_ref().filter(|params| {
            params.granularity == Granularity::Tensor && (8..=16).contains(&params.code.bits())
        })?;
        Some(Step {
            scale: params.scales[0],
            zero: params.zeros[0].into(),
            code: params.code,
        })
    }

    pub fn real(self) -> f64 {
        self.scale.into()
    }

    /// The codes that lie within these real bounds.
    pub fn codes_within(self, (low, high): (f64, f64)) -> (i64, i64) {
        let (least, most) = self.code.range();
        let code = |bound: f64| {
            ((bound as f32 / self.scale).round() as i64)
                .saturating_add(self.zero)
                .clamp(least, most)
        };
        (code(low), code(high))
    }
}

pub const UNBOUNDED: (f64, f64) = (f64::NEG_INFINITY, f64::INFINITY);

struct Kernel<'a, 'b> {
    op: &'b Op<'a>,
    input: Step,
    output: Step,
}

/// To a plain int32.
fn inner(zero: i64, lift: u32, multiplier: f64) -> Rescale {
    let (addends, multipliers) = (vec![-zero], vec![Multiplier::new(multiplier)]);
    Rescale {
        addends,
        lift,
        multipliers,
        axis: -1,
        rounding: Rounding::Double,
        zero: 0,
        bounds: DType::I32.range(),
        dtype: DType::I32,
    }
}

fn rescaled(sums: Expr, rescale: Rescale) -> Expr {
    sums.apply(Primitive::Rescale(Arc::new(rescale)), &[])
}

impl<'a> Kernel<'a, '_> {
    fn step(&self, index: usize) -> Option<Step> {
        Step::of(&self.op.operand(index).ok()?.info.params)
    }

    fn centred(&self, index: usize) -> Option<Expr<'a>> {
        Some(self.op.codes(index).ok()?.cast(DType::I32) - self.step(index)?.zero as f64)
    }

    fn bounds(&self) -> (i64, i64) {
        self.output
            .codes_within(self.op.activation.get().unwrap_or(UNBOUNDED))
    }

    /// To the output's codes.
    fn outer(&self, multiplier: f64) -> Rescale {
        Rescale {
            zero: self.output.zero,
            bounds: self.bounds(),
            dtype: self.output.code,
            ..inner(0, 0, multiplier)
        }
    }

    /// The kernels multiply 8-bit codes, so a 16-bit input is taken as two bytes.
    fn sums(&self, multiply: impl Fn(Expr<'a>) -> Option<Expr<'a>>) -> Option<Expr<'a>> {
        if self.input.code.bits() == 8 {
            return multiply(self.op.input(0).ok()?);
        }
        let codes = self.op.codes(0).ok().filter(|_| self.input.zero == 0)?;
        let one = self.op.body.scalar(DType::F32, 1.0);
        let part = |bytes: Expr<'a>| {
            Some(
                multiply(bytes.apply(
                    Primitive::Dequantize {
                        layout: QuantLayout::along(0),
                        real: None,
                    },
                    &[one],
                ))?
                .cast(DType::I64),
            )
        };
        Some(
            part(codes.binary(Binary::ShiftRight, 8.0).cast(DType::I8))? * 256.0
                + part(codes.cast(DType::U8))?,
        )
    }

    fn linear(&self) -> Option<Expr<'a>> {
        let (op, weight) = (self.op, self.op.operand(1).ok()?);
        let channel_axis = if op.name == "DEPTHWISE_CONV_2D" { 3 } else { 0 };
        let is_separable = |params: &&QuantParams| {
            let per_channel = op.name != "BATCH_MATMUL"
                && params.granularity == Granularity::Channel { axis: channel_axis };
            params.code.bits() <= 8 && (params.granularity == Granularity::Tensor || per_channel)
        };
        let params = weight.info.params.as_ref().filter(is_separable)?;
        let (addends, bias_type) = match op.operand(2) {
            Ok(bias) if !bias.info.dtype.is_float() => {
                (bias.stored?.to_vec().ok()?, bias.info.dtype)
            }
            Ok(_) => return None,
            Err(_) => (
                vec![0],
                if self.input.code.bits() == 16 {
                    DType::I64
                } else {
                    DType::I32
                },
            ),
        };
        let is_matrix = matches!(op.name, "FULLY_CONNECTED" | "BATCH_MATMUL");
        // Where there is one scale, some kernels multiply the two in single precision.
        let is_single = params.scales.len() == 1
            && op.name != "FULLY_CONNECTED"
            && (is_matrix || self.input.code == DType::U8);
        let product = |&scale: &f32| {
            if is_single {
                (self.input.scale * scale).into()
            } else {
                self.input.real() * f64::from(scale)
            }
        };
        let multipliers = Vec::from_iter(
            params
                .scales
                .iter()
                .map(|scale| Multiplier::new(product(scale) / self.output.real())),
        );
        if addends.is_empty()
            || addends.len().min(multipliers.len()) > 1 && addends.len() != multipliers.len()
        {
            return None;
        }
        let rounding = match bias_type {
            _ if op.name == "FULLY_CONNECTED" => Rounding::Single,
            DType::I64 => Rounding::Wide,
            _ => Rounding::Double,
        };
        let rescale = Rescale {
            addends,
            multipliers,
            rounding,
            axis: if is_matrix { -1 } else { 1 },
            ..self.outer(1.0)
        };
        if is_matrix {
            let product = Product::read(op).ok()?;
            let sums = self.sums(|x| {
                Some(
                    product
                        .rows(op, x)
                        .ok()?
                        .apply(product.primitive(true), &[weight.real]),
                )
            })?;
            return Some(rescaled(sums, rescale));
        }
        let convolution = layers::convolution(op, true).ok()?;
        let sums = self.sums(|x| {
            let x = x.transpose(&CHANNELS_FIRST);
            if op.name != "TRANSPOSE_CONV" {
                return Some(x.apply(convolution.clone(), &[weight.real]));
            }
            // This one has no integer form, but floats hold its sums exactly up to 2^24.
            let scales = super::op::param_tensors(params).ok()?[0]
                .clone()
                .reshape(&[params.scales.len(), 1, 1])
                .ok()?;
            let input_scale = if self.input.code.bits() == 8 {
                self.input.real()
            } else {
                1.0
            };
            let [x, weight] = [x / input_scale, weight.real / op.body.constant(scales)]
                .map(|real| real.unary(Unary::Round));
            Some(x.apply(convolution.clone(), &[weight]).cast(DType::I32))
        })?;
        Some(rescaled(sums, rescale).transpose(&CHANNELS_LAST))
    }

    /// Both inputs are first brought to one scale, with room to spare.
    fn additive(&self) -> Option<Expr<'a>> {
        let (op, other) = (self.op, self.step(1)?);
        let (common, is_wide) = (
            2.0 * self.input.real().max(other.real()),
            self.input.code.bits() == 16,
        );
        let lift = match (op.name == "SQUARED_DIFFERENCE", is_wide) {
            (true, true) => 0,
            (true, false) => 7,
            (false, true) => 15,
            (false, false) => 20,
        };
        let term = |index: usize, step: Step| {
            Some(rescaled(
                op.codes(index).ok()?,
                inner(step.zero, lift, step.real() / common),
            ))
        };
        let (a, b, unit) = (
            term(0, self.input)?,
            term(1, other)?,
            common / f64::from(1 << lift),
        );
        let (result, unit) = match op.name {
            "ADD" => (a + b, unit),
            "SUB" => (a - b, unit),
            _ => ((a - b).binary(Binary::Pow, 2.0), unit * unit),
        };
        Some(rescaled(result, self.outer(unit / self.output.real())))
    }

    fn total(&self) -> Option<Expr<'a>> {
        let (op, centred) = (self.op, self.centred(0)?);
        let sums = reduce(op, centred, Reduce::Sum).ok()?;
        let size = |x: Expr<'a>| x.shape().reduce(Reduce::Product, op.body.integers(&[0]));
        let count = (op.name == "MEAN")
            .then(|| size(op.input(0).unwrap_or(centred)) / size(sums).binary(Binary::Max, 1.0));
        Some(sums.apply_optional(
            Primitive::Rescale(Arc::new(self.outer(self.input.real() / self.output.real()))),
            &[count],
        ))
    }

    fn lower(&self) -> Option<Expr<'a>> {
        let Kernel { op, input, output } = *self;
        match op.name {
            "CONV_2D" | "DEPTHWISE_CONV_2D" | "TRANSPOSE_CONV" | "FULLY_CONNECTED"
            | "BATCH_MATMUL" => self.linear(),
            "ADD" | "SUB" | "SQUARED_DIFFERENCE" => self.additive(),
            "MEAN" | "SUM" => self.total(),
            "MUL" => Some(rescaled(
                self.centred(0)? * self.centred(1)?,
                self.outer((input.scale * self.step(1)?.scale / output.scale).into()),
            )),
            "PRELU" => {
                let (x, slope) = (self.centred(0)?, self.step(1)?);
                let below = rescaled(
                    x * self.centred(1)?,
                    self.outer((input.scale * slope.scale / output.scale).into()),
                );
                Some(x.compare(Compare::Less, 0.0).select(
                    below,
                    rescaled(x, self.outer((input.scale / output.scale).into())),
                ))
            }
            "AVERAGE_POOL_2D" if (input.scale, input.zero) == (output.scale, output.zero) => {
                // Of the codes themselves, so the zero point decides which way a tie goes.
                let (mean, (low, high)) = (
                    layers::pool(op, op.codes(0).ok()?.cast(DType::F32), AVERAGE).ok()?,
                    self.bounds(),
                );
                let nearest = Primitive::Quantize {
                    layout: op.outputs[0].layout(),
                    code: Some(output.code),
                };
                Some(
                    mean.clamp(low as f64, high as f64)
                        .apply(nearest, &[op.body.scalar(DType::F32, 1.0)]),
                )
            }
            "SOFTMAX"
                if input.code.bits() == 8
                    && output.code.bits() == 8
                    && output.scale == 1.0 / 256.0
                    && output.zero == output.code.range().0 =>
            {
                let kernel = fixed::Softmax::new(
                    f64::from(op.options::<SoftmaxOptions>().ok()?.beta) * input.real(),
                );
                Some(op.codes(0).ok()?.apply(
                    Primitive::IntegerSoftmax(Arc::new(kernel), output.code),
                    &[],
                ))
            }
            _ => tables::look_up(op, input, output),
        }
    }
}

pub fn lower<'a>(op: &Op<'a>) -> Option<Expr<'a>> {
    Kernel {
        op,
        input: Step::of(&op.operand(0).ok()?.info.params)?,
        output: Step::of(&op.outputs[0].params)?,
    }
    .lower()
}
