//! Promotions, in batches that are each estimated, chosen and then measured.

use super::{Attempt, Search};
use crate::diagnose::{Ranked, rank};
use crate::engine::Subject;
use crate::error::Result;
use crate::fix::candidate::{Candidate, Choices};
use crate::fix::promote::{self, Levels, Move};
use crate::words::Count;

const ESTIMATE_SAMPLES: usize = 8;
/// Inferences on each of those, for quantizers whose harm a slope cannot tell.
const EXACT_BUDGET: f64 = 3.0;
const MOST_BATCHES: usize = 24;
const MOST_TAKEN_BACK: usize = 8;
/// A fault that hid this much may have hidden what a repair gains.
const UNCOVERED_DB: f64 = 6.0;

/// A quantizer that keeps the model from running is the first to promote.
fn noise_of(ranked: &Ranked) -> f64 {
    if ranked.failure.is_some() { f64::INFINITY } else { ranked.worst() }
}

impl Search<'_> {
    async fn with_moves(&mut self, best: &Attempt, moves: &[Move]) -> Result<Attempt> {
        self.attempt(
            "Promoting layers",
            Choices { promotions: promote::choices_of(moves), ..best.candidate.choices.clone() },
        )
        .await
    }

    async fn next_batch(&self, best: &Attempt) -> Result<Vec<Move>> {
        let Candidate { spec, prepared, .. } = &best.candidate;
        let (sites, layers) = (&spec.quantizers, &spec.layers);
        let preparation = best.candidate.preparation();
        let subject = Subject { preparation, judges_task: false, ..self.subject.thinned(ESTIMATE_SAMPLES) };
        let place = (self.pool.lab.graph(prepared.as_deref())?, &**layers);
        let noises =
            Vec::from_iter(rank(self.pool, &subject, place, sites, EXACT_BUDGET).await?.iter().map(noise_of));
        // A third of what is missing, since the noises are estimates and do not quite add up.
        let step_db = ((self.aim_db(best) - best.sqnr_db()) / 3.0).clamp(1.5, 6.0);
        let share = 1.0 - 10f64.powf(-step_db / 10.0);
        Ok(promote::choose(
            place,
            (sites, &noises),
            &self.ladder,
            Levels::new(layers, &best.candidate.choices.promotions),
            share,
        ))
    }

    /// Until the aim is reached, or nothing more may be promoted.
    pub(super) async fn promote(&mut self, mut best: Attempt) -> Result<Attempt> {
        let mut tried_freely_at = best.sqnr_db();
        for _ in 0..MOST_BATCHES {
            if self.suffices(&best) {
                break;
            }
            let (earlier, batch) = (self.moves.len(), self.next_batch(&best).await?);
            if batch.is_empty() {
                break;
            }
            let mut moves = [self.moves.clone(), batch].concat();
            best = self.with_moves(&best, &moves).await?;
            let mut too_few = earlier;
            while self.suffices(&best) && moves.len() > too_few + 1 {
                let middle = too_few.midpoint(moves.len());
                match self.with_moves(&best, &moves[..middle]).await? {
                    fewer if self.suffices(&fewer) => (best, moves) = (fewer, moves[..middle].to_vec()),
                    _ => too_few = middle,
                }
            }
            self.moves = moves;
            best = self.record(
                &format!("Promoted {}", Count(best.candidate.choices.promotions.len(), "layer")),
                best,
            )?;
            if best.sqnr_db() > tried_freely_at + UNCOVERED_DB {
                best = self.repair_freely(best).await?;
                tried_freely_at = best.sqnr_db();
            }
        }
        Ok(best)
    }

    /// Later steps can make an earlier promotion needless.
    pub(super) async fn take_back(&mut self, mut best: Attempt) -> Result<Attempt> {
        let mut costliest = Vec::from_iter(0..self.moves.len());
        tiny_sort::stable::sort_by(&mut costliest, |&a, &b| {
            self.moves[b].cost.total_cmp(&self.moves[a].cost)
        });
        costliest.truncate(if self.suffices(&best) { MOST_TAKEN_BACK } else { 0 });
        let (all, mut dropped) = (self.moves.clone(), Vec::new());
        for index in costliest {
            let kept = Vec::from_iter(
                (0..all.len())
                    .filter(|own| *own != index && !dropped.contains(own))
                    .map(|own| all[own].clone()),
            );
            let fewer = self.with_moves(&best, &kept).await?;
            if self.suffices(&fewer) {
                (best, self.moves) = (fewer, kept);
                dropped.push(index);
            }
        }
        if dropped.is_empty() {
            Ok(best)
        } else {
            self.record(&format!("Kept only {} promoted", best.candidate.choices.promotions.len()), best)
        }
    }
}
