//! Grids for what the model computes.

use super::{Planner, Quantizer, data_slots};
use crate::error::Result;
use crate::graph::{Node, NodeId, OpKind, Role, ValueId};
use crate::grids::Format;
use crate::quantize::flow::keeps_grid;
use crate::tensor::{DType, Granularity};

impl Planner<'_> {
    /// Quantizes a computed input of a node, on the grid that it already has if that is of this type.
    pub(super) fn edge(&mut self, id: NodeId, slot: usize, format: Format) {
        let Some(value) = self.graph.nodes[id].inputs[slot].filter(|&value| !self.layout.units.inner[value])
        else {
            return;
        };
        let grid = match self.plan.results.get(&value).cloned() {
            Some(Quantizer::Static(grid)) if grid.code == format.code => Some(grid),
            _ if self.graph.constant(value).is_some() || !self.has_range(value) => None,
            _ => self.statistics.range(value, self.recipe, format).map(|range| format.grid(range)),
        };
        grid.into_iter().for_each(|grid| self.set_operand(id, slot, grid));
    }

    pub(super) fn operands(&mut self, id: NodeId, node: &Node, format: Format) -> Result<()> {
        let is_norm = matches!(node.role, Role::Norm { .. });
        let is_alone = self.layout.units.part(id).nodes.len() == 1;
        for slot in data_slots(node) {
            match (self.float_constant(node.operand(slot)), slot) {
                (None, _) => self.edge(id, slot, format),
                _ if !is_alone => {}
                (_, 1) if is_norm => self.stored(id, slot, format.as_factor(), Granularity::Tensor)?,
                (_, 2) if is_norm => self.bias(id, (id, slot))?,
                // A divisor that rounds to zero would give infinities.
                (Some(divisor), 1) if node.role == Role::Div && divisor.count() > 1 => {}
                _ => self.stored(id, slot, format, Granularity::Tensor)?,
            }
        }
        Ok(())
    }

    /// Whether one grid for a node's result would leave some part of an output under half of its bits.
    pub(super) fn joins_unlike_outputs(&self, node: &Node, format: Format) -> bool {
        node.writes().any(|value| f64::from(self.spreads[value]) > format.steps().sqrt())
    }

    /// A part of a Concat is rounded once, straight to the grid of the whole.
    fn range_source(&self, value: ValueId, format: Format) -> ValueId {
        let mut source = value;
        while let &[id] = &self.readers[source][..] {
            let next = &self.graph.nodes[id];
            let is_usable = |&whole: &ValueId| {
                next.role == Role::Concat
                    && Format::of_activations(self.layout.units.part(id).scheme) == Some(format)
                    && !self.is_mask[whole]
                    && self.extremes(whole).is_some_and(|range| range.magnitude().is_finite())
                    && !self.graph.outputs.contains(&source)
                    && !self.joins_unlike_outputs(next, format)
            };
            let Some(whole) = next.output().filter(is_usable) else { break };
            source = whole;
        }
        source
    }

    pub(super) fn result(&mut self, id: NodeId, node: &Node, value: ValueId, format: Format) {
        if self.layout.units.inner[value] || !self.has_range(value) {
            return;
        }
        let levels = format.steps() as f32 + 1.0;
        let grid = match (&node.kind, format.code) {
            _ if keeps_grid(node) => self.operand_grid(id, 0).cloned(),
            (OpKind::Sigmoid | OpKind::HardSigmoid, DType::U8 | DType::U16) => {
                Some(format.fixed_grid(1.0 / levels, 0))
            }
            (OpKind::Tanh, DType::U16) => Some(format.fixed_grid(2.0 / levels, 1 << 15)),
            _ => self
                .statistics
                .range(self.range_source(value, format), self.recipe, format)
                .map(|range| format.grid(range)),
        };
        self.plan.results.extend(grid.map(|grid| (value, Quantizer::Static(grid))));
    }
}
