//! Which op of one model is which op of the other.
//!
//! Matches spread from the inputs. When that stops, the nearest pair beyond a gap of unmatched ops
//! is taken; failing that, an anchor anywhere, by weights or by name. Then they spread again.

use super::pair::Sides;
mod gaps;

use super::likeness::{ALIKE, Likeness};
use super::orient::{is_mixed, sorted_sizes};
use super::skeleton::{OpId, SignalId};
use crate::graph::{Role, WeightLayout};
use gaps::Gaps;
use std::collections::{BTreeMap, BTreeSet};

/// The most ops with one key that are all tried against one another, which takes the square of their number.
pub const MAX_SIBLINGS: usize = 256;
/// The same, for those that are left when names and order have settled what they can.
const MAX_UNSETTLED: usize = 2048;

/// Marks the signals, of both models, that matched ops have made.
pub type Label = usize;

pub struct Matching {
    /// Each op's counterpart on the other side. Duplicates on the float side may share one.
    pub partners: [Vec<Option<OpId>>; 2],
    pub labels: [Vec<Option<Label>>; 2],
}

/// Ops with equal keys are candidates for one another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key<'a> {
    kind: &'a str,
    shape: Vec<usize>,
    ports: Vec<Vec<Label>>,
}

pub struct Matcher<'a> {
    pub sides: &'a Sides<'a>,
    pub likeness: &'a Likeness<'a>,
    pub found: Matching,
    members: Vec<[Vec<SignalId>; 2]>,
    fresh: Vec<Label>,
    /// What [`Gaps`] has yet to hear of.
    touched: [BTreeSet<OpId>; 2],
}

pub fn match_ops<'a>(
    sides: &'a Sides<'a>,
    likeness: &'a Likeness<'a>,
    inputs: &[[SignalId; 2]],
) -> Matching {
    let partners = sides.each_ref().map(|side| vec![None; side.ops.len()]);
    let labels = sides.each_ref().map(|side| vec![None; side.signals.len()]);
    let mut matcher = Matcher {
        sides,
        likeness,
        found: Matching { partners, labels },
        members: Vec::new(),
        fresh: Vec::new(),
        touched: sides.each_ref().map(|side| (0..side.ops.len()).collect()),
    };
    inputs
        .iter()
        .for_each(|&signals| matcher.label(signals, None));
    matcher.match_directly(sides.each_ref().map(|side| {
        (0..side.ops.len())
            .filter(|&op| side.ops[op].ports.is_empty())
            .collect()
    }));
    let (mut gaps, mut anchors, mut by_key) = (Gaps::default(), 0..sides[1].ops.len(), None);
    loop {
        while let Some(label) = matcher.fresh.pop() {
            let consumers = |side: usize| {
                matcher.members[label][side]
                    .iter()
                    .flat_map(move |&signal| &sides[side].signals[signal].consumers)
            };
            matcher.match_directly([0, 1].map(|side| consumers(side).copied().collect()));
        }
        let touched = std::mem::take(&mut matcher.touched);
        let anchor = || {
            let by_key = by_key.get_or_insert_with(|| matcher.weighted_floats());
            anchors.find_map(|op| matcher.anchor(op, by_key))
        };
        match gaps.nearest(&matcher, touched).or_else(anchor) {
            Some(ops) => matcher.join(ops, None),
            None => return matcher.found,
        }
    }
}

pub fn is_commutative(role: Role) -> bool {
    matches!(role, Role::Add | Role::Mul | Role::Symmetric)
}

impl<'a> Matcher<'a> {
    fn label(&mut self, signals: [SignalId; 2], shared: Option<Label>) {
        let label = shared.unwrap_or(self.members.len());
        self.members
            .resize(self.members.len().max(label + 1), Default::default());
        for (side, signal) in signals.into_iter().enumerate() {
            if self.found.labels[side][signal].replace(label).is_none() {
                self.members[label][side].push(signal);
            }
            self.touched[side].extend(&self.sides[side].signals[signal].consumers);
        }
        self.fresh.push(label);
    }

    /// `duplicate` is a matched float op that gives the same results, and so lends its labels.
    fn join(&mut self, [float, quantized]: [OpId; 2], duplicate: Option<OpId>) {
        self.found.partners[0][float] = Some(quantized);
        self.found.partners[1][quantized].get_or_insert(float);
        self.touched[0].insert(float);
        self.touched[1].insert(quantized);
        let [floats, quantizeds] = self.sides;
        for (index, (&a, &b)) in floats.ops[float]
            .outputs
            .iter()
            .zip(&quantizeds.ops[quantized].outputs)
            .enumerate()
        {
            self.label(
                [a, b],
                duplicate
                    .and_then(|op| self.found.labels[0][*floats.ops[op].outputs.get(index)?]),
            );
        }
    }

    pub fn key(&self, side: usize, op: OpId, mut ports: Vec<Vec<Label>>) -> Option<Key<'a>> {
        let skeleton = &self.sides[side];
        let (node, output) = (skeleton.node(op), skeleton.ops[op].outputs[0]);
        let mut shape = skeleton
            .shape(output)
            .filter(|_| self.found.partners[side][op].is_none())?
            .to_vec();
        let kind = match node.role {
            Role::Linear(linear)
                if matches!(linear.layout, WeightLayout::Rows | WeightLayout::Columns) =>
            {
                // A Gemm sees the rows of a MatMul flattened.
                let columns = shape.pop().unwrap_or(1);
                shape = vec![shape.iter().product(), columns];
                "MatMul"
            }
            Role::Reshape => "Reshape",
            _ => node.kind.name(),
        };
        if skeleton.signals[output].reordered {
            shape = vec![shape.len()];
        } else if is_mixed(self.sides) {
            shape = sorted_sizes(&shape);
        }
        if is_commutative(node.role) {
            tiny_sort::stable::sort(&mut ports);
        }
        Some(Key { kind, shape, ports })
    }

    /// Arithmetic with another constant is more likely a neighbour of the op than the op itself.
    pub fn differs_in_constant(&self, ops: [OpId; 2]) -> bool {
        matches!(
            self.sides[0].node(ops[0]).role,
            Role::Add | Role::Sub | Role::Mul | Role::Div
        ) && (self.likeness.of_constants(ops) < ALIKE || !self.likeness.have_like_settings(ops))
    }

    fn match_directly(&mut self, mut candidates: [Vec<OpId>; 2]) {
        let mut buckets = BTreeMap::<Key, [Vec<OpId>; 2]>::new();
        for (side, ops) in candidates.iter_mut().enumerate() {
            tiny_sort::stable::sort(ops);
            ops.dedup();
            for &op in &*ops {
                let (ports, labels) = (&self.sides[side].ops[op].ports, &self.found.labels[side]);
                // A wide Concat is asked once for each of its ports, so it must say no cheaply.
                if ports.iter().any(|&port| labels[port].is_none()) {
                    continue;
                }
                let ports = ports
                    .iter()
                    .map(|&port| Vec::from_iter(labels[port]))
                    .collect();
                if let Some(key) = self.key(side, op, ports) {
                    buckets.entry(key).or_default()[side].push(op);
                }
            }
        }
        buckets
            .into_values()
            .for_each(|siblings| self.match_siblings(siblings));
    }

    /// Matches those that have the same name or place, if nothing speaks against it, and returns the rest.
    fn settle(&mut self, mut siblings: [Vec<OpId>; 2]) -> [Vec<OpId>; 2] {
        let ([floats, quantized], likeness) = (&siblings, self.likeness);
        for (place, &op) in quantized.iter().enumerate() {
            let namesake = likeness
                .namesake(op)
                .filter(|float| floats.binary_search(float).is_ok());
            let fits = |&float: &OpId| {
                self.found.partners[0][float].is_none()
                    && self.sides[0].node(float).attributes == self.sides[1].node(op).attributes
                    && likeness.have_same_constants([float, op])
            };
            if let Some(float) = namesake
                .into_iter()
                .chain(floats.get(place).copied())
                .find(fits)
            {
                self.join([float, op], None);
            }
        }
        (0..2)
            .for_each(|side| siblings[side].retain(|&op| self.found.partners[side][op].is_none()));
        siblings
    }

    fn match_siblings(&mut self, siblings: [Vec<OpId>; 2]) {
        let are_many = siblings.iter().any(|ops| ops.len() > MAX_SIBLINGS);
        let [floats, quantized] = if are_many {
            self.settle(siblings)
        } else {
            siblings
        };
        if floats.len().max(quantized.len()) > MAX_UNSETTLED {
            return;
        }
        let all = floats
            .iter()
            .flat_map(|&a| quantized.iter().map(move |&b| [a, b]));
        let contested = floats.len() * quantized.len() > 1;
        let score = |ops| {
            if contested {
                self.likeness.score(ops)
            } else {
                0.0
            }
        };
        let mut ranked: Vec<_> = all
            .filter(|&ops| !self.differs_in_constant(ops))
            .map(|ops| (score(ops), ops))
            .collect();
        tiny_sort::stable::sort_by(&mut ranked, |a, b| b.0.total_cmp(&a.0));
        let duplicate = |matcher: &Self, op: OpId| {
            floats.iter().copied().find(|&other| {
                matcher.found.partners[0][other].is_some()
                    && matcher.sides[0].are_duplicates(op, other)
            })
        };
        for (_, [a, b]) in ranked {
            if self.found.partners[0][a].is_none() && self.found.partners[1][b].is_none() {
                self.join([a, b], duplicate(self, a));
            }
        }
        // An optimizer may have merged duplicates.
        for &op in &floats {
            let original = self.found.partners[0][op]
                .is_none()
                .then(|| duplicate(self, op))
                .flatten();
            if let Some(partner) = original.and_then(|original| self.found.partners[0][original]) {
                self.join([op, partner], original);
            }
        }
    }

    fn weighted_floats(&self) -> BTreeMap<Key<'a>, [Vec<OpId>; 2]> {
        // The same type of map as for siblings, since each type adds to the page.
        let mut buckets = BTreeMap::<Key, [Vec<OpId>; 2]>::new();
        for op in (0..self.sides[0].ops.len()).filter(|&op| self.sides[0].is_weighted(op)) {
            self.key(0, op, Vec::new())
                .into_iter()
                .for_each(|key| buckets.entry(key).or_default()[0].push(op));
        }
        buckets
    }

    /// Of many with weights of one size, only those at about the same depth are tried.
    fn anchor(
        &self,
        quantized: OpId,
        by_key: &BTreeMap<Key<'a>, [Vec<OpId>; 2]>,
    ) -> Option<[OpId; 2]> {
        let key = self.key(1, quantized, Vec::new())?;
        let weighted = by_key
            .get(&key)
            .filter(|_| self.sides[1].is_weighted(quantized));
        let floats = weighted.map_or(&[][..], |[floats, _]| floats);
        let [float_count, count] = self.sides.each_ref().map(|side| side.ops.len() as u64);
        let middle = floats
            .partition_point(|&float| (float as u64) * count < quantized as u64 * float_count);
        let first = middle
            .saturating_sub(MAX_SIBLINGS / 2)
            .min(floats.len().saturating_sub(MAX_SIBLINGS));
        let alike = floats[first..]
            .iter()
            .copied()
            .take(MAX_SIBLINGS)
            .find(|&float| {
                self.found.partners[0][float].is_none()
                    && self.likeness.of_constants([float, quantized]) >= ALIKE
            });
        let fits = |&float: &OpId| {
            self.key(0, float, Vec::new())
                .is_some_and(|candidate| candidate == key)
        };
        Some([
            alike
                .into_iter()
                .chain(self.likeness.namesake(quantized).filter(fits))
                .min()?,
            quantized,
        ])
    }
}
