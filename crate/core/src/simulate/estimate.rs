//! Every quantizer's noise at the outputs, to first order, from one reverse pass. With `g` the gradient of a
//! sum of the outputs with random signs, and `e` a quantizer's error, the mean of `(g·e)²` is that noise.

use super::{ObservedStats, Trial};
use crate::compare::Reference;
use crate::error::Result;
use crate::exec::{CheckpointedTape, Gradient, SEGMENT_VALUES, Schedule, run_node_with, vjp_node};
use crate::graph::{Graph, NodeId, Role, ValueId};
use crate::spec::Target;
use crate::tensor::{DType, Tensor};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// An error is cut to this, so that an overflow where the gradient is zero counts as nothing.
const MAX_ERROR: f32 = 1e30;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HutchinsonProbes {
    /// For each part of the outputs. Each sum covers one group, so that large parts do not hide small ones.
    pub groups: Vec<usize>,
    pub sums_per_group: usize,
    /// These come last, and follow the task's loss in place of random signs.
    pub task_sums: usize,
    /// For each quantizer whose channels are to be observed, their axis.
    pub channel_axes: Vec<Option<usize>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Estimate {
    /// For each group. It is NaN if the gradient is unknown.
    pub noise: Vec<f64>,
    pub task_loss: f64,
    pub observed: ObservedStats,
}

impl HutchinsonProbes {
    pub fn group_count(&self) -> usize {
        self.groups.iter().max().map_or(0, |last| last + 1)
    }

    fn noise_sums(&self) -> usize {
        self.group_count() * self.sums_per_group
    }

    fn seed(
        &self,
        reference: &Reference,
        output: usize,
        random: &mut fastrand::Rng,
    ) -> Result<Gradient> {
        let vector = |sum: usize| {
            let sign = |part: Option<usize>| {
                f32::from(part.is_some_and(|part| self.groups[part] == sum / self.sums_per_group))
                    * [1.0, -1.0][usize::from(random.bool())]
            };
            Tensor::new(
                DType::F32,
                reference.tensors[output].shape(),
                reference.parts_of(output).map(sign).collect(),
            )
        };
        let mut vectors = (0..self.noise_sums())
            .map(vector)
            .collect::<Result<Vec<_>>>()?;
        let terms = reference
            .objective
            .iter()
            .flat_map(|objective| &objective.terms);
        for (_, term) in terms.filter(|(own, _)| *own == output && self.task_sums > 0) {
            vectors.extend(term.probes(&reference.tensors[output], self.task_sums, random)?);
        }
        Ok(Gradient(vectors))
    }
}

fn error_of(changed: Tensor, original: &Tensor) -> Result<Vec<f32>> {
    let (mut errors, original) = (
        changed.into_vec::<f32>()?,
        original.clone().cast(DType::F32)?,
    );
    quantscope_kernels::errors_in_place(&mut errors, original.values()?, MAX_ERROR);
    Ok(errors)
}

fn dot(gradient: &[f32], errors: &[f32]) -> f64 {
    let sum = quantscope_kernels::dot(gradient, errors);
    if sum.is_finite() {
        return sum.into();
    }
    let counted = gradient
        .iter()
        .zip(errors)
        .filter(|(_, error)| **error != 0.0);
    counted.map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

struct Pass<'a> {
    graph: &'a Graph,
    recorded: CheckpointedTape<'a>,
    quantizers: &'a [Trial],
    channel_axes: &'a [Option<usize>],
    /// The quantizers that edit each place. An operand's are all under index 0.
    places: HashMap<Target, Vec<usize>>,
    /// For each quantizer, and each sum.
    dots: Vec<Vec<f64>>,
    observed: Vec<Option<ObservedStats>>,
}

impl Pass<'_> {
    fn add(
        &mut self,
        fake_quant: usize,
        gradient: Option<&Gradient>,
        errors: &[f32],
    ) -> Result<()> {
        let Some(gradient) = gradient else {
            return Ok(());
        };
        if gradient.is_unknown() && errors.iter().any(|&error| error != 0.0) {
            self.dots[fake_quant].fill(f64::NAN);
        }
        for (sum, vector) in self.dots[fake_quant].iter_mut().zip(&gradient.0) {
            *sum += dot(vector.values()?, errors);
        }
        Ok(())
    }

    fn visit(&mut self, place: Target, value: ValueId, gradient: Option<&Gradient>) -> Result<()> {
        for fake_quant in self.places.remove(&place).unwrap_or_default() {
            let Some(original) = self.recorded.tape.get(value) else {
                continue;
            };
            let errors = error_of(
                self.quantizers[fake_quant].at(place, original.clone())?,
                original,
            )?;
            if self.observed[fake_quant].is_none() {
                let joined = self
                    .graph
                    .producer(value)
                    .filter(|node| node.role == Role::Concat);
                let parts =
                    joined.map_or(Vec::new(), |node| self.recorded.tape.list(&node.operands));
                self.observed[fake_quant] = Some(ObservedStats::of(
                    &self.quantizers[fake_quant].effects[&place][0],
                    original,
                    &errors,
                    &parts,
                    self.channel_axes.get(fake_quant).copied().flatten(),
                )?);
            }
            self.add(fake_quant, gradient, &errors)?;
        }
        Ok(())
    }

    /// A stored operand's error is the change in its node's results.
    fn visit_operands(&mut self, id: NodeId, gradients: &[Option<Gradient>]) -> Result<()> {
        let node = &self.graph.nodes[id];
        for fake_quant in self
            .places
            .remove(&Target::Operand(id, 0))
            .unwrap_or_default()
        {
            let changed = run_node_with(
                node,
                self.recorded.tape.list(&node.inputs),
                &self.quantizers[fake_quant].operands[&id],
            )?;
            for ((changed, original), gradient) in changed
                .into_iter()
                .zip(self.recorded.tape.list(&node.outputs))
                .zip(gradients)
            {
                let Some(original) = original.map(|result| result.cast(DType::F32)).transpose()?
                else {
                    continue;
                };
                let errors = error_of(changed, &original)?;
                if errors.len() == original.count() {
                    self.observed[fake_quant] =
                        Some(ObservedStats::of_result(original.values()?, &errors));
                    self.add(fake_quant, gradient.as_ref(), &errors)?;
                }
            }
        }
        Ok(())
    }

    /// For each value, whether some edit comes before it, or is on it.
    fn affected(&self, schedule: &Schedule) -> Vec<bool> {
        let mut affected = vec![false; self.graph.values.len()];
        for place in self.places.keys() {
            match *place {
                Target::Value(_) | Target::Input(..) | Target::Output(_) => place
                    .value(self.graph)
                    .into_iter()
                    .for_each(|value| affected[value] = true),
                Target::Operand(node, _) => self.graph.nodes[node]
                    .writes()
                    .for_each(|value| affected[value] = true),
            }
        }
        for node in schedule.nodes.iter().map(|&id| &self.graph.nodes[id]) {
            let follows = node.role != Role::Shape && node.reads().any(|value| affected[value]);
            for value in node.writes() {
                let is_float = self.recorded.is_float[value];
                affected[value] |=
                    follows && (is_float || self.graph.values[value].encoding.is_some());
            }
        }
        affected
    }
}

/// `outputs` are the graph's values for the reference's scored tensors. `seed` picks the signs.
pub fn estimate(
    graph: &Graph,
    quantizers: &[Trial],
    (inputs, seed): (Vec<Tensor>, u64),
    (outputs, reference): (&[ValueId], &Reference),
    probes: &HutchinsonProbes,
) -> Result<Vec<Estimate>> {
    let schedule = Schedule::new(graph, outputs);
    let mut pass = Pass {
        graph,
        recorded: CheckpointedTape::record(graph, &schedule, inputs, SEGMENT_VALUES)?,
        quantizers,
        channel_axes: &probes.channel_axes,
        places: HashMap::new(),
        dots: vec![vec![0.0; probes.noise_sums() + probes.task_sums]; quantizers.len()],
        observed: vec![None; quantizers.len()],
    };
    for (fake_quant, trial) in quantizers.iter().enumerate() {
        for place in trial
            .effects
            .keys()
            .copied()
            .chain(trial.operands.keys().map(|&node| Target::Operand(node, 0)))
        {
            pass.places.entry(place).or_default().push(fake_quant);
        }
    }
    let (affected, mut sums, mut random) = (
        pass.affected(&schedule),
        vec![None; graph.values.len()],
        fastrand::Rng::with_seed(seed),
    );
    for (index, &output) in outputs.iter().enumerate() {
        let gradient = probes.seed(reference, index, &mut random)?;
        pass.visit(Target::Output(output), output, Some(&gradient))?;
        gradient.add_to(&mut sums[output])?;
    }
    for (position, &id) in schedule.nodes.iter().enumerate().rev() {
        let node = &graph.nodes[id];
        pass.recorded.rewind(position)?;
        node.writes()
            .try_for_each(|value| pass.visit(Target::Value(value), value, sums[value].as_ref()))?;
        let gradients = Vec::from_iter(node.outputs.iter().map(|&output| sums[output?].take()));
        pass.visit_operands(id, &gradients)?;
        let is_wanted = Vec::from_iter(
            node.inputs
                .iter()
                .map(|input| input.is_some_and(|value| affected[value])),
        );
        let mut of_inputs = vec![None; node.inputs.len()];
        if is_wanted.contains(&true) && gradients.iter().any(Option::is_some) {
            let tensors = (
                pass.recorded.tape.list(&node.inputs),
                &pass.recorded.tape.list(&node.outputs)[..],
            );
            of_inputs = vjp_node(node, tensors, gradients, &is_wanted)
                .map_err(|error| error.within(graph.describe(node)))?;
        }
        for (slot, (input, gradient)) in node.inputs.iter().zip(of_inputs).enumerate() {
            let Some(input) = *input else { continue };
            pass.visit(Target::Input(id, slot), input, gradient.as_ref())?;
            gradient
                .map(|gradient| gradient.add_to(&mut sums[input]))
                .transpose()?;
        }
        node.writes()
            .for_each(|value| pass.recorded.tape.free(value));
    }
    graph
        .inputs
        .iter()
        .try_for_each(|&input| pass.visit(Target::Value(input), input, sums[input].as_ref()))?;
    let finish = |(dots, observed): (Vec<f64>, Option<ObservedStats>)| {
        let mean_square =
            |dots: &[f64]| dots.iter().map(|dot| dot * dot).sum::<f64>() / dots.len().max(1) as f64;
        let (dots, task_dots) = dots.split_at(probes.noise_sums());
        Estimate {
            noise: dots
                .chunks(probes.sums_per_group.max(1))
                .map(mean_square)
                .collect(),
            task_loss: mean_square(task_dots),
            observed: observed.unwrap_or_default(),
        }
    };
    Ok(pass
        .dots
        .into_iter()
        .zip(pass.observed)
        .map(finish)
        .collect())
}
