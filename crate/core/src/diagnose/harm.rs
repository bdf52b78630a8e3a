//! Every site's loss: estimated for all, and then run exactly for as many as a budget allows.

use crate::compare::Loss;
use crate::engine::{Measured, Pool, Subject};
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::simulate::{Seen, perturbations};
use crate::spec::{FakeQuant, Layers};

/// Random sums over all samples. An estimate's standard error is then about 1 dB.
const SUMS: usize = 32;
const SUMS_PER_SAMPLE: [usize; 2] = [3, 5];
/// With this share of noise in its own tensor, an error is too large for a slope to tell its effect.
const COLLAPSE: f64 = 0.05;
/// A trial that starts late still has its outputs to score.
const LEAST_COST: f64 = 0.1;

pub struct Ranked {
    pub loss: Option<Loss>,
    pub is_exact: bool,
    pub seen: Seen,
    /// Why the model cannot be run with this quantizer alone.
    pub failure: Option<Error>,
}

impl Ranked {
    pub fn worst(&self) -> f64 {
        self.loss.map_or(0.0, |loss| loss.worst)
    }

    pub fn collapses(&self) -> bool {
        self.seen.error > COLLAPSE * self.seen.energy
    }

    pub fn set_exact(&mut self, measured: Result<Measured>) {
        self.is_exact = true;
        (self.loss, self.failure) = match measured {
            Ok(measured) => (Some(measured.loss), None),
            Err(error) => (None, Some(error)),
        };
    }

    /// Why there is no loss.
    pub fn obstacle(&self) -> String {
        match &self.failure {
            Some(error) => format!("the float model cannot be run with it alone: {error}"),
            None if self.seen.count > 0.0 => "no gradient reaches it".into(),
            None => "it does not lead to the tensors that are judged".into(),
        }
    }
}

/// In inferences.
pub fn trial_cost(graph: &Graph, layers: &Layers, site: &FakeQuant) -> f64 {
    layers.remaining[site.first_node(graph)].max(LEAST_COST)
}

/// `budget` is in inferences on each sample.
pub async fn rank(
    pool: &Pool,
    subject: &Subject,
    (graph, layers): (&Graph, &Layers),
    sites: &[FakeQuant],
    budget: f64,
) -> Result<Vec<Ranked>> {
    let sums = (SUMS / subject.samples.max(1)).clamp(SUMS_PER_SAMPLE[0], SUMS_PER_SAMPLE[1]);
    let estimates = pool.estimate(subject, sites, sums).await?.into_iter();
    let mut ranked = Vec::from_iter(estimates.map(|(loss, seen)| Ranked {
        loss: loss.filter(|_| seen.count > 0.0),
        is_exact: false,
        failure: None,
        seen,
    }));

    let mut leaders = Vec::from_iter((0..sites.len()).filter(|&site| ranked[site].seen.error > 0.0));
    tiny_sort::stable::sort_by(&mut leaders, |&a, &b| ranked[b].worst().total_cmp(&ranked[a].worst()));
    let is_doubtful = |&site: &usize| ranked[site].collapses() || ranked[site].worst() == 0.0;
    let (mut chosen, mut spent) = (Vec::new(), 0.0);
    for (candidates, limit) in
        [(leaders.iter().copied().filter(is_doubtful).collect(), budget / 3.0), (leaders.clone(), budget)]
    {
        for site in Vec::into_iter(candidates) {
            if spent < limit && !chosen.contains(&site) {
                spent += trial_cost(graph, layers, &sites[site]);
                chosen.push(site);
            }
        }
    }
    let variants = chosen.iter().map(|&site| perturbations([&sites[site]])).collect();
    for (&site, measured) in
        chosen.iter().zip(pool.try_out("Confirming the most harmful", subject, variants).await?)
    {
        ranked[site].set_exact(measured);
    }
    Ok(ranked)
}
