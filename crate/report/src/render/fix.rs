//! What a repair came to, in words.

use crate::choice::Choice;
use crate::task::{TaskMetric, TextTable};
use crate::view::in_decibels;
use crate::words::Count;
use crate::{Fix, FixStep, Quality, Real, Remedy, Tool};

pub fn size_words(bytes: u64) -> String {
    if bytes < 100_000 {
        format!("{bytes} B")
    } else {
        format!("{:.2} MB", bytes as f64 / 1e6)
    }
}

/// With no metric, it is in dB.
pub fn figure_words(metric: Option<TaskMetric>, figure: Real) -> String {
    metric.map_or(in_decibels(figure.0), |metric| metric.format(figure))
}

impl Quality {
    pub fn words(&self, metric: Option<TaskMetric>) -> String {
        let sqnr = in_decibels(self.sqnr_db.0);
        metric
            .zip(self.score)
            .map_or(sqnr.clone(), |(metric, score)| {
                format!("{} ({sqnr})", metric.format(score))
            })
    }
}

impl Fix {
    fn samples_words(&self) -> String {
        let samples = Count(self.held_out_samples, "sample");
        match self.repeated_samples {
            _ if self.held_out_samples == 0 => {
                "data that the search also used, so new data may do worse".into()
            }
            _ if self.first_miss.is_some() => format!("{samples} held out at first"),
            0 => format!("{samples} that the search did not see"),
            repeats => format!(
                "{samples} of the test data, of which another {repeats} repeat the search's own"
            ),
        }
    }

    fn headline(&self) -> String {
        let [before, after] = [self.before, self.after].map(|quality| quality.words(self.metric));
        let figures = match self.remedy {
            Remedy::Unchanged => format!("your model has {after}"),
            _ => format!("from {before} to {after}"),
        };
        let lead = match self.target {
            None if self.breaks_a_limit => "The limits are NOT kept".into(),
            None => "The best that was found within the limits".into(),
            Some(Real(target)) => {
                let target = self.metric.map_or(format!("{target} dB"), |metric| {
                    format!("{} {target}", metric.key())
                });
                let verdict = match (self.met, self.unconfirmed) {
                    (true, _) => "is met",
                    (false, true) => "is NOT confirmed",
                    (false, false) => "is NOT met",
                };
                format!("The target of {target} {verdict}")
            }
        };
        let interval = self.interval.map_or(String::new(), |ends| {
            let [low, high] = ends.map(|end| figure_words(self.metric, end));
            format!(" With 95% confidence, it is between {low} and {high}.")
        });
        format!("{lead}: {figures}, on {}.{interval}", self.samples_words())
    }

    fn remedy_sentence(&self) -> Option<String> {
        if self.tool != Tool::Quantscope {
            return Some(format!(
                "This is simulated. Quantize again with {}, and compare its result.",
                self.tool.label()
            ));
        }
        let [before, after] = self.bytes?.map(size_words);
        Some(match self.remedy {
            Remedy::Unchanged => "The result is your model, unchanged.".into(),
            Remedy::Edited => {
                format!("The result is your model, edited: from {before} to {after}.")
            }
            Remedy::Requantized => format!(
                "The result is the float model quantized afresh, with none of your quantizers: from {before} to {after}."
            ),
        })
    }

    pub fn sentences(&self) -> Vec<String> {
        let first_miss = self.first_miss.map(|miss| {
            format!("While unseen they gave {}, so the search went on with them. Compare the result on other data for an unbiased figure.", miss.words(self.metric))
        });
        let doubt = (self.unconfirmed && self.saturated.is_none())
            .then(|| "To confirm it takes more samples that the search has not seen.".into());
        let own = [
            Some(self.headline()),
            first_miss,
            doubt,
            self.remedy_sentence(),
        ];
        own.into_iter()
            .flatten()
            .chain(self.notes.iter().cloned())
            .collect()
    }

    pub fn table(&self) -> TextTable {
        let title = format!(
            "Steps, on the search's {}",
            Count(self.search_samples, "sample")
        );
        FixStep::table(title, &self.steps, self.metric)
    }
}

impl FixStep {
    pub fn table(title: String, steps: &[FixStep], metric: Option<TaskMetric>) -> TextTable {
        let row = |FixStep {
                       what,
                       quality,
                       cost,
                   }: &FixStep| {
            vec![
                what.clone(),
                quality.words(metric),
                size_words(cost.weight_bytes),
                format!("{:.1}%", 100.0 * cost.eight_bit_share.0),
                cost.conversions.to_string(),
            ]
        };
        let header = ["step", "quality", "weights", "8-bit work", "conversions"]
            .map(String::from)
            .into();
        TextTable {
            title,
            rows: [header].into_iter().chain(steps.iter().map(row)).collect(),
        }
    }
}
