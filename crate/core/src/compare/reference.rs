//! The float model's outputs on one sample, to hold many variants of it against.

use super::measure::take_real;
use super::objective::Objective;
use super::outputs::Judged;
use super::plan::Standing;
use super::task::{ItemScore, Judge};
use super::{Comparison, Tally};
use crate::error::{Error, Result};
use crate::exec::{NodeRunner, Run};
use crate::graph::{NodeId, ValueId};
use crate::logits::centred_moments;
use crate::report::task::TaskScore;
use crate::report::{Real, TaskLoss};
use crate::tensor::{DType, Tensor};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Of a signal or of its noise.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Energy {
    /// Sums of squares, one for each part of each output. An output that no Concat joins is one part.
    pub parts: Vec<f64>,
    /// The same for each output of logits, with each row's mean removed.
    centred: Vec<f64>,
    /// The sum of the task's loss. For a signal, how many things that is a mean over.
    pub task: f64,
}

/// Noise over signal.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loss {
    pub whole: f64,
    /// Of the part where it is highest.
    pub worst: f64,
    /// What a gate judges: the same, or that of centred logits if it is higher.
    pub gate: f64,
    /// The task's own, if it has one.
    pub task: Option<f64>,
}

impl Loss {
    /// What quantizers are ranked by.
    pub fn harm(self) -> f64 {
        self.task.unwrap_or(self.worst)
    }
}

/// As independent errors add up.
impl std::ops::Add for Loss {
    type Output = Loss;

    fn add(self, other: Loss) -> Loss {
        Loss {
            whole: self.whole + other.whole,
            worst: self.worst + other.worst,
            gate: self.gate + other.gate,
            task: self.task.into_iter().chain(other.task).reduce(|a, b| a + b),
        }
    }
}

/// The noise over the signal that has this SQNR. NaN counts as the worst.
pub fn noise_of(sqnr_db: Real) -> f64 {
    10f64.powf(-sqnr_db.nan_lowest() / 10.0)
}

pub fn decibels(loss: f64) -> f64 {
    -10.0 * loss.log10()
}

impl Energy {
    pub fn new(parts: Vec<f64>, task: f64) -> Energy {
        Energy {
            parts,
            centred: Vec::new(),
            task,
        }
    }

    pub fn add(&mut self, other: &Energy) {
        for (sums, others) in [
            (&mut self.parts, &other.parts),
            (&mut self.centred, &other.centred),
        ] {
            sums.resize(others.len(), 0.0);
            sums.iter_mut()
                .zip(others)
                .for_each(|(sum, energy)| *sum += energy);
        }
        self.task += other.task;
    }

    /// With each counted so many times.
    pub fn weighted<'a>(energies: impl Iterator<Item = &'a Energy>, weights: &[u32]) -> Energy {
        let mut sum = Energy::default();
        energies
            .zip(weights)
            .for_each(|(energy, &times)| (0..times).for_each(|_| sum.add(energy)));
        sum
    }

    pub fn whole(&self) -> f64 {
        self.parts.iter().sum()
    }

    /// NaN counts as the worst.
    pub fn over(&self, signal: &Energy) -> Loss {
        let ratio = |noise: f64, signal: f64| {
            if noise == 0.0 {
                0.0
            } else {
                (noise / signal).min(f64::INFINITY)
            }
        };
        let whole = ratio(self.whole(), signal.whole());
        let highest = |noises: &[f64], signals: &[f64], least: f64| {
            let pairs = noises
                .iter()
                .zip(signals)
                .filter(|(_, signal)| **signal > 0.0);
            pairs
                .map(|(&noise, &signal)| ratio(noise, signal))
                .fold(least, f64::max)
        };
        let worst = highest(&self.parts, &signal.parts, whole);
        Loss {
            whole,
            worst,
            gate: highest(&self.centred, &signal.centred, worst),
            task: (signal.task > 0.0).then(|| ratio(self.task, signal.task)),
        }
    }
}

pub struct Reference {
    /// One for each of [`Comparison::watched`].
    pub tensors: Vec<Tensor>,
    /// For each scored one: the number of its first part, and each value's part after that if it has several.
    parts: Vec<(usize, Vec<Option<u32>>)>,
    /// The scored ones that hold logits, each with its axis of classes.
    logits: Vec<(usize, usize)>,
    pub objective: Option<Objective>,
    pub signal: Energy,
    /// Where each model has them, and the float model's values.
    pub durations: Vec<([ValueId; 2], Tensor)>,
}

/// How a variant of the model did on one sample.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SampleScore {
    pub noise: Energy,
    item_scores: Vec<ItemScore>,
    /// The quantized model's nodes whose results an emulation has changed.
    pub changed_nodes: Vec<NodeId>,
}

/// The same over several samples.
#[derive(Default)]
pub struct ScoreSums {
    pub noise: Energy,
    tally: Tally,
    pub changed_nodes: BTreeSet<NodeId>,
}

impl ScoreSums {
    pub fn add(&mut self, sample_score: SampleScore) {
        self.noise.add(&sample_score.noise);
        self.changed_nodes.extend(sample_score.changed_nodes);
        sample_score
            .item_scores
            .into_iter()
            .for_each(|item_score| self.tally.add(item_score));
    }
}

impl Reference {
    /// For each value. Padding, masked values and those that are not finite are in no part.
    pub fn parts_of(&self, output: usize) -> impl Iterator<Item = Option<usize>> {
        let (first, numbers) = &self.parts[output];
        let number = |at: usize| numbers.get(at).copied().unwrap_or(Some(0));
        (0..self.tensors[output].count()).map(move |at| Some(first + number(at)? as usize))
    }

    fn energy(&self, parts: usize, others: Option<&[Tensor]>) -> Result<Energy> {
        let mut sums = vec![0.0; parts];
        for (output, own) in self.tensors.iter().enumerate().take(self.parts.len()) {
            let other = others
                .map(|others| others[output].to_vec::<f32>())
                .transpose()?;
            // Of outputs with unlike lengths, the shorter counts as ending in zeros.
            let surplus = other
                .iter()
                .flat_map(|other| other.iter().skip(own.count()));
            sums[self.parts[output].0] +=
                surplus.map(|&value| f64::from(value).powi(2)).sum::<f64>();
            for (at, (part, &own)) in self.parts_of(output).zip(own.values::<f32>()?).enumerate() {
                let other = other
                    .as_ref()
                    .map_or(0.0, |other| other.get(at).copied().unwrap_or(0.0));
                part.into_iter()
                    .for_each(|part| sums[part] += (f64::from(own) - f64::from(other)).powi(2));
            }
        }
        let mut energy = Energy::new(sums, 0.0);
        for &(output, axis) in &self.logits {
            let (own, other) = (&self.tensors[output], others.map(|others| &others[output]));
            let (moments, _) = centred_moments(
                [
                    own,
                    other
                        .filter(|other| other.shape() == own.shape())
                        .unwrap_or(own),
                ],
                axis,
            )?;
            energy.centred.push(if other.is_some() {
                moments.error_energy
            } else {
                moments.reference_energy
            });
        }
        if let Some(Objective { terms, count }) = &self.objective {
            let loss = |others: &[Tensor]| {
                terms
                    .iter()
                    .map(|(output, term)| term.loss(&self.tensors[*output], &others[*output]))
                    .sum()
            };
            energy.task = others.map_or(Ok(*count), loss)?;
        }
        Ok(energy)
    }
}

impl Comparison {
    fn scored(&self) -> Vec<&Judged> {
        let mut scored = Vec::from_iter(
            (self
                .plan
                .outputs
                .iter()
                .filter(|output| output.standing == Standing::Judged))
            .flat_map(|output| output.stand_ins.iter().chain(&output.own))
            .map(|&index| &self.plan.judged[index])
            .filter(|judged| judged.tap.scoring.is_numbers() && judged.tap.dtype.is_float()),
        );
        tiny_sort::stable::sort_by_key(&mut scored, |judged| judged.tap.values[0]);
        scored.dedup_by_key(|judged| judged.tap.values[0]);
        scored
    }

    /// The scored ones, and then the task's.
    pub(super) fn watched_taps(&self) -> Vec<&Judged> {
        let outputs = self.judge.iter().flat_map(|judge| &judge.outputs);
        self.scored()
            .into_iter()
            .chain(
                outputs
                    .filter_map(|&output| Some(&self.plan.judged[self.plan.outputs[output].own?])),
            )
            .collect()
    }

    /// The float model's values that a variant is judged by, and how many of the first are scored. The others are the task's.
    pub fn watched(&self) -> (Vec<ValueId>, usize) {
        (
            self.watched_taps()
                .iter()
                .map(|judged| judged.tap.values[0])
                .collect(),
            self.scored().len(),
        )
    }

    /// For each of the task's outputs, its place among the scored ones. There are none if the task has no loss, or if
    /// that would miss the harm to some other output.
    fn objective_places(&self) -> Option<Vec<usize>> {
        let (judge, (values, scored)) = (
            self.judge.as_ref().filter(|judge| judge.loss().is_some())?,
            self.watched(),
        );
        let place = |value: &ValueId| values[..scored].iter().position(|other| other == value);
        values[scored..]
            .iter()
            .map(place)
            .collect::<Option<Vec<_>>>()
            .filter(|_| judge.outputs.len() == scored)
    }

    pub fn task_loss(&self) -> Option<TaskLoss> {
        self.objective_places().and(self.judge.as_ref()?.loss())
    }

    pub fn reference(&self, sample: usize) -> Result<Reference> {
        let inputs = self.dataset.sample(sample)?;
        let (float, scored, (values, _)) = (&self.models[0], self.scored(), self.watched());
        let taps = Vec::from_iter(
            values
                .iter()
                .copied()
                .chain(scored.iter().flat_map(|judged| judged.parts.taps()))
                .chain(self.durations.iter().map(|values| values[0])),
        );
        let mut run = Run::new(&float.graph, inputs.clone(), &taps)?;
        let mut tensors = values
            .iter()
            .map(|&value| take_real(float, &mut run, value))
            .collect::<Result<Vec<_>>>()?;
        let (mut parts, mut count) = (Vec::new(), 0);
        for (judged, tensor) in scored.iter().zip(&mut tensors) {
            *tensor = tensor.clone().cast(DType::F32)?;
            let mut numbers = judged
                .parts
                .numbers(&float.graph, &mut run, judged.tap.values[0])?;
            let mask = judged.tap.scoring.mask(tensor)?;
            let is_left_out = |value: f32| {
                !value.is_finite() || mask.is_some_and(|mask| mask.hides(value, value))
            };
            for (at, _) in tensor
                .values::<f32>()?
                .iter()
                .enumerate()
                .filter(|(_, value)| is_left_out(**value))
            {
                numbers.resize(tensor.count(), Some(0));
                numbers[at] = None;
            }
            parts.push((count, numbers));
            count += judged.parts.leaves.len().max(1);
        }
        let objective = |(judge, places): (&Judge, Vec<usize>)| {
            let (terms, count) =
                judge.terms((&self.dataset, sample), &inputs, &tensors[scored.len()..])?;
            Ok::<_, Error>(Objective {
                terms: places.into_iter().zip(terms).collect(),
                count: count as f64,
            })
        };
        let durations = self
            .durations
            .iter()
            .map(|&values| Ok((values, run.take(values[0])?)));
        let reference = Reference {
            durations: durations.collect::<Result<_>>()?,
            objective: self
                .judge
                .as_ref()
                .zip(self.objective_places())
                .map(objective)
                .transpose()?,
            logits: scored
                .iter()
                .enumerate()
                .filter_map(|(place, judged)| Some((place, judged.class_axis?)))
                .collect(),
            tensors,
            parts,
            signal: Energy::default(),
        };
        Ok(Reference {
            signal: reference.energy(count, None)?,
            ..reference
        })
    }

    /// What the quantized model gives for the watched values.
    pub fn quantized_outputs(
        &self,
        inputs: &[Tensor],
        reference: &Reference,
        runner: Option<NodeRunner>,
    ) -> Result<Vec<Tensor>> {
        let (quantized, taps) = (&self.models[1], self.watched_taps());
        let values = Vec::from_iter(taps.iter().map(|judged| judged.tap.values[1]));
        let mut run = Run::new(
            &quantized.graph,
            self.feeds.convert(self.models.each_ref(), inputs)?,
            &values,
        )?
        .with_runner(runner);
        reference
            .durations
            .iter()
            .for_each(|(values, held)| run.replace(values[1], held.clone()));
        let take = |(judged, expected): (&&Judged, &Tensor)| {
            judged.tap.adjustment.apply(
                take_real(quantized, &mut run, judged.tap.values[1])?,
                expected,
            )
        };
        taps.iter().zip(&reference.tensors).map(take).collect()
    }

    /// The float model's, and the quantized one's.
    pub(super) fn task_outputs(
        &self,
        sample: usize,
        inputs: &[Tensor],
    ) -> Result<[Vec<Tensor>; 2]> {
        let reference = self.reference(sample)?;
        let (quantized, scored) = (
            self.quantized_outputs(inputs, &reference, None)?,
            reference.parts.len(),
        );
        Ok([
            reference.tensors[scored..].into(),
            quantized[scored..].into(),
        ])
    }

    /// `outputs` has the scored values, and perhaps the task's.
    pub fn sample_score(
        &self,
        sample: usize,
        inputs: &[Tensor],
        reference: &Reference,
        outputs: &[Tensor],
    ) -> Result<SampleScore> {
        let scored = reference.parts.len();
        let sides = vec![
            reference.tensors[scored..].to_vec(),
            outputs[scored..].to_vec(),
        ];
        let judge = self.judge.as_ref().filter(|_| outputs.len() > scored);
        Ok(SampleScore {
            noise: reference.energy(reference.signal.parts.len(), Some(outputs))?,
            item_scores: judge.map_or(Ok(Vec::new()), |judge| {
                judge.judge(&self.dataset, sample, inputs, sides)
            })?,
            changed_nodes: Vec::new(),
        })
    }

    pub fn task_scores(&self, record: &ScoreSums, has_intervals: bool) -> Vec<TaskScore> {
        let scores = |judge: &Judge| {
            if has_intervals {
                record.tally.scores_with_intervals(judge)
            } else {
                record.tally.scores(judge)
            }
        };
        self.judge.as_ref().map_or(Vec::new(), scores)
    }

    /// Whether some outputs are judged by the tensors before a selection, such as non-maximum suppression.
    pub fn has_stand_ins(&self) -> bool {
        self.plan
            .outputs
            .iter()
            .any(|output| !output.stand_ins.is_empty())
    }
}
