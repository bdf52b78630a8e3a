//! Where in a graph a backend's behaviour is to be expected. A dump is held against it in every layer.

use crate::exec::Emulation;
use crate::graph::{Graph, Node, NodeId, OpKind, Role, ValueId};
use crate::tensor::DType;

fn code_type(graph: &Graph, codes: ValueId) -> Option<DType> {
    Some(graph.constant(graph.values[codes].encoding?.zero?)?.dtype())
}

/// On x86, onnxruntime's integer kernels read and write uint8. It makes that of int8 codes that go to one place.
fn can_be_uint8(graph: &Graph, readers: &[Vec<NodeId>], codes: ValueId) -> bool {
    let uses = |value: ValueId| readers[value].len() + usize::from(graph.outputs.contains(&value));
    let decoded = readers[codes]
        .iter()
        .filter_map(|&reader| graph.nodes[reader].output());
    match code_type(graph, codes) {
        Some(DType::I8) => decoded.map(uses).sum::<usize>() <= 1,
        dtype => dtype.is_none_or(|dtype| dtype.bits() == 8),
    }
}

/// Whether a quantizer follows that could be fused into the layer. The optimizer removes or passes what may lie between.
fn is_quantized_next(graph: &Graph, readers: &[Vec<NodeId>], mut value: ValueId) -> bool {
    while let [first, ..] = readers[value][..] {
        let (node, is_only) = (&graph.nodes[first], readers[value].len() == 1);
        match (node.role, node.output()) {
            (Role::Quantize, Some(codes)) => return can_be_uint8(graph, readers, codes),
            (Role::Clamp | Role::Pool | Role::Copy | Role::Reshape | Role::Move, Some(next))
                if is_only =>
            {
                value = next
            }
            _ => break,
        }
    }
    false
}

/// Whether onnxruntime gives the layer a kernel for uint8 times int8.
fn can_saturate(graph: &Graph, readers: &[Vec<NodeId>], node: &Node) -> bool {
    if node.is_quantized() {
        // The kernels for int8 inputs widen them.
        return node.operand(0).and_then(|codes| code_type(graph, codes)) != Some(DType::I8);
    }
    // Of an operand that is dequantized as the model runs.
    let is_uint8 = |index: usize| {
        let operand = node
            .operand(index)
            .filter(|&value| graph.constant(value).is_none())?;
        let producer = graph
            .producer(operand)
            .filter(|own| own.role == Role::Dequantize)?;
        Some(can_be_uint8(graph, readers, producer.operand(0)?))
    };
    // Unlike a Conv, a MatMul has an integer kernel with a float result.
    let result = node.output().filter(|_| node.kind == OpKind::Conv);
    is_uint8(0) != Some(false)
        && is_uint8(1) != Some(true)
        && result.is_none_or(|result| is_quantized_next(graph, readers, result))
}

/// For each node, whether it is to run with this emulation.
pub fn affected_nodes(graph: &Graph, emulation: Emulation) -> Vec<bool> {
    let readers = graph.readers();
    let is_affected = |node: &Node| match emulation {
        Emulation::PairSaturation { .. } => can_saturate(graph, &readers, node),
        _ => true,
    };
    graph.nodes.iter().map(is_affected).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Net, noise};

    fn is_affected(rest: fn(Net) -> Net) -> bool {
        let net = Net::new(&[1, 2, 4])
            .int8_weight("w", &noise(&[2, 2, 1], 0), 0.01)
            .qdq("x", 0.1, "input")
            .node("Conv", &["input", "w"], "sums");
        let graph = rest(net).model().graph;
        let conv = graph.nodes.iter().position(|node| node.is(OpKind::Conv));
        affected_nodes(&graph, Emulation::pair_saturation(&graph))[conv.unwrap()]
    }

    #[test]
    fn a_conv_saturates_between_int8_codes_that_go_to_one_place() {
        assert!(is_affected(|net| net.qdq("sums", 0.1, "y")));
        assert!(is_affected(|net| net
            .node("Relu", &["sums"], "active")
            .qdq("active", 0.1, "y")));
        assert!(!is_affected(|net| net.node("Tanh", &["sums"], "y")));
        assert!(!is_affected(|net| net.qdq("sums", 0.1, "result").node(
            "Add",
            &["result", "input"],
            "y"
        )));
    }
}
