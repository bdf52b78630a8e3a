//! Pairs the layers of two models, once, before the samples are shared out. Structure, weights and
//! names decide. Activations only confirm, since they disagree exactly where a model is broken.

mod accumulators;
mod confirm;
mod constants;
mod factor;
mod folding;
mod fused;
mod likeness;
mod matching;
mod orient;
mod pair;
mod pairing;
mod probe;
mod rescale;
mod skeleton;
mod span;
#[cfg(test)]
mod tests;
mod unpaired;
mod weights;

pub use constants::{Affine, Weight, at, clamp_bounds};
pub use folding::quantizer_clamps;
pub use orient::long_axes;
pub use pair::{Adjustment, Pair, Sides};
pub use probe::{Facts, Probe};
pub use skeleton::{Class, OpId, Quantizer, Signal, SignalId, Skeleton, classify};
pub use span::Span;
pub use unpaired::Unpaired;
pub use weights::{Folding, Operand, Standing, WeightPair, stored_value};

use crate::graph::{Graph, ValueId};
use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub struct Alignment {
    /// In the float model's order.
    pub pairs: Vec<Pair>,
    /// For each float signal that the quantized model never makes: the signal that it is part of.
    pub fused_into: Vec<Option<SignalId>>,
    /// The tensors of each model that have no counterpart.
    pub unpaired: [Vec<Unpaired>; 2],
    /// For each float op.
    pub partners: Vec<Option<OpId>>,
    /// For each float op, the fused operator that it is a part of.
    pub absorbed: Vec<Option<OpId>>,
}

/// For each of one graph's inputs or outputs, the place of the other graph's of the same name. A signature's name wins over a
/// tensor's, which converters number as they please.
pub fn namesakes(
    [(own_graph, own), (graph, others)]: [(&Graph, &[ValueId]); 2],
) -> Vec<Option<usize>> {
    let public: HashMap<&str, usize> = others
        .iter()
        .map(|&value| graph.public_name(value))
        .zip(0..)
        .collect();
    let plain: HashMap<&str, usize> = others
        .iter()
        .map(|&value| graph.name(value))
        .zip(0..)
        .collect();
    let has_signature =
        |graph: &Graph, value: ValueId| graph.values[value].signature_name.is_some();
    let mut places = Vec::from_iter(
        own.iter()
            .map(|&value| public.get(own_graph.public_name(value)).copied()),
    );
    let taken: HashSet<usize> = places.iter().flatten().copied().collect();
    for (place, &value) in places
        .iter_mut()
        .zip(own)
        .filter(|(place, _)| place.is_none())
    {
        let is_free = |other: &usize| {
            !(taken.contains(other)
                || has_signature(own_graph, value) && has_signature(graph, others[*other]))
        };
        *place = plain.get(own_graph.name(value)).copied().filter(is_free);
    }
    places
}

/// For each output of the float model, the other model's of the same name.
pub fn namesake_outputs(sides: &Sides) -> Vec<Option<ValueId>> {
    let places = namesakes(
        sides
            .each_ref()
            .map(|side| (side.graph, &side.graph.outputs[..])),
    );
    places
        .into_iter()
        .map(|place| Some(sides[1].graph.outputs[place?]))
        .collect()
}

/// `feeds` gives, for each input of the quantized model, the float input that it takes.
pub fn align(
    sides: &Sides,
    feeds: &[usize],
    mut visit_weight: impl FnMut(SignalId, WeightPair),
) -> Alignment {
    let [float, quantized] = sides;
    // The inputs are the first signals.
    let mut seeds: Vec<[SignalId; 2]> = feeds
        .iter()
        .enumerate()
        .map(|(input, &feed)| [feed, input])
        .collect();
    let likeness = likeness::Likeness::new(sides);
    let matching = matching::match_ops(sides, &likeness, &seeds);
    let named_alike = |(&output, other): (&ValueId, Option<ValueId>)| {
        Some([float.signal_of[output]?, quantized.signal_of[other?]?])
    };
    seeds.extend(
        float
            .graph
            .outputs
            .iter()
            .zip(namesake_outputs(sides))
            .filter_map(named_alike),
    );
    let mut pairing = pairing::pair_signals(sides, &matching, &likeness, &seeds);
    let absorbed = fused::absorb(sides, &matching.partners[0], &mut pairing);
    let scales = rescale::find_rescaling(sides, &matching, &pairing);
    let pair = |(signal, counterpart): (SignalId, &Option<SignalId>)| match &scales[signal] {
        Some(scaled) if !scaled.comparable => None,
        scaled => Some(Pair {
            signals: [signal, (*counterpart)?],
            adjustment: Adjustment {
                order: None,
                factor: scaled.as_ref().map(|scaled| scaled.factor.clone()),
            },
        }),
    };
    let mut pairs: Vec<Pair> = pairing
        .counterparts
        .iter()
        .enumerate()
        .filter_map(pair)
        .collect();
    if orient::is_mixed(sides) {
        orient::orient(sides, &mut pairs);
    }
    let transformed = confirm::transformed_signals(sides, &pairs);
    pairs.retain(|pair| !transformed.contains(&pair.signals[0]));

    let mut paired_weights = HashSet::new();
    weights::WeightPairer {
        sides,
        matching: &matching,
        pairing: &pairing,
        scales: &scales,
        transformed: &transformed,
        absorbed: &absorbed,
    }
    .visit(|layer, pair| {
        paired_weights.extend(pair.is_listed.then_some(pair.value));
        visit_weight(layer, pair);
    });
    let unpaired = [
        unpaired::of_float(float, &pairing, &pairs, &paired_weights),
        unpaired::of_quantized(quantized, &pairing),
    ];
    Alignment {
        pairs,
        fused_into: pairing.fused_into,
        unpaired,
        partners: matching.partners[0].clone(),
        absorbed,
    }
}
