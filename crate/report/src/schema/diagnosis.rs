//! Which quantizers do the harm, why, and what a search for a repair found.

use super::real::Real;
use super::task::TaskMetric;
use super::tensor::{QuantizerInfo, Unmatched};
use serde::{Deserialize, Serialize};

choices! {
    pub enum Grade {
        Sound = "sound",
        Degraded = "degraded",
        Broken = "broken",
        #[default]
        Unknown = "unknown",
    }

    pub enum QuantizerKind {
        #[default]
        Activation = "activation",
        Weight = "weight",
        Bias = "bias",
    }

    /// A smooth stand-in for a task's score, which harm is ranked by.
    pub enum TaskLoss {
        #[default]
        Kl = "kl",
        CosineDistance = "cosine_distance",
        /// In the scores and the boxes of the float model's confident candidates.
        BoxError = "box_error",
    }

    /// What the result of a repair was made from.
    pub enum Remedy {
        /// The float model, quantized afresh.
        #[default]
        Requantized = "requantized",
        /// The user's model.
        Edited = "edited",
        /// It is the user's model, as it was.
        Unchanged = "unchanged",
    }

    /// What a repair is written for.
    pub enum Tool {
        #[default]
        Quantscope = "quantscope",
        Onnxruntime = "onnxruntime",
        Aimet = "aimet",
        Executorch = "executorch",
        Tflite = "tflite",
        One = "one",
    }
}

impl TaskLoss {
    pub fn label(self) -> &'static str {
        ["KL", "cosine distance", "box error"][self as usize]
    }
}

impl Quality {
    /// With no metric, the target is in dB.
    pub fn reaches(&self, metric: Option<TaskMetric>, target: f64) -> bool {
        metric.map_or(self.sqnr_db.0 >= target, |metric| {
            self.score
                .is_some_and(|score| metric.reaches(score, target))
        })
    }
}

impl Grade {
    /// A doubt outweighs a pass, and any loss that was shown outweighs a doubt.
    pub fn severity(self) -> u8 {
        [0, 2, 3, 1][self as usize]
    }
}

plain_data! {
    pub struct Verdict {
        pub grade: Grade,
        /// The figures that it rests on, in a sentence or two.
        pub summary: String,
    }

    /// The outputs with only one quantizer on.
    pub struct Harm {
        pub tensor: String,
        /// Its number, in graph order.
        pub quantizer: usize,
        pub kind: QuantizerKind,
        /// The layer that it is drawn with.
        pub layer: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub stored_as: Option<QuantizerInfo>,
        pub sqnr_db: Real,
        /// Of the part of the outputs that suffers most.
        pub worst_sqnr_db: Real,
        /// Of the kind that the summary names.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub task_loss: Option<Real>,
        /// It was run, and not estimated.
        pub exact: bool,
        /// It rounds values that its input's quantizer has rounded in the same way, so it adds no error to the model.
        #[serde(default, skip_serializing_if = "super::is_default")]
        pub repeats: bool,
        /// Of the loss, from 0 to 1.
        #[serde(default)]
        pub share: Real,
    }

    pub struct HarmSummary {
        pub samples: usize,
        /// The outputs with all of these on, and none of the others.
        pub weights_sqnr_db: Real,
        pub activations_sqnr_db: Real,
        /// If harm is ranked by the task, and not by SQNR.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub task_loss: Option<TaskLosses>,
        /// The fewest layers that do half of the harm.
        pub half_from_layers: usize,
        pub spread: bool,
        pub unranked: Vec<Unmatched>,
    }

    pub struct TaskLosses {
        pub kind: TaskLoss,
        /// With all of these on, and none of the others.
        pub weights: Real,
        pub activations: Real,
    }

    #[derive(Copy)]
    pub struct Cost {
        pub weight_bytes: u64,
        /// Of the multiply-adds, those whose two operands have 8 bits or fewer.
        pub eight_bit_share: Real,
        /// Places where an activation changes its type.
        pub conversions: usize,
    }

    #[derive(Copy)]
    pub struct Quality {
        /// Of the worst part of the outputs.
        pub sqnr_db: Real,
        /// On the target's metric, if it is a task's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub score: Option<Real>,
    }

    pub struct FixStep {
        pub what: String,
        /// On the search's own samples.
        pub quality: Quality,
        pub cost: Cost,
    }

    pub struct Fix {
        pub tool: Tool,
        /// With none, the target is in dB.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub metric: Option<TaskMetric>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub target: Option<Real>,
        /// With no target: the result keeps to the limits.
        pub met: bool,
        /// The result has something that was ruled out, or is too large.
        pub breaks_a_limit: bool,
        /// The figure reaches the target, but the samples are too few or too much alike to show that others will.
        #[serde(default)]
        pub unconfirmed: bool,
        #[serde(default)]
        pub remedy: Remedy,
        pub search_samples: usize,
        pub held_out_samples: usize,
        /// Those of the test data that repeat the search's own.
        #[serde(default)]
        pub repeated_samples: usize,
        /// Only in stored reports: what the held-out samples gave before the search went on with them.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub first_miss: Option<Quality>,
        /// On those: the user's model, and the result.
        pub before: Quality,
        pub after: Quality,
        /// The result as emulated for x86 without VNNI, if it has int8 weights and loses there.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub saturated: Option<Quality>,
        /// Of the result's figure on the target's metric, with 95% confidence.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub interval: Option<[Real; 2]>,
        /// The sizes of the user's file and of the result.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub bytes: Option<[u64; 2]>,
        /// Python that applies a file for another quantizer.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub script: Option<String>,
        /// The user's model comes first, and the result last.
        pub steps: Vec<FixStep>,
        /// Like `conv_2: 16a8w`.
        pub promoted: Vec<String>,
        pub notes: Vec<String>,
    }
}
