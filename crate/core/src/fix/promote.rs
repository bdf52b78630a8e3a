//! Chooses the layers to give more bits: those that remove the most noise for what they cost.

use super::{Goal, Technique};
use crate::graph::Graph;
use crate::quantize::repeated_quantizers;
use crate::recipe::{LayerChoice, Scheme};
use crate::report::{QuantizerKind, Tool};
use crate::spec::{FakeQuant, Layer, Layers, Target};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// How much a share of the layers counts, beside the same share of the multiply-adds.
const COST_OF_LAYERS: f64 = 0.02;
/// And a share of the weights.
const COST_OF_SIZE: f64 = 0.3;
/// Only the noisiest quantizers are weighed at each turn.
const CANDIDATES: usize = 64;

/// What can be given a scheme: a whole layer, or only its result.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Need {
    layer: usize,
    is_result: bool,
}

impl Need {
    fn whole(layer: usize) -> Need {
        Need {
            layer,
            is_result: false,
        }
    }
}

/// The schemes of the layers and results that are promoted.
#[derive(Clone, Default)]
pub struct Levels(BTreeMap<Need, Scheme>);

/// What removes one quantizer's noise, by the layers' names.
#[derive(Clone)]
pub struct Promotion {
    choices: Vec<LayerChoice>,
    pub cost: f64,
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

/// A tensor has few bits while its maker or any of its readers has.
fn needs(graph: &Graph, layers: &Layers, fake_quant: &FakeQuant) -> BTreeSet<Need> {
    let result = |value: usize| {
        graph.values[value].producer.map(|node| Need {
            layer: layers.of_node[node],
            is_result: true,
        })
    };
    let of_place = |place: Target| match place {
        _ if fake_quant.kind != QuantizerKind::Activation => Vec::from_iter(
            graph.values[fake_quant.value]
                .producer
                .map(|node| Need::whole(layers.of_node[node])),
        ),
        Target::Output(value) => Vec::from_iter(result(value)),
        Target::Input(node, _) | Target::Operand(node, _) => {
            vec![Need::whole(layers.of_node[node])]
        }
        Target::Value(value) => {
            let own = graph.values[value]
                .producer
                .map(|node| layers.of_node[node]);
            // Copies and casts of the tensor may be part of its own layer.
            let nodes = own.iter().flat_map(|&layer| &layers.list[layer].nodes);
            let forms = nodes
                .flat_map(|&node| graph.nodes[node].writes())
                .filter(|&form| form > value)
                .chain([value]);
            let readers = forms
                .flat_map(|form| &layers.readers[form])
                .map(|&node| layers.of_node[node]);
            readers
                .filter(|&layer| Some(layer) != own)
                .map(Need::whole)
                .chain(result(value))
                .collect()
        }
    };
    let readers = fake_quant.affected_targets().filter_map(|target| {
        if let Target::Operand(node, _) = target {
            Some(Need::whole(layers.of_node[node]))
        } else {
            None
        }
    });
    fake_quant
        .affected_targets()
        .flat_map(of_place)
        .chain(readers)
        .collect()
}

/// Which of a scheme's two widths a quantizer has. Only float repairs a 32-bit bias.
fn width_of(fake_quant: &FakeQuant) -> (usize, u32) {
    (
        usize::from(fake_quant.kind != QuantizerKind::Activation),
        fake_quant.bits().min(31),
    )
}

impl Levels {
    pub fn new(layers: &Layers, choices: &[LayerChoice]) -> Levels {
        let numbers: HashMap<&str, usize> = layers
            .list
            .iter()
            .enumerate()
            .map(|(number, layer)| (&*layer.name, number))
            .collect();
        let listed = choices.iter().flat_map(|choice| {
            [
                (choice, false, choice.scheme),
                (choice, true, choice.result),
            ]
        });
        Levels(
            listed
                .filter_map(|(choice, is_result, scheme)| {
                    Some((
                        Need {
                            layer: *numbers.get(&*choice.tensor)?,
                            is_result,
                        },
                        scheme?,
                    ))
                })
                .collect(),
        )
    }

    pub fn scheme(&self, layer: usize) -> Option<Scheme> {
        self.0.get(&Need::whole(layer)).copied()
    }

    /// 0 if it is not promoted.
    fn bits(&self, need: Need, width: usize) -> u32 {
        [need, Need::whole(need.layer)]
            .iter()
            .filter_map(|need| self.0.get(need))
            .map(|scheme| scheme.bits()[width])
            .max()
            .unwrap_or(0)
    }

    /// The bits that a quantizer gets, if they are more than it has.
    pub fn of_quantizer(
        &self,
        graph: &Graph,
        layers: &Layers,
        fake_quant: &FakeQuant,
    ) -> Option<u32> {
        let (width, now) = width_of(fake_quant);
        needs(graph, layers, fake_quant)
            .into_iter()
            .map(|need| self.bits(need, width))
            .min()
            .filter(|&bits| bits > now)
    }
}

/// The schemes that may be used, from the cheapest on.
pub struct PrecisionLadder {
    base: Scheme,
    layers: Vec<Scheme>,
    results: Vec<Scheme>,
    keep: f64,
}

impl PrecisionLadder {
    pub fn new(base: Scheme, goal: &Goal, can_leave_out_nodes: bool) -> PrecisionLadder {
        let is_per_tensor = matches!(goal.tool, Tool::Quantscope | Tool::Aimet);
        let allows = |scheme: &Scheme| match scheme {
            Scheme::A16W8 => goal.allows(Technique::Bits16) && goal.tool != Tool::One,
            Scheme::A16W16 => goal.allows(Technique::Bits16),
            Scheme::W8 => is_per_tensor && (goal.allows(Technique::Float) || base == Scheme::W4),
            _ => goal.allows(Technique::Float) && can_leave_out_nodes,
        };
        let layers = Vec::from_iter(
            [Scheme::A16W8, Scheme::A16W16, Scheme::W8, Scheme::Float]
                .into_iter()
                .filter(allows),
        );
        let as_result = |scheme: &Scheme| match scheme {
            Scheme::A16W8 => is_per_tensor || goal.tool == Tool::Onnxruntime,
            Scheme::Float => is_per_tensor && base.needs_calibration(),
            _ => false,
        };
        PrecisionLadder {
            base,
            results: layers.iter().copied().filter(as_result).collect(),
            layers,
            keep: goal.keep,
        }
    }

    fn raise(
        &self,
        levels: &Levels,
        need: Need,
        (width, now): (usize, u32),
    ) -> Option<(Need, Scheme)> {
        let is_wider = |scheme: &&Scheme| scheme.bits()[width] > now;
        let current = levels.scheme(need.layer).unwrap_or(self.base).bits();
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

/// Promotions that should remove this `share` of the quantizers' noise, or as much as the ladder allows.
pub fn choose(
    (graph, layers): (&Graph, &Layers),
    (quantizers, noises): (&[FakeQuant], &[f64]),
    ladder: &PrecisionLadder,
    mut levels: Levels,
    share: f64,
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
    let promoted_work = |levels: &Levels| {
        levels
            .0
            .keys()
            .filter(|need| !need.is_result)
            .map(|need| layers.list[need.layer].multiply_adds / work)
            .sum::<f64>()
    };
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
            let (mut next, mut cost, mut raised) = (levels.clone(), 0.0, Vec::new());
            for need in lacking(&levels, &sources[index]) {
                let (need, scheme) = ladder.raise(&next, need, sources[index].width)?;
                let (layer, before) = (&layers.list[need.layer], next.0.insert(need, scheme));
                let more_bits = f64::from(
                    scheme.bits()[1].saturating_sub(before.unwrap_or(ladder.base).bits()[1]),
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
                raised.push((need, scheme));
            }
            let mut solved = BTreeSet::from_iter(
                raised
                    .iter()
                    .flat_map(|(need, _)| &touching[need.layer])
                    .copied(),
            );
            solved.retain(|&other| is_open[other] && lacking(&next, &sources[other]).is_empty());
            let gain: f64 = solved.iter().map(|&other| sources[other].noise).sum();
            (gain > 0.0 && promoted_work(&next) <= 1.0 - ladder.keep + 1e-9)
                .then_some((gain, cost, raised, solved))
        };
        let candidates = (0..sources.len())
            .filter(|&index| is_open[index])
            .filter_map(weigh)
            .take(CANDIDATES);
        let Some((gain, cost, raised, solved)) =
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
        left -= gain;
    }
    promotions
}
