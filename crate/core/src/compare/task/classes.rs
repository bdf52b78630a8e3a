//! Classification: top-1 and top-5.

use super::{Answer, Answers};
use crate::data::{Classes, Dataset, Item, Labels, usable};
use crate::error::Result;
use crate::logits::best;
use crate::report::task::TaskMetric;
use crate::tensor::Tensor;

const TOP: usize = 5;

pub struct Classifier {
    pub names: Vec<String>,
    /// For each row of the data.
    pub truth: Option<Vec<usize>>,
}

/// How many classes come before this one. Of equal scores the first comes first, as with ArgMax.
fn rank(scores: &[f32], class: usize) -> Option<usize> {
    let own = *scores
        .get(class)
        .filter(|_| !scores.iter().any(|score| score.is_nan()))?;
    Some(
        scores
            .iter()
            .enumerate()
            .filter(|&(other, &score)| score > own || score == own && other < class)
            .count(),
    )
}

impl Classifier {
    /// Also says how the labels were read. The model has `count` classes, and `rows` in each sample.
    pub fn new(dataset: &Dataset, count: usize, rows: usize) -> Result<(Classifier, String)> {
        let mut notes = Vec::new();
        let classes: Option<&Classes> =
            usable(dataset.classes.as_deref(), &mut notes, |classes| {
                classes.check_count(count).map(|()| classes)
            })?;
        let mut names: Vec<String> = (0..count)
            .map(|class| {
                classes
                    .and_then(|classes| classes.name(class))
                    .map_or(class.to_string(), String::from)
            })
            .collect();
        let needed = dataset.label_count(rows);
        let labelled = usable(dataset.labels.as_deref(), &mut notes, |labels: &Labels| {
            let (source, found) = (&labels.source, labels.rows.len());
            ensure!(
                found == needed,
                "{source}: it has {found} labels, but the data has {needed} rows. Give one for each."
            );
            let (class_of, how) = labels.classes(count, classes)?;
            let worded = labels
                .distinct
                .iter()
                .zip(&class_of)
                .filter(|(label, _)| classes.is_none() && label.contains(char::is_alphabetic));
            worded.for_each(|(label, &class)| names[class].clone_from(label));
            Ok((
                labels.rows.iter().map(|&label| class_of[label]).collect(),
                how,
            ))
        })?;
        let (truth, how): (Option<Vec<usize>>, _) = labelled.unzip();
        notes.insert(
            0,
            how.map_or("No labels.".into(), |how| format!("Labels {how}.")),
        );
        Ok((Classifier { names, truth }, notes.join(" ")))
    }

    pub fn metrics(&self) -> Vec<TaskMetric> {
        let all: &[TaskMetric] = match self.truth {
            Some(_) => &[TaskMetric::Top1, TaskMetric::Top5, TaskMetric::Agreement],
            None => &[TaskMetric::Agreement, TaskMetric::Top5Agreement],
        };
        let applies = |metric: &TaskMetric| {
            self.names.len() > TOP
                || !matches!(metric, TaskMetric::Top5 | TaskMetric::Top5Agreement)
        };
        all.iter().copied().filter(applies).collect()
    }

    /// Also returns the label's name.
    pub fn judge(&self, item: &Item, sides: &[Vec<Tensor>]) -> Result<(String, Answers)> {
        let sides = sides
            .iter()
            .map(|outputs| outputs[0].to_vec())
            .collect::<Result<Vec<Vec<f32>>>>()?;
        let class = self.truth.as_ref().map(|truth| {
            truth
                .get(item.row)
                .copied()
                .ok_or_else(|| invalid!("{} has no label", item.name))
        });
        let (class, float_class) = (class.transpose()?, best(&sides[0]));
        let name = |class: usize| self.names.get(class).cloned().unwrap_or(class.to_string());
        let answer = |scores: &Vec<f32>| {
            let is_within = |class: Option<usize>, top: usize| {
                class
                    .and_then(|class| rank(scores, class))
                    .is_some_and(|rank| rank < top)
            };
            let score = |metric: TaskMetric| match metric {
                TaskMetric::Top1 => is_within(class, 1),
                TaskMetric::Top5 => is_within(class, TOP),
                TaskMetric::Top5Agreement => is_within(float_class, TOP),
                _ => is_within(float_class, 1),
            };
            Answer::new(
                best(scores).map_or("not finite".into(), name),
                self.metrics()
                    .into_iter()
                    .map(score)
                    .map(f64::from)
                    .collect(),
            )
        };
        Ok((
            class.map_or(String::new(), name),
            Answers::Whole {
                class,
                sides: sides.iter().map(answer).collect(),
            },
        ))
    }
}
