//! Replaces an If whose condition is constant with the branch that it takes, whose layers can then be quantized.

use super::{Changes, Selection, Stage};
use crate::error::Result;
use crate::formats::onnx::proto::NodeProto;
use crate::graph::OpKind;
use std::collections::HashMap;

pub fn inline(
    Stage { onnx, graph, .. }: &mut Stage,
    selection: &Selection,
    changes: &mut Changes,
) -> Result<bool> {
    let settled = graph.nodes.iter().enumerate().filter_map(|(id, node)| {
        let condition = graph.constant(
            node.operand(0)
                .filter(|_| node.is(OpKind::If) && !selection.excludes(graph, node))?,
        )?;
        Some((
            id,
            if condition.item::<u8>().ok()? != 0 {
                "then_branch"
            } else {
                "else_branch"
            },
        ))
    });
    let settled: Vec<_> = settled.collect();
    for &(id, taken) in settled.iter().rev() {
        let mut branch = onnx.graph.nodes[id]
            .take_attribute(taken)
            .and_then(|mut attribute| attribute.graph.take())
            .unwrap_or_default();
        onnx.absorb(&mut branch)?;
        let node = onnx.graph.nodes.remove(id);

        let (mut results, mut copies) = (HashMap::new(), Vec::new());
        for (inner, outer) in branch
            .outputs
            .iter()
            .zip(&node.outputs)
            .filter(|(_, outer)| !outer.is_empty())
        {
            if branch.defined_names().any(|name| *name == inner.name)
                && !results.contains_key(&inner.name)
            {
                results.insert(inner.name.clone(), outer.clone());
            } else {
                copies.push(NodeProto::new(
                    "Identity",
                    &[results.get(&inner.name).unwrap_or(&inner.name)],
                    outer,
                ));
            }
            changes.note("Replaced If with the branch that it takes", outer);
        }
        branch.rename(&results);
        onnx.graph
            .nodes
            .splice(id..id, branch.nodes.drain(..).chain(copies));
    }
    Ok(!settled.is_empty())
}
