//! Folds batch norm, whole or decomposed as a constant Mul and Add, into the Conv or Gemm before it.

use super::{Changes, Selection, Stage};
use crate::align::{Affine, OpId, Skeleton, Weight, at};
use crate::error::Result;
use crate::graph::{Graph, Node, NodeId, OpKind, Role};
use crate::tensor::{DType, Tensor};
use std::collections::HashSet;

struct Fold {
    /// The layer, and then the nodes that it absorbs.
    nodes: Vec<NodeId>,
    weight: Tensor,
    bias: Tensor,
}

fn find(
    skeleton: &Skeleton,
    readers: &[Vec<NodeId>],
    selection: &Selection,
    op: OpId,
) -> Option<Fold> {
    let (graph, layer) = (skeleton.graph, skeleton.node(op));
    let weight = skeleton
        .weight(op)
        .filter(|weight| weight.stored.dtype() == DType::F32)?;
    let has_plain_bias = layer.operand(2).is_none_or(|bias| {
        graph
            .constant(bias)
            .is_some_and(|bias| bias.shape().last().is_none_or(|&size| size == bias.count()))
    });
    let is_matrix = skeleton.shape(*skeleton.ops[op].ports.first()?)?.len() == 2;
    let takes_bias = layer.is_any(&[OpKind::Conv, OpKind::ConvTranspose, OpKind::Gemm])
        || layer.is(OpKind::MatMul) && is_matrix;
    if !takes_bias || !has_plain_bias || selection.excludes(graph, layer) {
        return None;
    }
    let (mut nodes, mut affine, mut last) = (vec![skeleton.ops[op].node], weight.after.clone(), op);
    while let Some(next) = skeleton.sole_consumer(skeleton.ops[last].outputs[0]) {
        let follows = skeleton
            .node(last)
            .output()
            .is_some_and(|output| readers[output] == [skeleton.ops[next].node]);
        let step = skeleton.affine(next, weight.channel_axis());
        let is_finite = |step: &Affine| {
            step.gain
                .iter()
                .chain(&step.shift)
                .all(|value| value.abs() < 1e9)
        };
        let Some(step) = step.filter(|step| {
            follows && is_finite(step) && !selection.excludes(graph, skeleton.node(next))
        }) else {
            break;
        };
        nodes.push(skeleton.ops[next].node);
        (affine, last) = (affine.then(&step), next);
    }
    // A MatMul and its bias are already a fusion group.
    let is_worthwhile = nodes[1..]
        .iter()
        .any(|&id| !layer.is(OpKind::MatMul) || graph.nodes[id].role != Role::Add);
    is_worthwhile.then(|| apply(nodes, &weight, &affine).ok())?
}

fn apply(nodes: Vec<NodeId>, weight: &Weight, affine: &Affine) -> Result<Fold> {
    let mut values: Vec<f32> = weight.stored.to_vec()?;
    weight.scale_outputs(&mut values, |output| at(&affine.gain, output));
    let bias: Vec<f64> = (0..weight.channels().1)
        .map(|channel| at(&affine.shift, channel))
        .collect();
    Ok(Fold {
        nodes,
        weight: Tensor::new(DType::F32, weight.stored.shape(), values)?,
        bias: Tensor::collect(DType::F32, &[bias.len()], &bias)?,
    })
}

fn output_name<'a>(graph: &'a Graph, node: &Node) -> &'a str {
    node.output().map_or("", |output| graph.name(output))
}

pub fn into_weights(
    stage: &mut Stage,
    selection: &mut Selection,
    changes: &mut Changes,
) -> Result<bool> {
    let (skeleton, readers) = (stage.skeleton(), stage.graph.readers());
    let folds: Vec<Fold> = (0..skeleton.ops.len())
        .filter_map(|op| find(&skeleton, &readers, selection, op))
        .collect();
    let (Stage { onnx, graph, .. }, mut absorbed) = (stage, HashSet::new());
    for Fold {
        nodes,
        weight,
        bias,
    } in folds
    {
        let merged: Vec<&Node> = nodes.iter().map(|&id| &graph.nodes[id]).collect();
        let output = output_name(graph, merged[merged.len() - 1]);
        selection.merge(graph, &merged, output);
        for node in &merged[1..] {
            let what = if matches!(node.role, Role::BatchNorm { .. }) {
                "batch norm"
            } else {
                "constant factors and offsets"
            };
            changes.note(
                &format!("Folded {what} into weights"),
                output_name(graph, node),
            );
        }
        let weight_name = format!("{}_folded", onnx.graph.nodes[nodes[0]].inputs[1]);
        let (weight, bias) = (
            onnx.add_constant(&weight_name, weight),
            onnx.add_constant(&format!("{output}_bias"), bias),
        );
        let layer = &mut onnx.graph.nodes[nodes[0]];
        if merged[0].is(OpKind::MatMul) {
            layer.op_type = "Gemm".into();
        }
        layer
            .attributes
            .retain(|attribute| !matches!(&*attribute.name, "alpha" | "beta"));
        layer.set_input(1, weight);
        layer.set_input(2, bias);
        layer.outputs = vec![output.into()];
        absorbed.extend(nodes.into_iter().skip(1));
    }
    let mut ids = 0..;
    onnx.graph
        .nodes
        .retain(|_| ids.next().is_some_and(|id| !absorbed.contains(&id)));
    Ok(!absorbed.is_empty())
}
