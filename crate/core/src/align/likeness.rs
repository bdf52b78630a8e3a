//! How alike two ops are, apart from where they sit. It breaks ties between siblings.

use super::folding::quantizer_clamps;
use super::orient::sorted_sizes;
use super::pair::Sides;
use super::skeleton::{OpId, SignalId, Skeleton};
use crate::tensor::Tensor;
use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};

/// The relative rounding error of the coarser of the 16-bit floats.
const BF16_PRECISION: f64 = 1.0 / 256.0;

pub const ALIKE: f64 = 0.9;

type Sketch = Option<Vec<Vec<i8>>>;

pub struct Likeness<'a> {
    sides: &'a Sides<'a>,
    sketches: [Vec<OnceCell<Sketch>>; 2],
    /// The float op that makes each name.
    makers: OnceCell<HashMap<&'a str, OpId>>,
}

fn sign_agreement(a: &[Vec<i8>], b: &[Vec<i8>]) -> f64 {
    let (mut agreed, mut counted) = (0, 1);
    for (a, b) in a.iter().zip(b) {
        let products = || a.iter().zip(b).map(|(&a, &b)| i32::from(a * b));
        // A folded batch norm may flip a whole channel.
        agreed += products().sum::<i32>().abs();
        counted += products().map(i32::abs).sum::<i32>();
    }
    f64::from(agreed) / f64::from(counted)
}

fn head(tensor: &Tensor) -> Option<Vec<f64>> {
    const SAMPLED: usize = 1 << 12;
    tensor
        .view(0, &[tensor.count().min(SAMPLED)], &[1])
        .ok()?
        .into_vec()
        .ok()
}

fn is_rounding_of(rounded: &Tensor, exact: &Tensor) -> bool {
    let step = rounded.params().map_or(0.0, |params| {
        params.scales.iter().copied().fold(0.0, f32::max)
    });
    let share = if rounded.dtype().is_narrow_float() {
        BF16_PRECISION
    } else {
        0.0
    };
    let is_near =
        |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= f64::from(step) + share * b.abs();
    rounded.count() == exact.count()
        && head(rounded)
            .zip(head(exact))
            .is_some_and(|(a, b)| a.iter().zip(&b).all(is_near))
}

/// 1 for equal tensors, falling to 0 as they part.
pub fn closeness(a: &Tensor, b: &Tensor) -> Option<f64> {
    let (a, b, exact) = (
        head(a).filter(|_| a.count() == b.count())?,
        head(b)?,
        !a.dtype().is_float(),
    );
    let distance: f64 = a.iter().zip(&b).map(|(a, b)| (a - b).powi(2)).sum();
    let size: f64 = a.iter().chain(&b).map(|value| value * value).sum();
    Some(if a == b {
        1.0
    } else if exact {
        0.0
    } else {
        (1.0 - distance / size).max(0.0)
    })
}

impl<'a> Likeness<'a> {
    pub fn new(sides: &'a Sides<'a>) -> Self {
        Likeness {
            sides,
            makers: OnceCell::new(),
            sketches: sides
                .each_ref()
                .map(|side| vec![OnceCell::new(); side.ops.len()]),
        }
    }

    /// From 0 to 1. Ops with no constants score 1.
    pub fn of_constants(&self, ops: [OpId; 2]) -> f64 {
        let [float, quantized] = self.sides;
        if float.is_weighted(ops[0]) {
            let sketch = |side: usize| {
                self.sketches[side][ops[side]]
                    .get_or_init(|| self.sides[side].weight(ops[side])?.sketch())
            };
            if let (Some(a), Some(b)) = (sketch(0), sketch(1)) {
                let same_size = (a.len(), a[0].len()) == (b.len(), b[0].len());
                return if same_size { sign_agreement(a, b) } else { 0.0 };
            }
        }
        let (a, b) = (float.constants(ops[0]), quantized.constants(ops[1]));
        a.iter()
            .zip(&b)
            .map(|((_, a), (_, b))| closeness(a, b).unwrap_or(0.0))
            .fold(1.0, f64::min)
    }

    /// Whether the operands that either op computes from shapes, and the other may store, can be the same.
    pub fn have_like_settings(&self, ops: [OpId; 2]) -> bool {
        let [own, other] = [0, 1].map(|side| {
            let skeleton = &self.sides[side];
            let value = skeleton.setting_of(skeleton.node(ops[side]))?;
            let known = skeleton
                .graph
                .constant(value)
                .or(skeleton.probe.kept[value].as_ref());
            let shape = sorted_sizes(&skeleton.probe.facts[value].as_ref()?.shape);
            Some((
                skeleton.classes[value],
                shape,
                known.filter(|known| known.dtype().is_float()),
            ))
        });
        let Some(((own_class, own_shape, own), (class, shape, other))) = own.zip(other) else {
            return true;
        };
        own_class == class
            || own_shape == shape
                && own
                    .zip(other)
                    .is_none_or(|(a, b)| closeness(a, b).is_some_and(|likeness| likeness >= ALIKE))
    }

    /// Whether no other op's constants could fit better.
    pub fn have_same_constants(&self, ops: [OpId; 2]) -> bool {
        if self.sides[0].is_weighted(ops[0]) {
            return self.of_constants(ops) >= ALIKE;
        }
        let [exact, rounded] = [0, 1].map(|side| self.sides[side].constants(ops[side]));
        rounded
            .iter()
            .zip(&exact)
            .all(|((_, rounded), (_, exact))| is_rounding_of(rounded, exact))
    }

    fn names(&self, side: usize, op: OpId) -> impl Iterator<Item = &'a str> + use<'a> {
        let skeleton = &self.sides[side];
        skeleton.signals[skeleton.ops[op].outputs[0]]
            .values
            .iter()
            .map(|&value| skeleton.graph.name(value))
    }

    pub fn share_a_name(&self, ops: [OpId; 2]) -> bool {
        self.names(0, ops[0])
            .any(|name| self.names(1, ops[1]).any(|other| name == other))
    }

    /// A float op that shares a name with this quantized one.
    pub fn namesake(&self, quantized: OpId) -> Option<OpId> {
        let named = |op: OpId| self.names(0, op).map(move |name| (name, op));
        let makers = self
            .makers
            .get_or_init(|| (0..self.sides[0].ops.len()).flat_map(named).collect());
        self.names(1, quantized)
            .find_map(|name| makers.get(name).copied())
    }

    /// Tells apart copies of one op, which may differ in the activation that each has absorbed.
    fn have_like_readers(&self, ops: [OpId; 2]) -> bool {
        let [float, quantized] = self.sides;
        let (own, other) = (
            float.ops[ops[0]].outputs[0],
            quantized.ops[ops[1]].outputs[0],
        );
        let clamp = float
            .sole_consumer(own)
            .filter(|&next| quantizer_clamps(self.sides, next, other));
        let readers = quantized.reader_kinds(other);
        float.reader_kinds(own) == readers
            || clamp.is_some_and(|clamp| float.reader_kinds(float.ops[clamp].outputs[0]) == readers)
    }

    /// Names weigh least: tools reuse them for different tensors.
    pub fn score(&self, ops: [OpId; 2]) -> f64 {
        let [a, b] = [0, 1].map(|side| self.sides[side].node(ops[side]));
        let same_port_order =
            self.sides[0].port_positions(ops[0]) == self.sides[1].port_positions(ops[1]);
        let bonus = |earned: bool, weight: f64| if earned { weight } else { 0.0 };
        4.0 * self.of_constants(ops)
            + bonus(a.attributes == b.attributes, 1.0)
            + bonus(same_port_order, 0.1)
            + bonus(self.have_like_readers(ops), 0.01)
            + bonus(self.share_a_name(ops), 0.004)
            + bonus(!a.name.is_empty() && a.name == b.name, 0.002)
    }
}

impl Skeleton<'_> {
    fn reader_kinds(&self, signal: SignalId) -> BTreeSet<&str> {
        self.signals[signal]
            .consumers
            .iter()
            .map(|&op| self.node(op).kind.name())
            .collect()
    }

    fn port_positions(&self, op: OpId) -> Vec<bool> {
        self.node(op)
            .operands
            .iter()
            .map(|operand| operand.is_some_and(|value| self.signal_of[value].is_some()))
            .collect()
    }

    /// Whether two ops that read the same ports are bound to give the same result.
    pub fn are_duplicates(&self, a: OpId, b: OpId) -> bool {
        let (a, b) = (self.node(a), self.node(b));
        let known = |value: usize| {
            self.graph
                .constant(value)
                .or(self.probe.kept[value].as_ref())
        };
        let same = |(a, b): (usize, usize)| match (self.signal_of[a], self.signal_of[b]) {
            (Some(_), Some(_)) => true,
            _ => a == b || known(a).is_some() && known(a) == known(b),
        };
        (&a.op, &a.attributes, a.inputs.len()) == (&b.op, &b.attributes, b.inputs.len())
            && !a.attributes.contains('…')
            && a.reads().zip(b.reads()).all(same)
    }
}
