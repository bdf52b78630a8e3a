//! The activations that must keep one scale between them.
//!
//! Backends require that of the input and the result of a Reshape, a MaxPool or a Concat, each by rules of its own. Whatever
//! the file has equal across an operator is therefore kept equal.

use crate::align::{Quantizer, SignalId, Skeleton};
use crate::graph::{OpKind, Role, ValueId};
use crate::report::QuantizerKind;
use crate::spec::FakeQuant;
use crate::tensor::{Granularity, QuantParams};
use std::collections::{HashMap, HashSet};

pub struct Group {
    pub params: QuantParams,
    /// The quantized model's values that hold such codes.
    pub values: Vec<ValueId>,
    /// The spec's quantizers among them.
    pub members: Vec<usize>,
    /// Those of the members whose codes are not made from other codes of the group.
    pub sources: Vec<usize>,
    /// A kernel may demand these very parameters, or stored codes have them too.
    pub is_fixed: bool,
    /// The model's caller makes or reads these codes.
    pub is_exposed: bool,
}

fn has_fixed_grid(skeleton: &Skeleton, signal: SignalId, params: &QuantParams) -> bool {
    use OpKind::*;
    let Some(op) = skeleton.signals[signal].producer else {
        return false;
    };
    let is_bounded = matches!(
        skeleton.node(op).kind,
        Softmax | LogSoftmax | Sigmoid | Tanh | LpNormalization
    );
    let rescales = matches!(
        skeleton.node(op).role,
        Role::Linear(_) | Role::Add | Role::Sub | Role::Mul | Role::Div
    );
    let shares_codes = || {
        skeleton
            .constants(op)
            .iter()
            .any(|(_, constant)| constant.params() == Some(params))
    };
    is_bounded && params.scales[0].log2().fract() == 0.0 || !rescales && shares_codes()
}

pub fn find(skeleton: &Skeleton, quantizers: &[FakeQuant]) -> Vec<Group> {
    let (graph, mut groups, mut group_of) = (
        skeleton.graph,
        Vec::<Group>::new(),
        HashMap::<ValueId, usize>::new(),
    );
    let mut firsts = HashSet::new();
    for (signal, own) in skeleton.signals.iter().enumerate() {
        let sources = own
            .producer
            .filter(|&op| !skeleton.node(op).role.is_linear());
        let sources = Vec::from_iter(
            sources
                .iter()
                .flat_map(|&op| skeleton.operand_signals(op))
                .chain([signal]),
        );
        for &value in &own.values {
            let Some(Quantizer::Static(params)) = skeleton.quantizer(value) else {
                continue;
            };
            let earlier = sources
                .iter()
                .flat_map(|&source| &skeleton.signals[source].values);
            let mut alike = Vec::from_iter(
                earlier
                    .filter_map(|value| group_of.get(value).copied())
                    .filter(|&group| groups[group].params == params),
            );
            tiny_sort::stable::sort(&mut alike);
            alike.dedup();
            let is_fixed = params.granularity != Granularity::Tensor
                || has_fixed_grid(skeleton, signal, &params);
            let number = alike.first().copied().unwrap_or_else(|| {
                firsts.insert(value);
                groups.push(Group {
                    params,
                    values: Vec::new(),
                    members: Vec::new(),
                    sources: Vec::new(),
                    is_fixed: false,
                    is_exposed: false,
                });
                groups.len() - 1
            });
            let mut joined = vec![value];
            for &other in alike.iter().skip(1) {
                joined.append(&mut groups[other].values);
                groups[number].is_fixed |= groups[other].is_fixed;
            }
            group_of.extend(joined.iter().map(|&value| (value, number)));
            groups[number].values.extend(joined);
            groups[number].is_fixed |= is_fixed;
        }
    }
    for group in graph
        .inputs
        .iter()
        .chain(&graph.outputs)
        .filter_map(|value| group_of.get(value))
    {
        groups[*group].is_exposed = true;
    }
    for (index, fake_quant) in quantizers
        .iter()
        .enumerate()
        .filter(|(_, fake_quant)| fake_quant.kind == QuantizerKind::Activation)
    {
        let values = || fake_quant.origin.iter().flat_map(|origin| &origin.values);
        if let Some(&group) = values().find_map(|value| group_of.get(value)) {
            let is_source = values().any(|value| firsts.contains(value));
            groups[group].members.push(index);
            groups[group].sources.extend(is_source.then_some(index));
        }
    }
    groups.retain(|group| !group.members.is_empty());
    groups
}
