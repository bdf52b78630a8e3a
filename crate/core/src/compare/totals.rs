//! The samples' scores, added up.

use super::score::{Score, Scoring};
use super::task::{ItemScore, Tally};
use crate::report::WorstSample;
use serde::{Deserialize, Serialize};

const WORST_SAMPLES: usize = 5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LayerScores {
    /// `total` and `own` for each layer.
    pub(super) layers: Vec<Score>,
    /// Each judged tensor, followed by its parts.
    pub(super) outputs: Vec<Score>,
    /// The same, as a device computed them.
    pub(super) device_outputs: Vec<Score>,
    /// `device` and `device_own` for each dumped tensor.
    pub(super) device: Vec<Score>,
    pub(super) item_scores: Vec<ItemScore>,
}

#[derive(Clone, Default)]
pub struct Sum {
    pub score: Score,
    worst: Vec<WorstSample>,
}

#[derive(Default)]
pub struct Totals {
    samples: usize,
    pub(super) layers: Vec<Sum>,
    pub(super) outputs: Vec<Sum>,
    pub(super) device_outputs: Vec<Sum>,
    pub(super) device: Vec<Sum>,
    pub(super) tally: Tally,
}

impl Sum {
    pub fn unscored() -> Sum {
        Sum {
            score: Score::unscored(),
            worst: Vec::new(),
        }
    }

    fn add(&mut self, sample: usize, score: &Score) {
        self.score.merge(score);
        let sqnr_db = score.sqnr_db();
        let place = self
            .worst
            .partition_point(|other| other.sqnr_db.nan_lowest() <= sqnr_db.nan_lowest());
        if place < WORST_SAMPLES && sqnr_db.0 != f64::INFINITY {
            self.worst.truncate(WORST_SAMPLES - 1);
            self.worst.insert(place, WorstSample { sample, sqnr_db });
        }
    }

    pub fn worst(&self, scoring: Scoring) -> Vec<WorstSample> {
        if scoring.is_numbers() {
            self.worst.clone()
        } else {
            Vec::new()
        }
    }
}

impl Totals {
    /// Takes the samples in their order.
    pub fn add(
        &mut self,
        LayerScores {
            layers,
            outputs,
            device_outputs,
            device,
            item_scores,
        }: LayerScores,
    ) {
        item_scores
            .into_iter()
            .for_each(|item_score| self.tally.add(item_score));
        for (sums, scores) in [
            (&mut self.layers, layers),
            (&mut self.outputs, outputs),
            (&mut self.device_outputs, device_outputs),
            (&mut self.device, device),
        ] {
            sums.resize(scores.len(), Sum::default());
            sums.iter_mut()
                .zip(&scores)
                .for_each(|(sum, score)| sum.add(self.samples, score));
        }
        self.samples += 1;
    }
}
