//! The report's plain descriptions of layers, quantizers and the graph.

use crate::align::{Facts, Pair, Quantizer, Sides, SignalId, Skeleton};
use crate::graph::Modules;
use crate::report::{self, Real};
use crate::tensor::{DType, Granularity};
use std::collections::BTreeSet;

/// A fused block has dozens.
const MAX_NAMED_OPS: usize = 6;

pub fn quantizer(quantizer: &Quantizer) -> report::QuantizerInfo {
    let plain = |dtype: DType, granularity: &str| report::QuantizerInfo {
        dtype: dtype.to_string(),
        granularity: granularity.into(),
        ..Default::default()
    };
    let params = match quantizer {
        Quantizer::Static(params) => params,
        Quantizer::Dynamic(_) => return plain(quantizer.dtype(), "dynamic"),
        Quantizer::Cast(dtype) => return plain(*dtype, "cast"),
    };
    let granularity = match params.granularity {
        Granularity::Tensor => "per tensor".into(),
        Granularity::Channel { .. } => "per channel".into(),
        Granularity::Block { size, .. } => format!("per block of {size}"),
    };
    let single = params.granularity == Granularity::Tensor;
    report::QuantizerInfo {
        scale: single.then(|| Real(params.scales[0].into())),
        zero_point: single.then(|| params.zeros[0]),
        range: Some([Real(params.range().0), Real(params.range().1)]),
        ..plain(params.code, &granularity)
    }
}

fn op_name(side: &Skeleton, signal: SignalId) -> String {
    side.signals[signal]
        .producer
        .map_or("Input", |op| &side.node(op).op)
        .into()
}

pub fn layer([float, quantized]: &Sides, pair: &Pair, fused: &Fused) -> report::Layer {
    let [signal, other] = pair.signals;
    let node = float.signals[signal].producer.map(|op| float.node(op));
    let Facts { dtype, shape } = float.facts(signal).cloned().unwrap_or(Facts {
        dtype: DType::F32,
        shape: Vec::new(),
    });
    report::Layer {
        tensor: float.name(signal).into(),
        node: node.map_or("", |node| &node.name).into(),
        op: op_name(float, signal),
        fused: fused[signal]
            .iter()
            .map(|&part| report::Fused {
                tensor: float.name(part).into(),
                op: op_name(float, part),
            })
            .collect(),
        attributes: node.map_or("", |node| &node.attributes).into(),
        dtype: dtype.to_string(),
        shape,
        quantized_tensor: quantized.graph.name(quantized.signals[other].seen).into(),
        quantizers: quantized.quantizers(other).iter().map(quantizer).collect(),
        rescaled: pair.adjustment.factor.is_some(),
        ..Default::default()
    }
}

/// For each float signal, the signals that are fused into it.
type Fused = [Vec<SignalId>];

/// Fused signals are drawn as one node with the signal that they end in.
pub fn graph(float: &Skeleton, fused: &Fused) -> Vec<report::GraphNode> {
    let hidden: BTreeSet<SignalId> = fused.iter().flatten().copied().collect();
    let shown: Vec<SignalId> = (0..float.signals.len())
        .filter(|signal| !hidden.contains(signal))
        .collect();
    let modules = Modules::new(float.graph);
    let node = |&signal: &SignalId| {
        let members = || fused[signal].iter().copied().chain([signal]);
        let ops = || members().filter_map(|member| float.signals[member].producer);
        let module = ops()
            .map(|op| modules.of(float.node(op)))
            .find(|module| !module.is_empty())
            .unwrap_or_default();
        let operands = ops().flat_map(|op| float.node(op).operands.iter().flatten());
        let inputs: BTreeSet<usize> = operands
            .filter_map(|&value| shown.binary_search(&float.signal_of[value]?).ok())
            .collect();
        let mut names = Vec::from_iter(members().map(|member| op_name(float, member)));
        if names.len() > MAX_NAMED_OPS {
            names.splice(1..names.len() - 1, ["…".into()]);
        }
        let op = names.join("+");
        report::GraphNode {
            tensor: float.name(signal).into(),
            op,
            module,
            inputs: Vec::from_iter(inputs),
            ..Default::default()
        }
    };
    let role = |&signal: &SignalId| {
        let first = fused[signal].first().unwrap_or(&signal);
        float.signals[*first].producer.map(|op| float.node(op).role)
    };
    let mut nodes = Vec::from_iter(shown.iter().map(node));
    report::names::assign(&mut nodes, &Vec::from_iter(shown.iter().map(role)));
    nodes
}
