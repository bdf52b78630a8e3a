//! From matched ops to pairs of signals that hold the same thing.
//!
//! A match alone does not show that: two Muls may match in the middle of two different spellings of
//! GELU. An op's results pair if its inputs do, or if it has weights. Its inputs pair if its results do.

use super::folding::{FoldedLayer, folded_activations, starts_at_zero};
use super::likeness::{ALIKE, Likeness};
use super::matching::{Matching, is_commutative};
use super::orient::{is_mixed, long_axes, sorted_sizes};
use super::pair::Sides;
use super::skeleton::{OpId, SignalId};
use crate::graph::{OpKind, Role};

pub struct Pairing {
    /// For each float signal.
    pub counterparts: Vec<Option<SignalId>>,
    /// For each float signal that the quantized model never makes: the signal that it is part of.
    pub fused_into: Vec<Option<SignalId>>,
    /// For each float op.
    pub folded_layers: Vec<Option<FoldedLayer>>,
}

struct Pairer<'a> {
    sides: &'a Sides<'a>,
    matching: &'a Matching,
    likeness: &'a Likeness<'a>,
    found: Pairing,
    /// For each float op: the signals that its first result would pair, once everything folded is included.
    ends: Vec<Option<[SignalId; 2]>>,
    changed: bool,
}

/// `seeds` are signals known to be the same: the inputs, and outputs of the same name.
pub fn pair_signals<'a>(
    sides: &'a Sides<'a>,
    matching: &'a Matching,
    likeness: &'a Likeness<'a>,
    seeds: &[[SignalId; 2]],
) -> Pairing {
    let float = &sides[0];
    let folded = |op: OpId| FoldedLayer::new(sides, matching, [op, matching.partners[0][op]?]);
    let found = Pairing {
        counterparts: vec![None; float.signals.len()],
        fused_into: vec![None; float.signals.len()],
        folded_layers: (0..float.ops.len()).map(folded).collect(),
    };
    let mut pairer = Pairer {
        sides,
        matching,
        likeness,
        found,
        ends: Vec::new(),
        changed: true,
    };
    pairer.ends = (0..float.ops.len()).map(|op| pairer.fold(op)).collect();
    seeds.iter().for_each(|&signals| pairer.pair(signals));
    let mut outputs_by_position =
        Some([0, 1].map(|side| &sides[side].graph.outputs)).filter(|[a, b]| a.len() == b.len());
    while std::mem::take(&mut pairer.changed) {
        (0..float.ops.len()).for_each(|op| _ = pairer.forward(op));
        (0..float.ops.len())
            .rev()
            .for_each(|op| _ = pairer.backward(op));
        pairer.pair_turned_outputs();
        for (&a, &b) in outputs_by_position
            .take()
            .into_iter()
            .flat_map(|[a, b]| a.iter().zip(b))
        {
            if let (Some(a), Some(b)) = (float.signal_of[a], sides[1].signal_of[b])
                && pairer.found.counterparts[a].is_none()
                && !pairer.found.counterparts.contains(&Some(b))
            {
                pairer.pair([a, b]);
            }
        }
    }
    pairer.found
}

impl Pairer<'_> {
    fn fits(&self, [float, quantized]: [SignalId; 2]) -> bool {
        let [a, b] = self.sides;
        let (Some(own), Some(other)) = (a.shape(float), b.shape(quantized)) else {
            return false;
        };
        let flattened = own.last() == other.last()
            && own.len().min(other.len()) == 2
            && own.iter().product::<usize>() == other.iter().product::<usize>();
        let is_turned = is_mixed(self.sides) && sorted_sizes(own) == sorted_sizes(other);
        long_axes(own) == long_axes(other) || is_turned || flattened || a.signals[float].reordered
    }

    fn pair(&mut self, [float, quantized]: [SignalId; 2]) {
        if self.fits([float, quantized])
            && self.found.counterparts[float].is_none()
            && self.found.fused_into[float].is_none()
        {
            self.found.counterparts[float] = Some(quantized);
            self.changed = true;
        }
    }

    /// An output may follow a change of layout that only one model has.
    fn pair_turned_outputs(&mut self) {
        let outputs = self.sides.each_ref().map(|side| {
            Vec::from_iter(
                side.graph
                    .outputs
                    .iter()
                    .filter_map(|&output| side.signal_of[output]),
            )
        });
        for &own in outputs[0].iter().filter(|_| is_mixed(self.sides)) {
            let is_done =
                self.found.counterparts[own].is_some_and(|other| outputs[1].contains(&other));
            if let Some(&other) = outputs[1]
                .iter()
                .find(|&&other| !is_done && self.are_paired(own, other))
                && self.fits([own, other])
            {
                self.found.counterparts[own] = Some(other);
            }
        }
    }

    fn fold(&mut self, op: OpId) -> Option<[SignalId; 2]> {
        let ([float, quantized], partner) = (self.sides, self.matching.partners[0][op]?);
        let layer = self.found.folded_layers[op].as_ref();
        let mut ends = layer.map_or(
            [float.ops[op].outputs[0], quantized.ops[partner].outputs[0]],
            |layer| layer.ends,
        );
        let [own_activation, other_activation] =
            [float.node(op), quantized.node(partner)].map(|node| node.activated);
        let mut folded = layer.map_or(Vec::new(), |layer| layer.tails[0].clone());
        let activations = folded_activations(
            self.sides,
            self.matching,
            ends,
            other_activation && !own_activation,
        );
        let is_clamp = |&next: &OpId| {
            self.matching.partners[1][next].is_none() && quantized.node(next).role == Role::Clamp
        };
        let lacks_activation = own_activation && !other_activation;
        let separate_clamp = quantized
            .sole_consumer(ends[1])
            .filter(is_clamp)
            .filter(|_| lacks_activation);
        let is_in_range = lacks_activation && starts_at_zero(quantized, ends[1]);
        ends[1] = separate_clamp.map_or(ends[1], |clamp| quantized.ops[clamp].outputs[0]);
        // A factor that only one side includes may have come from before the op or after it.
        let factors = [float.node(op), quantized.node(partner)].map(|node| {
            if let Role::Linear(linear) = node.role {
                linear.weight_factor
            } else {
                1.0
            }
        });
        if layer.is_none() && factors[0] != factors[1]
            || own_activation != other_activation
                && activations.is_empty()
                && separate_clamp.is_none()
                && !is_in_range
            || float.ops[op].ports.len() != quantized.ops[partner].ports.len()
        {
            return None;
        }
        folded.extend(activations);
        if let Some(&last) = folded.last() {
            ends[0] = float.ops[last].outputs[0];
            folded
                .iter()
                .for_each(|&op| self.found.fused_into[float.ops[op].ports[0]] = Some(ends[0]));
        }
        Some(ends)
    }

    /// The signal before any unmatched padding, reshaping or change of layout, which an optimizer may fold into the next op.
    fn source(&self, side: usize, mut signal: SignalId) -> SignalId {
        let skeleton = &self.sides[side];
        while let Some(op) = skeleton.signals[signal]
            .producer
            .filter(|&op| self.matching.partners[side][op].is_none())
            && let (node, &[port]) = (skeleton.node(op), &skeleton.ops[op].ports[..])
            && (matches!(node.role, Role::Pad | Role::Reshape)
                || node.kind == OpKind::Transpose && is_mixed(self.sides))
        {
            signal = port;
        }
        signal
    }

    fn are_paired(&self, float: SignalId, quantized: SignalId) -> bool {
        let labels = &self.matching.labels[1];
        let same =
            |a: SignalId, b: SignalId| a == b || labels[a].is_some() && labels[a] == labels[b];
        [float, self.source(0, float)]
            .iter()
            .filter_map(|&float| self.found.counterparts[float])
            .any(|counterpart| {
                same(counterpart, quantized) || same(counterpart, self.source(1, quantized))
            })
    }

    fn forward(&mut self, op: OpId) -> Option<()> {
        let ([float, quantized], partner, ends) =
            (self.sides, self.matching.partners[0][op]?, self.ends[op]?);
        let (own, other) = (&float.ops[op], &quantized.ops[partner]);
        let inputs_pair = !own.ports.is_empty()
            && own
                .ports
                .iter()
                .all(|&a| other.ports.iter().any(|&b| self.are_paired(a, b)));
        let has_table = own.ports.is_empty()
            && !float.constants(op).is_empty()
            && self.likeness.of_constants([op, partner]) >= ALIKE;
        if inputs_pair
            || has_table
            || float.is_weighted(op)
            || self.likeness.share_a_name([op, partner])
        {
            self.pair(ends);
            own.outputs
                .iter()
                .zip(&other.outputs)
                .skip(1)
                .for_each(|(&a, &b)| self.pair([a, b]));
        }
        Some(())
    }

    /// The quantized op that makes this float op's paired result.
    fn maker_of_counterpart(&self, op: OpId) -> Option<OpId> {
        let [float, quantized] = self.sides;
        if let (Some(partner), Some([end, other_end])) =
            (self.matching.partners[0][op], self.ends[op])
        {
            return (self.found.counterparts[end]? == other_end).then_some(partner);
        }
        let other =
            quantized.signals[self.found.counterparts[float.ops[op].outputs[0]]?].producer?;
        let (a, b) = (float.node(op), quantized.node(other));
        ((&a.kind, &a.attributes) == (&b.kind, &b.attributes)).then_some(other)
    }

    fn backward(&mut self, op: OpId) -> Option<()> {
        let ([float, quantized], partner) = (self.sides, self.maker_of_counterpart(op)?);
        let (mut own, mut other) = (
            float.ops[op].ports.clone(),
            quantized.ops[partner].ports.clone(),
        );
        if let Some(folded) = &self.found.folded_layers[op] {
            (*own.first_mut()?, *other.first_mut()?) = (folded.starts[0], folded.starts[1]);
        }
        let open = own
            .iter()
            .any(|&port| self.found.counterparts[port].is_none());
        if !open
            || own.len() != other.len()
            || !float.is_weighted(op) && self.likeness.of_constants([op, partner]) < ALIKE
        {
            return None;
        }
        if is_commutative(float.node(op).role) {
            let all = own.clone();
            own.retain(|&a| !other.iter().any(|&b| self.are_paired(a, b)));
            other.retain(|&b| !all.iter().any(|&a| self.are_paired(a, b)));
            own.truncate(usize::from(own.len() == 1 && other.len() == 1));
        }
        for (a, b) in own.into_iter().zip(other) {
            // Two moves that give one result may start from different layouts.
            let moves = float.node(op).role == Role::Move
                && float.node(op).attributes != quantized.node(partner).attributes;
            if !moves && !self.are_paired(a, b) && !self.only_scaled(a, b) {
                self.pair(if float.shape(a) == quantized.shape(b) {
                    [a, b]
                } else {
                    [self.source(0, a), self.source(1, b)]
                });
            }
        }
        Some(())
    }

    /// Whether a float signal is constant arithmetic on one that is already paired with `quantized`.
    /// Such arithmetic has been folded into the reader, so the two are not the same.
    fn only_scaled(&self, mut signal: SignalId, quantized: SignalId) -> bool {
        let float = &self.sides[0];
        while let Some(op) = float.signals[signal]
            .producer
            .filter(|&op| float.affine(op, 1).or(float.affine(op, -1)).is_some())
        {
            signal = float.ops[op].ports[0];
            if self.found.counterparts[signal].is_some() {
                return self.are_paired(signal, quantized);
            }
        }
        false
    }
}
