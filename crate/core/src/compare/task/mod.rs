//! Accuracy on the user's task: for the float model, the quantized one, and a device if it gave outputs.

mod choose;
mod classes;
mod embedding;
mod spans;
mod tally;

pub use tally::Tally;

use super::output_sqnr_db;
use crate::data::{Dataset, Item, TaskKind};
use crate::error::Result;
use crate::report::task::TaskMetric;
use crate::tensor::Tensor;
use classes::Classifier;
use serde::{Deserialize, Serialize};
use spans::Candidate;

enum Kind {
    Classes(Classifier),
    Spans { has_answers: bool },
    Embedding,
    Unknown,
}

pub struct Judge {
    kind: Kind,
    /// Indices into the float model's outputs.
    pub outputs: Vec<usize>,
    names: Vec<String>,
    /// The input that says which tokens count.
    mask: Option<usize>,
    /// How the labels were read, or why none were used.
    labels: String,
    /// A dump has the task's outputs.
    pub has_device: bool,
}

/// What one side made of one item.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Answer {
    words: String,
    /// One for each of the task's metrics.
    scores: Vec<f64>,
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
    pub fn classifies(&self) -> bool {
        matches!(self.kind, Kind::Classes(_))
    }

    fn task_kind(&self) -> TaskKind {
        match self.kind {
            Kind::Classes(_) => TaskKind::Classification,
            Kind::Spans { .. } => TaskKind::Qa,
            Kind::Embedding => TaskKind::Embedding,
            Kind::Unknown => TaskKind::None,
        }
    }

    fn metrics(&self) -> Vec<TaskMetric> {
        match &self.kind {
            Kind::Classes(classifier) => classifier.metrics(),
            Kind::Spans { has_answers: true } => {
                vec![
                    TaskMetric::F1,
                    TaskMetric::ExactMatch,
                    TaskMetric::Agreement,
                ]
            }
            Kind::Spans { has_answers: false } => vec![TaskMetric::Agreement],
            Kind::Embedding => vec![TaskMetric::Cosine],
            Kind::Unknown => Vec::new(),
        }
    }

    /// `sides` holds the task's outputs from the float model, the quantized one, and perhaps the device.
    pub fn judge(
        &self,
        dataset: &Dataset,
        sample: usize,
        inputs: &[Tensor],
        sides: Vec<Vec<Tensor>>,
    ) -> Result<Vec<ItemScore>> {
        let is_unknown = matches!(self.kind, Kind::Unknown);
        let rows = sides[0]
            .first()
            .and_then(|output| output.shape().first().copied())
            .filter(|_| !is_unknown)
            .unwrap_or(1);
        let row_of = |tensor: &Tensor, row: usize| {
            if rows == 1 {
                Ok(tensor.clone())
            } else {
                tensor.narrow(0, row, 1)
            }
        };
        let item_score = |(row, item): (usize, Item)| {
            let outputs = sides
                .iter()
                .map(|side| side.iter().map(|output| row_of(output, row)).collect())
                .collect::<Result<Vec<Vec<_>>>>()?;
            let mask = self
                .mask
                .map(|input| row_of(&inputs[input], row)?.into_vec::<f32>())
                .transpose()?;
            let (label, answers) = match &self.kind {
                Kind::Classes(classifier) => classifier.judge(&item, &outputs)?,
                Kind::Spans { .. } => (
                    String::new(),
                    spans::judge(item.window.as_ref(), mask.as_deref(), &outputs)?,
                ),
                Kind::Embedding => (String::new(), embedding::judge(mask.as_deref(), &outputs)?),
                Kind::Unknown => (
                    String::new(),
                    Answers::Whole {
                        class: None,
                        sides: vec![Answer::default(); 2],
                    },
                ),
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
