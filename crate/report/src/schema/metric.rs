//! What a task is scored by.

use super::Real;
use crate::choice::Choice;
use crate::number::short;
use std::str::FromStr;

choices! {
    pub enum TaskMetric {
        #[default]
        Top1 = "top1",
        Top5 = "top5",
        ExactMatch = "exact_match",
        F1 = "f1",
        /// The share of the float model's classes, spans, tokens, pixels or boxes that are the same.
        Agreement = "agreement",
        /// The float model's class is among the first five.
        Top5Agreement = "top5_agreement",
        Cosine = "cosine",
        Perplexity = "perplexity",
        /// From the float model's distribution, in nats for each token.
        Kl = "kl",
        Map = "map",
        Map50 = "map50",
        /// The share of a model's boxes that the float model does not have.
        FalseBoxes = "false_boxes",
        /// The mean change in the confidence of a recovered box.
        ConfidenceDrift = "confidence_drift",
        Miou = "miou",
        Wer = "wer",
        /// The user's own, from a library.
        Custom = "custom",
        /// The same, where lower is better.
        CustomLoss = "custom_loss",
    }
}

/// A score that a model must reach, such as `top1=0.75`, `wer=12%` or `kl=0.02`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Requirement {
    pub metric: TaskMetric,
    pub value: f64,
}

impl TaskMetric {
    pub fn label(self) -> &'static str {
        use TaskMetric::*;
        match self {
            Top1 => "Top-1",
            Top5 => "Top-5",
            ExactMatch => "Exact match",
            F1 => "F1",
            Agreement => "Agreement with float",
            Top5Agreement => "Float's class in top 5",
            Cosine => "Cosine to float",
            Perplexity => "Perplexity",
            Kl => "KL from float",
            Map => "mAP",
            Map50 => "mAP at IoU 0.5",
            FalseBoxes => "False boxes",
            ConfidenceDrift => "Drift in confidence",
            Miou => "mIoU",
            Wer => "Word error rate",
            Custom | CustomLoss => "Your metric",
        }
    }

    pub fn is_custom(self) -> bool {
        matches!(self, TaskMetric::Custom | TaskMetric::CustomLoss)
    }

    /// The others always measure a model against the float one.
    pub fn needs_labels(self) -> bool {
        use TaskMetric::*;
        matches!(
            self,
            Top1 | Top5 | ExactMatch | F1 | Perplexity | Map | Map50 | Miou | Wer
        ) || self.is_custom()
    }

    pub fn is_lower_better(self) -> bool {
        use TaskMetric::*;
        matches!(
            self,
            Perplexity | Kl | FalseBoxes | ConfidenceDrift | Wer | CustomLoss
        )
    }

    pub fn is_percentage(self) -> bool {
        use TaskMetric::*;
        !matches!(self, Cosine | Perplexity | Kl | ConfidenceDrift) && !self.is_custom()
    }

    /// The least and the greatest that it can be.
    pub fn range(self) -> [f64; 2] {
        match self {
            TaskMetric::Cosine => [-1.0, 1.0],
            TaskMetric::Perplexity => [1.0, f64::INFINITY],
            TaskMetric::Kl | TaskMetric::Wer => [0.0, f64::INFINITY],
            TaskMetric::Custom | TaskMetric::CustomLoss => [f64::NEG_INFINITY, f64::INFINITY],
            _ => [0.0, 1.0],
        }
    }

    /// NaN reaches nothing.
    pub fn reaches(self, score: Real, target: f64) -> bool {
        if self.is_lower_better() {
            score.0 <= target
        } else {
            score.0 >= target
        }
    }

    /// Why no score can be this, if so.
    pub fn refusal(self, target: f64) -> Option<String> {
        let [low, high] = self.range();
        let span = if high.is_finite() {
            format!("from {low} to {high}")
        } else if low.is_finite() {
            format!("at least {low}")
        } else {
            "finite".into()
        };
        (!(low..=high).contains(&target) || !target.is_finite())
            .then(|| format!("the target is {target}, but {} is {span}", self.key()))
    }

    pub fn format(self, value: Real) -> String {
        match self {
            TaskMetric::FalseBoxes | TaskMetric::ConfidenceDrift if value.0.is_nan() => {
                "none".into()
            }
            _ if !value.0.is_finite() => "not finite".into(),
            _ if self.is_percentage() => format!("{:.2}%", value.0 * 100.0),
            TaskMetric::Cosine => format!("{:.5}", value.0),
            TaskMetric::Perplexity if value.0 < 1e4 => format!("{:.2}", value.0),
            _ => short(value.0),
        }
    }
}

impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Requirement, String> {
        let parsed = text.split_once('=').and_then(|(key, score)| {
            let (metric, score) = (TaskMetric::from_key(key.trim())?, score.trim());
            let value = match score.strip_suffix('%') {
                Some(percent) if metric.is_percentage() => {
                    percent.trim().parse::<f64>().ok()? / 100.0
                }
                _ => score.parse().ok()?,
            };
            Some(Requirement { metric, value })
        });
        let built_in = TaskMetric::ALL
            .into_iter()
            .filter(|metric| !metric.is_custom());
        let keys = || Vec::from_iter(built_in.map(TaskMetric::key)).join(", ");
        let parsed = parsed.ok_or_else(|| {
            format!(
                "write it like top1=0.75 or top1=75%, with one of {}",
                keys()
            )
        })?;
        parsed.metric.refusal(parsed.value).map_or(Ok(parsed), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_requirement_is_a_share_or_a_percentage_within_its_range() {
        let value = |text: &str| {
            text.parse::<Requirement>()
                .ok()
                .map(|required| required.value)
        };
        let texts = [
            "top1=0.75",
            "wer = 12.5 %",
            "perplexity=50",
            "top1=75",
            "kl=5%",
            "kl=nan",
            "speed=1",
        ];
        assert_eq!(
            texts.map(value),
            [Some(0.75), Some(0.125), Some(50.0), None, None, None, None]
        );
    }

    #[test]
    fn an_error_rate_is_reached_from_above() {
        let reaches =
            |metric: TaskMetric| [0.1, 0.3, f64::NAN].map(|score| metric.reaches(Real(score), 0.2));
        assert_eq!(
            [TaskMetric::Wer, TaskMetric::Map].map(reaches),
            [[true, false, false], [false, true, false]]
        );
    }
}
