//! Accuracy on the user's task.

pub use super::metric::{Requirement, TaskMetric};

use super::Real;
use crate::choice::Choice;
use crate::preprocessing::TaskKind;
use crate::words::Count;
use serde::{Deserialize, Serialize};

choices! {
    pub enum Half {
        #[default]
        Encoder = "encoder",
        Decoder = "decoder",
    }
}

plain_data! {
    pub struct Task {
        pub kind: TaskKind,
        /// The outputs that it is read from.
        pub outputs: Vec<String>,
        /// Images, texts or questions.
        pub items: usize,
        /// How the labels were read, or why none were used.
        pub labels: String,
        pub scores: Vec<TaskScore>,
        /// How many classes the items have, by their labels or else the float model's answers, and how many there are.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub coverage: Option<[usize; 2]>,
        /// Top-1 accuracy, for each class that has samples.
        pub classes: Vec<ClassScore>,
        /// The worst first.
        pub changed: Vec<Changed>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub halves: Option<Halves>,
    }

    /// A speech model with one half quantized at a time.
    pub struct Halves {
        pub encoder: HalfScore,
        pub decoder: HalfScore,
        /// If the samples bear that out.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub worse: Option<Half>,
    }

    pub struct HalfScore {
        pub wer: Real,
        pub kl: Real,
    }

    pub struct TaskScore {
        pub metric: TaskMetric,
        /// Of the user's own metric.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub name: Option<String>,
        pub float: Real,
        pub quantized: Real,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub device: Option<Real>,
        /// The float model's answers stand in for labels.
        #[serde(default, skip_serializing_if = "super::is_default")]
        pub relative: bool,
        /// Of the quantized model's score, with 95% confidence.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub interval: Option<[Real; 2]>,
        /// Of that score less the float model's, on the same items.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub change_interval: Option<[Real; 2]>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub device_change_interval: Option<[Real; 2]>,
    }

    pub struct ClassScore {
        pub class: usize,
        pub name: String,
        pub items: usize,
        pub float: Real,
        pub quantized: Real,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub device: Option<Real>,
    }

    pub struct Changed {
        pub name: String,
        /// The sample that it is in, among those that were scored, and its row in that. Both count from 0.
        #[serde(default)]
        pub sample: usize,
        #[serde(default)]
        pub row: usize,
        /// The lowest of the task's outputs, on this item.
        pub sqnr_db: Real,
        /// The label, and each side's answer in words. Each may be empty.
        pub label: String,
        pub float: String,
        pub quantized: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub device: Option<String>,
    }

    /// Text, for the terminal and the page alike.
    pub struct TextTable {
        pub title: String,
        /// The first is the header.
        pub rows: Vec<Vec<String>>,
    }
}

impl TaskScore {
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(self.metric.label())
    }

    /// Whether the float model's score means something, as it does against labels.
    pub fn is_absolute(&self) -> bool {
        self.metric.needs_labels() && !self.relative
    }

    /// Like `71.20% to 73.90%`.
    pub fn interval_words(&self) -> Option<String> {
        let [low, high] = self.interval?.map(|end| self.metric.format(end));
        Some(format!("{low} to {high}"))
    }
}

impl Halves {
    pub fn sentence(&self) -> String {
        let [encoder, decoder] = [&self.encoder, &self.decoder].map(|half| {
            format!(
                "the word error rate is {} and KL {}",
                TaskMetric::Wer.format(half.wer),
                TaskMetric::Kl.format(half.kl)
            )
        });
        let lead = self.worse.map_or(
            "The samples do not tell which half loses more".into(),
            |half| format!("The {} loses more", half.key()),
        );
        format!(
            "{lead}. With only the encoder quantized, {encoder}. With only the decoder, {decoder}."
        )
    }
}

impl Task {
    /// Whether both models do so badly on the labels that they are likely not their own classes. Training may have fitted one to them.
    pub fn has_doubtful_labels(&self) -> bool {
        let chance = self
            .coverage
            .map_or(0.0, |[_, classes]| 1.0 / classes as f64);
        let first = self.scores.first().filter(|score| score.is_absolute());
        first.is_some_and(|score| {
            [score.float.0, score.quantized.0]
                .into_iter()
                .all(|value| match score.metric {
                    TaskMetric::Perplexity | TaskMetric::Custom | TaskMetric::CustomLoss => false,
                    TaskMetric::Wer => value > 0.75,
                    TaskMetric::Map | TaskMetric::Miou => value < 0.1,
                    _ => value < chance + 0.25 * (1.0 - chance),
                })
        })
    }

    /// Whether the items have far fewer classes than so many could have.
    pub fn has_few_classes(&self) -> bool {
        self.coverage
            .is_some_and(|[covered, classes]| 2 * covered <= classes.min(self.items))
    }

    pub fn score(&self, metric: TaskMetric) -> Option<&TaskScore> {
        self.scores.iter().find(|score| score.metric == metric)
    }

    /// The one that a verdict goes by.
    pub fn main_score(&self) -> Option<&TaskScore> {
        let is_usable = |score: &&TaskScore| {
            score.metric == TaskMetric::Agreement || !self.has_doubtful_labels()
        };
        self.scores.iter().find(is_usable)
    }

    /// The scores, the classes that lost most first, and the items that changed most. Each may have no rows but its header.
    pub fn tables(&self) -> [TextTable; 3] {
        let has_device = self.scores.iter().any(|score| score.device.is_some());
        let has_intervals = self.scores.iter().any(|score| score.interval.is_some());
        let sides = ["float", "quantized", "device"]
            .into_iter()
            .take(2 + usize::from(has_device));
        let table = |title: String, leading: &[&str], rows: Vec<Vec<String>>| {
            let header = leading
                .iter()
                .copied()
                .chain(sides.clone())
                .map(String::from)
                .collect();
            TextTable {
                title,
                rows: [header].into_iter().chain(rows).collect(),
            }
        };
        let row = |leading: Vec<String>, metric: TaskMetric, values: [Option<Real>; 3]| {
            leading
                .into_iter()
                .chain(
                    values
                        .into_iter()
                        .flatten()
                        .map(|value| metric.format(value)),
                )
                .collect()
        };
        let scores = self.scores.iter().map(|score| {
            let values = [Some(score.float), Some(score.quantized), score.device];
            let mut cells: Vec<String> = row(vec![score.label().into()], score.metric, values);
            cells.extend(has_intervals.then(|| score.interval_words().unwrap_or_default()));
            cells
        });
        let mut classes: Vec<&ClassScore> = self.classes.iter().collect();
        tiny_sort::stable::sort_by(&mut classes, |a, b| {
            (a.quantized.0 - a.float.0).total_cmp(&(b.quantized.0 - b.float.0))
        });
        let classes = classes.into_iter().map(|class| {
            row(
                vec![class.name.clone(), class.items.to_string()],
                TaskMetric::Top1,
                [Some(class.float), Some(class.quantized), class.device],
            )
        });
        let changed = self.changed.iter().map(|item| {
            let cells = [
                &item.name,
                &format!("{:.1} dB", item.sqnr_db.0),
                &item.label,
                &item.float,
                &item.quantized,
            ];
            cells.into_iter().chain(&item.device).cloned().collect()
        });
        let name = match self.kind {
            TaskKind::Classification => "Classification",
            TaskKind::Qa => "Question answering",
            TaskKind::Embedding => "Embeddings",
            TaskKind::LanguageModel => "Language model",
            TaskKind::Detection => "Detection",
            TaskKind::Segmentation => "Segmentation",
            TaskKind::Speech => "Speech recognition",
            _ if self.scores.iter().any(|score| score.metric.is_custom()) => "Your task",
            TaskKind::Auto | TaskKind::None => "No known task",
        };
        let mut changed = table(
            "Changed most".into(),
            &["sample", "SQNR", "label"],
            changed.collect(),
        );
        for column in (2..changed.rows[0].len()).rev() {
            if changed.rows[1..]
                .iter()
                .all(|row| row.get(column).is_none_or(String::is_empty))
            {
                changed
                    .rows
                    .iter_mut()
                    .filter(|row| column < row.len())
                    .for_each(|row| _ = row.remove(column));
            }
        }
        let title = format!(
            "{name}, by {} on {}. {}",
            self.outputs.join(" and "),
            Count(self.items, "item"),
            self.labels
        );
        let mut scores = table(title.trim().into(), &["metric"], scores.collect());
        scores.rows[0].extend(has_intervals.then(|| "quantized, 95% interval".into()));
        [
            scores,
            table(
                "Top-1 by class, largest loss first".into(),
                &["class", "items"],
                classes.collect(),
            ),
            changed,
        ]
    }
}
