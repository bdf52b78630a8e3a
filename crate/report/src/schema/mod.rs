//! The report is plain data. The terminal, the page and every export render this one value.
//! `docs/report.md` describes its JSON, which is a stored format.

macro_rules! plain_data {
    ($($item:item)+) => {$(
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        #[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
        $item
    )+};
}

mod diagnosis;
mod finding;
mod gate;
pub mod inspection;
mod metric;
mod real;
pub mod task;
mod tensor;
mod unused;

pub use diagnosis::*;
pub use finding::*;
pub use real::Real;
pub use tensor::{QuantizerInfo, Unmatched};
pub use unused::Unused;

use crate::error::Result;
use crate::recipe::{Placement, Recipe};
use crate::tuning::Training;
use serde::{Deserialize, Serialize};

pub const FORMAT: u32 = 1;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

plain_data! {
    pub struct Report {
        pub format: u32,
        pub float_model: String,
        pub quantized_model: String,
        /// There is none until something has been measured.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub verdict: Option<Verdict>,
        pub samples: usize,
        /// Those of the samples that no score counts, unless all are such.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub bad_samples: Vec<BadSample>,
        pub random_inputs: bool,
        /// How the data was read.
        pub data: String,
        /// How a quantized TFLite or Circle model computed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub arithmetic: Option<String>,
        /// The one that was run, if a TFLite model has several.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub signature: Option<String>,
        /// Files and arrays that were given and not used.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub unused: Vec<Unused>,
        /// What kept some layers from being compared.
        pub problems: Vec<String>,
        pub outputs: Vec<Output>,
        pub layers: Vec<Layer>,
        pub weights: Vec<Weight>,
        pub unmatched: Vec<Unmatched>,
        pub unmatched_quantized: Vec<Unmatched>,
        pub graph: Vec<GraphNode>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub task: Option<task::Task>,
        /// There was no float model, so the reference is the quantized one without its rounding of activations.
        #[serde(default, skip_serializing_if = "is_default")]
        pub weights_unseen: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub device: Option<Device>,
        /// If Quantscope made the quantized model.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub quantization: Option<Quantization>,
        /// These three come from a diagnosis. The lists are worst first.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub findings: Option<Vec<Finding>>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub harm: Option<Vec<Harm>>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub harm_summary: Option<HarmSummary>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub risks: Vec<Risk>,
        /// Of the quantized model, from a diagnosis.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub cost: Option<Cost>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub fix: Option<Fix>,
    }

    pub struct Device {
        pub dump: String,
        /// The samples are those that the dump has on record, and not any that were given.
        #[serde(default, skip_serializing_if = "is_default")]
        pub own_inputs: bool,
        /// What was chosen in reading it, and what it lacks.
        pub notes: Vec<String>,
        pub unread: Vec<Unmatched>,
        /// The layers that it lacks, but for those that a backend runs as one with a dumped layer.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub lacks: Vec<String>,
    }

    pub struct Quantization {
        pub recipe: Recipe,
        /// The one that was used, if any activations are quantized.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub placement: Option<Placement>,
        pub calibration_samples: usize,
        /// How that data was read.
        pub calibration_data: String,
        /// The scores come from other samples than those.
        pub held_out: bool,
        /// Those of the data to score on that it was made from, or that repeat one of those.
        #[serde(default, skip_serializing_if = "is_default")]
        pub seen_samples: usize,
        /// How many different labels the calibration samples have.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub calibration_classes: Option<usize>,
        /// Of the samples that it was made from, to keep them out of its scores. A report has none.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub fingerprints: Vec<u64>,
        /// The prepared float model against the original, on the first sample.
        pub prepared_sqnr_db: Real,
        pub changes: Vec<Change>,
        /// The size of the result.
        pub bytes: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub cost: Option<Cost>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub training: Option<Training>,
    }

    pub struct Change {
        pub what: String,
        pub names: Vec<String>,
    }

    pub struct Metrics {
        pub cosine: Real,
        pub sqnr_db: Real,
        pub mse: Real,
        pub mpeir: Real,
        pub tae: Real,
        /// For integers and selections.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub agreement: Option<Real>,
        /// Of a masked tensor: the same without its masked values.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub unmasked: Option<Box<Metrics>>,
        /// Of a selection of real numbers: the same for the entries that both sides have.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub matched: Option<Box<Metrics>>,
        /// NaN and infinite values on the quantized side.
        #[serde(default, skip_serializing_if = "is_default")]
        pub non_finite: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        pub non_finite_reference: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        pub unscored_samples: u64,
        /// On these the lengths differ, and the shorter side counts as ending in zeros.
        #[serde(default, skip_serializing_if = "is_default")]
        pub resized_samples: u64,
    }

    /// For each comparison, worst first.
    pub struct WorstSamples {
        pub total: Vec<WorstSample>,
        pub own: Vec<WorstSample>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub device: Vec<WorstSample>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub device_own: Vec<WorstSample>,
    }


    pub struct WorstSample {
        /// Among those that were scored, from 0.
        pub sample: usize,
        pub sqnr_db: Real,
    }

    pub struct Output {
        pub tensor: String,
        pub total: Metrics,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub device: Option<Metrics>,
        /// Of logits: with each row's mean removed, which a softmax ignores.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub centred_sqnr_db: Option<Real>,
        /// It has no part in a gate or the verdict: the user chose others, or it stands for a model's caches.
        #[serde(default, skip_serializing_if = "is_default")]
        pub ignored: bool,
        /// What a gate judges: the lowest [`Metrics::gate_db`] of the whole, its parts and the stand-ins, or else the centred SQNR.
        pub worst_sqnr_db: Real,
        /// The same on the device.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub device_worst_sqnr_db: Option<Real>,
        /// The tensor that has it.
        pub worst_tensor: String,
        pub parts: Vec<Part>,
        pub stand_ins: Vec<Output>,
    }

    pub struct Part {
        pub tensor: String,
        pub total: Metrics,
    }

    pub struct Layer {
        pub tensor: String,
        /// As its author would call it. No other layer has the same.
        #[serde(default)]
        pub name: String,
        pub node: String,
        pub op: String,
        /// Earlier operators whose results the quantized model never makes, and which count as part of this layer.
        pub fused: Vec<Fused>,
        pub attributes: String,
        pub dtype: String,
        /// On the first sample.
        pub shape: Vec<usize>,
        pub quantized_tensor: String,
        pub quantizers: Vec<QuantizerInfo>,
        /// The quantized model's channels were rescaled, which was undone before scoring.
        pub rescaled: bool,
        pub total: Metrics,
        pub own: Metrics,
        /// The worst part of the outputs, with the noise of this layer's quantizers alone.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub harm_sqnr_db: Option<Real>,
        /// Its quantizers' share of the loss, from 0 to 1.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub harm_share: Option<Real>,
        /// The least and the greatest of `total` in any one sample.
        #[serde(default)]
        pub sample_mse: [Real; 2],
        #[serde(default)]
        pub sample_tae: [Real; 2],
        #[serde(default)]
        pub worst_samples: WorstSamples,
        /// The float model's lowest and highest value here, on any sample. It tells of the data, so it is not stored.
        #[serde(skip)]
        pub range: Option<[Real; 2]>,
        /// One on which it is far larger than on any other.
        #[serde(skip)]
        pub stray_sample: Option<usize>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub device: Option<Metrics>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub device_own: Option<Metrics>,
        /// The root mean square of `device_own`'s error, in quantization steps.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub device_steps: Option<Real>,
        /// That error is more than rounding explains.
        #[serde(default, skip_serializing_if = "is_default")]
        pub backend_fault: bool,
        /// With a fault: the layers that can have made it, in graph order. There are several if the dump has a gap.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub backend_suspects: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub backend: Option<String>,
        /// In the dump's own unit.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub device_time: Option<Real>,
    }

    pub struct Fused {
        pub tensor: String,
        pub op: String,
    }

    pub struct Weight {
        pub tensor: String,
        /// The tensor that it helps to make.
        pub layer: String,
        pub shape: Vec<usize>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub quantizer: Option<QuantizerInfo>,
        /// Batch norm or the like was folded in, or a rescaling undone, before scoring.
        pub adjusted: bool,
        pub total: Metrics,
    }

    #[derive(PartialEq)]
    pub struct GraphNode {
        pub tensor: String,
        #[serde(default)]
        pub name: String,
        pub op: String,
        /// Like `encoder/layer.3`.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        pub module: String,
        /// Indices of earlier nodes.
        pub inputs: Vec<usize>,
    }
}

impl Layer {
    /// Like `Conv+Relu`.
    pub fn operators(&self) -> String {
        self.fused
            .iter()
            .map(|fused| format!("{}+", fused.op))
            .chain([self.op.clone()])
            .collect()
    }
}

impl Report {
    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string_pretty(self)
            .map(|json| json + "\n")
            .map_err(|error| invalid!("{error}"))
    }

    pub fn from_json(json: &str) -> Result<Report> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let unreadable = |error| invalid!("it is not a whole Quantscope report ({error})");
        let report = serde_json::from_str::<Report>(json);
        let stated = || serde_json::from_str::<Version>(json).map(|version| version.format);
        let format = report
            .as_ref()
            .map_or_else(|_| stated(), |report| Ok(report.format))
            .map_err(unreadable)?;
        supported!(
            format <= FORMAT,
            "it is in format {format}, which needs a later release of Quantscope"
        );
        report.map(Report::migrated).map_err(unreadable)
    }

    /// Earlier releases stored no names, shares or verdict.
    fn migrated(mut self) -> Report {
        let nodes = self
            .graph
            .iter_mut()
            .map(|node| (&mut node.name, &node.tensor));
        let layers = self
            .layers
            .iter_mut()
            .map(|layer| (&mut layer.name, &layer.tensor));
        for (name, tensor) in nodes.chain(layers).filter(|(name, _)| name.is_empty()) {
            name.clone_from(tensor);
        }
        if self.verdict.is_some() {
            self
        } else {
            self.concluded()
        }
    }

    /// With the verdict and the shares of the loss that follow from its figures.
    pub fn concluded(mut self) -> Report {
        self.share_out_loss();
        self.verdict = self.judge();
        self
    }

    /// With nothing measured.
    pub fn of_graph([float_model, quantized_model]: [&str; 2], graph: Vec<GraphNode>) -> Report {
        Report {
            format: FORMAT,
            float_model: float_model.into(),
            quantized_model: quantized_model.into(),
            graph,
            ..Report::default()
        }
    }

    pub fn scored_samples(&self) -> usize {
        match self.samples.saturating_sub(self.bad_samples.len()) {
            0 => self.samples,
            sound => sound,
        }
    }

    pub fn judged_outputs(&self) -> impl Iterator<Item = &Output> + Clone {
        self.outputs.iter().filter(|output| !output.ignored)
    }

    pub fn quality(&self, metric: Option<task::TaskMetric>) -> Quality {
        let lowest = self
            .judged_outputs()
            .map(|output| output.worst_sqnr_db.nan_lowest())
            .fold(f64::INFINITY, f64::min);
        let score = self
            .task
            .iter()
            .flat_map(|task| &task.scores)
            .find(|score| Some(score.metric) == metric);
        Quality {
            sqnr_db: Real(lowest),
            score: score.map(|score| score.quantized),
        }
    }

    /// A model that was written must also reach the target in this report of it.
    pub fn with_fix(mut self, mut fix: Fix) -> Report {
        let here = self.quality(fix.metric);
        let misses = |target: Real| !here.reaches(fix.metric, target.0);
        if fix.tool == Tool::Quantscope
            && (fix.met || fix.unconfirmed)
            && fix.target.is_some_and(misses)
        {
            (fix.after, fix.interval, fix.met, fix.unconfirmed) = (here, None, false, false);
            fix.notes.push("The search saw more, but the written model is judged by every part of its outputs, as the gate does.".into());
        }
        if let Some(warning) = self.class_warning() {
            // With no labels, a model that mostly gives one answer looks the same as data of one class.
            let is_labelled = self
                .task
                .as_ref()
                .is_some_and(|task| !task.classes.is_empty());
            if fix.met && fix.target.is_some() && is_labelled {
                (fix.met, fix.unconfirmed) = (false, true);
            }
            fix.notes.push(warning);
        }
        self.fix = Some(fix);
        self
    }
}
