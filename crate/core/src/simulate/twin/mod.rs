//! The quantizers of the user's own model, placed on the float graph by way of the pairing.

mod activations;
mod stored;

use super::{Layers, Site};
use crate::align::{self, Alignment, Pair, Sides, SignalId};
use crate::compare::Comparison;
use crate::error::Result;
use crate::graph::{NodeId, ValueId};
use crate::report::Unmatched;
use crate::tensor::Tensor;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// Biases that their grid does not hold.
#[derive(Clone, Copy)]
pub struct Overflow {
    pub channels: usize,
    /// The one that is cut the most, and the largest that its grid holds.
    pub bias: f64,
    pub most: f64,
}

pub struct Twin {
    pub sites: Vec<Site>,
    /// The quantized model's weights, each in the shape and scale of the float operand that it replaces.
    pub stand_ins: Vec<Tensor>,
    /// By site.
    pub overflows: HashMap<usize, Overflow>,
    /// Quantized tensors with no counterpart in the float model.
    pub unplaced: Vec<Unmatched>,
    pub layers: Arc<Layers>,
    /// The quantized model's name for each paired float tensor.
    pub quantized_names: HashMap<String, String>,
}

struct Placer<'a> {
    sides: &'a Sides<'a>,
    sites: Vec<Site>,
    stand_ins: Vec<Tensor>,
    overflows: HashMap<usize, Overflow>,
    /// The weight site of each node, and the sites of each stored tensor.
    weight_of: HashMap<NodeId, usize>,
    sites_of: HashMap<ValueId, Vec<usize>>,
}

/// Moving codes around on their grid rounds nothing.
fn unplaced([_, quantized]: &Sides, pairs: &[Pair]) -> Vec<Unmatched> {
    let paired: HashSet<SignalId> = pairs.iter().map(|pair| pair.signals[1]).collect();
    let rounds = |&signal: &SignalId| {
        let inherited = quantized.signals[signal].producer.filter(|&op| quantized.node(op).role.only_moves());
        let inherited = Vec::from_iter(
            inherited
                .iter()
                .flat_map(|&op| &quantized.ops[op].ports)
                .flat_map(|&port| quantized.quantizers(port)),
        );
        !paired.contains(&signal) && quantized.quantizers(signal).iter().any(|own| !inherited.contains(own))
    };
    let describe = |signal| Unmatched {
        tensor: quantized.name(signal).into(),
        reason: "the float model has no such tensor".into(),
    };
    (0..quantized.signals.len()).filter(rounds).map(describe).collect()
}

impl Twin {
    pub fn new(comparison: &Comparison) -> Result<Twin> {
        let sides = comparison.sides()?;
        let [float, quantized] = &sides;
        let (overflows, weight_of, sites_of) = Default::default();
        let mut placer = Placer {
            sides: &sides,
            sites: Vec::new(),
            stand_ins: Vec::new(),
            overflows,
            weight_of,
            sites_of,
        };
        let sees_weights = !comparison.float().is_unrounded;
        let Alignment { pairs, fused_into, partners, .. } =
            align::align(&sides, comparison.feeds(), |_, pair| _ = sees_weights.then(|| placer.weight(pair)));
        pairs.iter().for_each(|pair| _ = placer.activations(pair, &partners));
        let group = |id: NodeId| {
            let signal = float.graph.nodes[id].output().and_then(|output| float.signal_of[output]);
            signal.map_or(float.signals.len() + id, |signal| fused_into[signal].unwrap_or(signal))
        };
        let names = |pair: &Pair| {
            (
                float.name(pair.signals[0]).into(),
                quantized.graph.name(quantized.signals[pair.signals[1]].values[0]).into(),
            )
        };
        let Placer { sites, stand_ins, overflows, .. } = placer;
        Ok(Twin {
            sites,
            stand_ins,
            overflows,
            unplaced: unplaced(&sides, &pairs),
            layers: Arc::new(Layers::new(float, group, |value| {
                float.signal_of[value].map_or(float.graph.name(value), |signal| float.name(signal)).into()
            })),
            quantized_names: pairs.iter().map(names).collect(),
        })
    }
}
