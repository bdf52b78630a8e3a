//! Where in a graph the large negative constants of attention masks can go.

use crate::graph::{Graph, Node, OpKind, Role, ValueId};

/// On its way to a softmax, a value this large is there to mask.
pub const MASK_MAGNITUDE: f32 = 1e3;
/// A value this large is a mask wherever it goes.
pub const CERTAIN_MASK_MAGNITUDE: f32 = 1e9;

/// Swin masks with -100.
const MIN_STATED_MASK_MAGNITUDE: f32 = 50.0;

/// The operands that reach a node's result with their magnitude, as a mask does.
pub fn carried(node: &Node) -> impl Iterator<Item = ValueId> + '_ {
    let slots = match (node.role, &node.kind) {
        (Role::Add | Role::Sub | Role::Mul | Role::Concat, _)
        | (_, OpKind::Max | OpKind::Min | OpKind::If | OpKind::Loop) => 0..node.inputs.len(),
        (Role::Copy | Role::Cast | Role::Reshape | Role::Move | Role::Div, _)
        | (_, OpKind::Neg | OpKind::Trilu | OpKind::Clip) => 0..1,
        (_, OpKind::Where) => 1..3,
        (_, OpKind::Gemm) => 2..3,
        (_, OpKind::Pad | OpKind::ScatterND | OpKind::ScatterElements) => 0..3,
        _ => 0..0,
    };
    slots.filter_map(|slot| node.operand(slot))
}

fn softmax_input(node: &Node) -> Option<ValueId> {
    match &node.kind {
        OpKind::Softmax | OpKind::LogSoftmax | OpKind::Exp => node.operand(0),
        OpKind::Attention => node.operand(3),
        _ => None,
    }
}

/// For each value, whether it is added to the scores of a softmax, or is those scores.
pub fn reaches_softmax(graph: &Graph) -> Vec<bool> {
    let mut reaches = vec![false; graph.values.len()];
    for node in graph.nodes.iter().rev() {
        softmax_input(node)
            .into_iter()
            .for_each(|value| reaches[value] = true);
        if node.writes().any(|value| reaches[value]) {
            carried(node).for_each(|value| reaches[value] = true);
        }
    }
    reaches
}

/// For each value, how far below zero one of its entries must be to count as masked.
pub fn mask_magnitudes(graph: &Graph) -> Vec<f32> {
    let reaches = reaches_softmax(graph);
    let usual = |&reaches: &bool| {
        if reaches {
            MASK_MAGNITUDE
        } else {
            CERTAIN_MASK_MAGNITUDE
        }
    };
    let (mut magnitudes, mut stated) = (
        Vec::from_iter(reaches.iter().map(usual)),
        vec![None; reaches.len()],
    );
    let of_constant = |value: ValueId| {
        let [low, high] = quantscope_kernels::extremes(graph.constant(value)?.values().ok()?);
        match high.max(-low) {
            peak if reaches[value] && high == 0.0 && peak >= MIN_STATED_MASK_MAGNITUDE => {
                Some(MASK_MAGNITUDE.min(peak / 2.0))
            }
            peak => (peak >= MASK_MAGNITUDE).then_some(MASK_MAGNITUDE),
        }
    };
    for node in &graph.nodes {
        let found = carried(node)
            .filter_map(|value| stated[value].or_else(|| of_constant(value)))
            .reduce(f32::min);
        for value in node.writes() {
            stated[value] = found;
            magnitudes[value] = found.unwrap_or(magnitudes[value]);
        }
    }
    magnitudes
}
