//! Why a tensor has no counterpart.

use super::pair::Pair;
use super::pairing::Pairing;
use super::skeleton::{Class, SignalId, Skeleton};
use super::weights::stored_value;
use crate::graph::{Role, ValueId};
use std::collections::HashSet;

pub struct Unpaired {
    pub value: ValueId,
    pub reason: String,
}

const NOT_COMPUTED: &str = "not computed: it needs an operator that cannot be run";

/// For each signal, the nearest one at or after it that is compared.
fn next_compared(side: &Skeleton, compared: &HashSet<SignalId>) -> Vec<Option<SignalId>> {
    let mut next = vec![None; side.signals.len()];
    for (id, signal) in side.signals.iter().enumerate().rev() {
        let later = signal
            .consumers
            .iter()
            .flat_map(|&op| &side.ops[op].outputs)
            .filter_map(|&output| next[output])
            .min();
        next[id] = if compared.contains(&id) {
            Some(id)
        } else {
            later
        };
    }
    next
}

pub fn of_float(
    float: &Skeleton,
    pairing: &Pairing,
    pairs: &[Pair],
    paired_weights: &HashSet<ValueId>,
) -> Vec<Unpaired> {
    let compared: HashSet<SignalId> = pairs.iter().map(|pair| pair.signals[0]).collect();
    let next = next_compared(float, &compared);
    let of_signal = |signal: SignalId| {
        match (pairing.fused_into[signal], next[signal]) {
        _ if float.facts(signal).is_none() => NOT_COMPUTED.into(),
        (Some(end), _) => format!("fused into {}", float.name(end)),
        _ if pairing.counterparts[signal].is_some() => "not comparable: the other model holds it rescaled, offset or rearranged, and makes up for that later".into(),
        (_, Some(next)) => format!("the quantized model has no such tensor; its error counts in {}", float.name(next)),
        _ => "the quantized model has no such tensor, or cannot compute it".into(),
    }
    };
    let mut unpaired = Vec::new();
    for value in
        (0..float.graph.values.len()).filter(|&value| float.classes[value] != Class::Constant)
    {
        let reason = match float.signal_of[value] {
            Some(signal) if !compared.contains(&signal) => of_signal(signal),
            Some(signal) if float.named_value(signal) == value => continue,
            Some(signal) => format!("compared as {}", float.name(signal)),
            None if float.classes[value] == Class::Shape => {
                "shape arithmetic, which does not depend on the input's values".into()
            }
            None => "a setting of a quantizer or dropout, and not an activation".into(),
        };
        unpaired.push(Unpaired { value, reason });
    }

    let mut listed = paired_weights.clone();
    for (id, op) in float
        .ops
        .iter()
        .enumerate()
        .filter(|&(id, _)| !matches!(float.node(id).role, Role::Pool | Role::Select))
    {
        let is_weight = |&value: &ValueId| {
            float
                .graph
                .constant(value)
                .is_some_and(|tensor| tensor.dtype().is_float() && tensor.count() > 1)
        };
        let weights = float
            .node(id)
            .operands
            .iter()
            .flatten()
            .copied()
            .filter(is_weight)
            .map(|value| stored_value(float.graph, value));
        for value in weights.filter(|&value| listed.insert(value)) {
            let layer = float.name(op.outputs[0]);
            let reason = match float.node(id).has_subgraphs() {
                true => format!(
                    "a weight inside {layer}, which the quantized model holds in another form; its error counts there"
                ),
                false => {
                    format!(
                        "a weight of {layer}, which the quantized model has folded, rescaled or dropped"
                    )
                }
            };
            unpaired.push(Unpaired { value, reason });
        }
    }
    unpaired
}

pub fn of_quantized(quantized: &Skeleton, pairing: &Pairing) -> Vec<Unpaired> {
    let paired: HashSet<SignalId> = pairing.counterparts.iter().flatten().copied().collect();
    let next = next_compared(quantized, &paired);
    let explain = |signal: SignalId| {
        let reason = match next[signal] {
            _ if quantized.facts(signal).is_none() => NOT_COMPUTED.into(),
            Some(next) => format!(
                "only in the quantized model, as a step towards {}",
                quantized.name(next)
            ),
            None => "the float model has no such tensor, or cannot compute it".into(),
        };
        Unpaired {
            value: quantized.named_value(signal),
            reason,
        }
    };
    (0..quantized.signals.len())
        .filter(|signal| !paired.contains(signal))
        .map(explain)
        .collect()
}
