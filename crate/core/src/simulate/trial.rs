//! The float graph with some perturbations, run exactly.

use super::{Effect, Perturbation};
use crate::error::Result;
use crate::exec::{
    CheckpointedTape, SEGMENT_VALUES, Schedule, Tape, constant_operand, run_node_with,
};
use crate::graph::{Graph, NodeId, ValueId};
use crate::spec::Target;
use crate::tensor::Tensor;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::HashMap;

/// A model that is partly quantized.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Variant {
    pub perturbations: Vec<Perturbation>,
    /// These layers are computed by the quantized model's own operators. They are in order.
    pub actual_layers: Vec<usize>,
}

impl From<Vec<Perturbation>> for Variant {
    fn from(perturbations: Vec<Perturbation>) -> Variant {
        Variant {
            perturbations,
            actual_layers: Vec::new(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Trial {
    pub(super) effects: HashMap<Target, Vec<Effect>>,
    /// The constants that nodes read in place of their own, by the operand's index.
    pub(super) operands: HashMap<NodeId, Vec<(usize, Tensor)>>,
}

impl Trial {
    pub fn new(
        graph: &Graph,
        stored_weights: &[Tensor],
        mut perturbations: Vec<Perturbation>,
    ) -> Result<Trial> {
        tiny_sort::stable::sort_by_key(&mut perturbations, |perturbation| {
            matches!(perturbation.effect, Effect::Round(..))
        });
        let mut trial = Trial::default();
        for Perturbation { target, effect } in perturbations {
            let Target::Operand(node, index) = target else {
                trial.effects.entry(target).or_default().push(effect);
                continue;
            };
            let operands = trial.operands.entry(node).or_default();
            let earlier = operands
                .iter()
                .position(|(known, _)| *known == index)
                .map(|at| operands.remove(at).1);
            let constant = earlier.or_else(|| constant_operand(graph, &graph.nodes[node], index));
            let constant = constant.ok_or_else(|| {
                invalid!(
                    "{} has no constant operand {index}",
                    graph.describe(&graph.nodes[node])
                )
            })?;
            operands.push((index, effect.apply(constant, stored_weights)?));
        }
        Ok(trial)
    }

    pub fn replace(&mut self, (node, index): (NodeId, usize), tensor: Tensor) {
        let operands = self.operands.entry(node).or_default();
        operands.retain(|(known, _)| *known != index);
        operands.push((index, tensor));
    }

    pub fn operand(&self, (node, index): (NodeId, usize)) -> Option<&Tensor> {
        self.operands
            .get(&node)?
            .iter()
            .find(|(known, _)| *known == index)
            .map(|(_, tensor)| tensor)
    }

    pub fn forget_operands(&mut self, is_done: impl Fn(NodeId) -> bool) {
        self.operands.retain(|&node, _| !is_done(node));
    }

    pub fn effects_at(&self, target: Target) -> &[Effect] {
        self.effects.get(&target).map_or(&[], Vec::as_slice)
    }

    /// A node's inputs, as it sees them.
    pub fn read(&self, id: NodeId, inputs: Vec<Option<Tensor>>) -> Result<Vec<Option<Tensor>>> {
        inputs
            .into_iter()
            .enumerate()
            .map(|(slot, input)| {
                input
                    .map(|tensor| self.at(Target::Input(id, slot), tensor))
                    .transpose()
            })
            .collect()
    }

    pub fn at(&self, target: Target, tensor: Tensor) -> Result<Tensor> {
        self.effects
            .get(&target)
            .into_iter()
            .flatten()
            .try_fold(tensor, |tensor, effect| effect.apply(tensor, &[]))
    }

    pub fn run_node(
        &self,
        graph: &Graph,
        id: NodeId,
        inputs: Vec<Option<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let inputs = self.read(id, inputs)?;
        let (node, replaced) = (
            &graph.nodes[id],
            self.operands.get(&id).map_or(&[][..], Vec::as_slice),
        );
        let finish = |(result, output): (Tensor, &Option<ValueId>)| match *output {
            Some(value) => self.at(Target::Value(value), result),
            None => Ok(result),
        };
        run_node_with(node, inputs, replaced)?
            .into_iter()
            .zip(&node.outputs)
            .map(finish)
            .collect()
    }

    /// The position in the schedule of the first node that it changes.
    pub fn start(&self, graph: &Graph, schedule: &Schedule) -> usize {
        let node_of = |target: &Target| match *target {
            Target::Value(value) | Target::Output(value) => {
                graph.values[value].producer.unwrap_or(0)
            }
            Target::Input(node, _) | Target::Operand(node, _) => node,
        };
        let first = self
            .effects
            .keys()
            .map(node_of)
            .chain(self.operands.keys().copied())
            .min();
        schedule.nodes.partition_point(|&id| Some(id) < first)
    }

    /// Gives the `wanted` values, which `schedule` leads to, from its position `start` on. What the perturbations do not reach is taken from the tape, if it is there.
    pub fn run(
        &self,
        graph: &Graph,
        (schedule, start): (&Schedule, usize),
        tape: &Tape,
        wanted: &[ValueId],
    ) -> Result<Vec<Tensor>> {
        let mut changed: Vec<Option<Tensor>> = vec![None; graph.values.len()];
        let finish = |value: ValueId, computed: Option<Tensor>| {
            let taped = || {
                tape.get(value)
                    .filter(|_| self.effects.contains_key(&Target::Value(value)))
                    .cloned()
            };
            computed
                .or_else(taped)
                .map(|tensor| self.at(Target::Value(value), tensor))
                .transpose()
        };
        let read = |changed: &[Option<Tensor>], value: ValueId, reader: Target| {
            let tensor = changed[value].as_ref().or(tape.get(value));
            let tensor =
                tensor.ok_or_else(|| invalid!("\"{}\" has no value", graph.name(value)))?;
            self.at(reader, tensor.clone())
        };
        for &input in &graph.inputs {
            changed[input] = finish(input, None)?;
        }
        for (id, node) in schedule.nodes[start..]
            .iter()
            .map(|&id| (id, &graph.nodes[id]))
        {
            let replaced = self.operands.get(&id).map_or(&[][..], Vec::as_slice);
            let differs = |(slot, input): (usize, &Option<ValueId>)| {
                input.is_some_and(|value| changed[value].is_some())
                    || self.effects.contains_key(&Target::Input(id, slot))
            };
            let mut results = Vec::new();
            if !replaced.is_empty()
                || node.inputs.iter().enumerate().any(differs)
                    && !node.writes().any(|value| tape.is_held(value))
                || node.writes().any(|value| tape.get(value).is_none())
            {
                let inputs = node.inputs.iter().enumerate().map(|(slot, input)| {
                    input
                        .map(|value| read(&changed, value, Target::Input(id, slot)))
                        .transpose()
                });
                let inputs = inputs.collect::<Result<_>>()?;
                node.reads()
                    .filter(|&value| schedule.last_reader[value] == Some(id))
                    .for_each(|value| changed[value] = None);
                results = run_node_with(node, inputs, replaced)
                    .map_err(|error| error.within(graph.describe(node)))?;
            }
            let mut results = results.into_iter();
            for (&output, computed) in node.outputs.iter().map(|output| (output, results.next())) {
                if let Some(output) = output {
                    changed[output] = finish(output, computed)?;
                }
            }
        }
        wanted
            .iter()
            .map(|&value| read(&changed, value, Target::Output(value))?.real())
            .collect()
    }
}

/// Runs each trial, and hands `take` its index and its `wanted` values. `held` values stay as they are, whatever changes before them.
pub fn run_trials(
    graph: &Graph,
    mut trials: Vec<(usize, &Trial)>,
    (inputs, held): (Vec<Tensor>, Vec<(ValueId, Tensor)>),
    wanted: &[ValueId],
    take: &mut dyn FnMut(usize, Result<Vec<Tensor>>) -> Result<()>,
) -> Result<()> {
    let schedule = Schedule::new(graph, wanted);
    let hold = |tape: &mut Tape| {
        held.iter()
            .for_each(|(value, tensor)| tape.hold(*value, tensor.clone()))
    };
    let start = |trial: &Trial| trial.start(graph, &schedule);
    // Recording takes an inference, which pays only if more than that is skipped.
    if trials.iter().map(|(_, trial)| start(trial)).sum::<usize>() <= schedule.nodes.len() {
        let mut tape = Tape::new(graph, inputs);
        hold(&mut tape);
        return trials.into_iter().try_for_each(|(index, trial)| {
            take(index, trial.run(graph, (&schedule, 0), &tape, wanted))
        });
    }
    let mut recorded = CheckpointedTape::record(graph, &schedule, inputs, SEGMENT_VALUES)?;
    hold(&mut recorded.tape);
    tiny_sort::stable::sort_by_key(&mut trials, |(_, trial)| Reverse(start(trial)));
    for (index, trial) in trials {
        recorded.rewind(start(trial))?;
        take(
            index,
            trial.run(graph, (&schedule, start(trial)), &recorded.tape, wanted),
        )?;
    }
    Ok(())
}
