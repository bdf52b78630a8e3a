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
        OptimizedRounding = "optimized-rounding",
        Int8ToUint8 = "int8-to-uint8",
    }

    pub enum Backend {
        /// It rules nothing out.
        #[default]
        Any = "any",
        OnnxruntimeCpu = "onnxruntime-cpu",
        Xnnpack = "xnnpack",
        Nnapi = "nnapi",
        Tensorrt = "tensorrt",
        QnnHtp = "qnn-htp",
        EthosU = "ethos-u",
        EdgeTpu = "edge-tpu",
    }
}

impl Backend {
    /// What it has no kernels for. `docs/fixing.md` gives the reasons.
    pub fn lacks(self) -> &'static [Technique] {
        use Backend::*;
        use Technique::*;
        match self {
            Any => &[],
            OnnxruntimeCpu => &[Bits16],
            Xnnpack | Nnapi | Tensorrt => &[Bits16, Int8ToUint8],
            QnnHtp | EthosU => &[Float, Int8ToUint8],
            EdgeTpu => &[Float, Bits16, Int8ToUint8],
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
#[serde(default, deny_unknown_fields)]
pub struct Goal {
    /// With none, the target is the SQNR of the worst part of the outputs.
    pub metric: Option<TaskMetric>,
    /// With none, the result is the best model that costs no more.
    pub target: Option<f64>,
    /// Of the file, in MB.
    pub max_size: Option<f64>,
    pub backend: Backend,
    pub without: Vec<Technique>,
    /// The least share of the multiply-adds that is not promoted.
    pub keep: f64,
    pub tool: Tool,
}

impl Default for Goal {
    fn default() -> Goal {
        Goal {
            metric: None,
            target: None,
            max_size: None,
            backend: Backend::Any,
            without: Vec::new(),
            keep: Goal::DEFAULT_KEEP,
            tool: Tool::Quantscope,
        }
    }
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
        ensure!(
            self.target.is_none_or(f64::is_finite),
            "the target must be a number"
        );
        ensure!(
            self.target.is_some() || self.metric.is_none(),
            "the metric has no target"
        );
        ensure!(
            self.max_size.is_none_or(|size| size > 0.0),
            "the largest size must be above 0 MB"
        );
        supported!(
            self.max_size.is_none() || self.tool == Tool::Quantscope,
            "a size can be checked only on a model that is written here, and not on one from {}.",
            self.tool.label()
        );
        let refusal = self
            .metric
            .zip(self.target)
            .and_then(|(metric, target)| metric.refusal(target));
        refusal.map_or(Ok(()), |refusal| Err(invalid!("{refusal}")))
    }

    pub fn max_bytes(&self) -> Option<u64> {
        self.max_size.map(|size| (size * 1e6).round() as u64)
    }

    pub fn rules_out(&self, technique: Technique) -> bool {
        self.without.contains(&technique) || self.backend.lacks().contains(&technique)
    }

    /// Other quantizers take only what their files can say.
    pub fn allows(&self, technique: Technique) -> bool {
        let is_expressible = match (self.tool, technique) {
            (Tool::Quantscope, _) | (_, Technique::PerChannel) => true,
            (tool, Technique::Float) => tool != Tool::One,
            (tool, Technique::Int8ToUint8) => tool == Tool::Onnxruntime,
            (tool, Technique::Bits16) => {
                matches!(tool, Tool::Onnxruntime | Tool::Aimet | Tool::One)
            }
            _ => false,
        };
        is_expressible && !self.rules_out(technique)
    }
}
