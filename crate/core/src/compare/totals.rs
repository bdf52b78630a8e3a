//! The samples' scores, added up.

use super::score::{Score, Scoring};
use super::task::{ItemScore, Tally};
use crate::report::WorstSample;
use serde::{Deserialize, Serialize};

const WORST_SAMPLES: usize = 5;
/// A sample is a stray if it is so many times as large as any of the others, and there are enough of those.
const STRAY_RATIO: f64 = 5.0;
const MIN_SAMPLES_FOR_STRAYS: usize = 4;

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
    /// If the float model's outputs are not finite: the first layer that is not.
    pub(super) first_non_finite: Option<usize>,
}

#[derive(Clone, Default)]
pub struct Sum {
    pub score: Score,
    worst: Vec<WorstSample>,
    /// The two largest magnitudes that samples reach, and the sample with the first.
    peaks: [f64; 2],
    peak_sample: usize,
    samples: usize,
}

#[derive(Default)]
pub struct Totals {
    samples: usize,
    pub(super) layers: Vec<Sum>,
    pub(super) outputs: Vec<Sum>,
    pub(super) device_outputs: Vec<Sum>,
    pub(super) device: Vec<Sum>,
    pub(super) tally: Tally,
    /// Each with its first layer that is not finite.
    pub(super) bad_samples: Vec<(usize, usize)>,
    of_bad_samples: Option<Box<Totals>>,
}

impl Sum {
    pub fn unscored() -> Sum {
        Sum {
            score: Score::unscored(),
            ..Sum::default()
        }
    }

    fn add(&mut self, sample: usize, score: &Score) {
        self.score.merge(score);
        let (sqnr_db, peak) = (
            score.sqnr_db(),
            score.all.extremes[1].max(-score.all.extremes[0]),
        );
        if peak > self.peaks[0] {
            (self.peaks, self.peak_sample) = ([peak, self.peaks[0]], sample);
        } else {
            self.peaks[1] = self.peaks[1].max(peak);
        }
        self.samples += 1;
        let place = self
            .worst
            .partition_point(|other| other.sqnr_db.nan_lowest() <= sqnr_db.nan_lowest());
        if place < WORST_SAMPLES && sqnr_db.0 != f64::INFINITY {
            self.worst.truncate(WORST_SAMPLES - 1);
            self.worst.insert(place, WorstSample { sample, sqnr_db });
        }
    }

    pub fn stray_sample(&self) -> Option<usize> {
        let [first, second] = self.peaks;
        (self.samples >= MIN_SAMPLES_FOR_STRAYS && second > 0.0 && first > STRAY_RATIO * second)
            .then_some(self.peak_sample)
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
    pub fn samples(&self) -> usize {
        self.samples
    }

    /// Takes the samples in their order.
    pub fn add(&mut self, scores: LayerScores) {
        let sample = self.samples;
        self.samples += 1;
        self.bad_samples
            .extend(scores.first_non_finite.map(|layer| (sample, layer)));
        match scores.first_non_finite {
            Some(_) => self
                .of_bad_samples
                .get_or_insert_default()
                .merge(sample, scores),
            None => self.merge(sample, scores),
        }
    }

    /// Of the sound samples, or of all if none is.
    pub(super) fn scored(&self) -> &Totals {
        self.of_bad_samples
            .as_deref()
            .filter(|_| self.bad_samples.len() == self.samples)
            .unwrap_or(self)
    }

    fn merge(
        &mut self,
        sample: usize,
        LayerScores {
            layers,
            outputs,
            device_outputs,
            device,
            item_scores,
            ..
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
                .for_each(|(sum, score)| sum.add(sample, score));
        }
    }
}
