//! Whole numbers that a model computes from its activations, and that set the length of its output, as the durations of speech do.
//! One that rounds the other way shifts all that follows. So pairing and diagnosis keep the float model's, and all else lines up.

use crate::align::{Class, classify};
use crate::error::Result;
use crate::exec::Run;
use crate::graph::{Graph, Node, OpKind, Primitive, Role, Unary, ValueId};
use crate::tensor::Tensor;

fn rounds_to_whole(node: &Node) -> bool {
    let primitives = Vec::from_iter(node.primitives());
    matches!(
        primitives[..],
        [Primitive::Unary(Unary::Ceil | Unary::Floor | Unary::Round)]
    )
}

fn of_graph(graph: &Graph) -> Vec<ValueId> {
    let (classes, mut sets_a_size, mut found) =
        (classify(graph), vec![false; graph.values.len()], Vec::new());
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
                found.extend(node.writes().filter(|&value| classes[value] == Class::Data));
                &[]
            }
            _ => &node.inputs[..],
        };
        sizes
            .iter()
            .flatten()
            .for_each(|&value| sets_a_size[value] = true);
    }
    found
}

/// Each in both graphs, with its value in the first on these inputs. They must be as many, and alike in type and shape.
pub fn find(graphs: [&Graph; 2], inputs: [&[Tensor]; 2]) -> Result<Vec<([ValueId; 2], Tensor)>> {
    let [own, other] = graphs.map(of_graph);
    if own.is_empty() || own.len() != other.len() {
        return Ok(Vec::new());
    }
    let (mut first, mut second) = (
        Run::new(graphs[0], inputs[0].into(), &own)?,
        Run::new(graphs[1], inputs[1].into(), &other)?,
    );
    let alike = |(own, other): (ValueId, ValueId)| {
        let (held, theirs) = (first.take(own).ok()?, second.take(other).ok()?);
        ((held.dtype(), held.shape()) == (theirs.dtype(), theirs.shape()))
            .then_some(([own, other], held))
    };
    Ok(own.into_iter().zip(other).filter_map(alike).collect())
}
