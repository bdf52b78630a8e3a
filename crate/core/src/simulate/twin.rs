//! The quantizers of the user's own model, placed on the float graph by way of the pairing.

use super::{CALLER, Change, Edit, Layers, PerChannel, Place, Site};
use crate::align::{self, Alignment, OpId, Pair, Quantizer, Sides, SignalId, Standing, WeightPair, at};
use crate::compare::{Comparison, output_sqnr_db};
use crate::error::Result;
use crate::graph::{NodeId, Role, ValueId};
use crate::report::{QuantizerKind, Unmatched};
use crate::tensor::{DType, Granularity, Grid, Tensor, shape};
use std::collections::{HashMap, HashSet};
use std::slice::from_ref;
use std::sync::Arc;

/// Float weights that agree this well differ only by how they were folded.
const SAME_DB: f64 = 100.0;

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

impl Placer<'_> {
    /// A tensor that several nodes read on one grid has one quantizer.
    fn add_stored(
        &mut self,
        pair: &WeightPair,
        kind: QuantizerKind,
        node: NodeId,
        edit: Edit,
    ) -> Option<usize> {
        let (graph, known) = (self.sides[0].graph, self.sites_of.entry(pair.value).or_default());
        if let Some(&site) = known.iter().find(|&&site| self.sites[site].quantizer == pair.quantizer) {
            self.sites[site].edits.push(edit);
            return Some(site);
        }
        let (tensor, value) = (graph.name(pair.value).into(), graph.nodes[node].output()?);
        known.push(self.sites.len());
        self.sites.push(Site { tensor, value, kind, quantizer: pair.quantizer.clone(), edits: vec![edit] });
        Some(self.sites.len() - 1)
    }

    fn weight(&mut self, pair: WeightPair) -> Option<()> {
        let float = &self.sides[0];
        let node = float.ops[pair.op].node;
        let (index, stand_in) = match &pair.standing {
            Standing::Bias { end, axis, factors } => {
                let (mut shape, mut place) = (vec![pair.reference.count()], Place::Operand(node, 2));
                if !float.node(pair.op).activated {
                    let rank = float.shape(*end)?.len();
                    shape.resize(rank - shape::position(*axis, rank)?, 1);
                    place = Place::Value(float.signals[*end].values[0]);
                }
                return self.bias(&pair, node, (place, &shape), factors);
            }
            Standing::Operand(index, _) if let Some(layer) = self.layer_before(pair.op, &pair.reference) => {
                return self.bias(
                    &pair,
                    layer,
                    (Place::Operand(node, *index), pair.reference.shape()),
                    &[1.0],
                );
            }
            Standing::Operand(index, stored) => {
                (*index, stored.clone().reshape(pair.reference.shape()).ok()?)
            }
            Standing::Folded { gain } => {
                let (weight, mut values) = (float.weight(pair.op)?, pair.other.to_vec::<f32>().ok()?);
                weight.for_each(|place, _, output| {
                    values[place] /= Some(at(gain, output) as f32).filter(|gain| *gain != 0.0).unwrap_or(1.0)
                });
                (1, Tensor::new(DType::F32, pair.other.shape(), values).ok()?)
            }
        };
        if pair.quantizer.is_none()
            && output_sqnr_db(from_ref(&pair.reference), from_ref(&pair.other)).ok()? > SAME_DB
        {
            return None;
        }
        self.stand_ins.push(stand_in);
        let edit =
            Edit { place: Place::Operand(node, index), change: Change::StandIn(self.stand_ins.len() - 1) };
        let site = self.add_stored(&pair, QuantizerKind::Weight, node, edit)?;
        self.weight_of.insert(node, site);
        Some(())
    }

    /// The weighted node that this op adds a bias to, where both models spell that out.
    fn layer_before(&self, op: OpId, added: &Tensor) -> Option<NodeId> {
        let float = &self.sides[0];
        let layer = float.signals[*float.ops[op].ports.first()?]
            .producer
            .filter(|&layer| float.is_weighted(layer))?;
        let is_vector = added.count() > 1 && added.shape().contains(&added.count());
        (float.node(op).role == Role::Add && is_vector).then_some(float.ops[layer].node)
    }

    /// What rounding does not explain is a correction for the weight's error, and so goes with the weight.
    fn bias(
        &mut self,
        pair: &WeightPair,
        layer: NodeId,
        (place, shape): (Place, &[usize]),
        factors: &[f64],
    ) -> Option<()> {
        let (reference, other) = (pair.reference.to_vec::<f64>().ok()?, pair.other.to_vec::<f64>().ok()?);
        let (mut own, mut correction, mut overflow) = (Vec::new(), Vec::new(), None::<Overflow>);
        for (channel, (&bias, other)) in reference.iter().zip(other).enumerate() {
            let (step, most) = match &pair.quantizer {
                Some(Quantizer::Static(grid)) => {
                    let [scale, zero] = [
                        f64::from(grid.scales[channel % grid.scales.len()]),
                        grid.zeros[channel % grid.zeros.len()].into(),
                    ];
                    let (step, (low, high)) = (scale / at(factors, channel).abs(), grid.code.range());
                    (step, step * if bias < 0.0 { zero - low as f64 } else { high as f64 - zero })
                }
                Some(_) => (bias.abs() / 128.0, f64::INFINITY),
                None => (0.0, f64::INFINITY),
            };
            let (error, overflows) = (other - bias, bias.abs() > 1.01 * (most + step));
            if overflows {
                let channels = overflow.map_or(0, |known| known.channels) + 1;
                let worst = overflow.filter(|known| known.bias.abs() - known.most > bias.abs() - most);
                overflow = Some(Overflow { channels, ..worst.unwrap_or(Overflow { channels, bias, most }) });
            }
            let is_own = overflows || error.abs() <= step + 1e-5 * bias.abs() + 1e-7 || !error.is_finite();
            own.push(if is_own { error as f32 } else { 0.0 });
            correction.push(if is_own { 0.0 } else { error as f32 });
        }
        let shift = |values: Vec<f32>| Edit {
            place,
            change: Change::Shift(PerChannel { shape: shape.into(), values }),
        };
        if let Some(&weight) =
            self.weight_of.get(&layer).filter(|_| correction.iter().any(|&amount| amount != 0.0))
        {
            self.sites[weight].edits.push(shift(correction));
        }
        pair.quantizer.as_ref()?;
        let site = self.add_stored(pair, QuantizerKind::Bias, self.sides[0].ops[pair.op].node, shift(own))?;
        self.overflows.extend(overflow.map(|overflow| (site, overflow)));
        Some(())
    }

    /// With its axis as the float model has it. `None` if the shapes differ in another way.
    fn turned(&self, quantizer: Quantizer, pair: &Pair) -> Option<Quantizer> {
        let Quantizer::Static(grid @ Grid { granularity: Granularity::Channel { axis }, .. }) = &quantizer
        else {
            return Some(quantizer);
        };
        let axis = pair
            .adjustment
            .order
            .as_ref()
            .map_or(Some(*axis), |order| order.iter().position(|own| own == axis))?;
        let fits = self.sides[0].shape(pair.signals[0])?.get(axis) == Some(&grid.scales.len());
        fits.then(|| Quantizer::Static(Grid { granularity: Granularity::Channel { axis }, ..grid.clone() }))
    }

    /// Each float reader of a signal, with the quantizers that its counterpart reads the signal through.
    fn readings(&self, pair: &Pair, partners: &[Option<usize>]) -> Vec<(Place, Vec<Quantizer>)> {
        let ([float, quantized], [own, other]) = (self.sides, pair.signals);
        let mut passed: HashMap<ValueId, Vec<Quantizer>> = HashMap::new();
        for &value in &quantized.signals[other].values {
            let reads = quantized.graph.producer(value).into_iter().flat_map(|node| node.reads());
            let mut all = reads.filter_map(|read| passed.get(&read)).next().cloned().unwrap_or_default();
            all.extend(quantized.quantizer(value).filter(|quantizer| !all.contains(quantizer)));
            passed.insert(value, all);
        }
        let usual = &passed[&quantized.signals[other].seen];
        let mut readings = Vec::new();
        for &op in &float.signals[own].consumers {
            let partner = partners[op].map(|partner| quantized.node(partner));
            let mut all = partner
                .and_then(|node| node.reads().find_map(|read| passed.get(&read)))
                .unwrap_or(usual)
                .clone();
            let reads_first =
                float.node(op).operand(0).is_some_and(|value| float.signal_of[value] == Some(own));
            all.extend(
                partner.and_then(|node| node.rounds_input).filter(|_| reads_first).map(Quantizer::Dynamic),
            );
            let forms: HashSet<ValueId> =
                float.node(op).reads().filter(|&value| float.signal_of[value] == Some(own)).collect();
            readings
                .extend(forms.into_iter().map(|form| (Place::Edge(form, float.ops[op].node), all.clone())));
        }
        let returned = quantized.graph.outputs.iter().find_map(|output| passed.get(output)).unwrap_or(usual);
        let outputs = float.graph.outputs.iter().filter(|&&output| float.signal_of[output] == Some(own));
        readings.extend(outputs.map(|&output| (Place::Edge(output, CALLER), returned.clone())));
        readings
    }

    fn activations(&mut self, pair: &Pair, partners: &[Option<usize>]) -> Option<()> {
        let (float, signal) = (&self.sides[0], pair.signals[0]);
        let is_float =
            |&value: &ValueId| float.probe.facts[value].as_ref().is_some_and(|facts| facts.dtype.is_float());
        let (value, readings) =
            (float.signals[signal].values.iter().copied().find(is_float)?, self.readings(pair, partners));
        let factor = pair
            .adjustment
            .factor
            .as_ref()
            .and_then(|own| Some(PerChannel { shape: own.shape().into(), values: own.to_vec().ok()? }));
        let mut placed = float.quantizers(signal);
        // Rows that are picked from a table of codes have the table's quantizer.
        let (quantized, other) = (&self.sides[1], pair.signals[1]);
        let picked = quantized.signals[other].values[0];
        let table = quantized
            .graph
            .producer(picked)
            .filter(|node| node.role == Role::Move)
            .and_then(|node| quantized.graph.constant(node.operand(0)?));
        placed.extend(table.and_then(|_| quantized.quantizer(picked)));
        for quantizer in readings.iter().flat_map(|(_, all)| all) {
            let Some(turned) = self.turned(quantizer.clone(), pair).filter(|_| !placed.contains(quantizer))
            else {
                continue;
            };
            placed.push(quantizer.clone());
            let mut places = Vec::from_iter(
                readings.iter().filter(|(_, all)| all.contains(quantizer)).map(|(place, _)| *place),
            );
            if places.len() == readings.len() {
                places = vec![Place::Value(value)];
            }
            let edits = places
                .into_iter()
                .map(|place| Edit { place, change: Change::Round(turned.clone(), factor.clone()) })
                .collect();
            let tensor = float.name(signal).into();
            self.sites.push(Site {
                tensor,
                value,
                kind: QuantizerKind::Activation,
                quantizer: Some(turned),
                edits,
            });
        }
        Some(())
    }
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
