//! The user's own metric, in place of the task's.

use super::choose::{Chosen, Output, Setting};
use super::statistic::Statistic;
use super::{Answer, Answers, Judge, Kind};
use crate::data::{Attempt, CustomMetric, GroundTruth, Item};
use crate::error::Result;
use crate::report::Real;
use crate::report::task::TaskMetric;
use crate::tensor::Tensor;

pub fn metric_of(custom: &dyn CustomMetric) -> TaskMetric {
    if custom.is_lower_better() {
        TaskMetric::CustomLoss
    } else {
        TaskMetric::Custom
    }
}

fn class_of(kind: &Kind, row: usize) -> Option<usize> {
    match kind {
        Kind::Classes(classifier, _) => classifier.truth.as_ref()?.get(row).copied(),
        _ => None,
    }
}

impl Setting<'_> {
    /// Whether every output has a row for each item.
    pub(super) fn is_batched(&self) -> bool {
        let has_rows = |output: &Output| {
            output.shape.first() == Some(&self.rows)
                && (!output.is_selection || output.shape.len() > 2)
        };
        self.outputs.iter().all(has_rows)
    }

    /// The metric sees every output. A known task that has them all stays, since its smooth loss ranks harm better than SQNR does.
    pub(super) fn choose_for(&self, custom: &dyn CustomMetric) -> Result<Chosen> {
        let (name, truth, all) = (custom.name(), custom.truth(), Vec::from_iter(&self.outputs));
        let known = match self.choose() {
            Err(error) if self.is_stated || truth == GroundTruth::Classes => return Err(error),
            chosen => chosen.ok().filter(|chosen| {
                chosen
                    .outputs
                    .iter()
                    .eq(all.iter().map(|output| &output.index))
                    && self.is_batched()
            }),
        };
        let kind = known.map_or(Kind::Unknown, |chosen| chosen.kind);
        let needed = self
            .dataset
            .label_count(if self.is_batched() { self.rows } else { 1 });
        let note = match truth {
            GroundTruth::FloatModel => "Against the float model.",
            GroundTruth::Classes => {
                ensure!(
                    class_of(&kind, 0).is_some(),
                    "{name}: it needs labels, and the data has none that it can take. Give them with the batches or as labels=, or make it a Metric with against=\"float\"."
                );
                "Against the labels."
            }
            GroundTruth::Held(found) => {
                ensure!(
                    found == needed,
                    "{name}: it has {found} labels, but the data has {needed} rows. Give one for each."
                );
                "Against the labels."
            }
        };
        Ok(Chosen::new(kind, &all, note.into()))
    }
}

impl Judge {
    pub(super) fn judge_by(
        &self,
        custom: &dyn CustomMetric,
        item: &Item,
        sides: &[Vec<Tensor>],
    ) -> Result<Answers> {
        let without_batch = |output: &Tensor| {
            output
                .clone()
                .reshape(&output.shape()[usize::from(self.is_batched)..])
        };
        let sides = sides
            .iter()
            .map(|side| side.iter().map(without_batch).collect());
        let sides = sides.collect::<Result<Vec<Vec<_>>>>()?;
        let answer = |outputs: &Vec<Tensor>| {
            let score = custom.score(Attempt {
                names: &self.names,
                outputs,
                reference: &sides[0],
                row: item.row,
                class: class_of(&self.kind, item.row),
            })?;
            Ok(Answer {
                words: score.map_or(String::new(), |score| metric_of(custom).format(Real(score))),
                merit: score.map_or(0.0, |score| {
                    if custom.is_lower_better() {
                        -score
                    } else {
                        score
                    }
                }),
                scores: vec![score.map_or(Statistic::Ratio(0.0, 0.0), Statistic::from)],
            })
        };
        Ok(Answers::Whole {
            class: None,
            sides: sides.iter().map(answer).collect::<Result<_>>()?,
        })
    }
}
