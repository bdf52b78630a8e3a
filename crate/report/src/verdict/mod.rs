//! Grades a model by its task, or else by its outputs' SQNR. `docs/verdict.md` states the rules.

#[cfg(test)]
mod tests;

use crate::task::{Task, TaskMetric, TaskScore};
use crate::view::{in_decibels, percent};
use crate::words::Count;
use crate::{Grade, Output, Real, Report, Verdict};

const SOUND_DB: f64 = 30.0;
/// Under this, unchanged answers do not clear a model whose task is only a guess.
const DOUBTFUL_DB: f64 = 20.0;
const BROKEN_DB: f64 = 10.0;
/// The share of the float model's score that may be lost, as in MLPerf.
const ACCURACY_TOLERANCE: f64 = 0.01;
/// More answers change than become wrong, since those that change were close calls.
const AGREEMENT_TOLERANCE: f64 = 0.05;
const BROKEN_LOSS: f64 = 0.25;
const SOUND_COSINE: f64 = 0.99;
const BROKEN_COSINE: f64 = 0.9;
/// For 95% confidence on one side.
const Z: f64 = 1.645;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Quantized,
    Device,
}

impl Side {
    fn score(self, score: &TaskScore) -> Option<Real> {
        match self {
            Side::Quantized => Some(score.quantized),
            Side::Device => score.device,
        }
    }

    fn sqnr_db(self, output: &Output) -> Option<f64> {
        let sqnr = match self {
            Side::Quantized => output.worst_sqnr_db,
            Side::Device => output.device_worst_sqnr_db?,
        };
        Some(sqnr.0)
    }
}

fn verdict(grade: Grade, summary: impl Into<String>) -> Verdict {
    Verdict {
        grade,
        summary: summary.into(),
    }
}

fn grade_of_sqnr(sqnr_db: f64) -> Grade {
    match sqnr_db {
        SOUND_DB.. => Grade::Sound,
        BROKEN_DB.. => Grade::Degraded,
        _ => Grade::Broken,
    }
}

/// If the output has no SQNR to go by.
fn of_unmeasured(output: &Output, side: Side) -> Option<Verdict> {
    let (name, sqnr) = (&output.tensor, side.sqnr_db(output)?);
    let whole = output
        .device
        .as_ref()
        .filter(|_| side == Side::Device)
        .unwrap_or(&output.total);
    let pieces = [whole].into_iter().chain(output.worst_piece());
    let pieces = || pieces.clone().map(|metrics| metrics.judged());
    Some(match () {
        _ if pieces().any(|metrics| metrics.non_finite_reference > 0) => verdict(
            Grade::Unknown,
            format!(
                "The float model's output \"{name}\" is not finite, so there is no reference. Check the data."
            ),
        ),
        _ if pieces().any(|metrics| metrics.non_finite > 0) => verdict(
            Grade::Broken,
            format!("The output \"{name}\" has NaN or infinite values."),
        ),
        _ if sqnr.is_nan() => verdict(
            Grade::Unknown,
            format!("The output \"{name}\" cannot be compared with the float model's."),
        ),
        _ => return None,
    })
}

fn of_sqnr(output: &Output, side: Side, samples: usize) -> Option<Verdict> {
    let sqnr = side.sqnr_db(output)?;
    let piece = output.worst_piece().filter(|_| side == Side::Quantized);
    let subject = match piece {
        Some(_) => format!(
            "In the output \"{}\", \"{}\"",
            output.tensor, output.worst_tensor
        ),
        None => format!("The output \"{}\"", output.tensor),
    };
    let metrics = piece.unwrap_or(&output.total);
    let figure = match metrics
        .agreement
        .filter(|_| metrics.agreement_db() == Some(Real(sqnr)))
    {
        _ if sqnr == f64::INFINITY => "equals the float model's".into(),
        Some(share) => format!(
            "agrees with the float model in {} of its entries",
            percent(share.0)
        ),
        None => format!("has {} SQNR", in_decibels(sqnr)),
    };
    let summary = format!("{subject} {figure}, on {}.", Count(samples, "sample"));
    Some(verdict(grade_of_sqnr(sqnr), summary))
}

fn of_cosine(cosine: f64, items: usize) -> Verdict {
    let grade = match cosine {
        SOUND_COSINE.. => Grade::Sound,
        BROKEN_COSINE.. => Grade::Degraded,
        _ => Grade::Broken,
    };
    let items = Count(items, "sample");
    verdict(
        grade,
        format!(
            "The embeddings have a mean cosine of {cosine:.5} to the float model's, on {items}."
        ),
    )
}

/// What a classifier or a reader of questions has lost.
struct Loss {
    /// As a share of the float model's score.
    lost: f64,
    /// What chance may have added to that, or taken from it.
    margin: f64,
    is_labelled: bool,
    sentence: String,
}

impl Loss {
    fn new(task: &Task, side: Side) -> Option<Loss> {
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
        let [label, before, after] = [
            main.metric.label().into(),
            main.metric.format(main.float),
            main.metric.format(Real(now)),
        ];
        let sentence = match () {
            _ if !is_labelled && changed == 0.0 => {
                format!("The answer is the float model's on {items}")
            }
            _ if !is_labelled => {
                format!("The answer differs from the float model's on {changed} of {items}")
            }
            _ if before == after => format!("{label} stays at {after} on {items}"),
            _ if now < float => format!("{label} falls from {before} to {after} on {items}"),
            _ => format!("{label} rises from {before} to {after} on {items}"),
        };
        Some(Loss {
            lost: 1.0 - now / float,
            // Only a changed answer can move the score. One more is counted, so that none at all still leaves a doubt.
            margin: Z * (changed + 1.0).sqrt() / task.items as f64 / float,
            is_labelled,
            sentence,
        })
    }

    /// The answers decide if there are enough of them, and otherwise the SQNR must bear them out.
    fn verdict(&self, sqnr_db: f64, has_few_classes: bool) -> Verdict {
        let Loss {
            lost,
            margin,
            is_labelled,
            ref sentence,
        } = *self;
        let tolerance = if is_labelled {
            ACCURACY_TOLERANCE
        } else {
            AGREEMENT_TOLERANCE
        };
        let is_within = lost <= tolerance + 1e-9;
        // With no labels the task is only a guess.
        let is_cleared = lost + margin <= tolerance
            && !has_few_classes
            && (is_labelled || sqnr_db >= DOUBTFUL_DB);
        let grade = match () {
            _ if lost - margin >= BROKEN_LOSS || lost >= BROKEN_LOSS && sqnr_db < BROKEN_DB => {
                Grade::Broken
            }
            _ if lost - margin > tolerance => Grade::Degraded,
            _ if is_cleared || is_within && sqnr_db >= SOUND_DB => Grade::Sound,
            _ if !is_within && sqnr_db < SOUND_DB => Grade::Degraded,
            _ if !is_labelled && sqnr_db < DOUBTFUL_DB => Grade::Degraded,
            _ => Grade::Unknown,
        };
        let link = if is_within && grade == Grade::Degraded {
            "but"
        } else {
            "and"
        };
        let figure = match sqnr_db {
            f64::INFINITY => "is exact".into(),
            _ => format!("has {} SQNR", in_decibels(sqnr_db)),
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
        verdict(
            grade,
            format!("{sentence}, {link} the output {figure}.{doubt}"),
        )
    }
}

impl Report {
    /// The task's verdict, unless its outputs must be judged in another way.
    fn task_verdict(&self, side: Side) -> Option<Verdict> {
        let task = self.task.as_ref()?;
        let main = task.main_score()?;
        let outputs = || {
            self.outputs
                .iter()
                .filter(|output| task.outputs.contains(&output.tensor))
        };
        let lowest = outputs()
            .filter_map(|output| side.sqnr_db(output))
            .reduce(f64::min)?;
        // A guessed task may see nothing of a small part that is ruined.
        let hides_a_part = |output: &Output| {
            grade_of_sqnr(output.worst_sqnr_db.0).severity()
                > grade_of_sqnr(output.total.gate_db().0).severity()
        };
        match main.metric {
            _ if !main.metric.needs_labels() && outputs().any(hides_a_part) => None,
            TaskMetric::Cosine => Some(of_cosine(side.score(main)?.0, task.items)),
            _ => Some(Loss::new(task, side)?.verdict(lowest, task.has_few_classes())),
        }
    }

    /// The worst of what the task and each other output say. Of those with one grade, the task comes first.
    fn verdict_of(&self, side: Side) -> Option<Verdict> {
        let mut outputs = Vec::from_iter(&self.outputs);
        let sqnr = |output: &Output| side.sqnr_db(output).unwrap_or(f64::INFINITY);
        tiny_sort::stable::sort_by(&mut outputs, |a, b| sqnr(a).total_cmp(&sqnr(b)));
        let (mut verdicts, mut task_outputs) = (Vec::new(), &[][..]);
        let is_measured = |name: &String| {
            let mut named = outputs.iter().filter(|output| output.tensor == *name);
            named.all(|output| of_unmeasured(output, side).is_none())
        };
        if let Some((task, verdict)) = (self.task.as_ref())
            .filter(|task| task.outputs.iter().all(is_measured))
            .zip(self.task_verdict(side))
        {
            verdicts.push(verdict);
            task_outputs = &task.outputs;
        }
        let others = outputs
            .iter()
            .filter(|output| !task_outputs.contains(&output.tensor));
        verdicts.extend(others.filter_map(|output| {
            of_unmeasured(output, side).or_else(|| of_sqnr(output, side, self.samples))
        }));
        verdicts
            .into_iter()
            .rev()
            .max_by_key(|verdict| verdict.grade.severity())
    }

    /// `None` if nothing has been measured.
    pub(crate) fn judge(&self) -> Option<Verdict> {
        let simulated = self.verdict_of(Side::Quantized)?;
        if !self.problems.is_empty() {
            return Some(verdict(
                Grade::Unknown,
                "The comparison is not whole, so the model cannot be graded.",
            ));
        } else if self.random_inputs {
            return Some(verdict(
                Grade::Unknown,
                "The inputs are random, and errors on real data will differ. Give some data.",
            ));
        }
        let has_fault = self.layers.iter().any(|layer| layer.backend_fault);
        let Verdict { grade, summary } = match self.verdict_of(Side::Device) {
            Some(device)
                if device.grade.severity() + u8::from(has_fault) > simulated.grade.severity() =>
            {
                verdict(device.grade, format!("On the device: {}", device.summary))
            }
            None if has_fault && simulated.grade == Grade::Sound => verdict(
                Grade::Unknown,
                format!(
                    "The backend computes a layer wrongly, and the dump has no output to show the effect. Simulated: {}",
                    simulated.summary
                ),
            ),
            _ => simulated,
        };
        Some(match grade {
            Grade::Sound if self.weights_unseen => verdict(
                Grade::Unknown,
                format!("{summary} That leaves out the weights' error. Give the float model too."),
            ),
            _ => verdict(grade, summary),
        })
    }
}
