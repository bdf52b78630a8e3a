//! The float model's outputs on one sample, to hold many variants of it against.

use super::measure::take_real;
use super::outputs::Judged;
use super::task::ItemScore;
use super::{Comparison, Tally};
use crate::data::Dataset;
use crate::error::Result;
use crate::exec::Run;
use crate::graph::ValueId;
use crate::report::task::TaskScore;
use crate::tensor::{DType, Tensor};
use serde::{Deserialize, Serialize};

/// Sums of squares, one for each part of each output. An output that no Concat joins is one part.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Energy(pub Vec<f64>);

/// Noise over signal.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loss {
    pub whole: f64,
    /// Of the part where it is highest.
    pub worst: f64,
}

pub fn decibels(loss: f64) -> f64 {
    -10.0 * loss.log10()
}

impl Energy {
    pub fn add(&mut self, other: &Energy) {
        self.0.resize(other.0.len(), 0.0);
        self.0
            .iter_mut()
            .zip(&other.0)
            .for_each(|(sum, energy)| *sum += energy);
    }

    pub fn whole(&self) -> f64 {
        self.0.iter().sum()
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
        let parts = self
            .0
            .iter()
            .zip(&signal.0)
            .filter(|(_, signal)| **signal > 0.0);
        Loss {
            whole,
            worst: parts
                .map(|(&noise, &signal)| ratio(noise, signal))
                .fold(whole, f64::max),
        }
    }
}

pub struct Reference {
    /// One for each of [`Comparison::watched`].
    pub tensors: Vec<Tensor>,
    /// For each scored one: the number of its first part, and each value's part after that if it has several.
    parts: Vec<(usize, Vec<Option<u32>>)>,
    pub signal: Energy,
}

/// How a variant of the model did on one sample.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SampleScore {
    pub noise: Energy,
    item_scores: Vec<ItemScore>,
}

/// The same over several samples.
#[derive(Default)]
pub struct ScoreSums {
    pub noise: Energy,
    tally: Tally,
}

impl ScoreSums {
    pub fn add(&mut self, sample_score: SampleScore) {
        self.noise.add(&sample_score.noise);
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
            for (at, (part, &own)) in self.parts_of(output).zip(own.values::<f32>()?).enumerate() {
                let other = other
                    .as_ref()
                    .map_or(0.0, |other| other.get(at).copied().unwrap_or(f32::NAN));
                part.into_iter()
                    .for_each(|part| sums[part] += (f64::from(own) - f64::from(other)).powi(2));
            }
        }
        Ok(Energy(sums))
    }
}

impl Comparison {
    fn scored(&self) -> Vec<&Judged> {
        let mut scored = Vec::from_iter(
            self.plan
                .judged
                .iter()
                .filter(|judged| judged.tap.scoring.is_numbers() && judged.tap.dtype.is_float()),
        );
        tiny_sort::stable::sort_by_key(&mut scored, |judged| judged.tap.values[0]);
        scored.dedup_by_key(|judged| judged.tap.values[0]);
        scored
    }

    /// The scored ones, and then the task's.
    fn watched_taps(&self) -> Vec<&Judged> {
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

    pub fn reference(&self, inputs: Vec<Tensor>) -> Result<Reference> {
        let (float, scored, (values, _)) = (&self.models[0], self.scored(), self.watched());
        let taps = Vec::from_iter(
            values
                .iter()
                .copied()
                .chain(scored.iter().flat_map(|judged| judged.parts.taps())),
        );
        let mut run = Run::new(&float.graph, inputs, &taps)?;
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
        let reference = Reference {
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
    ) -> Result<Vec<Tensor>> {
        let (quantized, taps) = (&self.models[1], self.watched_taps());
        let values = Vec::from_iter(taps.iter().map(|judged| judged.tap.values[1]));
        let mut run = Run::new(
            &quantized.graph,
            self.feeds.convert(self.models.each_ref(), inputs)?,
            &values,
        )?;
        let take = |(judged, expected): (&&Judged, &Tensor)| {
            judged.tap.adjustment.apply(
                take_real(quantized, &mut run, judged.tap.values[1])?,
                expected,
            )
        };
        taps.iter().zip(&reference.tensors).map(take).collect()
    }

    /// `outputs` has the scored values, and perhaps the task's.
    pub fn sample_score(
        &self,
        (dataset, sample): (&Dataset, usize),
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
            noise: reference.energy(reference.signal.0.len(), Some(outputs))?,
            item_scores: judge.map_or(Ok(Vec::new()), |judge| {
                judge.judge(dataset, sample, inputs, sides)
            })?,
        })
    }

    pub fn task_scores(&self, record: &ScoreSums) -> Vec<TaskScore> {
        self.judge
            .as_ref()
            .map_or(Vec::new(), |judge| record.tally.report(judge).scores)
    }
}
