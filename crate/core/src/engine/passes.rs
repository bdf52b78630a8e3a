//! The passes that tasks are made of, each with its results added up.

use super::{PassKind, PassRequest, SampleResult, Scheduler};
use crate::compare::{
    Deviation, Energy, Loss, Replay, SampleScore, Score, ScoreSums, WrittenFile, decibels, reach_of,
};
use crate::error::Result;
use crate::exec::Emulation;
use crate::graph::NodeId;
use crate::learn::tune::{StepRequest, StepResult};
use crate::quantize::{ObservationRequest, Preparation, Statistics};
use crate::report::Real;
use crate::report::task::TaskScore;
use crate::simulate::{HutchinsonProbes, ObservedStats, Perturbation, Variant, perturbations};
use crate::spec::FakeQuant;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Parts of the outputs whose energies are further apart than this get random sums of their own.
const UNLIKE_ENERGIES: f64 = 10.0;
const MAX_GROUPS: usize = 4;

/// What variants of the float model are run on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SampleSet {
    /// So many samples, spread over the first `among`.
    pub samples: usize,
    pub among: usize,
    /// If there are any, they stand for the first `among`.
    pub chosen: Vec<usize>,
    /// Of the graph that is worked on, unless that is the float model as it is.
    pub preparation: Option<Preparation>,
    pub is_held_out: bool,
    pub judges_task: bool,
    pub has_intervals: bool,
    /// The float model's masks are cut to this size, unless it is prepared.
    pub mask_size: Option<f32>,
}

/// How a variant did.
#[derive(Clone, Default)]
pub struct Measured {
    pub loss: Loss,
    /// Of the SQNR that a gate judges, with 95% confidence.
    pub sqnr_interval: Option<[Real; 2]>,
    pub task: Vec<TaskScore>,
    /// What unseen samples may lose, since the variant has learned from these.
    pub optimism_db: f64,
    /// The quantized model's nodes whose results an emulation has changed.
    pub changed_nodes: Vec<NodeId>,
}

/// One variant's scores over the samples so far.
#[derive(Default)]
struct VariantSums {
    record: ScoreSums,
    /// Each sample's noise and signal, if intervals are wanted.
    energies: Vec<[Energy; 2]>,
    failure: Option<String>,
}

impl VariantSums {
    fn add(&mut self, score: Result<SampleScore, String>, signal: Option<&Energy>) {
        match score {
            Ok(score) => {
                self.energies
                    .extend(signal.map(|signal| [score.noise.clone(), signal.clone()]));
                self.record.add(score);
            }
            Err(message) => _ = self.failure.get_or_insert(message),
        }
    }

    fn sqnr_interval(&self, loss: Loss) -> Option<[Real; 2]> {
        let sqnr_db = |weights: &[u32]| {
            let [noise, signal] = [0, 1].map(|part| {
                Energy::weighted(self.energies.iter().map(|sample| &sample[part]), weights)
            });
            decibels(noise.over(&signal).gate)
        };
        let reach = reach_of(self.energies.len(), sqnr_db)?;
        Some([-reach, reach].map(|step| Real(decibels(loss.gate) + step)))
    }
}

impl SampleSet {
    pub(super) fn request(
        &self,
        doing: &str,
        kind: PassKind,
        variants: Vec<Variant>,
    ) -> PassRequest {
        PassRequest {
            doing: doing.into(),
            sample_set: self.clone(),
            kind,
            variants,
        }
    }

    /// One from each stretch of the data. A fixed stride would keep to a few classes where they take turns.
    pub fn sample(&self, index: usize) -> usize {
        let [index, among, samples] = [index, self.among, self.samples].map(|count| count as u64);
        let place = (index * among / samples
            + fastrand::Rng::with_seed(index).u64(0..(among / samples).max(1)))
            as usize;
        self.chosen.get(place).copied().unwrap_or(place)
    }

    pub fn of(chosen: Vec<usize>) -> SampleSet {
        SampleSet {
            samples: chosen.len(),
            among: chosen.len(),
            chosen,
            ..SampleSet::default()
        }
    }

    pub fn of_all(count: usize) -> SampleSet {
        SampleSet {
            samples: count,
            among: count,
            ..SampleSet::default()
        }
    }

    /// With no more than so many of its samples, spread over them.
    pub fn thinned(&self, most: usize) -> SampleSet {
        SampleSet {
            samples: most.min(self.samples),
            ..self.clone()
        }
    }
}

/// Splits the parts at the widest gaps between their energies.
fn groups_of(signal: &Energy) -> Vec<usize> {
    let mut energies = Vec::from_iter(signal.parts.iter().copied().filter(|&energy| energy > 0.0));
    tiny_sort::stable::sort_by(&mut energies, f64::total_cmp);
    let mut gaps = Vec::from_iter(
        energies
            .windows(2)
            .filter(|pair| pair[1] > UNLIKE_ENERGIES * pair[0]),
    );
    tiny_sort::stable::sort_by(&mut gaps, |a, b| (b[1] / b[0]).total_cmp(&(a[1] / a[0])));
    gaps.truncate(MAX_GROUPS - 1);
    signal
        .parts
        .iter()
        .map(|&energy| gaps.iter().filter(|gap| energy >= gap[1]).count())
        .collect()
}

impl Scheduler {
    /// Work on state that is too large to send to other workers. Threads share it, and in a tab the lead does it alone.
    pub async fn share<T: Send + 'static>(
        &self,
        doing: &str,
        count: usize,
        work: impl Fn(usize) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        let (sender, results) = std::sync::mpsc::channel();
        *self.engine.local_work() =
            Some(Arc::new(move |index| _ = sender.send((index, work(index)))));
        self.each(
            SampleSet::of_all(count).request(doing, PassKind::Local, Vec::new()),
            drop,
        )
        .await;
        *self.engine.local_work() = None;
        BTreeMap::from_iter(results.try_iter())
            .into_values()
            .collect()
    }

    pub async fn observe_on(
        &self,
        sample_set: &SampleSet,
        request: ObservationRequest,
    ) -> Statistics {
        let (sample_set, mut statistics) = (
            sample_set.thinned(if request.is_empty() { 0 } else { usize::MAX }),
            Statistics::default(),
        );
        self.each(
            sample_set.request("Calibrating", PassKind::Observe(request), Vec::new()),
            |result| {
                if let SampleResult::Observed(observation) = result {
                    statistics.add(observation);
                }
            },
        )
        .await;
        statistics
    }

    pub async fn train(
        &self,
        doing: &str,
        sample_set: &SampleSet,
        step: StepRequest,
        perturbations: Vec<Perturbation>,
    ) -> StepResult {
        let (sample_set, mut sums) = (
            SampleSet {
                preparation: sample_set.preparation.clone(),
                ..SampleSet::of_all(step.shares.len())
            },
            StepResult::default(),
        );
        self.each(
            sample_set.request(
                doing,
                PassKind::Train(Box::new(step)),
                vec![perturbations.into()],
            ),
            |result| {
                if let SampleResult::Trained(StepResult { score, gradients }) = result {
                    sums.score.add(score);
                    sums.gradients.merge(gradients);
                }
            },
        )
        .await;
        sums
    }

    async fn measure_variants(&self, request: PassRequest) -> Result<Vec<Result<Measured>>> {
        let comparison = self.engine.comparison_on(request.sample_set.is_held_out)?;
        let (has_intervals, mut signal, mut variants) = (
            request.sample_set.has_intervals,
            Energy::default(),
            Vec::<VariantSums>::new(),
        );
        self.each(request, |result| {
            let SampleResult::VariantScores(sample_signal, scores) = result else {
                return;
            };
            signal.add(&sample_signal);
            variants.resize_with(scores.len(), Default::default);
            variants
                .iter_mut()
                .zip(scores)
                .for_each(|(sums, score)| sums.add(score, has_intervals.then_some(&sample_signal)));
        })
        .await;
        let measured = |sums: VariantSums| {
            sums.failure
                .as_ref()
                .map_or(Ok(()), |message| Err(invalid!("{message}")))?;
            let loss = sums.record.noise.over(&signal);
            Ok(Measured {
                loss,
                sqnr_interval: sums.sqnr_interval(loss),
                task: comparison.task_scores(&sums.record, has_intervals),
                optimism_db: 0.0,
                changed_nodes: sums.record.changed_nodes.into_iter().collect(),
            })
        };
        Ok(variants.into_iter().map(measured).collect())
    }

    /// Runs each variant exactly. One that the executor fails on has that error.
    pub async fn try_out(
        &self,
        doing: &str,
        sample_set: &SampleSet,
        variants: Vec<impl Into<Variant>>,
    ) -> Result<Vec<Result<Measured>>> {
        let variants = Vec::from_iter(variants.into_iter().map(Into::into));
        if variants.is_empty() {
            return Ok(Vec::new());
        }
        self.measure_variants(sample_set.request(doing, PassKind::Try, variants))
            .await
    }

    pub async fn measure_quantized_model(&self, sample_set: &SampleSet) -> Result<Measured> {
        let request = sample_set.request(
            "Scoring the quantized model",
            PassKind::Quantized(vec![None]),
            Vec::new(),
        );
        self.measure_variants(request)
            .await?
            .pop()
            .unwrap_or(Ok(Measured::default()))
    }

    /// As it is, and then with each deviation. One that cannot be loaded or run has that error.
    pub async fn measure_written(
        &self,
        doing: &str,
        sample_set: &SampleSet,
        file: WrittenFile,
        deviations: &[Deviation],
    ) -> Result<Vec<Result<Measured>>> {
        self.measure_variants(sample_set.request(
            doing,
            PassKind::Written(Some(Box::new(file)), deviations.into()),
            Vec::new(),
        ))
        .await
    }

    /// The quantized model as it is, and then with each emulation.
    pub async fn emulate(
        &self,
        sample_set: &SampleSet,
        emulations: &[Emulation],
    ) -> Result<Vec<Result<Measured>>> {
        let kind = PassKind::Quantized(
            [None]
                .into_iter()
                .chain(emulations.iter().copied().map(Some))
                .collect(),
        );
        self.measure_variants(sample_set.request("Emulating backends", kind, Vec::new()))
            .await
    }

    async fn merged_scores(&self, request: PassRequest) -> Vec<Score> {
        let mut sums = Vec::new();
        self.each(request, |result| {
            if let SampleResult::Residuals(scores) = result {
                sums.resize(scores.len(), Score::default());
                sums.iter_mut()
                    .zip(&scores)
                    .for_each(|(sum, score)| sum.merge(score));
            }
        })
        .await;
        sums
    }

    /// Each layer of the quantized model against the float layer with these perturbations.
    pub(crate) async fn residuals(
        &self,
        sample_set: &SampleSet,
        perturbations: Vec<Perturbation>,
        is_unrounded: bool,
    ) -> Vec<Score> {
        let kind = PassKind::Residuals { is_unrounded };
        self.merged_scores(sample_set.request(
            "Checking each layer",
            kind,
            vec![perturbations.into()],
        ))
        .await
    }

    /// For each replay and each of its layers.
    pub(crate) async fn replay(&self, sample_set: &SampleSet, replays: Vec<Replay>) -> Vec<Score> {
        self.merged_scores(sample_set.request(
            "Emulating the backend",
            PassKind::Replay(replays),
            Vec::new(),
        ))
        .await
    }

    /// Each quantizer's loss to first order, if that can be had, from about so many random sums on each sample for its
    /// noise, and so many for the task's loss.
    pub(crate) async fn estimate(
        &self,
        sample_set: &SampleSet,
        quantizers: &[FakeQuant],
        [sums, task_sums]: [usize; 2],
        channel_axes: Vec<Option<usize>>,
    ) -> Result<Vec<(Option<Loss>, ObservedStats)>> {
        let groups = groups_of(&self.engine.reference(false, sample_set.sample(0))?.signal);
        let mut probes = HutchinsonProbes {
            groups,
            sums_per_group: 0,
            task_sums,
            channel_axes,
        };
        probes.sums_per_group = (sums / probes.group_count().max(1)).max(2);
        let (mut signal, mut found) = (
            Energy::new(vec![0.0; probes.group_count()], 0.0),
            vec![(Energy::default(), ObservedStats::default()); quantizers.len()],
        );
        let variants = quantizers
            .iter()
            .map(|fake_quant| perturbations([fake_quant]).into())
            .collect();
        self.each(
            sample_set.request(
                "Estimating harm",
                PassKind::Estimate(probes.clone()),
                variants,
            ),
            |result| {
                let SampleResult::Estimates(parts, estimates) = result else {
                    return;
                };
                signal.task += if task_sums > 0 { parts.task } else { 0.0 };
                probes
                    .groups
                    .iter()
                    .zip(parts.parts)
                    .for_each(|(&group, energy)| signal.parts[group] += energy);
                for ((noise, observed), estimate) in found.iter_mut().zip(estimates) {
                    noise.add(&Energy::new(estimate.noise, estimate.task_loss));
                    observed.merge(estimate.observed);
                }
            },
        )
        .await;
        let finish = |(noise, observed): (Energy, ObservedStats)| {
            (
                noise
                    .parts
                    .iter()
                    .all(|energy| !energy.is_nan())
                    .then(|| noise.over(&signal)),
                observed,
            )
        };
        Ok(found.into_iter().map(finish).collect())
    }
}
