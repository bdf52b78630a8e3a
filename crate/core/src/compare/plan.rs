//! What to compare, worked out once: the layers, the outputs, and the report that their scores will fill.

use super::describe;
use super::outputs::Judged;
use super::parts::joined_values;
use super::score::{Score, Scoring};
use super::selection::{Entries, selections};
use super::tap::Tap;
use crate::align::{
    self, Adjustment, Alignment, Pair, Sides, Signal, SignalId, Skeleton, Unpaired, WeightPair,
};
use crate::data::is_cache_output;
use crate::error::Result;
use crate::graph::{OpKind, Role, ValueId};
use crate::masks::mask_magnitudes;
use crate::report;
use crate::tensor::DType;
use std::collections::{BTreeSet, HashMap};
use wildmatch::WildMatch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Judged,
    /// The keys or values of a model's tokens, which matter only through its later results.
    Cache,
    /// The user chose others.
    Ignored,
}

pub struct OutputPlan {
    pub name: String,
    pub standing: Standing,
    /// Indices into [`Plan::judged`].
    pub own: Option<usize>,
    pub stand_ins: Vec<usize>,
}

pub struct Plan {
    pub layers: Vec<Tap>,
    /// For each layer, whether it says which entries a selection picked. `None` if not all of those are compared.
    pub selectors: Option<Vec<bool>>,
    pub judged: Vec<Judged>,
    pub outputs: Vec<OutputPlan>,
    /// These have no scores yet.
    pub layer_reports: Vec<report::Layer>,
    pub weights: Vec<report::Weight>,
    pub unmatched: [Vec<report::Unmatched>; 2],
    pub graph: Vec<report::GraphNode>,
    /// It has a pair for each layer.
    pub alignment: Alignment,
}

/// How each signal of the float model is scored.
fn scorings(float: &Skeleton) -> Vec<Scoring> {
    let magnitudes = mask_magnitudes(float.graph);
    let scoring =
        |(signal, entries): (&Signal, Option<Entries>)| match (entries, float.is_real(signal.seen))
        {
            (Some(entries), is_real) => Scoring::Selection { entries, is_real },
            (None, true) => Scoring::Numbers {
                mask_magnitude: magnitudes[signal.values[0]],
            },
            (None, false) => Scoring::Positions,
        };
    float
        .signals
        .iter()
        .zip(selections(float))
        .map(scoring)
        .collect()
}

/// For each output. `chosen` are the user's names or patterns, if any.
fn standings(float: &Skeleton, chosen: &[String]) -> Result<Vec<Standing>> {
    let graph = float.graph;
    let fits = |pattern: &String, output: ValueId| {
        [graph.name(output), graph.public_name(output)]
            .iter()
            .any(|name| name == pattern || WildMatch::new(pattern).matches(name))
    };
    let holds_cache = |output: &ValueId| is_cache_output(graph, *output);
    let has_others = !graph.outputs.iter().all(holds_cache);
    if let Some(pattern) = chosen
        .iter()
        .find(|pattern| !graph.outputs.iter().any(|&output| fits(pattern, output)))
    {
        let names = graph
            .outputs
            .iter()
            .filter(|output| !has_others || !holds_cache(output))
            .map(|&output| graph.public_name(output));
        return Err(invalid!(
            "\"{pattern}\" cannot be judged, as it names no output. The model has {:?}.",
            Vec::from_iter(names)
        ));
    }
    // The boxes themselves show what is missing.
    let counts_boxes = |output: &ValueId| {
        graph.producer(*output).is_some_and(|node| {
            node.kind == OpKind::DetectionPostProcess && node.outputs.last() == Some(&Some(*output))
        })
    };
    let standing = |output: &ValueId| match () {
        _ if chosen.iter().any(|pattern| fits(pattern, *output)) => Standing::Judged,
        _ if has_others && holds_cache(output) => Standing::Cache,
        _ if chosen.is_empty() && !counts_boxes(output) => Standing::Judged,
        _ => Standing::Ignored,
    };
    Ok(graph.outputs.iter().map(standing).collect())
}

struct Planner<'a> {
    sides: &'a Sides<'a>,
    scorings: Vec<Scoring>,
    /// By the float model's signal.
    pairs: HashMap<SignalId, &'a Pair>,
}

impl Planner<'_> {
    fn tap(&self, pair: &Pair, values: [ValueId; 2]) -> Tap {
        let float = &self.sides[0];
        let dtype = float.probe.facts[values[0]]
            .as_ref()
            .map_or(DType::F32, |facts| facts.dtype);
        Tap {
            values,
            dtype,
            adjustment: pair.adjustment.clone(),
            scoring: self.scorings[pair.signals[0]],
        }
    }

    fn layer_tap(&self, pair: &Pair) -> Tap {
        self.tap(
            pair,
            [0, 1].map(|side| self.sides[side].signals[pair.signals[side]].seen),
        )
    }

    /// The last compared floats before a discrete signal or a selection.
    fn stand_ins(&self, signal: SignalId) -> BTreeSet<SignalId> {
        let float = &self.sides[0];
        let (mut found, mut visited, mut stack) = (BTreeSet::new(), BTreeSet::new(), vec![signal]);
        while let Some(signal) = stack.pop() {
            if self.scorings[signal].is_numbers() && self.pairs.contains_key(&signal) {
                found.insert(signal);
            } else if let Some(op) = float.signals[signal].producer {
                stack.extend(
                    float.ops[op]
                        .ports
                        .iter()
                        .filter(|&&port| visited.insert(port)),
                );
            }
        }
        found
    }

    /// An output is compared with an output, even where other readers see an earlier form of it.
    fn output_tap(&self, output: ValueId, namesake: Option<ValueId>) -> Option<Tap> {
        let [float, quantized] = self.sides;
        let Some(signal) = float.signal_of[output] else {
            // It is a constant or a shape.
            let (dtype, other) = (
                float.probe.facts[output].as_ref()?.dtype,
                namesake.filter(|&other| quantized.probe.facts[other].is_some())?,
            );
            return Some(Tap {
                values: [output, other],
                dtype,
                adjustment: Adjustment::default(),
                scoring: Scoring::NUMBERS,
            });
        };
        let pair = self.pairs.get(&signal)?;
        let carries = |other: &ValueId| quantized.signal_of[*other] == Some(pair.signals[1]);
        let other = namesake
            .filter(carries)
            .or_else(|| quantized.graph.outputs.iter().copied().find(carries))?;
        Some(Tap {
            adjustment: Adjustment {
                factor: None,
                ..pair.adjustment.clone()
            },
            ..self.tap(pair, [output, other])
        })
    }

    fn selectors(&self, pairs: &[Pair]) -> Option<Vec<bool>> {
        let float = &self.sides[0];
        let selects = |signal: SignalId| {
            matches!(self.scorings[signal], Scoring::Selection { .. })
                && float.signals[signal]
                    .producer
                    .is_some_and(|op| float.node(op).role == Role::Select)
        };
        (0..float.signals.len())
            .all(|signal| !selects(signal) || self.pairs.contains_key(&signal))
            .then(|| pairs.iter().map(|pair| selects(pair.signals[0])).collect())
    }
}

impl Plan {
    /// For each output of the float model, whether it is judged and the quantized model has it.
    pub fn judged_outputs(&self) -> Vec<bool> {
        self.outputs
            .iter()
            .map(|output| output.own.is_some() && output.standing == Standing::Judged)
            .collect()
    }

    /// The task knows better than a name does which axis of an output has logits.
    pub fn mark_logits(&mut self, outputs: &[usize], axis: usize) {
        for own in outputs
            .iter()
            .filter_map(|&output| self.outputs[output].own)
        {
            self.judged[own].class_axis = Some(axis);
        }
    }

    /// `visit_weight` sees each pair of weights, which are too large to keep.
    pub fn new(
        sides: &Sides,
        feeds: &[usize],
        chosen_outputs: &[String],
        mut visit_weight: impl FnMut(&WeightPair),
    ) -> Result<Plan> {
        let float = &sides[0];
        let mut weights = Vec::new();
        let alignment = align::align(sides, feeds, |layer, pair| {
            visit_weight(&pair);
            if !pair.is_listed {
                return;
            }
            weights.push(
                Score::of(&pair.reference, &pair.other, Scoring::NUMBERS).map(|score| {
                    report::Weight {
                        tensor: float.graph.name(pair.value).into(),
                        layer: float.name(layer).into(),
                        shape: pair.reference.shape().to_vec(),
                        quantizer: pair.quantizer.as_ref().map(describe::quantizer),
                        adjusted: pair.adjusted,
                        total: score.metrics(Scoring::NUMBERS),
                    }
                }),
            );
        });
        let Alignment {
            pairs,
            fused_into,
            unpaired,
            ..
        } = &alignment;
        let mut fused = vec![Vec::new(); float.signals.len()];
        fused_into
            .iter()
            .enumerate()
            .for_each(|(signal, end)| end.iter().for_each(|&end| fused[end].push(signal)));
        let by_signal = pairs.iter().map(|pair| (pair.signals[0], pair)).collect();
        let planner = Planner {
            sides,
            scorings: scorings(float),
            pairs: by_signal,
        };
        let unmatched = |side: usize| {
            let describe = |Unpaired { value, reason }: &Unpaired| report::Unmatched {
                tensor: sides[side].graph.name(*value).into(),
                reason: reason.clone(),
            };
            unpaired[side].iter().map(describe).collect()
        };
        let mut plan = Plan {
            layers: pairs.iter().map(|pair| planner.layer_tap(pair)).collect(),
            selectors: planner.selectors(pairs),
            judged: Vec::new(),
            outputs: Vec::new(),
            layer_reports: pairs
                .iter()
                .map(|pair| describe::layer(sides, pair, &fused))
                .collect(),
            weights: weights.into_iter().collect::<Result<_>>()?,
            unmatched: [0, 1].map(unmatched),
            graph: describe::graph(float, &fused),
            alignment: Alignment::default(),
        };
        let names = HashMap::<&str, &str>::from_iter(
            plan.graph.iter().map(|node| (&*node.tensor, &*node.name)),
        );
        for layer in &mut plan.layer_reports {
            layer.name = names
                .get(&*layer.tensor)
                .copied()
                .unwrap_or(&layer.tensor)
                .into();
        }
        let (joined, namesakes) = (joined_values(float), align::namesake_outputs(sides));
        let standings = standings(float, chosen_outputs)?;
        for ((&output, namesake), standing) in
            float.graph.outputs.iter().zip(namesakes).zip(standings)
        {
            let own = planner.output_tap(output, namesake);
            let behind = float.signal_of[output]
                .filter(|_| own.as_ref().is_some_and(|tap| !tap.scoring.is_numbers()))
                .map_or_else(BTreeSet::new, |signal| planner.stand_ins(signal));
            let mut judge = |tap: Tap| {
                plan.judged.push(Judged::new(float, &joined, tap));
                plan.judged.len() - 1
            };
            let stand_ins = behind
                .iter()
                .map(|signal| judge(planner.layer_tap(planner.pairs[signal])))
                .collect();
            let own = own.map(judge);
            plan.outputs.push(OutputPlan {
                name: float.graph.name(output).into(),
                standing,
                own,
                stand_ins,
            });
        }
        Ok(Plan { alignment, ..plan })
    }
}
