//! What counts as better, and as good enough.

use super::Goal;
use crate::compare::{decibels, student};
use crate::engine::{Measured, SampleSet};
use crate::report::task::{TaskMetric, TaskScore};
use crate::report::{Quality, Real};

/// The search aims past the target by the reach of the interval that unseen samples will give, and by so many standard errors.
const ERRORS_OF_ROOM: f64 = 1.5;
/// And by this, since ranges fit the samples that they were made from better than others.
const OVERFIT_DB: f64 = 0.5;
const MARGIN_DB: [f64; 2] = [1.0, 6.0];
/// A score this close to the float model's, as a share of the margin, cannot be told from it.
const AS_GOOD_AS_FLOAT: f64 = 0.1;
/// While the figure that counts gains, another may lose this much and this share of that gain.
const TOLERANCE_DB: f64 = 0.2;
const TOLERATED_SHARE: f64 = 0.1;
/// A detector that finds fewer of the float model's boxes meets no target in dB, whatever its tensors score.
const MIN_RECOVERED: f64 = 0.5;

pub struct Aim<'a> {
    goal: &'a Goal,
    /// From the reach of an interval on the search's samples to the margin.
    margin_factor: f64,
    /// The scores of a task guard against outputs that SQNR does not see.
    guards_task: bool,
}

pub fn sqnr_db(measured: &Measured) -> f64 {
    decibels(measured.loss.gate)
}

fn gain_db(before: f64, after: f64) -> f64 {
    if before == after {
        0.0
    } else {
        Real(decibels(after / before)).nan_lowest()
    }
}

impl<'a> Aim<'a> {
    pub fn new(goal: &'a Goal, searched: &SampleSet, held_out: &SampleSet) -> Aim<'a> {
        let [own, unseen] = [searched.samples, held_out.samples].map(|count| count.max(2) as f64);
        // The deviation that a few samples show is itself uncertain.
        let spread = 1.0 + ERRORS_OF_ROOM / (2.0 * (unseen - 1.0)).sqrt();
        let margin_factor = (own / unseen).sqrt()
            * (student(unseen - 1.0) * spread + ERRORS_OF_ROOM)
            / student(own - 1.0);
        Aim {
            goal,
            margin_factor,
            guards_task: searched.judges_task && goal.metric.is_none(),
        }
    }

    /// On the target's metric, if that is a task's.
    pub fn score<'m>(&self, measured: &'m Measured) -> Option<&'m TaskScore> {
        measured
            .task
            .iter()
            .find(|score| Some(score.metric) == self.goal.metric)
    }

    pub fn quality(&self, measured: &Measured) -> Quality {
        let score = self.goal.metric.map(|_| {
            self.score(measured)
                .map_or(Real(f64::NAN), |score| score.quantized)
        });
        Quality {
            sqnr_db: Real(sqnr_db(measured)),
            score,
        }
    }

    pub fn interval(&self, measured: &Measured) -> Option<[Real; 2]> {
        self.goal
            .metric
            .map_or(measured.sqnr_interval, |_| self.score(measured)?.interval)
    }

    /// The share of the float model's boxes that a detector recovers, if it ends in a selection.
    pub fn recovered(&self, measured: &Measured) -> Option<f64> {
        let agreement = measured
            .task
            .iter()
            .find(|score| score.metric == TaskMetric::Agreement);
        agreement
            .map(|score| score.quantized.0)
            .filter(|share| self.guards_task && !share.is_nan())
    }

    pub fn loses_boxes(&self, measured: &Measured) -> bool {
        self.recovered(measured)
            .is_some_and(|share| share < MIN_RECOVERED)
    }

    pub fn is_reached_by(&self, figure: Real) -> bool {
        self.goal.target.is_some_and(|target| {
            self.goal
                .metric
                .map_or(figure.0 >= target, |metric| metric.reaches(figure, target))
        })
    }

    pub fn is_reached(&self, measured: &Measured) -> bool {
        let Quality { sqnr_db, score } = self.quality(measured);
        self.is_reached_by(score.unwrap_or(sqnr_db)) && !self.loses_boxes(measured)
    }

    fn margin(&self, measured: &Measured) -> f64 {
        let reach = self
            .interval(measured)
            .map_or(0.0, |[low, high]| (high.0 - low.0) / 2.0);
        (self.margin_factor * reach).max(0.0)
    }

    /// How far the SQNR is from where the search may stop, if the target is in dB.
    pub fn missing_db(&self, measured: &Measured) -> Option<f64> {
        let margin = (self.margin(measured) + OVERFIT_DB).clamp(MARGIN_DB[0], MARGIN_DB[1]);
        let target = self.goal.target.filter(|_| self.goal.metric.is_none())?;
        Some(target + margin + measured.optimism_db - Real(sqnr_db(measured)).nan_lowest())
    }

    /// On the search's samples: it should pass on unseen ones too, or nothing would do better.
    pub fn suffices(&self, measured: &Measured) -> bool {
        let Some(score) = self.score(measured) else {
            return self
                .missing_db(measured)
                .is_some_and(|missing| missing <= 0.0)
                && !self.loses_boxes(measured);
        };
        let (margin, sign) = (
            self.margin(measured),
            if score.metric.is_lower_better() {
                -1.0
            } else {
                1.0
            },
        );
        let lost = sign * (score.float.0 - score.quantized.0);
        // A metric that is taken against the float model may be infinite for that model itself.
        let lost = if lost.is_finite() { lost } else { 0.0 };
        let unseen = score.quantized.0
            - sign * lost.max(0.0) * (10f64.powf(measured.optimism_db / 10.0) - 1.0);
        let is_like_float = sign * (score.float.0 - unseen) <= AS_GOOD_AS_FLOAT * margin;
        self.is_reached_by(Real(unseen - sign * margin))
            || is_like_float && (self.is_reached(measured) || !self.is_reached_by(score.float))
    }

    /// In the SQNR if that is the target, and otherwise in the task's loss. It is negative if another figure loses much.
    pub fn gain_db(&self, before: &Measured, after: &Measured) -> f64 {
        let [old, new] = [before.loss, after.loss];
        let is_in_db = self.goal.target.is_some() && self.goal.metric.is_none();
        let (by_gate, by_whole) = (gain_db(old.gate, new.gate), gain_db(old.whole, new.whole));
        let gain = old
            .task
            .zip(new.task)
            .filter(|_| !is_in_db)
            .map_or(by_gate, |(old, new)| gain_db(old, new));
        let loss = by_gate.min(by_whole);
        match [before, after].map(|measured| self.loses_boxes(measured)) {
            [true, false] => f64::INFINITY,
            [false, true] => f64::NEG_INFINITY,
            _ if loss < -TOLERANCE_DB - TOLERATED_SHARE * gain.max(0.0) => loss.min(gain),
            _ => gain,
        }
    }

    /// It gains, and its score on the target's metric is no lower.
    pub fn beats(&self, model: &Measured, other: &Measured) -> bool {
        let scores = self.score(model).zip(self.score(other));
        let is_no_lower = |(own, other): (&TaskScore, &TaskScore)| {
            own.metric.reaches(own.quantized, other.quantized.0) || other.quantized.0.is_nan()
        };
        self.gain_db(other, model) > 0.0 && scores.is_none_or(is_no_lower)
    }
}
