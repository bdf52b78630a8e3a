//! Known ways in which a backend's kernels differ from the reference, to hold against a dump or to predict their cost.

mod accumulators;
mod products;
#[cfg(test)]
mod tests;

use super::ops::window::{Axis, split_shape};
use super::plan::Plan;
use super::{Arguments, ops};
use crate::error::Result;
use crate::fixed::Rounding;
use crate::graph::{Graph, Node, OpKind, Padding, Primitive, Rescale, Role, Window};
use crate::tensor::{DType, Granularity, QuantParams, Tensor};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A bias scale within this share of the assumed one differs only by rounding.
const SAME_SCALE: f32 = 1e-3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PaddingSide {
    Swapped,
    Start,
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Emulation {
    /// Neighbouring products of uint8 and int8 codes are added in 16 bits, as x86's `pmaddubsw` does.
    PairSaturation {
        /// A convolution's neighbours are channels, and not taps.
        channels_last: bool,
    },
    /// A sum of products of codes wraps at 32 bits.
    Int32Overflow,
    /// A running sum is rounded to fp16 after each term.
    Fp16Accumulator {
        /// Conv and MatMul as well as reductions and pooling, which is slow.
        of_products: bool,
    },
    /// An int32 bias is taken to have the input's scale times the weight's, whatever its own is.
    BiasScale,
    /// Results are cut to a code, downwards or else toward zero.
    Truncation {
        toward_zero: bool,
    },
    Padding(PaddingSide),
}

/// A bias as an integer kernel reads it, given the parameters of the layer's input and weight, if that is not as the file states it.
pub fn assumed_bias(value: &QuantParams, weight: &QuantParams, bias: &Tensor) -> Option<Tensor> {
    let stated = bias.params()?;
    let is_fit = stated.code == DType::I32
        && value.granularity == Granularity::Tensor
        && bias.rank() == 1
        && [1, bias.count()].contains(&weight.scales.len());
    let of_channel = |scales: &[f32], channel: usize| scales[channel % scales.len()];
    let scales = Vec::from_iter(
        (0..bias.count()).map(|channel| value.scales[0] * of_channel(&weight.scales, channel)),
    );
    let differs = |(channel, scale): (usize, &f32)| {
        (of_channel(&stated.scales, channel) / scale - 1.0).abs() > SAME_SCALE
    };
    (is_fit && scales.iter().enumerate().any(differs)).then(|| {
        let params = QuantParams {
            granularity: Granularity::Channel { axis: 0 },
            zeros: vec![0; scales.len()],
            scales,
            ..stated.clone()
        };
        bias.clone().with_params(params, bias.dtype())
    })
}

fn with_padding_moved(
    primitive: &Primitive,
    arguments: &[Option<Tensor>],
    side: PaddingSide,
) -> Option<Primitive> {
    let mut moved = primitive.clone();
    let spatial = |index: usize| Some(split_shape(arguments.get(index)?.as_ref()?.shape()).ok()?.2);
    let (kernel, window): (Vec<usize>, &mut Window) = match &mut moved {
        Primitive::Conv { window, .. } => (spatial(1)?.into(), window),
        Primitive::Pool { window, .. } => (window.kernel.clone(), window),
        _ => return None,
    };
    let axes = Axis::slide(window, spatial(0)?, &kernel).ok()?;
    let before = |axis: &Axis| match side {
        PaddingSide::Swapped => axis.after,
        PaddingSide::Start => axis.before + axis.after,
        PaddingSide::End => 0,
    };
    let afters = axes
        .iter()
        .map(|axis| axis.before + axis.after - before(axis));
    window.padding = Padding::Explicit(
        axes.iter()
            .map(before)
            .chain(afters)
            .map(|pad| pad as usize)
            .collect(),
    );
    axes.iter()
        .any(|axis| before(axis) != axis.before)
        .then_some(moved)
}

fn truncated(
    primitive: &Primitive,
    mut arguments: Arguments,
    toward_zero: bool,
) -> Result<Option<Tensor>> {
    let primitive = match (primitive, &mut arguments[..]) {
        (Primitive::Rescale(options), _) => {
            let rounding = if toward_zero {
                Rounding::TowardZero
            } else {
                Rounding::Down
            };
            Primitive::Rescale(Arc::new(Rescale {
                rounding,
                ..Rescale::clone(options)
            }))
        }
        (Primitive::Quantize { .. }, [Some(value), Some(scale), ..])
            if scale.count() == 1 && value.count() > 1 && value.params().is_none() =>
        {
            // Values that were only moved lie on a step, to within float32's rounding.
            const SLACK: f32 = 1e-4;
            let scale = scale.item::<f32>()?;
            let cut = |value: f32| match value / scale {
                steps if toward_zero => (steps + SLACK.copysign(steps)).trunc() * scale,
                steps => (steps + SLACK).floor() * scale,
            };
            *value = Tensor::new(
                DType::F32,
                value.shape(),
                value.to_vec()?.into_iter().map(cut).collect(),
            )?;
            primitive.clone()
        }
        _ => return Ok(None),
    };
    Ok(ops::apply(&primitive, arguments)?.pop())
}

impl Emulation {
    /// Saturation as onnxruntime's kernels for this graph have it. Its ConvInteger keeps the channels first.
    pub fn pair_saturation(graph: &Graph) -> Emulation {
        let is_conv_integer = |node: &Node| {
            node.kind == OpKind::Conv
                && matches!(node.role, Role::Linear(linear) if linear.accumulates)
        };
        Emulation::PairSaturation {
            channels_last: !graph.nodes.iter().any(is_conv_integer),
        }
    }

    /// `None` if it gives what the reference does, which is `exact`.
    fn apply(
        self,
        primitive: &Primitive,
        arguments: Arguments,
        exact: &Tensor,
    ) -> Result<Option<Tensor>> {
        match self {
            Emulation::PairSaturation { channels_last } => {
                accumulators::saturated(primitive, &arguments, exact, channels_last)
            }
            Emulation::Int32Overflow => accumulators::wrapped(primitive, arguments, exact),
            Emulation::Fp16Accumulator { of_products } => {
                accumulators::summed_in_fp16(primitive, &arguments, exact, of_products)
            }
            Emulation::Truncation { toward_zero } => truncated(primitive, arguments, toward_zero),
            Emulation::Padding(side) => match with_padding_moved(primitive, &arguments, side) {
                Some(moved) => Ok(ops::apply(&moved, arguments)?.pop()),
                None => Ok(None),
            },
            Emulation::BiasScale => Ok(None),
        }
    }

    /// Also says whether the emulation has changed anything.
    pub fn run_node(self, node: &Node, inputs: Arguments) -> Result<(Vec<Tensor>, bool)> {
        let bias = match &inputs[..] {
            [Some(value), Some(weight), Some(bias)]
                if self == Emulation::BiasScale && node.role.is_linear() =>
            {
                value
                    .params()
                    .zip(weight.params())
                    .and_then(|(value, weight)| assumed_bias(value, weight, bias))
            }
            _ => None,
        };
        let replaced = Vec::from_iter(bias.map(|bias| (2, bias)));
        let mut differs = !replaced.is_empty();
        let body = node.body.as_ref().map_err(Clone::clone)?;
        let results =
            Plan::literal(body).run(body, inputs, &replaced, &mut |primitive, arguments| {
                let mut results = ops::apply(primitive, arguments.clone())?;
                if let [exact] = &mut results[..]
                    && let Some(emulated) = self.apply(primitive, arguments, exact)?
                {
                    differs |= emulated != *exact;
                    *exact = emulated;
                }
                Ok(results)
            })?;
        Ok((results, differs))
    }
}
