//! Accuracy on the user's task: for the float model, the quantized one, and a device if it gave outputs.

mod boxes;
mod choose;
mod classes;
mod closeup;
mod custom;
mod detection;
mod embedding;
mod heads;
mod language;
mod lesson;
mod loss;
mod precision;
mod segmentation;
mod spans;
mod speech;
mod statistic;
mod tally;

pub use lesson::Label;
pub use statistic::{reach_of, student};
pub use tally::Tally;

use super::output_sqnr_db;
use crate::data::{CustomMetric, Dataset, GroundTruth, Item, TaskKind};
use crate::error::Result;
use crate::report::task::TaskMetric;
use crate::tensor::Tensor;
use choose::Ending;
use classes::Classifier;
use detection::Detector;
use language::LanguageModel;
use segmentation::Segmenter;
use serde::{Deserialize, Serialize};
use spans::Candidate;
use speech::Recognizer;
use statistic::Statistic;
use std::sync::Arc;

enum Kind {
    /// With its output's ending, if that is known to be of classes.
    Classes(Classifier, Option<Ending>),
    Spans {
        has_answers: bool,
    },
    Embedding,
    Tokens(LanguageModel),
    Detection(Detector),
    Segmentation(Segmenter),
    Speech(Recognizer),
    Unknown,
}

pub struct Judge {
    kind: Kind,
    /// With one, the kind gives only the smooth loss.
    custom: Option<Arc<dyn CustomMetric>>,
    /// Indices into the float model's outputs.
    pub outputs: Vec<usize>,
    names: Vec<String>,
    /// The input that says which tokens count.
    mask: Option<usize>,
    /// The outputs' first axis has a row for each item.
    is_batched: bool,
    /// How the labels were read, or why none were used.
    labels: String,
    /// A dump has the task's outputs.
    pub has_device: bool,
}

/// What one side made of one item.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Answer {
    words: String,
    /// The items that lose most of it are listed first.
    merit: f64,
    /// One for each of the task's metrics.
    scores: Vec<Statistic>,
}

impl Answer {
    /// For metrics that are means over the items.
    fn new(words: String, scores: Vec<f64>) -> Answer {
        Answer {
            words,
            merit: scores.first().copied().unwrap_or(0.0),
            scores: scores.into_iter().map(Statistic::from).collect(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Answers {
    /// The float model's first.
    Whole {
        class: Option<usize>,
        sides: Vec<Answer>,
    },
    /// The best of a question's windows will be its answer.
    Window {
        is_last: bool,
        sides: Vec<Candidate>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ItemScore {
    name: String,
    sample: usize,
    row: usize,
    sqnr_db: f64,
    label: String,
    answers: Answers,
}

impl Judge {
    pub fn reads_labels(&self) -> bool {
        matches!(
            self.kind,
            Kind::Classes(..) | Kind::Detection(_) | Kind::Segmentation(_) | Kind::Speech(_)
        )
    }

    /// Whether the float model's answers stand in for this metric's labels.
    fn is_relative(&self, metric: TaskMetric) -> bool {
        metric.needs_labels()
            && match &self.kind {
                _ if let Some(custom) = &self.custom => custom.truth() == GroundTruth::FloatModel,
                Kind::Segmentation(segmenter) => !segmenter.is_labelled,
                Kind::Speech(recognizer) => !recognizer.is_labelled(),
                _ => false,
            }
    }

    fn task_kind(&self) -> TaskKind {
        match self.kind {
            _ if self.custom.is_some() => TaskKind::None,
            Kind::Classes(..) => TaskKind::Classification,
            Kind::Spans { .. } => TaskKind::Qa,
            Kind::Embedding => TaskKind::Embedding,
            Kind::Tokens(_) => TaskKind::LanguageModel,
            Kind::Detection(_) => TaskKind::Detection,
            Kind::Segmentation(_) => TaskKind::Segmentation,
            Kind::Speech(_) => TaskKind::Speech,
            Kind::Unknown => TaskKind::None,
        }
    }

    fn metrics(&self) -> Vec<TaskMetric> {
        match &self.kind {
            _ if let Some(custom) = &self.custom => vec![custom::metric_of(&**custom)],
            Kind::Classes(classifier, _) => classifier.metrics(),
            Kind::Spans { has_answers: true } => {
                vec![
                    TaskMetric::F1,
                    TaskMetric::ExactMatch,
                    TaskMetric::Agreement,
                ]
            }
            Kind::Spans { has_answers: false } => vec![TaskMetric::Agreement],
            Kind::Embedding => vec![TaskMetric::Cosine],
            Kind::Tokens(model) => model.metrics(),
            Kind::Detection(detector) => detector.metrics(),
            Kind::Segmentation(_) => vec![TaskMetric::Miou, TaskMetric::Agreement],
            Kind::Speech(recognizer) => recognizer.metrics(),
            Kind::Unknown => Vec::new(),
        }
    }

    fn rows(&self, float: &[Tensor]) -> usize {
        float
            .first()
            .and_then(|output| output.shape().first().copied())
            .filter(|_| self.is_batched)
            .unwrap_or(1)
    }

    /// Each side's outputs for one item.
    fn row_of(&self, sides: &[Vec<Tensor>], row: usize) -> Result<Vec<Vec<Tensor>>> {
        if self.rows(&sides[0]) == 1 {
            return Ok(sides.into());
        }
        sides
            .iter()
            .map(|side| side.iter().map(|output| output.narrow(0, row, 1)).collect())
            .collect()
    }

    /// `sides` holds the task's outputs from the float model, the quantized one, and perhaps the device.
    pub fn judge(
        &self,
        dataset: &Dataset,
        sample: usize,
        inputs: &[Tensor],
        sides: Vec<Vec<Tensor>>,
    ) -> Result<Vec<ItemScore>> {
        let rows = self.rows(&sides[0]);
        let item_score = |(row, item): (usize, Item)| {
            let outputs = self.row_of(&sides, row)?;
            let mask = self
                .mask
                .map(|input| inputs[input].narrow(0, row, 1)?.into_vec::<f32>())
                .transpose()?;
            let whole = |sides: Vec<Answer>| Answers::Whole { class: None, sides };
            let mut label = String::new();
            let answers = match &self.kind {
                _ if let Some(custom) = &self.custom => {
                    self.judge_by(&**custom, &item, &outputs)?
                }
                Kind::Classes(classifier, _) => {
                    let answers;
                    (label, answers) = classifier.judge(&item, &outputs)?;
                    answers
                }
                Kind::Spans { .. } => {
                    spans::judge(item.window.as_ref(), mask.as_deref(), &outputs)?
                }
                Kind::Embedding => embedding::judge(mask.as_deref(), &outputs)?,
                Kind::Tokens(model) => {
                    whole(model.judge(&model.tokens(inputs, row, &item)?, &outputs)?)
                }
                Kind::Detection(detector) => whole(detector.judge(
                    dataset,
                    item.row,
                    detector.frame(dataset.frame(sample, row)?),
                    &outputs,
                )?),
                Kind::Segmentation(segmenter) => whole(segmenter.judge(
                    dataset,
                    item.row,
                    dataset.frame(sample, row)?,
                    &outputs,
                )?),
                Kind::Speech(recognizer) => whole(recognizer.judge(item.row, &outputs)?),
                Kind::Unknown => whole(vec![Answer::default(); 2]),
            };
            Ok(ItemScore {
                name: item.name,
                sample,
                row,
                sqnr_db: output_sqnr_db(&outputs[0], &outputs[1])?,
                label,
                answers,
            })
        };
        dataset
            .items(sample, rows)?
            .into_iter()
            .take(rows)
            .enumerate()
            .map(item_score)
            .collect()
    }
}
