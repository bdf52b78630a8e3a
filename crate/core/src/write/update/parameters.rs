//! New scales and zero points, and new values for constants.

use super::{MICROSOFT, Updater, is_n_bits};
use crate::align::Operand;
use crate::error::Result;
use crate::graph::{Node, NodeId, ParameterSlots, Role, ValueId, WeightLayout};
use crate::tensor::{DType, Granularity, QuantParams, Tensor};
use crate::write::edits::laid_out;
use std::collections::{HashMap, HashSet};

/// The first opsets in which QuantizeLinear and DequantizeLinear take a scale per channel, and codes of other than 8 bits.
const PER_CHANNEL_OPSET: i64 = 13;
const WIDER_CODES_OPSET: i64 = 21;
/// Of ConvInteger and MatMulInteger.
const WEIGHT_ZERO_POINT: usize = 3;

fn holds_codes(dtype: DType) -> bool {
    !dtype.is_float() || dtype.is_minifloat()
}

/// Where a zero point that was left out belongs. Some operators list all of their scales first.
fn zero_point_slot(node: &Node, scale: usize) -> usize {
    match &*node.op {
        "MatMulIntegerToFloat" => scale + 2,
        _ => scale + 1,
    }
}

impl Updater<'_> {
    pub(super) fn set_operand(
        &mut self,
        operand @ (id, index): Operand,
        tensor: &Tensor,
    ) -> Result<()> {
        let graph = self.graph;
        if is_n_bits(&graph.nodes[id]) && index == 1 {
            return self.set_n_bits(id, tensor);
        }
        let forms = laid_out(graph, operand, tensor.clone())?;
        let Some((stored, new)) = forms.last().cloned() else {
            return Ok(());
        };
        let dtypes = Vec::from_iter(
            forms
                .iter()
                .map(|&(value, _)| (value, self.dtype(value).unwrap_or(DType::F32))),
        );
        let stored_type = dtypes.last().map_or(DType::F32, |&(_, dtype)| dtype);
        if tensor.params().is_none() && tensor.dtype() == DType::F32 {
            self.floats.extend(
                dtypes
                    .iter()
                    .filter(|(_, dtype)| *dtype != DType::F32)
                    .map(|&(value, _)| value),
            );
            if stored_type != DType::F32 {
                let name = self
                    .model
                    .add_constant(&format!("{}_float", graph.name(stored)), new);
                self.unrounded.insert(stored, name);
                return Ok(());
            }
        }
        self.set_constant(
            stored,
            if !holds_codes(stored_type) {
                new.cast(stored_type)?
            } else {
                new.codes()
            },
        );
        let along = HashMap::from_iter(
            forms
                .iter()
                .filter_map(|(value, tensor)| Some((*value, tensor.params()?))),
        );
        let codes = dtypes.iter().rfind(|(_, dtype)| holds_codes(*dtype));
        // The bias of a QLinearConv or QGemm has no parameters of its own.
        let is_implied = graph.nodes[id].is_quantized() && index == 2;
        match codes.and_then(|(codes, _)| Some((*codes, *along.get(codes)?))) {
            Some((codes, params)) if !is_implied => self.set_params(codes, params, &along),
            _ => Ok(()),
        }
    }

    /// For these codes and all that are moved to or from them. Those in `along` have their axes in another order.
    pub(super) fn set_params(
        &mut self,
        codes: ValueId,
        params: &QuantParams,
        along: &HashMap<ValueId, &QuantParams>,
    ) -> Result<()> {
        let (graph, mut pending, mut seen) = (self.graph, vec![codes], HashSet::from([codes]));
        while let Some(codes) = pending.pop() {
            supported!(
                !graph.inputs.contains(&codes) && !graph.outputs.contains(&codes),
                "its codes are an input or an output of the model"
            );
            let own = along.get(&codes).copied();
            let params = own.or(Some(params)
                .filter(|params| along.is_empty() || params.granularity == Granularity::Tensor));
            let params =
                params.ok_or_else(|| unsupported!("its codes are also read along another axis"))?;
            self.undeclare(codes);
            for id in graph.values[codes]
                .producer
                .into_iter()
                .chain(self.readers[codes].clone())
            {
                let node = &graph.nodes[id];
                match node.role {
                    Role::Shape => {}
                    Role::Linear(linear) if linear.accumulates => {
                        self.set_integer_weight(id, codes, params)?
                    }
                    _ if node.is_quantized() => self.set_slots(node, codes, params)?,
                    Role::Copy | Role::Reshape | Role::Move | Role::Pool | Role::Concat => {
                        let joined = node.reads().take(if node.role == Role::Concat {
                            usize::MAX
                        } else {
                            1
                        });
                        pending.extend(
                            joined
                                .chain(node.output())
                                .filter(|&value| seen.insert(value)),
                        );
                    }
                    _ => {
                        return Err(unsupported!(
                            "its codes pass through {}, whose result would change too",
                            node.op
                        ));
                    }
                }
            }
        }
        Ok(())
    }

    /// From opset 21, onnxruntime's optimizer can make a graph with int8 activations invalid. Its own operators need no such opset.
    fn allow(&mut self, node: &Node, params: &QuantParams) -> Result<()> {
        match (params.code.bits(), params.granularity) {
            _ if self.model.opset() >= WIDER_CODES_OPSET
                || self.proto(node)?.domain == MICROSOFT => {}
            (8 | 32, Granularity::Tensor) => {}
            (8 | 32, _) => self.opset = self.opset.max(PER_CHANNEL_OPSET),
            _ if self.uses_contrib_ops
                || self.opset < WIDER_CODES_OPSET && self.has_int8_activations() =>
            {
                (self.proto(node)?.domain, self.uses_contrib_ops) = (MICROSOFT.into(), true)
            }
            _ => self.opset = WIDER_CODES_OPSET,
        }
        Ok(())
    }

    fn has_int8_activations(&self) -> bool {
        let mut computed =
            (0..self.graph.values.len()).filter(|&value| self.graph.constant(value).is_none());
        computed.any(|value| self.dtype(value) == Some(DType::I8))
    }

    fn set_slots(&mut self, node: &Node, codes: ValueId, params: &QuantParams) -> Result<()> {
        let all_slots = Vec::from_iter(
            node.parameter_slots
                .iter()
                .filter(|slots| slots.codes == codes),
        );
        let (is_q_or_dq, keeps_type) = (
            matches!(node.role, Role::Quantize | Role::Dequantize),
            self.dtype(codes) == Some(params.code),
        );
        supported!(
            !all_slots.is_empty() && (is_q_or_dq || keeps_type),
            "{} cannot take these parameters",
            node.op
        );
        let name = self.graph.name(codes);
        let shape = params
            .granularity
            .scale_shape(self.graph.constant(codes).map_or(&[], Tensor::shape));
        for &ParameterSlots { scale, zero, .. } in all_slots {
            let real = node.inputs[scale]
                .and_then(|scale| self.dtype(scale))
                .unwrap_or(DType::F32);
            self.set_input(
                node,
                scale,
                &format!("{name}_scale"),
                Tensor::collect(DType::F32, &shape, &params.scales)?.cast(real)?,
            )?;
            let is_stored =
                self.graph.constant(codes).is_some() && self.graph.producer(codes).is_none();
            // Zero points for each channel of a bias would be a third of its size, and say nothing.
            let needs_none = is_stored
                && is_q_or_dq
                && params.zeros.iter().all(|&zero| zero == 0)
                && (zero.is_none() || params.code == DType::I32);
            if needs_none {
                self.proto(node)?.inputs.truncate(2);
                continue;
            }
            let zeros = Tensor::collect(params.code, &shape, &params.zeros)?;
            self.set_input(
                node,
                zero.unwrap_or(zero_point_slot(node, scale)),
                &format!("{name}_zero_point"),
                zeros,
            )?;
        }
        if !is_q_or_dq {
            return Ok(());
        }
        self.allow(node, params)?;
        let proto = self.proto(node)?;
        if node.role == Role::Quantize {
            proto.take_attribute("output_dtype");
        }
        proto.take_attribute("block_size");
        if let Granularity::Block { size, .. } = params.granularity {
            proto.set_int("block_size", size as i64);
        }
        if let Granularity::Channel { axis } | Granularity::Block { axis, .. } = params.granularity
        {
            // Some files count from the end to keep onnxruntime from fusing the weight.
            let is_from_end = proto.attribute("axis").is_some_and(|old| old.int() < 0);
            let rank = self.graph.constant(codes).map_or(0, Tensor::rank);
            self.proto(node)?.set_int(
                "axis",
                axis as i64 - if is_from_end { rank as i64 } else { 0 },
            );
        }
        Ok(())
    }

    /// ConvInteger and MatMulInteger take only a zero point. Their sums are cast, and multiplied by the product of the two scales.
    fn set_integer_weight(
        &mut self,
        id: NodeId,
        codes: ValueId,
        params: &QuantParams,
    ) -> Result<()> {
        let (graph, layer) = (self.graph, &self.graph.nodes[id]);
        let place = self
            .op_of
            .get(&id)
            .and_then(|&op| self.skeleton.weight_scale(op));
        let (scaling, slot) = place
            .filter(|_| layer.inputs[1] == Some(codes) && params.code.bits() == 8)
            .ok_or_else(|| {
                unsupported!(
                    "the scale of {} is applied in a way that cannot be changed",
                    layer.op
                )
            })?;
        let (name, scaling) = (graph.name(codes), &graph.nodes[scaling]);
        let real = scaling.inputs[slot]
            .and_then(|scale| self.dtype(scale))
            .unwrap_or(DType::F32);
        let mut shape = params
            .granularity
            .scale_shape(graph.constant(codes).map_or(&[], Tensor::shape));
        let zeros = match params.zeros.iter().all(|&zero| zero == params.zeros[0]) {
            true => Tensor::scalar(params.code, params.zeros[0].into()),
            false => Tensor::collect(params.code, &shape, &params.zeros)?,
        };
        if matches!(layer.role, Role::Linear(linear) if linear.layout != WeightLayout::Columns)
            && !shape.is_empty()
        {
            shape.resize(graph.constant(codes).map_or(2, Tensor::rank) - 1, 1);
        }
        self.set_input(
            scaling,
            slot,
            &format!("{name}_scale"),
            Tensor::collect(DType::F32, &shape, &params.scales)?.cast(real)?,
        )?;
        self.set_input(
            layer,
            WEIGHT_ZERO_POINT,
            &format!("{name}_zero_point"),
            zeros,
        )
    }
}
