//! The rounds that tasks are made of, each with its results added up.

use super::{Order, Pool, Round, SampleResult};
use crate::compare::{Energy, Loss, Record, Showing, Totals};
use crate::error::Result;
use crate::quantize::{GeneratedModel, Preparation, Prepared, Request, Statistics};
use crate::recipe::Recipe;
use crate::report::Report;
use crate::report::task::TaskScore;
use crate::simulate::{Perturbation, Probing, Seen, perturbations};
use crate::spec::FakeQuant;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Parts of the outputs whose energies are further apart than this get random sums of their own.
const UNLIKE_ENERGIES: f64 = 10.0;
const MOST_GROUPS: usize = 4;

/// What variants of the float model are run on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Subject {
    /// So many samples, spread over the first `among`.
    pub samples: usize,
    pub among: usize,
    /// Of the graph that is worked on, unless that is the float model as it is.
    pub preparation: Option<Preparation>,
    pub is_held_out: bool,
    pub judges_task: bool,
}

pub struct Calibrated {
    pub prepared: Arc<Prepared>,
    pub statistics: Statistics,
}

/// How a variant did.
#[derive(Clone, Default)]
pub struct Measured {
    pub loss: Loss,
    /// The standard error of the whole loss, as a share of it.
    pub uncertainty: f64,
    pub task: Vec<TaskScore>,
}

/// One variant's scores over the samples so far, with the sums that their standard error needs.
#[derive(Default)]
struct VariantSums {
    record: Record,
    noise_squares: f64,
    products: f64,
    signal_squares: f64,
    failure: Option<String>,
}

impl VariantSums {
    fn add(&mut self, score: Result<Showing, String>, signal: f64) {
        match score {
            Ok(score) => {
                let noise = score.noise.whole();
                self.noise_squares += noise * noise;
                self.products += noise * signal;
                self.signal_squares += signal * signal;
                self.record.add(score);
            }
            Err(message) => _ = self.failure.get_or_insert(message),
        }
    }
}

impl Subject {
    fn order(&self, doing: &str, round: Round, variants: Vec<Vec<Perturbation>>) -> Order {
        Order { doing: doing.into(), subject: self.clone(), round, variants }
    }

    /// One from each stretch of the data. A fixed stride would keep to a few classes where they take turns.
    pub(super) fn sample(&self, index: usize) -> usize {
        let [index, among, samples] = [index, self.among, self.samples].map(|count| count as u64);
        (index * among / samples + fastrand::Rng::with_seed(index).u64(0..(among / samples).max(1))) as usize
    }

    pub fn of_all(count: usize) -> Subject {
        Subject { samples: count, among: count, ..Subject::default() }
    }

    /// With no more than so many of its samples, spread over them.
    pub fn thinned(&self, most: usize) -> Subject {
        Subject { samples: most.min(self.samples), ..self.clone() }
    }
}

/// Splits the parts at the widest gaps between their energies.
fn groups_of(signal: &Energy) -> Vec<usize> {
    let mut energies = Vec::from_iter(signal.0.iter().copied().filter(|&energy| energy > 0.0));
    tiny_sort::stable::sort_by(&mut energies, f64::total_cmp);
    let mut gaps = Vec::from_iter(energies.windows(2).filter(|pair| pair[1] > UNLIKE_ENERGIES * pair[0]));
    tiny_sort::stable::sort_by(&mut gaps, |a, b| (b[1] / b[0]).total_cmp(&(a[1] / a[0])));
    gaps.truncate(MOST_GROUPS - 1);
    signal.0.iter().map(|&energy| gaps.iter().filter(|gap| energy >= gap[1]).count()).collect()
}

impl Pool {
    pub async fn compare(&self) -> Result<Report> {
        let (comparison, mut totals) = (self.lab.comparison()?, Totals::default());
        self.each(
            Subject::of_all(comparison.samples()).order("Comparing", Round::Compare, Vec::new()),
            |result| {
                if let SampleResult::Scores(scores) = result {
                    totals.add(scores);
                }
            },
        )
        .await;
        Ok(comparison.report(&totals))
    }

    async fn observe(&self, prepared: &Prepared, request: Request) -> Result<Statistics> {
        let (count, mut statistics) =
            (if request.is_empty() { 0 } else { self.lab.quantizer()?.samples() }, Statistics::default());
        let subject = Subject { preparation: Some(prepared.preparation.clone()), ..Subject::of_all(count) };
        self.each(subject.order("Calibrating", Round::Observe(request), Vec::new()), |result| {
            if let SampleResult::Observed(observation) = result {
                statistics.add(observation);
            }
        })
        .await;
        Ok(statistics)
    }

    pub async fn calibrate(&self, recipe: &Recipe) -> Result<Calibrated> {
        let quantizer = self.lab.quantizer()?;
        let mut prepared = quantizer.prepare(&Preparation { recipe: recipe.clone(), factors: Vec::new() })?;
        if recipe.equalize {
            let factors =
                prepared.equalizing_factors(&self.observe(&prepared, prepared.channel_request()).await?);
            prepared = quantizer.prepare(&Preparation { recipe: recipe.clone(), factors })?;
        }
        Ok(Calibrated { statistics: self.observe(&prepared, prepared.request()).await?, prepared })
    }

    /// Weights too large for the model itself are referred to at `external_location`.
    pub async fn quantize(&self, recipe: &Recipe, external_location: &str) -> Result<GeneratedModel> {
        let Calibrated { prepared, statistics } = self.calibrate(recipe).await?;
        self.lab.quantizer()?.write(&prepared, &statistics, external_location)
    }

    async fn measure_variants(&self, order: Order) -> Result<Vec<Result<Measured>>> {
        let (count, mut signal, mut variants) =
            (order.subject.samples as f64, Energy::default(), Vec::<VariantSums>::new());
        self.each(order, |result| {
            let SampleResult::Showings(sample_signal, scores) = result else { return };
            signal.add(&sample_signal);
            variants.resize_with(scores.len(), Default::default);
            variants.iter_mut().zip(scores).for_each(|(sums, score)| sums.add(score, sample_signal.whole()));
        })
        .await;
        let comparison = self.lab.comparison()?;
        let measured = |sums: VariantSums| {
            sums.failure.map_or(Ok(()), |message| Err(invalid!("{message}")))?;
            let loss = sums.record.noise.over(&signal);
            let spread = sums.noise_squares - 2.0 * loss.whole * sums.products
                + loss.whole * loss.whole * sums.signal_squares;
            let uncertainty = (spread.max(0.0) * count / (count - 1.0)).sqrt() / sums.record.noise.whole();
            Ok(Measured { loss, uncertainty, task: comparison.task_scores(&sums.record) })
        };
        Ok(variants.into_iter().map(measured).collect())
    }

    /// Runs each variant exactly. One that the executor fails on has that error.
    pub async fn try_out(
        &self,
        doing: &str,
        subject: &Subject,
        variants: Vec<Vec<Perturbation>>,
    ) -> Result<Vec<Result<Measured>>> {
        if variants.is_empty() {
            return Ok(Vec::new());
        }
        self.measure_variants(subject.order(doing, Round::Try, variants)).await
    }

    pub async fn measure_quantized_model(&self, subject: &Subject) -> Result<Measured> {
        let order = subject.order("Scoring the quantized model", Round::Quantized, Vec::new());
        self.measure_variants(order).await?.pop().unwrap_or(Ok(Measured::default()))
    }

    /// Each site's loss to first order, if that can be had, from about so many random sums on each sample.
    pub(crate) async fn estimate(
        &self,
        subject: &Subject,
        sites: &[FakeQuant],
        sums: usize,
    ) -> Result<Vec<(Option<Loss>, Seen)>> {
        let groups = groups_of(&self.lab.reference(false, 0)?.signal);
        let mut probing = Probing { groups, sums_per_group: 0 };
        probing.sums_per_group = (sums / probing.group_count().max(1)).max(2);
        let (mut signal, mut found) = (
            Energy(vec![0.0; probing.group_count()]),
            vec![(Energy::default(), Seen::default()); sites.len()],
        );
        let variants = sites.iter().map(|site| perturbations([site])).collect();
        self.each(subject.order("Estimating harm", Round::Estimate(probing.clone()), variants), |result| {
            let SampleResult::Estimates(parts, estimates) = result else { return };
            probing.groups.iter().zip(parts.0).for_each(|(&group, energy)| signal.0[group] += energy);
            for ((noise, seen), estimate) in found.iter_mut().zip(estimates) {
                noise.add(&Energy(estimate.noise));
                seen.merge(estimate.seen);
            }
        })
        .await;
        let finish = |(noise, seen): (Energy, Seen)| {
            (noise.0.iter().all(|own| !own.is_nan()).then(|| noise.over(&signal)), seen)
        };
        Ok(found.into_iter().map(finish).collect())
    }
}
