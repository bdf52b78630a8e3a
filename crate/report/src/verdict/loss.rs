//! The share of its task that a model has lost, and the grade that follows.

use super::{BROKEN_DB, SOUND_DB, Side, verdict};
use crate::preprocessing::TaskKind;
use crate::task::{Task, TaskMetric, TaskScore};
use crate::view::percent;
use crate::words::Count;
use crate::{Grade, Verdict};

/// Under this, unchanged answers do not clear a model whose task is only a guess.
const DOUBTFUL_DB: f64 = 20.0;
/// The share of the float model's score that may be lost, as in MLPerf.
const ACCURACY_TOLERANCE: f64 = 0.01;
/// More answers change than become wrong, since those that change were close calls.
const AGREEMENT_TOLERANCE: f64 = 0.05;
const BROKEN_LOSS: f64 = 0.25;
/// For 95% confidence on one side.
const Z: f64 = 1.645;

/// Like `Top-1 falls from 71.00% to 68.50%`.
fn movement(score: &TaskScore, side: Side) -> Option<String> {
    let (label, now) = (score.label(), side.score(score)?);
    let [before, after] = [score.float, now].map(|value| score.metric.format(value));
    Some(match () {
        _ if before == after => format!("{label} stays at {after}"),
        _ if now.0 < score.float.0 => format!("{label} falls from {before} to {after}"),
        _ => format!("{label} rises from {before} to {after}"),
    })
}

/// Of the interval of its change. One sample has none.
fn half_width(score: &TaskScore, side: Side) -> f64 {
    let interval = if side == Side::Device {
        score.device_change_interval
    } else {
        score.change_interval
    };
    let change = side.score(score).map_or(0.0, |now| now.0 - score.float.0);
    // An interval is cut where the metric's range ends.
    interval.map_or(f64::INFINITY, |[low, high]| {
        (high.0 - change).max(change - low.0)
    })
}

/// What a model has lost at its task.
pub(super) struct Loss {
    /// As a share of the float model's score.
    lost: f64,
    /// What chance may have added to that, or taken from it.
    margin: f64,
    is_labelled: bool,
    /// Any vector with no labels is taken for classes, so its SQNR must bear the answers out.
    is_guess: bool,
    sentence: String,
}

impl Loss {
    pub fn new(task: &Task, side: Side) -> Option<Loss> {
        let main = task.main_score()?;
        match task.kind {
            _ if main.metric.is_custom() => Loss::of_custom(main, side, task.items),
            TaskKind::Classification | TaskKind::Qa => Loss::of_answers(task, side),
            TaskKind::LanguageModel => Loss::of_distributions(task, side),
            TaskKind::Detection if !main.is_absolute() => Loss::of_boxes(task, side),
            _ => Loss::of_score(main, side, task.items),
        }
    }

    /// The text that the float model would write loses this share of its likelihood for each token.
    fn of_distributions(task: &Task, side: Side) -> Option<Loss> {
        let score = task.score(TaskMetric::Kl)?;
        let (kl, items) = (side.score(score)?, Count(task.items, "sample"));
        let figure = format!("KL from the float model is {}", TaskMetric::Kl.format(kl));
        let perplexity = task
            .score(TaskMetric::Perplexity)
            .and_then(|score| movement(score, side));
        let kept = libm::exp(-kl.0);
        Some(Loss {
            lost: 1.0 - kept,
            margin: kept * half_width(score, side),
            is_labelled: true,
            is_guess: false,
            sentence: perplexity.map_or(format!("{figure} on {items}"), |movement| {
                format!("{movement} on {items}. {figure}")
            }),
        })
    }

    /// By the boxes that are missed, or by those that are false if they are more.
    fn of_boxes(task: &Task, side: Side) -> Option<Loss> {
        let [recovered, false_boxes] = [
            task.score(TaskMetric::Agreement)?,
            task.score(TaskMetric::FalseBoxes)?,
        ];
        let (missed, added) = (1.0 - side.score(recovered)?.0, side.score(false_boxes)?.0);
        let others = if added > 0.0 {
            format!(", {} of the new ones are false", percent(added))
        } else {
            String::new()
        };
        let items = Count(task.items, "sample");
        Some(Loss {
            lost: missed.max(added),
            margin: half_width(
                if added > missed {
                    false_boxes
                } else {
                    recovered
                },
                side,
            ),
            is_labelled: false,
            is_guess: false,
            sentence: match missed.is_nan() {
                true => format!("The float model finds no box on {items}{others}"),
                false => format!(
                    "{} of the float model's boxes are recovered on {items}{others}",
                    percent(1.0 - missed)
                ),
            },
        })
    }

    fn of_score(score: &TaskScore, side: Side, items: usize) -> Option<Loss> {
        let (metric, now, items) = (score.metric, side.score(score)?, Count(items, "sample"));
        // A word error rate counts as the share of words that are right.
        let [float, kept] = [score.float.0, now.0].map(|value| {
            if metric.is_lower_better() {
                1.0 - value
            } else {
                value
            }
        });
        let against = if metric.needs_labels() {
            " against the float model"
        } else {
            ""
        };
        Some(Loss {
            lost: 1.0 - kept / float,
            margin: half_width(score, side) / float,
            is_labelled: score.is_absolute(),
            is_guess: false,
            sentence: match score.is_absolute() {
                true => format!("{} on {items}", movement(score, side)?),
                false => format!(
                    "{}{against} is {} on {items}",
                    metric.label(),
                    metric.format(now)
                ),
            },
        })
    }

    /// Nothing is known of its scale, so a float score of zero leaves no share to take.
    fn of_custom(score: &TaskScore, side: Side, items: usize) -> Option<Loss> {
        let (float, now) = (score.float.0, side.score(score)?.0);
        let lost = if score.metric.is_lower_better() {
            now - float
        } else {
            float - now
        };
        let (movement, items) = (movement(score, side)?, Count(items, "sample"));
        float.is_normal().then(|| Loss {
            lost: if lost.is_nan() {
                f64::INFINITY
            } else {
                lost / float.abs()
            },
            margin: if now.is_finite() {
                half_width(score, side) / float.abs()
            } else {
                0.0
            },
            is_labelled: true,
            is_guess: score.relative,
            sentence: format!("{movement} on {items}"),
        })
    }

    fn of_answers(task: &Task, side: Side) -> Option<Loss> {
        let (main, items) = (task.main_score()?, Count(task.items, "sample"));
        let agreement = task
            .scores
            .iter()
            .find(|score| score.metric == TaskMetric::Agreement)?;
        let changed = ((1.0 - side.score(agreement)?.0) * task.items as f64).round();
        let (float, now, is_labelled) = (
            main.float.0,
            side.score(main)?.0,
            main.metric.needs_labels(),
        );
        let sentence = match () {
            _ if !is_labelled && changed == 0.0 => {
                format!("The answer is the float model's on {items}")
            }
            _ if !is_labelled => {
                format!("The answer differs from the float model's on {changed} of {items}")
            }
            _ => format!("{} on {items}", movement(main, side)?),
        };
        Some(Loss {
            lost: 1.0 - now / float,
            // Only a changed answer can move the score. One more is counted, so that none at all still leaves a doubt.
            margin: Z * (changed + 1.0).sqrt() / task.items as f64 / float,
            is_labelled,
            is_guess: !is_labelled,
            sentence,
        })
    }

    /// The answers decide if there are enough of them, and otherwise the SQNR must bear them out.
    pub fn verdict(&self, sqnr_db: f64, figure: &str, has_few_classes: bool) -> Verdict {
        let Loss {
            lost,
            margin,
            is_labelled,
            is_guess,
            ref sentence,
        } = *self;
        let tolerance = if is_labelled {
            ACCURACY_TOLERANCE
        } else {
            AGREEMENT_TOLERANCE
        };
        let is_within = lost <= tolerance + 1e-9;
        let is_cleared =
            lost + margin <= tolerance && !has_few_classes && (!is_guess || sqnr_db >= DOUBTFUL_DB);
        let grade = match () {
            _ if lost - margin >= BROKEN_LOSS || lost >= BROKEN_LOSS && sqnr_db < BROKEN_DB => {
                Grade::Broken
            }
            _ if lost - margin > tolerance => Grade::Degraded,
            _ if is_cleared || is_within && sqnr_db >= SOUND_DB => Grade::Sound,
            _ if !is_within && sqnr_db < SOUND_DB => Grade::Degraded,
            _ if is_guess && sqnr_db < DOUBTFUL_DB => Grade::Degraded,
            _ => Grade::Unknown,
        };
        let link = if is_within && grade == Grade::Degraded {
            "but"
        } else {
            "and"
        };
        let doubt = match grade {
            Grade::Unknown if has_few_classes => {
                " The samples have too few of the classes to tell.".into()
            }
            Grade::Unknown => format!(
                " It takes more samples to tell whether over {} is lost.",
                percent(tolerance)
            ),
            _ => String::new(),
        };
        verdict(grade, format!("{sentence}, {link} {figure}.{doubt}"))
    }
}
