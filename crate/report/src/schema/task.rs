//! Accuracy on the user's task.

use super::Real;
use crate::preprocessing::TaskKind;
use crate::words::Count;
use serde::{Deserialize, Serialize};

choices! {
    pub enum TaskMetric {
        #[default]
        Top1 = "top1",
        Top5 = "top5",
        ExactMatch = "exact_match",
        F1 = "f1",
        /// The same class or span as the float model.
        Agreement = "agreement",
        /// The float model's class is among the first five.
        Top5Agreement = "top5_agreement",
        Cosine = "cosine",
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
    }

    /// Means, where 1 is the best.
    pub struct TaskScore {
        pub metric: TaskMetric,
        pub float: Real,
        pub quantized: Real,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub device: Option<Real>,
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

impl TaskMetric {
    pub fn label(self) -> &'static str {
        [
            "Top-1",
            "Top-5",
            "Exact match",
            "F1",
            "Agreement with float",
            "Float's class in top 5",
            "Cosine to float",
        ][self as usize]
    }

    /// The others measure a model against the float one.
    pub fn needs_labels(self) -> bool {
        matches!(
            self,
            TaskMetric::Top1 | TaskMetric::Top5 | TaskMetric::ExactMatch | TaskMetric::F1
        )
    }

    pub fn format(self, value: Real) -> String {
        match self {
            _ if value.0.is_nan() => "not finite".into(),
            TaskMetric::Cosine => format!("{:.5}", value.0),
            _ => format!("{:.2}%", value.0 * 100.0),
        }
    }
}

impl Task {
    /// Whether the float model does so badly on the labels that they are likely not its own classes.
    pub fn has_doubtful_labels(&self) -> bool {
        let chance = self
            .coverage
            .map_or(0.0, |[_, classes]| 1.0 / classes as f64);
        self.scores.first().is_some_and(|score| {
            score.metric.needs_labels() && score.float.0 < chance + 0.25 * (1.0 - chance)
        })
    }

    /// Whether the items have far fewer classes than so many could have.
    pub fn has_few_classes(&self) -> bool {
        self.coverage
            .is_some_and(|[covered, classes]| 2 * covered <= classes.min(self.items))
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
            row(
                vec![score.metric.label().into()],
                score.metric,
                [Some(score.float), Some(score.quantized), score.device],
            )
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
        [
            table(
                format!(
                    "{name}, by {} on {}. {}",
                    self.outputs.join(" and "),
                    Count(self.items, "item"),
                    self.labels
                )
                .trim()
                .into(),
                &["metric"],
                scores.collect(),
            ),
            table(
                "Top-1 by class, largest loss first".into(),
                &["class", "items"],
                classes.collect(),
            ),
            changed,
        ]
    }
}
