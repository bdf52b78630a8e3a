//! Grades a model by its task, or else by its outputs' SQNR. `docs/verdict.md` states the rules.

mod loss;
#[cfg(test)]
mod tests;

use crate::preprocessing::TaskKind;
use crate::task::{Task, TaskMetric, TaskScore};
use crate::view::{in_decibels, percent};
use crate::words::Count;
use crate::{Grade, Output, Real, Report, Verdict};
use loss::Loss;

const SOUND_DB: f64 = 30.0;
const BROKEN_DB: f64 = 10.0;
/// The summary says whose SQNR it gives, if that is this much under the whole output's.
const NOTABLE_DB: f64 = 1.0;
const SOUND_COSINE: f64 = 0.99;
const BROKEN_COSINE: f64 = 0.9;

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
        _ if whole.resized_samples > 0 => verdict(
            Grade::Unknown,
            format!(
                "The output \"{name}\" has another length than the float model's on {}, so its values do not line up, and its {} SQNR says little. Each layer's own error still holds.",
                Count(whole.resized_samples as usize, "sample"),
                in_decibels(sqnr)
            ),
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
        let measured = outputs().filter_map(|output| Some((side.sqnr_db(output)?, output)));
        let (lowest, worst) = measured.min_by(|a, b| a.0.total_cmp(&b.0))?;
        let is_notable = side == Side::Quantized && lowest < worst.total.gate_db().0 - NOTABLE_DB;
        let figure = match in_decibels(lowest) {
            _ if lowest == f64::INFINITY => "the output is exact".into(),
            sqnr if is_notable && worst.is_judged_centred() => {
                format!("the output has {sqnr} SQNR with each row's mean removed")
            }
            sqnr if is_notable => format!("the worst part of the output has {sqnr} SQNR"),
            sqnr => format!("the output has {sqnr} SQNR"),
        };
        // A guessed task may see nothing of a small part that is ruined.
        let hides_a_part = |output: &Output| {
            grade_of_sqnr(output.worst_sqnr_db.0).severity()
                > grade_of_sqnr(output.total.gate_db().0).severity()
                && !output.is_judged_centred()
        };
        match main.metric {
            _ if task.kind == TaskKind::Detection
                && task.scores.iter().all(|score| score.float.0.is_nan()) =>
            {
                Some(verdict(
                    Grade::Unknown,
                    "The float model finds no box. Check the preprocessing, or lower the confidence.",
                ))
            }
            _ if !main.metric.needs_labels()
                && task.kind != TaskKind::Detection
                && outputs().any(hides_a_part) =>
            {
                None
            }
            TaskMetric::Cosine => Some(of_cosine(side.score(main)?.0, task.items)),
            _ => Some(Loss::new(task, side)?.verdict(lowest, &figure, task.has_few_classes())),
        }
    }

    /// The worst of what the task and each other output say. Of those with one grade, the task comes first.
    fn verdict_of(&self, side: Side) -> Option<Verdict> {
        let mut outputs = Vec::from_iter(self.judged_outputs());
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
            of_unmeasured(output, side).or_else(|| of_sqnr(output, side, self.scored_samples()))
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
        let mut findings = self.findings.iter().flatten();
        let is_of_another_model = findings.any(|finding| finding.cause.is_of_another_model());
        let has_labels = self
            .task
            .as_ref()
            .and_then(Task::main_score)
            .is_some_and(TaskScore::is_absolute);
        Some(match grade {
            _ if is_of_another_model && !has_labels => verdict(
                Grade::Unknown,
                format!("The float model is no reference for this one. {summary}"),
            ),
            Grade::Sound if self.weights_unseen => verdict(
                Grade::Unknown,
                format!("{summary} That leaves out the weights' error. Give the float model too."),
            ),
            _ => verdict(grade, summary),
        })
    }
}
