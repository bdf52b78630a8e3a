//! Parts of a report in words, for the terminal and the page alike.

use super::{Device, Quantization, Report};
use crate::choice::Choice;
use crate::recipe::{Placement, Scheme};

impl Quantization {
    /// What was used, in words.
    pub fn sentences(&self) -> Vec<String> {
        let recipe = &self.recipe;
        let weights = match recipe.scheme {
            Scheme::Fp16 | Scheme::Float => String::new(),
            _ if recipe.per_tensor => ", weights per tensor".into(),
            Scheme::W4 => format!(", weights in blocks of {}", recipe.block_size),
            _ => ", weights per channel".into(),
        };
        let mut sentences =
            vec![format!("Scheme: {}{weights}; {:.2} MB.", recipe.scheme.key(), self.bytes as f64 / 1e6)];
        if let Some(placement) = self.placement {
            let (place, reason) = match placement {
                Placement::Inputs => ("the inputs of Conv and MatMul", "with"),
                _ => ("every tensor", "without"),
            };
            let default = if recipe.placement == Placement::Auto {
                format!(", the default for a model {reason} attention")
            } else {
                String::new()
            };
            let scored = if self.held_out {
                "scored on other samples"
            } else {
                "scored on the same, so new data may do worse"
            };
            sentences.push(format!("Quantizers: on {place}{default}."));
            sentences.push(format!(
                "Calibration: {} on {} sample(s); {scored}.",
                recipe.calibration.key(),
                self.calibration_samples
            ));
        }
        sentences.push(match self.prepared_sqnr_db.0 {
            f64::INFINITY => "Preparation left the float result exactly as it was.".into(),
            sqnr if sqnr.is_nan() => {
                "Preparation could not be checked, as the float result is not finite.".into()
            }
            sqnr => format!("Preparation kept the float result to {sqnr:.0} dB."),
        });
        sentences
    }
}

impl Report {
    /// What the dump says of the backend, and how it was read.
    pub fn device_sentences(&self) -> Vec<String> {
        let unseen = "There is no float model, so the reference is this one with its activations unrounded. Weight error cannot be seen.";
        let mut sentences = Vec::from_iter(self.weights_unseen.then(|| unseen.to_string()));
        let Some(Device { dump, notes, unread }) = &self.device else { return sentences };
        let dumped = self.layers.iter().filter(|layer| layer.device.is_some()).count();
        let faulty: Vec<&str> =
            self.layers.iter().filter(|layer| layer.backend_fault).map(|layer| &*layer.tensor).collect();
        let verdict = match faulty.first() {
            Some(first) => {
                format!("The backend computes {} of them wrongly, first \"{first}\"", faulty.len())
            }
            None => "The backend computes them as simulated, so what is lost is lost to quantization".into(),
        };
        sentences
            .insert(0, format!("Device: {dump} has {dumped} of {} layers. {verdict}.", self.layers.len()));
        let passed_over = unread.first().map(|first| {
            format!(
                "{} dumped tensor(s) were not used, such as \"{}\": {}.",
                unread.len(),
                first.tensor,
                first.reason
            )
        });
        sentences.extend(notes.iter().cloned().chain(passed_over));
        sentences
    }
}
