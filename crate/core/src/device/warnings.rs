//! What makes a run on ONNX Runtime say less about its provider than it seems to.

use crate::compare::output_sqnr_db;
use crate::tensor::Tensor;

/// Above this, two outputs differ only as sums in another order do.
const SAME_OUTPUT_DB: f64 = 80.0;

pub type NamedTensors = Vec<(String, Tensor)>;

#[derive(Default)]
pub struct RunWarnings {
    /// The provider, if it left nodes to the CPU.
    pub declining: Option<String>,
    lowest_sqnr_db: Option<f64>,
}

impl RunWarnings {
    /// Takes one sample's results from the model as it is, and from the one that also outputs its layers.
    pub fn compare(&mut self, plain: &NamedTensors, tapped: &NamedTensors) {
        let [plain, tapped] = [plain, tapped]
            .map(|named| Vec::from_iter(named.iter().map(|(_, tensor)| tensor.clone())));
        let sqnr = output_sqnr_db(&plain, &tapped).unwrap_or(f64::NEG_INFINITY);
        self.lowest_sqnr_db = Some(self.lowest_sqnr_db.unwrap_or(f64::INFINITY).min(sqnr));
    }

    pub fn sentences(&self) -> Vec<String> {
        let changed = self.lowest_sqnr_db.filter(|&sqnr| sqnr < SAME_OUTPUT_DB).map(|sqnr| {
            format!("Asking for intermediate outputs changed the final output, to {sqnr:.1} dB of a plain run's, so the runtime computed in another way. Ask for outputs only to see its real accuracy.")
        });
        let declined = self.declining.as_ref().map(|provider| {
            format!("The {provider} provider did not take every node, so some or all of them ran on the CPU.")
        });
        changed.into_iter().chain(declined).collect()
    }
}
