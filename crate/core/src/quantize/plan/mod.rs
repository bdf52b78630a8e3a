//! Decides, from the fusion groups and the calibrated ranges, the quantizer of each node's inputs and results.

mod activations;
mod half;
#[cfg(test)]
mod tests;
mod weights;

use super::calibrate::Statistics;
use super::changes::{Changes, FloatReason};
use super::flow::{self, factors};
use super::layout::Layout;
use crate::align::{Quantizer, Skeleton};
use crate::error::Result;
use crate::graph::{Graph, Node, NodeId, OpKind, Role, ValueId};
use crate::quant_type::{QuantType, Range};
use crate::recipe::{Placement, Recipe, Scheme};
use crate::spec::SpecBuilder;
use crate::tensor::{DType, QuantParams, Tensor};

/// The inputs that an operator computes with. Its others are settings, such as bounds and exponents.
fn data_slots(node: &Node) -> std::ops::Range<usize> {
    match (node.role, &node.kind) {
        (
            _,
            OpKind::If
            | OpKind::Loop
            | OpKind::Range
            | OpKind::ConstantOfShape
            | OpKind::OneHot
            | OpKind::EyeLike,
        )
        | (Role::Shape | Role::Cast, _) => 0..0,
        (Role::Clamp | Role::Pool | Role::Pad | Role::BatchNorm { .. } | Role::Copy, _)
        | (_, OpKind::Pow | OpKind::RoiAlign | OpKind::GridSample) => 0..1,
        _ => 0..node.inputs.len(),
    }
}

pub struct Planner<'a> {
    skeleton: &'a Skeleton<'a>,
    graph: &'a Graph,
    layout: &'a Layout,
    recipe: &'a Recipe,
    statistics: &'a Statistics,
    changes: &'a mut Changes,
    readers: Vec<Vec<NodeId>>,
    is_mask: Vec<bool>,
    /// See [`flow::output_spreads`].
    spreads: Vec<f32>,
    plan: SpecBuilder,
}

impl<'a> Planner<'a> {
    pub fn plan(
        skeleton: &'a Skeleton,
        layout: &'a Layout,
        recipe: &'a Recipe,
        statistics: &'a Statistics,
        changes: &'a mut Changes,
    ) -> Result<SpecBuilder> {
        let (graph, mut is_mask) = (skeleton.graph, flow::masks(skeleton, statistics));
        let (readers, mut spreads, plan) = (
            graph.readers(),
            flow::output_spreads(graph, statistics),
            SpecBuilder {
                computes_in_fp16: true,
                packs_blocks: recipe.matmul_nbits,
                ..SpecBuilder::default()
            },
        );
        if recipe.quantize_all {
            is_mask.fill(false);
            spreads.fill(1.0);
        }
        let mut planner = Planner {
            skeleton,
            graph,
            layout,
            recipe,
            statistics,
            changes,
            readers,
            is_mask,
            spreads,
            plan,
        };
        for (id, node) in graph.nodes.iter().enumerate() {
            let is_activation = node
                .writes()
                .any(|value| layout.is_activation[value] && skeleton.is_float32(value));
            match layout.groups.part(id).scheme {
                Scheme::Float => {}
                _ if !is_activation => {}
                _ if node.kind.is_control_flow() => {
                    planner.leave(FloatReason::InSubgraph, node.output())
                }
                Scheme::Fp16 => planner.halve(id, node),
                scheme => planner.quantize(id, node, scheme)?,
            }
        }
        planner.tie_tables()?;
        Ok(planner.plan)
    }

    fn leave(&mut self, reason: FloatReason, value: Option<ValueId>) {
        self.changes
            .note_left_in_float(reason, value.map_or("", |value| self.graph.name(value)));
    }

    fn float_constant(&self, value: Option<ValueId>) -> Option<&'a Tensor> {
        self.graph
            .constant(value?)
            .filter(|tensor| tensor.dtype() == DType::F32 && tensor.count() > 0)
    }

    fn extremes(&self, value: ValueId) -> Option<Range> {
        let constant = self
            .graph
            .constant(value)
            .and_then(|tensor| tensor.values().ok());
        constant.map(Range::of).or(self.statistics.extremes(value))
    }

    /// Whether a value can be quantized. If it cannot, the user is told why.
    fn has_range(&mut self, value: ValueId) -> bool {
        let Some(magnitude) = self.extremes(value).map(Range::magnitude) else {
            return false;
        };
        let reason = match () {
            _ if self.is_mask[value] => FloatReason::Mask,
            _ if !magnitude.is_finite() => FloatReason::NotFinite,
            _ if magnitude == 0.0 && self.graph.constant(value).is_none() => {
                FloatReason::AlwaysZero
            }
            _ => return true,
        };
        self.leave(reason, Some(value));
        false
    }

    fn quantize(&mut self, id: NodeId, node: &Node, scheme: Scheme) -> Result<()> {
        let everywhere = QuantType::of_activations(scheme)
            .filter(|_| self.layout.placement == Placement::EveryTensor);
        if factors(node) > 0 {
            self.product(id, node, scheme)?;
        } else if !node.kind.inner_weights().is_empty() {
            self.block(id, node, scheme)?;
        } else if self.graph.is_lookup(node) {
            self.table(id, node, scheme, everywhere)?;
        } else if let Some(quant_type) =
            everywhere.filter(|_| !node.writes().any(|value| self.is_mask[value]))
        {
            if self.joins_unlike_outputs(node, quant_type) {
                self.leave(FloatReason::UnlikeRanges, node.output());
                return Ok(());
            }
            self.operands(id, node, quant_type)?;
        }
        let result = QuantType::of_activations(self.layout.groups.part(id).result)
            .filter(|_| everywhere.is_some());
        result.into_iter().for_each(|quant_type| {
            node.writes()
                .for_each(|value| self.result(id, node, value, quant_type))
        });
        Ok(())
    }

    fn set_operand(&mut self, id: NodeId, slot: usize, params: QuantParams) {
        self.plan
            .inputs
            .insert((id, slot), Quantizer::Static(params));
    }

    fn operand_params(&self, id: NodeId, slot: usize) -> Option<&QuantParams> {
        if let Quantizer::Static(params) = self.plan.inputs.get(&(id, slot))? {
            Some(params)
        } else {
            None
        }
    }
}
