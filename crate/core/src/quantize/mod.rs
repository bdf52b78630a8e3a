//! Quantizes a float ONNX model by a recipe. Calibration samples are observed independently, by any
//! number of threads or workers, and merged in their own order.

mod aimet;
mod calibrate;
mod changes;
mod flow;
mod format;
mod histogram;
mod insert;
mod layout;
mod plan;
mod prepare;
mod select;
mod units;

pub use aimet::with_encodings;
pub use calibrate::{Observation, Statistics};

use crate::compare::{on_sample, output_sqnr_db};
use crate::data::Dataset;
use crate::error::Result;
use crate::exec::run_graph;
use crate::graph::{Graph, ValueId};
use crate::import::onnx::{Draft, Encoded, Neighbours, is_quantized};
use crate::import::{Format as ModelFormat, format_of};
use crate::model::Model;
use crate::recipe::{Placement, Recipe, Scheme};
use crate::report::{Quantization, Real};
use crate::source::File;
use crate::tensor::DType;
use changes::Changes;
use format::Format;
use layout::Layout;
use plan::Planner;
use prepare::Stage;
use select::Selection;
use units::Units;

/// A float model with a recipe's pins applied. Data is read for it, and the result is compared with it.
pub struct Source {
    pub model: Model,
    draft: Draft,
}

impl Source {
    pub fn open(file: &File, neighbours: Neighbours, recipe: &Recipe) -> Result<Source> {
        recipe.check()?;
        supported!(
            format_of(file).is_none_or(|format| format == ModelFormat::Onnx),
            "{}: only ONNX models can be quantized. Export it to ONNX.",
            file.path
        );
        let draft = Draft::read(file, neighbours)
            .and_then(|mut draft| prepare::pin(&mut draft, recipe).map(|()| draft));
        let draft = draft.map_err(|error| error.within(&file.path))?;
        Ok(Source { model: Model::from_draft(&file.path, &draft)?, draft })
    }
}

pub struct Quantizer {
    path: String,
    stage: Stage,
    layout: Layout,
    observed: Vec<ValueId>,
    dataset: Dataset,
    /// All but the changes that depend on calibration.
    summary: Quantization,
}

pub struct Quantized {
    pub encoded: Encoded,
    pub summary: Quantization,
}

/// The oldest opset whose QuantizeLinear and DequantizeLinear can express the units' schemes.
fn opset_needed(graph: &Graph, units: &Units, recipe: &Recipe) -> i64 {
    let needed = |scheme: Scheme| {
        let formats = [Format::of_activations(scheme), Format::of_weights(scheme)];
        match formats.into_iter().flatten().map(|format| format.code.bits() == 8).min() {
            Some(false) => 21,
            Some(true) if !recipe.per_tensor => 13,
            // Older ones need every weight listed as an input.
            _ => 11,
        }
    };
    // onnxruntime's optimizer writes LayerNormalization into opsets that do not have it.
    let stray = graph.nodes.iter().any(|node| node.op == "LayerNormalization").then_some(17);
    units.parts.iter().map(|part| needed(part.scheme)).chain(stray).max().unwrap_or(0)
}

impl Quantizer {
    pub fn new(Source { model, draft }: &Source, recipe: &Recipe, dataset: Dataset) -> Result<Quantizer> {
        model.refusal().map_or(Ok(()), Err)?;
        let path = &model.path;
        ensure!(
            !model.graph.nodes.iter().any(|node| is_quantized(&node.op)),
            "{path}: it is already quantized. Give the float model that it was made from."
        );
        ensure!(
            !(dataset.is_random() && recipe.needs_calibration() && !model.graph.inputs.is_empty()),
            "{path}: ranges for its activations cannot be found without data. Give some real inputs, or choose w8, w4 or fp16."
        );
        let inputs = dataset.sample(0)?;
        let reference = run_graph(&model.graph, inputs.clone())
            .map_err(|error| on_sample(error.within(path), &dataset.label(0)))?;
        let (mut selection, mut changes) = (Selection::new(recipe), Changes::default());
        recipe.pin_dims.iter().chain(&recipe.pin_inputs).for_each(|pin| changes.note("Pinned", pin));
        let prepared = (|| {
            let stage =
                Stage::new(draft.clone(), inputs.clone())?.simplified(&mut selection, &mut changes)?;
            let units = Units::find(&stage.skeleton(), &selection, recipe.fuse, &mut Changes::default());
            selection.check_all_matched(&model.graph)?;
            let opset = opset_needed(&stage.graph, &units, recipe);
            let stage = stage.with_opset(opset, &mut changes)?;
            Ok((output_sqnr_db(&reference, &run_graph(&stage.graph, inputs)?)?, stage))
        })();
        let (prepared_sqnr_db, stage) = prepared.map_err(|error: crate::Error| error.within(path))?;

        let skeleton = stage.skeleton();
        let placement = match recipe.placement {
            Placement::Auto if flow::has_attention(&skeleton) => Placement::Inputs,
            Placement::Auto => Placement::EveryTensor,
            chosen => chosen,
        };
        let units = Units::find(&skeleton, &selection, recipe.fuse, &mut changes);
        let layout = Layout { units, placement, is_activation: flow::activations(&skeleton) };
        for rule in layout.idle_overrides(&stage.graph, recipe) {
            changes.note("Had no effect, as its nodes have no quantizers here", &rule.nodes);
        }
        let observed = layout.to_observe(&skeleton);
        let summary = Quantization {
            recipe: recipe.clone(),
            placement: recipe.needs_calibration().then_some(placement),
            calibration_samples: if observed.is_empty() { 0 } else { dataset.count },
            calibration_data: dataset.reading.clone(),
            prepared_sqnr_db: Real(prepared_sqnr_db),
            changes: changes.0,
            ..Quantization::default()
        };
        Ok(Quantizer { path: path.clone(), stage, layout, observed, dataset, summary })
    }

    /// How many samples to observe. Weights alone need none.
    pub fn samples(&self) -> usize {
        self.summary.calibration_samples
    }

    pub fn observe(&self, sample: usize) -> Result<Observation> {
        let (graph, inputs) = (&self.stage.graph, self.dataset.sample(sample)?);
        for (&input, tensor) in graph.inputs.iter().zip(&inputs) {
            let has_nan =
                tensor.values::<f32>().is_ok_and(|values| values.iter().any(|value| value.is_nan()));
            ensure!(
                !has_nan,
                "{}: input \"{}\" holds NaN, so no range can be found. Remove that sample.",
                self.dataset.label(sample),
                graph.name(input)
            );
        }
        calibrate::observe(graph, inputs, &self.observed, self.summary.recipe.calibration)
            .map_err(|error| on_sample(error.within(&self.path), &self.dataset.label(sample)))
    }

    /// Weights too large for the model itself are referred to at `external_location`.
    pub fn finish(&self, statistics: &Statistics, external_location: &str) -> Result<Quantized> {
        statistics.samples.check_complete(self.samples())?;
        self.write(statistics, external_location).map_err(|error| error.within(&self.path))
    }

    fn write(&self, statistics: &Statistics, external_location: &str) -> Result<Quantized> {
        let (Stage { draft, graph, probe }, recipe) = (&self.stage, &self.summary.recipe);
        let mut changes = Changes(self.summary.changes.clone());
        let plan = Planner::plan(&self.stage.skeleton(), &self.layout, recipe, statistics, &mut changes)?;
        if plan.operands.is_empty() && self.layout.units.parts.iter().any(|part| part.scheme != Scheme::Float)
        {
            let other = probe
                .facts
                .iter()
                .flatten()
                .map(|facts| facts.dtype)
                .find(|&dtype| dtype.is_float() && dtype != DType::F32);
            return Err(match other {
                Some(dtype) => unsupported!("it computes in {dtype}. Export it in float32."),
                None if graph.nodes.iter().any(|node| matches!(&*node.op, "If" | "Loop")) => {
                    unsupported!(
                        "its layers are all inside an If or Loop. Pin the input that chooses the branch, or export that branch alone."
                    )
                }
                None => invalid!(
                    "this recipe finds nothing in it to quantize. Check the scheme, the placement and the data."
                ),
            });
        }
        let encoded = insert::insert_quantizers(draft.clone(), graph, &plan)?.encode(external_location)?;
        let bytes = encoded.model.len() + encoded.external.as_ref().map_or(0, Vec::len);
        Ok(Quantized {
            encoded,
            summary: Quantization { changes: changes.0, bytes: bytes as u64, ..self.summary.clone() },
        })
    }
}
