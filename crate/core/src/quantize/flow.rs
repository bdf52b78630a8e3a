//! What tensors carry: activations, or masks and other bookkeeping, which must stay exact.

use super::calibrate::Statistics;
use crate::align::{Class, Skeleton};
use crate::graph::{Graph, Node, OpKind, Role, ValueId};
use crate::masks::{CERTAIN_MASK_MAGNITUDE, MASK_MAGNITUDE, carried, reaches_softmax};
use crate::quant_type::Range;
use crate::report::QuantizerKind;
use crate::spec::{FakeQuant, Target};
use crate::tensor::DType;
use std::collections::HashMap;

/// How many leading operands an operator multiplies together. Conv and MatMul have two.
pub fn factors(node: &Node) -> usize {
    match &node.kind {
        OpKind::Attention => 3,
        OpKind::Einsum if node.inputs.len() > 1 => node.inputs.len(),
        _ if node.role.is_linear() => 2,
        _ => 0,
    }
}

/// For each value, whether it descends from a float or image input, a table or a layer with weights.
/// Other floats, such as sizes and positions, are whole numbers in disguise.
pub fn activations(skeleton: &Skeleton) -> Vec<bool> {
    let graph = skeleton.graph;
    let facts = |value: ValueId| skeleton.probe.facts[value].as_ref();
    let mut found = vec![false; graph.values.len()];
    for &input in &graph.inputs {
        found[input] = facts(input).is_some_and(|facts| {
            facts.dtype.is_float() || facts.dtype == DType::U8 && facts.shape.len() > 2
        });
    }
    for node in &graph.nodes {
        // Rotary embeddings multiply positions by frequencies, with nothing to sum over.
        let sums = !node.is(OpKind::MatMul)
            || node
                .operand(0)
                .and_then(facts)
                .is_some_and(|facts| facts.shape.last() != Some(&1));
        let is_layer = (factors(node) > 0 || !node.kind.inner_weights().is_empty())
            && sums
            && node
                .output()
                .is_some_and(|output| skeleton.classes[output] == Class::Data);
        let carries = is_layer
            || graph.is_lookup(node)
            || node.role != Role::Shape && node.reads().any(|value| found[value]);
        node.writes().for_each(|value| {
            found[value] = carries && facts(value).is_some_and(|facts| facts.dtype != DType::Bool)
        });
    }
    found
}

/// Whether two computed tensors are multiplied on the way to a softmax.
pub fn has_attention(skeleton: &Skeleton) -> bool {
    let reaches = reaches_softmax(skeleton.graph);
    skeleton.graph.nodes.iter().any(|node| {
        let computed = |slot: usize| {
            node.operand(slot)
                .is_some_and(|value| skeleton.classes[value] == Class::Data)
        };
        node.is(OpKind::Attention)
            || factors(node) > 0
                && computed(0)
                && computed(1)
                && node.writes().any(|value| reaches[value])
    })
}

/// For each value, whether it may hold a mask's constant. The graph decides as well as the
/// calibration data, which may have had nothing to mask.
pub fn masks(skeleton: &Skeleton, statistics: &Statistics) -> Vec<bool> {
    let (graph, reaches) = (skeleton.graph, reaches_softmax(skeleton.graph));
    let is_huge = |value: ValueId, magnitude: f32| {
        magnitude
            >= if reaches[value] {
                MASK_MAGNITUDE
            } else {
                CERTAIN_MASK_MAGNITUDE
            }
    };
    let peak = |value: ValueId| {
        let small = skeleton.probe.kept[value]
            .as_ref()
            .filter(|_| skeleton.classes[value] < Class::Data);
        let values = graph.constant(value).or(small)?.values::<f32>().ok()?;
        Some(values.iter().fold(0.0, |peak, value| value.abs().max(peak)))
    };
    let mut masked = vec![false; graph.values.len()];
    for &input in &graph.inputs {
        // An additive mask is zero where it hides nothing.
        masked[input] = statistics.extremes(input).is_some_and(|range| {
            range.high <= 0.0 && reaches[input] && (range.low == 0.0 || is_huge(input, -range.low))
        });
    }
    for node in &graph.nodes {
        for value in carried(node) {
            masked[value] |= peak(value).is_some_and(|peak| is_huge(value, peak));
        }
        let is_filled = node.is(OpKind::ConstantOfShape);
        let carries = carried(node).any(|value| masked[value]);
        for value in node.writes() {
            let seen = statistics.extremes(value).is_some_and(|range| {
                -range.low >= CERTAIN_MASK_MAGNITUDE
                    || is_filled && is_huge(value, range.magnitude())
            });
            masked[value] = carries || seen;
        }
    }
    masked
}

/// Whether every value of the result is one of the first operand's, so that its parameters serve again.
pub fn keeps_params(node: &Node) -> bool {
    matches!(node.role, Role::Copy | Role::Reshape | Role::Move)
        || matches!(
            node.kind,
            OpKind::MaxPool | OpKind::GlobalMaxPool | OpKind::ReduceMax | OpKind::ReduceMin
        )
}

/// For each quantizer, the one before it that has already rounded the same values in the same way.
pub fn repeated_quantizers(graph: &Graph, quantizers: &[FakeQuant]) -> Vec<Option<usize>> {
    let is_result = |fake_quant: &FakeQuant| {
        fake_quant.kind == QuantizerKind::Activation
            && matches!(fake_quant.first_target(), Target::Value(_))
    };
    let results = quantizers
        .iter()
        .enumerate()
        .filter(|(_, fake_quant)| is_result(fake_quant));
    let by_value = HashMap::<ValueId, usize>::from_iter(
        results.map(|(index, fake_quant)| (fake_quant.value, index)),
    );
    let earlier = |fake_quant: &FakeQuant| {
        let node = graph
            .producer(fake_quant.value)
            .filter(|node| is_result(fake_quant) && keeps_params(node))?;
        let earlier = *by_value.get(&node.operand(0)?)?;
        (quantizers[earlier].quantizer == fake_quant.quantizer).then_some(earlier)
    };
    quantizers.iter().map(earlier).collect()
}

/// For each value that a Concat has joined and that goes on to an output: how many times its
/// range is that of its narrowest part. Boxes up to 640 would wipe out scores up to 1.
pub fn output_spreads(graph: &Graph, statistics: &Statistics) -> Vec<f32> {
    let mut reaches_output = vec![false; graph.values.len()];
    graph
        .outputs
        .iter()
        .for_each(|&output| reaches_output[output] = true);
    let pads = |node: &Node| node.role == Role::Pad || node.scatters();
    for node in graph
        .nodes
        .iter()
        .rev()
        .filter(|node| node.role.only_moves() || pads(node))
    {
        if node.writes().any(|value| reaches_output[value]) {
            node.reads().for_each(|value| reaches_output[value] = true);
        }
    }
    let magnitude = |value: ValueId| statistics.extremes(value).map(Range::magnitude);
    // The whole's magnitude, and its narrowest part's.
    let mut joined: Vec<Option<[f32; 2]>> = vec![None; graph.values.len()];
    for node in &graph.nodes {
        let found = if node.role == Role::Concat {
            let parts = node
                .reads()
                .filter_map(|part| joined[part].map(|[_, least]| least).or(magnitude(part)));
            node.output()
                .and_then(magnitude)
                .zip(parts.reduce(f32::min))
                .map(Into::into)
        } else if pads(node) {
            node.reads().find_map(|source| joined[source])
        } else {
            node.operand(0)
                .filter(|_| keeps_params(node))
                .and_then(|source| joined[source])
        };
        node.writes()
            .for_each(|value| joined[value] = found.filter(|_| reaches_output[value]));
    }
    joined
        .into_iter()
        .map(|found| found.map_or(1.0, |[whole, least]| whole / least))
        .collect()
}
