//! What a search must reach, and what it may use.

use crate::Tool;
use crate::error::Result;
use crate::task::TaskMetric;
use serde::{Deserialize, Serialize};

choices! {
    pub enum Technique {
        #[default]
        Float = "float",
        Bits16 = "16-bit",
        PerChannel = "per-channel",
        Equalization = "equalization",
        BiasCorrection = "bias-correction",
        SmallerMask = "smaller-mask",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
pub struct Goal {
    /// With none, the target is the SQNR of the worst part of the outputs.
    pub metric: Option<TaskMetric>,
    pub target: f64,
    pub without: Vec<Technique>,
    /// The least share of the multiply-adds that is not promoted.
    pub keep: f64,
    pub tool: Tool,
}

impl Goal {
    pub const DEFAULT_KEEP: f64 = 0.25;

    pub fn check(&self, float_path: &str, tools: &[Tool]) -> Result<()> {
        let names = Vec::from_iter(tools.iter().map(|tool| tool.label())).join(", ");
        supported!(
            tools.contains(&self.tool),
            "{}: its repair can be written for {names}, and not for {}.",
            float_path,
            self.tool.label()
        );
        ensure!(
            (0.0..=1.0).contains(&self.keep),
            "the share to keep is {}, but must be from 0 to 1",
            self.keep
        );
        ensure!(self.target.is_finite(), "the target must be a number");
        let refusal = self.metric.and_then(|metric| metric.refusal(self.target));
        refusal.map_or(Ok(()), |refusal| Err(invalid!("{refusal}")))
    }

    /// Other quantizers take only what their files can say.
    pub fn allows(&self, technique: Technique) -> bool {
        let is_expressible = match (self.tool, technique) {
            (Tool::Quantscope, _) | (_, Technique::PerChannel) => true,
            (tool, Technique::Float) => tool != Tool::One,
            (tool, Technique::Bits16) => {
                matches!(tool, Tool::Onnxruntime | Tool::Aimet | Tool::One)
            }
            _ => false,
        };
        is_expressible && !self.without.contains(&technique)
    }
}
