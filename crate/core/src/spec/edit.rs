//! Changes to one quantizer.

use super::{Codes, FakeQuant, Target, Use};
use crate::align::Quantizer;
use crate::error::Result;
use crate::exec::constant_operand;
use crate::graph::{Graph, Node, Role};
use crate::quant_type::{QuantType, Range};
use crate::tensor::{DType, Granularity};

/// A refitted range leaves this much room for other samples.
const HEADROOM: f32 = 1.1;
/// A range counts as too wide if the values would fit into it this many times.
const TOO_WIDE: f32 = 2.0;
/// With more bits, one of them is well spent on room for other samples.
const PROMOTED_HEADROOM: f32 = 2.0;

/// The axis of a layer's weight that holds its output channels.
pub fn channel_axis(node: &Node, operand: usize, rank: usize) -> Option<usize> {
    let Role::Linear(linear) = node.role else {
        return None;
    };
    (operand == 1 && rank > 1).then(|| linear.layout.axes(rank)[0])
}

fn with_bits(quant_type: QuantType, bits: Option<u32>) -> QuantType {
    match (bits, quant_type.code.is_signed()) {
        (None, _) => quant_type,
        (Some(8), is_signed) => QuantType {
            code: if is_signed { DType::I8 } else { DType::U8 },
            ..quant_type
        },
        (_, is_signed) => QuantType {
            code: if is_signed { DType::I16 } else { DType::U16 },
            ..quant_type
        },
    }
}

impl FakeQuant {
    /// The same targets, rounded to the nearest by another quantizer. Corrections were for the old one's error, so they go.
    pub fn requantized(&self, quantizer: Quantizer) -> FakeQuant {
        let rounded = |usage: &Use| match usage.codes {
            Codes::Inherited => usage.clone(),
            _ => Use {
                target: usage.target,
                codes: Codes::Nearest,
            },
        };
        FakeQuant {
            quantizer: Some(quantizer),
            uses: self.uses.iter().map(rounded).collect(),
            bias_corrections: Vec::new(),
            ..self.clone()
        }
    }

    /// A weight with a scale for each channel, or with more bits. `None` if that changes nothing.
    pub fn refined_weight(
        &self,
        graph: &Graph,
        per_channel: bool,
        bits: Option<u32>,
    ) -> Result<Option<FakeQuant>> {
        let (Target::Operand(node, operand), Some(params)) = (self.first_target(), self.params())
        else {
            return Ok(None);
        };
        let Some(weight) = constant_operand(graph, &graph.nodes[node], operand) else {
            return Ok(None);
        };
        let has_one_scale = params.granularity == Granularity::Tensor;
        let axis = channel_axis(&graph.nodes[node], operand, weight.rank())
            .filter(|_| per_channel || !has_one_scale);
        if bits.is_none() && !(has_one_scale && axis.is_some()) {
            return Ok(None);
        }
        let granularity = axis.map_or(Granularity::Tensor, |axis| Granularity::Channel { axis });
        let params = with_bits(QuantType::of_params(params), bits)
            .params_of(&weight.cast(DType::F32)?, granularity)?;
        Ok(Some(self.requantized(Quantizer::Static(params))))
    }

    /// An activation with a range that fits the `observed` one, or with more bits. `None` if that changes nothing.
    pub fn refined_activation(
        &self,
        observed: Range,
        refits: bool,
        bits: Option<u32>,
    ) -> Option<FakeQuant> {
        let quant_type = self.params().map_or(
            QuantType {
                code: DType::U8,
                symmetric: false,
            },
            QuantType::of_params,
        );
        let (held, fitted) = (
            self.params().map(Range::of_params),
            observed.scaled(HEADROOM),
        );
        let misfits = |held: Range| {
            observed.union(held).width() > HEADROOM * held.width()
                || TOO_WIDE * fitted.width() < held.width()
        };
        let is_refitted = refits
            && observed.width() > 0.0
            && fitted.width().is_finite()
            && held.is_some_and(misfits);
        let range = held.filter(|_| !is_refitted).unwrap_or(fitted);
        let range = if bits.is_some() {
            range.union(observed).scaled(PROMOTED_HEADROOM)
        } else {
            range
        };
        (is_refitted || bits.is_some())
            .then(|| self.requantized(Quantizer::Static(with_bits(quant_type, bits).params(range))))
    }
}
