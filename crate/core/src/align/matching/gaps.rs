//! The pairs of ops that could match across a gap of unmatched ones. Only what a match has touched is looked at
//! again, since a model may have a gap in every block.

use super::{Key, Label, MAX_SIBLINGS, Matcher};
use crate::align::orient::is_mixed;
use crate::align::skeleton::{OpId, SignalId};
use crate::graph::Role;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

/// A pair whose constants differ ranks as if so many operators lay between.
const UNLIKE_CONSTANT_COST: f64 = 1.7;
/// So much likeness makes up for one operator between. No score is that high, so likeness only breaks ties.
const LIKENESS_PER_OP: f64 = 12.0;
/// Unmatched ops in a row that a match can jump. A decomposed layer norm has nine.
const LONGEST_GAP: usize = 16;

/// The nearest labels upstream of a signal.
#[derive(Clone, PartialEq)]
struct Origin {
    labels: Vec<Label>,
    gap: usize,
    permuted: bool,
}

/// What is known of an unmatched op within reach of labels.
#[derive(Clone, Default)]
struct Reach<'a> {
    /// With its gap.
    key: Option<(Key<'a>, usize)>,
    /// Of its results, if a match can jump it too.
    beyond: Option<Origin>,
}

#[derive(Default)]
pub struct Gaps<'a> {
    reaches: [Vec<Reach<'a>>; 2],
    buckets: BTreeMap<Key<'a>, [Vec<OpId>; 2]>,
    /// The bits of a cost, then the quantized op, the float op and their distance. Some are out of date.
    candidates: BinaryHeap<Reverse<(u64, [usize; 3])>>,
}

impl<'a> Gaps<'a> {
    /// `touched` are the ops that were matched, or whose ports were labelled, since the last call.
    pub fn nearest(
        &mut self,
        matcher: &Matcher<'a>,
        touched: [BTreeSet<OpId>; 2],
    ) -> Option<[OpId; 2]> {
        let mut changed = Vec::new();
        for (side, mut touched) in touched.into_iter().enumerate() {
            let skeleton = &matcher.sides[side];
            self.reaches[side].resize(skeleton.ops.len(), Reach::default());
            while let Some(op) = touched.pop_first() {
                let new = self.reach(matcher, side, op).unwrap_or_default();
                let old = std::mem::replace(&mut self.reaches[side][op], new.clone());
                for &output in skeleton.ops[op]
                    .outputs
                    .iter()
                    .filter(|_| old.beyond != new.beyond)
                {
                    touched.extend(&skeleton.signals[output].consumers);
                }
                if old.key == new.key {
                    continue;
                }
                if let Some((key, _)) = old.key {
                    self.buckets.entry(key).or_default()[side].retain(|&other| other != op);
                }
                if let Some((key, _)) = new.key {
                    self.buckets.entry(key).or_default()[side].push(op);
                    changed.push((side, op));
                }
            }
        }
        changed
            .into_iter()
            .for_each(|(side, op)| _ = self.propose(matcher, side, op));
        while let Some(Reverse((_, [quantized, float, distance]))) = self.candidates.pop() {
            if self.distance([float, quantized]) == Some(distance) {
                return Some([float, quantized]);
            }
        }
        None
    }

    fn reach(&self, matcher: &Matcher<'a>, side: usize, op: OpId) -> Option<Reach<'a>> {
        let skeleton =
            Some(&matcher.sides[side]).filter(|_| matcher.found.partners[side][op].is_none())?;
        let origin = |&port: &SignalId| match matcher.found.labels[side][port] {
            Some(label) => Some(Origin {
                labels: vec![label],
                gap: 0,
                permuted: false,
            }),
            None => self.reaches[side][skeleton.signals[port].producer?]
                .beyond
                .clone(),
        };
        let origins = skeleton.ops[op]
            .ports
            .iter()
            .map(origin)
            .collect::<Option<Vec<_>>>()?;
        let gap = origins.iter().map(|origin| origin.gap).max().unwrap_or(0);
        let (role, permuted) = (
            skeleton.node(op).role,
            origins.iter().any(|origin| origin.permuted),
        );
        let ports = Vec::from_iter(origins.into_iter().map(|origin| origin.labels));
        let beyond = (gap < LONGEST_GAP
            && !skeleton.is_weighted(op)
            && skeleton.node(op).kind.inner_weights().is_empty())
        .then(|| {
            let mut labels = ports.concat();
            tiny_sort::stable::sort(&mut labels);
            labels.dedup();
            Origin {
                labels,
                gap: gap + 1,
                permuted: permuted || role == Role::Move,
            }
        });
        // Past a transpose, an activation may have the same shape and another layout.
        let comparable = !permuted
            || is_mixed(matcher.sides)
            || !matches!(role, Role::Clamp | Role::Homogeneous);
        Some(Reach {
            key: matcher
                .key(side, op, ports)
                .filter(|_| comparable)
                .map(|key| (key, gap)),
            beyond,
        })
    }

    fn distance(&self, ops: [OpId; 2]) -> Option<usize> {
        let [own, other] = [0, 1].map(|side| self.reaches[side][ops[side]].key.as_ref());
        (own?.0 == other?.0).then_some(own?.1 + other?.1)
    }

    fn propose(&mut self, matcher: &Matcher, side: usize, op: OpId) -> Option<()> {
        let bucket = self.buckets.get(&self.reaches[side][op].key.as_ref()?.0)?;
        for &other in &bucket
            .iter()
            .all(|ops| ops.len() <= MAX_SIBLINGS)
            .then_some(bucket)?[1 - side]
        {
            let ops = if side == 0 { [op, other] } else { [other, op] };
            let distance = self.distance(ops)?;
            let penalty = match matcher.differs_in_constant(ops) {
                true if distance > 0 => continue,
                true => UNLIKE_CONSTANT_COST,
                false => 0.0,
            };
            // Above zero, floats order as their bits do.
            let cost =
                1.0 + distance as f64 + penalty - matcher.likeness.score(ops) / LIKENESS_PER_OP;
            self.candidates
                .push(Reverse((cost.to_bits(), [ops[1], ops[0], distance])));
        }
        Some(())
    }
}
