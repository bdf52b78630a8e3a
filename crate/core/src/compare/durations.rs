//! Whole numbers that a model computes from its activations, and that set the length of its output, as the durations of speech do.
//! One that rounds the other way shifts all that follows. So a diagnosis keeps the float model's, and its experiments line up.

use crate::align::{Class, Pair, Sides};
use crate::graph::{Node, OpKind, Primitive, Role, Unary, ValueId};

fn rounds_to_whole(node: &Node) -> bool {
    let primitives = Vec::from_iter(node.primitives());
    matches!(
        primitives[..],
        [Primitive::Unary(Unary::Ceil | Unary::Floor | Unary::Round)]
    )
}

/// Each in both models.
pub fn find([float, quantized]: &Sides, pairs: &[Pair]) -> Vec<[ValueId; 2]> {
    let (graph, mut sets_a_size) = (float.graph, vec![false; float.graph.values.len()]);
    let mut is_duration = sets_a_size.clone();
    for node in graph
        .nodes
        .iter()
        .rev()
        .filter(|node| !matches!(node.role, Role::Shape | Role::Select))
    {
        let sizes = match node.kind {
            OpKind::Range | OpKind::ConstantOfShape => &node.inputs[..],
            OpKind::Expand | OpKind::Tile => node.inputs.get(1..).unwrap_or_default(),
            _ if !node.writes().any(|value| sets_a_size[value]) => &[],
            _ if rounds_to_whole(node) => {
                node.writes()
                    .for_each(|value| is_duration[value] = float.classes[value] == Class::Data);
                &[]
            }
            _ => &node.inputs[..],
        };
        sizes
            .iter()
            .flatten()
            .for_each(|&value| sets_a_size[value] = true);
    }
    let values = pairs.iter().map(|pair| {
        [
            float.signals[pair.signals[0]].values[0],
            quantized.signals[pair.signals[1]].values[0],
        ]
    });
    values
        .filter(|&[own, other]| is_duration[own] && quantized.is_float32(other))
        .collect()
}
