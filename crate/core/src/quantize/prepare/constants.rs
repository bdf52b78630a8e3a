//! Removes the nodes that give the same result for every input, and those that only copy.

use super::{Changes, Selection, Stage};
use crate::error::Result;
use crate::exec::run_node;
use crate::graph::{Dim, Node, OpKind, Role, ValueId};
use crate::tensor::Tensor;
use std::collections::HashMap;

/// The inputs whose values decide the shape of a node's result.
fn sizing_inputs(node: &Node) -> impl Iterator<Item = ValueId> + '_ {
    let first = match &node.kind {
        _ if node.role == Role::Reshape => 1,
        OpKind::Expand
        | OpKind::Tile
        | OpKind::Slice
        | OpKind::Split
        | OpKind::Pad
        | OpKind::Resize
        | OpKind::Upsample
        | OpKind::OneHot
        | OpKind::TopK => 1,
        kind if kind.is_reduction() => 1,
        OpKind::Range | OpKind::ConstantOfShape | OpKind::If | OpKind::Loop => 0,
        _ if matches!(node.role, Role::Select) => 0,
        _ => node.inputs.len(),
    };
    node.inputs.iter().skip(first).flatten().copied()
}

pub fn fold(
    Stage { onnx, graph, probe }: &mut Stage,
    selection: &Selection,
    changes: &mut Changes,
) -> Result<bool> {
    let mut known: Vec<Option<Tensor>> = graph
        .values
        .iter()
        .map(|value| value.constant.clone())
        .collect();
    let mut has_fixed_shape: Vec<bool> = known.iter().map(Option::is_some).collect();
    for &input in &graph.inputs {
        let dims = graph.values[input]
            .declared
            .as_ref()
            .and_then(|declared| declared.shape.as_ref());
        has_fixed_shape[input] =
            dims.is_some_and(|dims| dims.iter().all(|dim| matches!(dim, Dim::Fixed(_))));
    }
    let mut kept = Vec::new();
    for (node, proto) in graph
        .nodes
        .iter()
        .zip(std::mem::take(&mut onnx.graph.nodes))
    {
        let fixed = node.reads().all(|value| has_fixed_shape[value])
            && sizing_inputs(node).all(|value| known[value].is_some());
        node.writes()
            .for_each(|value| has_fixed_shape[value] = fixed);
        let results = match node.role {
            _ if selection.excludes(graph, node) || node.is_random() => None,
            Role::Shape if fixed => node
                .writes()
                .map(|value| probe.kept[value].clone())
                .collect(),
            _ if node.reads().all(|value| known[value].is_some()) => Some(run_node(
                node,
                node.inputs
                    .iter()
                    .map(|&input| known[input?].clone())
                    .collect(),
            )?),
            _ => None,
        };
        // A file cannot store a sequence.
        let Some(results) =
            results.filter(|results: &Vec<Tensor>| !results.iter().any(Tensor::has_items))
        else {
            kept.push(proto);
            continue;
        };
        for (value, tensor) in node
            .outputs
            .iter()
            .zip(results)
            .filter_map(|(&value, tensor)| Some((value?, tensor)))
        {
            changes.note("Folded constants", graph.name(value));
            onnx.set_constant(graph.name(value), tensor.clone());
            known[value] = Some(tensor);
        }
    }
    onnx.graph.nodes = kept;
    Ok(onnx.graph.nodes.len() < graph.nodes.len())
}

/// Identity and Dropout would hide a layer's activation or batch norm from it.
pub fn drop_copies(
    Stage { onnx, graph, .. }: &mut Stage,
    selection: &Selection,
    changes: &mut Changes,
) -> bool {
    let (mut sources, mut kept) = (HashMap::<String, String>::new(), Vec::new());
    for (node, proto) in graph
        .nodes
        .iter()
        .zip(std::mem::take(&mut onnx.graph.nodes))
    {
        match (
            node.role,
            node.operand(0),
            &node.writes().collect::<Vec<_>>()[..],
        ) {
            (Role::Copy, Some(input), &[output])
                if !graph.outputs.contains(&output) && !selection.excludes(graph, node) =>
            {
                let source = sources
                    .get(graph.name(input))
                    .map_or(graph.name(input), String::as_str);
                sources.insert(graph.name(output).into(), source.into());
                changes.note("Removed Identity and Dropout", graph.name(output));
            }
            _ => kept.push(proto),
        }
    }
    onnx.graph.nodes = kept;
    onnx.graph
        .inner_values
        .retain(|value| !sources.contains_key(&value.name));
    onnx.graph.rename(&sources);
    !sources.is_empty()
}
