//! Which nodes can compute in fp16.

use super::{FloatReason, Planner, Quantizer, data_slots};
use crate::graph::{Node, NodeId, OpKind, Role, ValueId};
use crate::quant_type::Range;
use crate::tensor::DType;

/// Half of fp16's largest value, since other inputs may go further than those seen.
const MAX_HALF: f32 = 32752.0;
const MIN_HALF: f32 = 6e-8;
/// ONNX or onnxruntime lacks some fp16 form of these.
const FLOAT32_ONLY: &[OpKind] = &[
    OpKind::Celu,
    OpKind::MeanVarianceNormalization,
    OpKind::ScatterElements,
    OpKind::ScatterND,
];

impl Planner<'_> {
    pub(super) fn halve(&mut self, id: NodeId, node: &Node) {
        let slots = if node.is_any(&[OpKind::Resize, OpKind::Upsample]) {
            0..1
        } else {
            0..node.inputs.len()
        };
        let operands: Vec<(usize, ValueId)> = slots
            .filter_map(|slot| {
                Some((
                    slot,
                    node.inputs[slot].filter(|&value| self.skeleton.is_float32(value))?,
                ))
            })
            .collect();
        let results: Vec<ValueId> = node
            .writes()
            .filter(|&value| self.skeleton.is_float32(value))
            .collect();
        let all = || {
            operands
                .iter()
                .map(|&(_, value)| value)
                .chain(results.iter().copied())
        };
        let fits = |value: ValueId| {
            self.extremes(value)
                .map(Range::magnitude)
                .is_some_and(|peak| peak == 0.0 || (MIN_HALF..MAX_HALF).contains(&peak))
        };
        // A norm's statistics are float32 whatever its input is. Its scale and bias, which come after, are not.
        let part = self.layout.groups.part(id);
        let joins_paths = |&later: &NodeId| {
            later >= id
                && self.graph.nodes[later]
                    .reads()
                    .all(|value| self.graph.constant(value).is_none())
        };
        if data_slots(node).is_empty()
            || node.is_any(FLOAT32_ONLY)
            || part.is_decomposed_norm() && part.nodes.iter().any(joins_paths)
            || matches!(node.role, Role::Norm { .. }) && results.len() > 1
        {
            return;
        } else if all().any(|value| self.is_mask[value]) {
            return self.leave(FloatReason::Mask, node.output());
        } else if !all().all(fits) {
            return self.leave(FloatReason::OutsideFp16, node.output());
        }
        self.plan.inputs.extend(
            operands
                .into_iter()
                .map(|(slot, _)| ((id, slot), Quantizer::Cast(DType::F16))),
        );
        self.plan.results.extend(
            results
                .into_iter()
                .map(|value| (value, Quantizer::Cast(DType::F16))),
        );
    }
}
