//! Quantizers for what the model stores: weights, biases and tables.

use super::{Planner, Quantizer};
use crate::error::Result;
use crate::graph::{Dynamic, Linear, Node, NodeId, OpKind, Role, WeightLayout};
use crate::quant_type::{QuantType, bias_params};
use crate::quantize::flow::factors;
use crate::quantize::tied::{Tie, tie_of};
use crate::recipe::{Placement, Rounding, Scheme};
use crate::spec::KernelFusion;
use crate::tensor::{DType, Granularity, QuantParams, Tensor};

impl Planner<'_> {
    /// Gives a node's stored input a quantizer of its own.
    pub(super) fn stored(
        &mut self,
        id: NodeId,
        slot: usize,
        quant_type: QuantType,
        granularity: Granularity,
    ) -> Result<()> {
        let value = self.graph.nodes[id].operand(slot);
        if let Some(constant) = self
            .float_constant(value)
            .filter(|_| value.is_some_and(|value| self.has_range(value)))
        {
            let learned = self
                .statistics
                .learned
                .operands
                .get(&(id, slot))
                .and_then(Tensor::params)
                .filter(|params| params.code.bits() == quant_type.code.bits());
            let params = match (learned, quant_type.code, granularity) {
                (Some(params), ..) => params.clone(),
                (_, DType::I4, Granularity::Block { .. }) if self.recipe.zero_points => QuantType {
                    code: DType::U4,
                    symmetric: false,
                }
                .params_of(constant, granularity)?,
                (_, DType::I4, _) if self.has_full_range(id) => {
                    quant_type.full_params_of(constant, granularity)?
                }
                _ => quant_type.params_of(constant, granularity)?,
            };
            self.set_operand(id, slot, params);
        }
        Ok(())
    }

    /// With nearest rounding, 16a4w is ExecuTorch's recipe.
    fn has_full_range(&self, id: NodeId) -> bool {
        !self.recipe.narrow_range
            && (self.layout.groups.part(id).scheme != Scheme::A16W4
                || self.recipe.rounding == Rounding::Optimized)
    }

    /// `axes` are those of the output channels and of the sum.
    fn granularity(
        &self,
        scheme: Scheme,
        weight: &Tensor,
        axes: Option<[usize; 2]>,
    ) -> Granularity {
        let size = self.recipe.block_size;
        match axes.filter(|_| !self.recipe.per_tensor) {
            Some([_, axis]) if scheme == Scheme::W4 && weight.shape()[axis] >= size => {
                Granularity::Block { axis, size }
            }
            Some([axis, _]) => Granularity::Channel { axis },
            None => Granularity::Tensor,
        }
    }

    /// A tied table takes its product's quantizer, so that it is stored once. As an activation it keeps its own.
    pub(super) fn tie_tables(&mut self) -> Result<()> {
        let products = self.graph.nodes.iter().enumerate().filter(|_| {
            self.layout.placement != Placement::EveryTensor || !self.recipe.needs_calibration()
        });
        for (id, node) in Vec::from_iter(products) {
            let Some(Tie {
                lookup,
                is_transposed,
            }) = tie_of(self.graph, node)
            else {
                continue;
            };
            if self.operand_params(lookup, 0).is_none() {
                // Quantizing the head alone would add to the size, and save no work.
                if self.recipe.float_embeddings
                    && matches!(self.layout.groups.part(id).scheme, Scheme::W4 | Scheme::W8)
                {
                    self.plan.inputs.remove(&(id, 1));
                }
                continue;
            }
            let Some((params, matrix)) = self
                .operand_params(id, 1)
                .cloned()
                .zip(self.float_constant(node.operand(1)))
            else {
                self.plan.inputs.remove(&(lookup, 0));
                continue;
            };
            let codes = params.quantize(matrix)?.with_params(params, DType::F32);
            let turned = if is_transposed {
                codes.transpose(&[1, 0])?
            } else {
                codes
            };
            if let Some(params) = turned.params() {
                self.set_operand(lookup, 0, params.clone());
                self.plan.tied.insert(lookup);
            }
        }
        Ok(())
    }

    /// As uint8, since x86 without VNNI saturates on int8. A tied matrix has one scale, so that a lookup need not decode all of it.
    fn dynamic_weight(&mut self, id: NodeId, slot: usize, channel_axis: usize) -> Result<()> {
        let is_whole =
            self.recipe.per_tensor || tie_of(self.graph, &self.graph.nodes[id]).is_some();
        let granularity = if is_whole {
            Granularity::Tensor
        } else {
            Granularity::Channel { axis: channel_axis }
        };
        self.stored(id, slot, QuantType::symmetric(DType::I8), granularity)?;
        if let Some(Quantizer::Static(params)) = self.plan.inputs.get_mut(&(id, slot)) {
            params.code = DType::U8;
            params.zeros.fill(128);
        }
        Ok(())
    }

    pub(super) fn product(&mut self, id: NodeId, node: &Node, scheme: Scheme) -> Result<()> {
        let matrix = self
            .float_constant(node.operand(1))
            .filter(|weight| weight.rank() == 2 && node.is_any(&[OpKind::MatMul, OpKind::Gemm]));
        if let (Scheme::Dynamic, Some(_), Role::Linear(linear)) = (scheme, matrix, node.role)
            && linear == Linear::new(linear.layout)
        {
            self.dynamic_weight(id, 1, linear.layout.axes(2)[0])?;
            let input = self
                .operand_params(id, 1)
                .map(|_| ((id, 0), Quantizer::Dynamic(Dynamic::default())));
            self.plan.inputs.extend(input);
            return Ok(());
        }
        for slot in 0..factors(node).min(node.inputs.len()) {
            let Some((weight, mut quant_type)) = self
                .float_constant(node.operand(slot))
                .zip(QuantType::of_weights(scheme))
            else {
                let quant_type = QuantType::of_activations(scheme);
                quant_type.into_iter().for_each(|quant_type| {
                    self.edge(
                        id,
                        slot,
                        if slot == 1 {
                            quant_type.as_factor()
                        } else {
                            quant_type
                        },
                    )
                });
                continue;
            };
            let (rank, layout) = (
                weight.rank(),
                if let Role::Linear(linear) = node.role {
                    Some(linear.layout)
                } else {
                    None
                },
            );
            let axes = match (layout.filter(|_| rank > 1), slot) {
                (Some(layout), 1) => Some(layout.axes(rank)),
                (Some(_), 0) if node.is(OpKind::MatMul) => Some(WeightLayout::Rows.axes(rank)),
                _ => None,
            };
            let is_dense = matches!(layout, Some(WeightLayout::Rows | WeightLayout::Columns));
            if scheme == Scheme::A16W8 && self.recipe.per_tensor && is_dense {
                quant_type.code = DType::U8;
            }
            self.stored(id, slot, quant_type, self.granularity(scheme, weight, axes))?;
            self.suit_cpu_kernels(id, slot, scheme, is_dense);
        }
        if !node.role.is_linear() {
            return Ok(());
        }
        let place = self.layout.groups.bias_place(self.graph, id);
        if self.layout.placement == Placement::EveryTensor {
            return self.bias(id, place);
        }
        // onnxruntime turns a float bias into int32 without asking whether it fits.
        if self
            .plan_bias(id, place)?
            .is_some_and(|(_, widened)| widened.is_some())
        {
            self.plan.unfused.insert(id, KernelFusion::Integer);
        }
        Ok(())
    }

    /// A recurrent or fused layer has its weights and its input rounded. It computes in floats, and so keeps its biases and its state.
    pub(super) fn block(&mut self, id: NodeId, node: &Node, scheme: Scheme) -> Result<()> {
        let granularity = if self.recipe.per_tensor {
            Granularity::Tensor
        } else {
            Granularity::Channel { axis: 1 }
        };
        let has_tables = node.is(OpKind::EmbedLayerNormalization);
        if let Some(quant_type) =
            QuantType::of_weights(scheme).filter(|_| !has_tables || !self.recipe.float_embeddings)
        {
            // One scale for a column of 4-bit codes would lose most rows of a table.
            let quant_type = if has_tables && quant_type.code == DType::I4 {
                QuantType::symmetric(DType::I8)
            } else {
                quant_type
            };
            node.kind
                .inner_weights()
                .iter()
                .try_for_each(|&slot| self.stored(id, slot, quant_type, granularity))?;
        }
        QuantType::of_activations(scheme)
            .filter(|_| !has_tables)
            .into_iter()
            .for_each(|quant_type| self.edge(id, 0, quant_type));
        Ok(())
    }

    /// Keeps a default onnxruntime session from changing the result.
    fn suit_cpu_kernels(&mut self, id: NodeId, slot: usize, scheme: Scheme, is_dense: bool) {
        let is_for_cpu = self.layout.placement == Placement::Inputs;
        let input_bits = self.operand_params(id, 0).map(|params| params.code.bits());
        let Some(Quantizer::Static(params)) = self.plan.inputs.get_mut(&(id, slot)) else {
            return;
        };
        match scheme {
            // Without VNNI, x86 sums uint8 × int8 in 16 bits, which saturate. It widens uint8 × uint8.
            Scheme::A8W8 if is_for_cpu && (slot == 0 || input_bits.is_some()) => {
                params.code = DType::U8;
                params.zeros.fill(128);
            }
            // These weights must stay int8, for the runtimes that take nothing else.
            Scheme::Int8 if is_for_cpu && slot == 1 && input_bits.is_some() => {
                self.plan.unfused.insert(id, KernelFusion::Integer);
            }
            // MatMulNBits would round a wider input to 8 bits.
            _ if is_dense
                && slot == 1
                && params.code.bits() <= if input_bits == Some(8) { 4 } else { 8 } =>
            {
                self.plan.unfused.insert(id, KernelFusion::MatMulNBits);
            }
            _ => {}
        }
    }

    /// The parameters of the bias at this node and input, for a layer whose input and weight have theirs, and the weight's
    /// if that has to be wider.
    fn plan_bias(
        &mut self,
        layer: NodeId,
        (id, slot): (NodeId, usize),
    ) -> Result<Option<(QuantParams, Option<QuantParams>)>> {
        let value = self.graph.nodes[id].operand(slot);
        let bias = self
            .float_constant(value)
            .filter(|_| value.is_some_and(|value| self.has_range(value)));
        let is_stored = self.graph.nodes[layer]
            .operand(1)
            .is_some_and(|weight| self.graph.constant(weight).is_some());
        let (Some(bias), Some(input), Some(weight), true) = (
            bias,
            self.operand_params(layer, 0),
            self.operand_params(layer, 1),
            is_stored,
        ) else {
            return Ok(None);
        };
        let is_per_channel =
            bias.shape().last() == Some(&bias.count()) && bias.count() % weight.scales.len() == 0;
        if input.scales.len() > 1 || weight.scales.len() > 1 && !is_per_channel {
            return Ok(None);
        }
        let mut widened = weight.clone();
        let params = bias_params(bias, input.scales[0], &mut widened)?;
        Ok(Some((
            params,
            Some(widened).filter(|widened| widened != weight),
        )))
    }

    pub(super) fn bias(&mut self, layer: NodeId, (id, slot): (NodeId, usize)) -> Result<()> {
        let Some((params, widened)) = self.plan_bias(layer, (id, slot))? else {
            return Ok(());
        };
        if let Some((widened, weight)) = widened.zip(self.graph.nodes[layer].operand(1)) {
            self.changes.note(
                "Widened the steps of weights, so that their bias fits 32 bits",
                self.graph.name(weight),
            );
            self.set_operand(layer, 1, widened);
        }
        self.set_operand(id, slot, params);
        Ok(())
    }

    /// With quantizers everywhere, a table is treated as an activation, so that its rows need no requantizing.
    /// Otherwise it is a weight, whose channels are its columns.
    pub(super) fn table(
        &mut self,
        id: NodeId,
        node: &Node,
        scheme: Scheme,
        everywhere: Option<QuantType>,
    ) -> Result<()> {
        match (
            everywhere,
            QuantType::of_weights(scheme).zip(self.float_constant(node.operand(0))),
        ) {
            (Some(quant_type), _) => self.stored(id, 0, quant_type, Granularity::Tensor),
            (_, Some(_)) if scheme == Scheme::Dynamic => self.dynamic_weight(id, 0, 1),
            // Gather takes no 4-bit codes, and one scale for a column of them would lose most rows.
            (_, Some((quant_type, table))) if quant_type.code == DType::I4 => self.stored(
                id,
                0,
                quant_type,
                self.granularity(Scheme::W4, table, Some([0, 1])),
            ),
            (_, Some((quant_type, table))) => self.stored(
                id,
                0,
                quant_type,
                self.granularity(scheme, table, Some([1, 0])),
            ),
            _ => Ok(()),
        }
    }
}
