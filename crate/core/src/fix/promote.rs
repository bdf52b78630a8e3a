//! Chooses the layers to give more bits: those that remove the most noise for what they cost.

use crate::graph::Graph;
use crate::quantize::repeated_quantizers;
use crate::recipe::{LayerChoice, Scheme};
use crate::spec::{FakeQuant, Layer, Layers, Levels, Need, needs, width_of};
use std::collections::{BTreeSet, HashMap};

/// How much a share of the layers counts, beside the same share of the multiply-adds.
const COST_OF_LAYERS: f64 = 0.02;
/// And a share of the weights.
const COST_OF_SIZE: f64 = 0.3;
/// Only the noisiest quantizers are weighed at each turn.
const CANDIDATES: usize = 64;

/// What removes one quantizer's noise, by the layers' names.
#[derive(Clone)]
pub struct Promotion {
    choices: Vec<LayerChoice>,
    pub cost: f64,
}

impl Promotion {
    pub fn to_float(layers: &[String]) -> Promotion {
        let choice = |name: &String| LayerChoice {
            tensor: name.clone(),
            scheme: Some(Scheme::Float),
            result: None,
        };
        Promotion {
            choices: layers.iter().map(choice).collect(),
            cost: 0.0,
        }
    }
}

/// Later moves win.
pub fn choices_of(promotions: &[Promotion]) -> Vec<LayerChoice> {
    let mut merged: indexmap::IndexMap<&str, LayerChoice> = Default::default();
    for choice in promotions.iter().flat_map(|promotion| &promotion.choices) {
        let known = merged
            .entry(&choice.tensor)
            .or_insert_with(|| choice.clone());
        (known.scheme, known.result) = (
            choice.scheme.or(known.scheme),
            choice.result.or(known.result),
        );
        known.result = known.result.filter(|result| {
            known
                .scheme
                .is_none_or(|scheme| result.bits()[0] > scheme.bits()[0])
        });
    }
    merged.into_values().collect()
}

/// The schemes that may be used, from the cheapest on.
pub struct PrecisionLadder {
    /// The bits of activations and of weights before any promotion.
    pub base: [u32; 2],
    pub layers: Vec<Scheme>,
    /// For a layer's result alone.
    pub results: Vec<Scheme>,
    /// The least share of the multiply-adds that is not promoted.
    pub keep: f64,
}

impl PrecisionLadder {
    fn raise(
        &self,
        levels: &Levels,
        need: Need,
        (width, now): (usize, u32),
    ) -> Option<(Need, Scheme)> {
        let is_wider = |scheme: &&Scheme| scheme.bits()[width] > now;
        let current = levels.scheme(need.layer).map_or(self.base, Scheme::bits);
        let loses_nothing =
            |scheme: &&Scheme| (0..2).all(|width| scheme.bits()[width] >= current[width]);
        let result = self
            .results
            .iter()
            .find(is_wider)
            .filter(|_| need.is_result)
            .map(|&scheme| (need, scheme));
        result.or_else(|| {
            Some((
                Need::whole(need.layer),
                *self.layers.iter().filter(is_wider).find(loses_nothing)?,
            ))
        })
    }
}

struct NoiseSource {
    needs: BTreeSet<Need>,
    width: (usize, u32),
    noise: f64,
}

/// A tensor that only moves, and keeps its parameters, is rounded once, and stays so until all of its forms are promoted.
fn sources(
    graph: &Graph,
    layers: &Layers,
    quantizers: &[FakeQuant],
    noises: &[f64],
) -> Vec<NoiseSource> {
    let mut order = Vec::from_iter(0..quantizers.len());
    tiny_sort::stable::sort_by_key(&mut order, |&fake_quant| {
        graph.values[quantizers[fake_quant].value].producer
    });
    let repeated = repeated_quantizers(graph, quantizers);
    let (mut sources, mut source_of) = (Vec::<NoiseSource>::new(), HashMap::<usize, usize>::new());
    for number in order {
        let (fake_quant, noise) = (&quantizers[number], noises[number].min(1e6));
        let earlier = repeated[number].and_then(|earlier| source_of.get(&earlier).copied());
        let index = earlier.unwrap_or(sources.len());
        if index == sources.len() {
            sources.push(NoiseSource {
                needs: BTreeSet::new(),
                width: width_of(fake_quant),
                noise,
            });
        }
        sources[index]
            .needs
            .extend(needs(graph, layers, fake_quant));
        source_of.insert(number, index);
    }
    sources.retain(|source| source.noise > 0.0 && !source.needs.is_empty());
    tiny_sort::stable::sort_by(&mut sources, |a, b| b.noise.total_cmp(&a.noise));
    sources
}

/// Promotions that should remove this `share` of the quantizers' noise, or as much as the ladder and the spare bytes allow.
pub fn choose(
    (graph, layers): (&Graph, &Layers),
    (quantizers, noises): (&[FakeQuant], &[f64]),
    ladder: &PrecisionLadder,
    mut levels: Levels,
    (share, mut spare_bytes): (f64, f64),
) -> Vec<Promotion> {
    let sources = sources(graph, layers, quantizers, noises);
    let mut touching = vec![Vec::new(); layers.list.len()];
    sources.iter().enumerate().for_each(|(index, source)| {
        source
            .needs
            .iter()
            .for_each(|need| touching[need.layer].push(index))
    });
    let [work, stored] = [
        |own: &Layer| own.multiply_adds,
        |layer: &Layer| layer.stored,
    ]
    .map(|of| layers.list.iter().map(of).sum::<f64>().max(1.0));
    let of_a_layer = COST_OF_LAYERS
        / touching
            .iter()
            .filter(|sources| !sources.is_empty())
            .count()
            .max(1) as f64;
    let lacking = |levels: &Levels, source: &NoiseSource| {
        Vec::from_iter(
            source
                .needs
                .iter()
                .copied()
                .filter(|&need| levels.bits(need, source.width.0) <= source.width.1),
        )
    };
    let whole_layers = levels.0.keys().filter(|need| !need.is_result);
    let promoted_work: f64 = whole_layers
        .map(|need| layers.list[need.layer].multiply_adds / work)
        .sum();
    let mut spare_work = 1.0 - ladder.keep + 1e-9 - promoted_work;
    // One that is past a limit stays so, since the limits only get nearer.
    let mut is_affordable = vec![true; sources.len()];
    let (mut promotions, mut is_open) = (
        Vec::new(),
        Vec::from_iter(
            sources
                .iter()
                .map(|source| !lacking(&levels, source).is_empty()),
        ),
    );
    let mut left = share * sources.iter().map(|source| source.noise).sum::<f64>();
    while left > 0.0 {
        let weigh = |index: usize| {
            if !is_open[index] || !is_affordable[index] {
                return None;
            }
            let (mut cost, mut bytes, mut more_work, mut raised, mut replaced) =
                (0.0, 0.0, 0.0, Vec::new(), Vec::new());
            let needs = lacking(&levels, &sources[index]);
            for &need in &needs {
                let Some((need, scheme)) = ladder.raise(&levels, need, sources[index].width) else {
                    break;
                };
                let (layer, before) = (&layers.list[need.layer], levels.0.insert(need, scheme));
                replaced.push((need, before));
                let more_bits = f64::from(
                    scheme.bits()[1].saturating_sub(before.map_or(ladder.base, Scheme::bits)[1]),
                ) / 8.0;
                let of_work = if before.is_none() {
                    layer.multiply_adds / work
                } else {
                    0.0
                };
                cost += if need.is_result {
                    of_a_layer / 2.0
                } else {
                    of_a_layer + of_work + COST_OF_SIZE * more_bits * layer.stored / stored
                };
                if !need.is_result {
                    bytes += more_bits * layer.stored;
                    more_work += of_work;
                }
                raised.push((need, scheme));
            }
            let mut solved = BTreeSet::from_iter(
                raised
                    .iter()
                    .flat_map(|(need, _)| &touching[need.layer])
                    .copied(),
            );
            solved.retain(|&other| is_open[other] && lacking(&levels, &sources[other]).is_empty());
            let gain: f64 = solved.iter().map(|&other| sources[other].noise).sum();
            for (need, before) in replaced.into_iter().rev() {
                match before {
                    Some(scheme) => levels.0.insert(need, scheme),
                    None => levels.0.remove(&need),
                };
            }
            is_affordable[index] = bytes <= spare_bytes && more_work <= spare_work;
            (gain > 0.0 && raised.len() == needs.len() && is_affordable[index]).then_some((
                gain,
                cost,
                [bytes, more_work],
                raised,
                solved,
            ))
        };
        let candidates = (0..sources.len()).filter_map(weigh).take(CANDIDATES);
        let Some((gain, cost, [bytes, more_work], raised, solved)) =
            candidates.max_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)))
        else {
            break;
        };
        let choice = |&(Need { layer, is_result }, scheme): &(Need, Scheme)| LayerChoice {
            tensor: layers.list[layer].name.clone(),
            scheme: (!is_result).then_some(scheme),
            result: is_result.then_some(scheme),
        };
        promotions.push(Promotion {
            choices: raised.iter().map(choice).collect(),
            cost,
        });
        levels.0.extend(raised);
        solved.into_iter().for_each(|index| is_open[index] = false);
        (left, spare_bytes, spare_work) =
            (left - gain, spare_bytes - bytes, spare_work - more_work);
    }
    promotions
}
