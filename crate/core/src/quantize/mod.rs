//! Quantizes a float ONNX model by a recipe. Calibration samples are observed independently, by any
//! number of threads or workers, and merged in their own order.

mod aimet;
mod calibrate;
mod changes;
mod correct;
mod flow;
mod fusion;
mod histogram;
mod layout;
mod learned;
mod plan;
mod prepare;
mod prepared;
mod select;
mod tied;
mod unsigned;

pub use aimet::with_encodings;
pub use calibrate::{ChannelAxis, Observation, ObservationRequest, Statistics, observe};
pub use changes::Changes;
pub use correct::mean_shift;
pub(crate) use flow::repeated_quantizers;
pub use prepare::{masks, raise_opset};
pub use prepared::{Preparation, Prepared};
pub use tied::tie_of;

use crate::compare::on_sample;
use crate::data::Dataset;
use crate::error::Result;
use crate::exec::run_graph;
use crate::formats::onnx::{Encoded, Neighbours, OnnxModel};
use crate::formats::{Format, format_of};
use crate::graph::Graph;
use crate::model::Model;
use crate::recipe::Recipe;
use crate::report::{Quantization, Real};
use crate::source::File;
use crate::spec::Target;
use crate::tensor::DType;
use crate::write::insert_quantizers;
use prepare::Stage;
use prepared::Planned;
use std::sync::{Arc, Mutex, PoisonError};

/// A float model with a recipe's pins applied. Data is read for it, and the result is compared with it.
pub struct SourceModel {
    pub model: Model,
    pub onnx: OnnxModel,
}

impl SourceModel {
    pub fn open(file: &File, neighbours: Neighbours, recipe: &Recipe) -> Result<SourceModel> {
        recipe.check()?;
        supported!(
            format_of(file).is_none_or(|format| format == Format::Onnx),
            "{}: only ONNX models can be quantized. Export it to ONNX.",
            file.path
        );
        let onnx = OnnxModel::read(file, neighbours)
            .and_then(|mut onnx| prepare::pin(&mut onnx, recipe).map(|()| onnx));
        let onnx = onnx.map_err(|error| error.within(&file.path))?;
        Ok(SourceModel {
            model: Model::from_onnx(&file.path, &onnx)?,
            onnx,
        })
    }
}

pub struct ModelQuantizer {
    pub path: String,
    onnx: OnnxModel,
    graph: Graph,
    pub dataset: Dataset,
    /// A search asks for the same preparation many times.
    last: Mutex<Option<Arc<Prepared>>>,
}

pub struct GeneratedModel {
    pub encoded: Encoded,
    pub summary: Quantization,
}

impl ModelQuantizer {
    pub fn new(
        model: &Model,
        onnx: OnnxModel,
        recipe: &Recipe,
        dataset: Dataset,
    ) -> Result<ModelQuantizer> {
        model.refusal().map_or(Ok(()), Err)?;
        let path = &model.path;
        ensure!(
            !model.graph.nodes.iter().any(|node| node.is_quantized()),
            "{path}: it is already quantized. Give the float model that it was made from."
        );
        ensure!(
            !(dataset.is_random()
                && (recipe.needs_calibration()
                    || recipe.max_size.is_some()
                    || recipe.correct_bias
                    || recipe.equalize && !recipe.per_tensor)
                && !model.graph.inputs.is_empty()),
            "{path}: ranges for its activations cannot be found without data. Give some real inputs, or choose dynamic, w8, w4 or fp16."
        );
        Ok(ModelQuantizer {
            path: path.clone(),
            onnx,
            graph: model.graph.clone(),
            dataset,
            last: Mutex::default(),
        })
    }

    pub fn samples(&self) -> usize {
        self.dataset.count
    }

    pub fn prepare(&self, preparation: &Preparation) -> Result<Arc<Prepared>> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(prepared) = last
            .take()
            .filter(|prepared| prepared.preparation == *preparation)
        {
            return Ok(last.insert(prepared).clone());
        }
        let inputs = self.dataset.sample(0)?;
        let reference = run_graph(&self.graph, inputs.clone())
            .map_err(|error| on_sample(error.within(&self.path), &self.dataset.label(0)))?;
        let prepared = Prepared::new(
            preparation.clone(),
            (&self.onnx, &self.graph),
            inputs,
            &reference,
        );
        Ok(last
            .insert(Arc::new(
                prepared.map_err(|error| error.within(&self.path))?,
            ))
            .clone())
    }

    pub fn observe(
        &self,
        prepared: &Prepared,
        request: &ObservationRequest,
        sample: usize,
    ) -> Result<Observation> {
        let (graph, inputs) = (prepared.graph(), self.dataset.sample(sample)?);
        for (&input, tensor) in graph.inputs.iter().zip(&inputs) {
            let has_nan = tensor
                .values::<f32>()
                .is_ok_and(|values| values.iter().any(|value| value.is_nan()));
            ensure!(
                !has_nan,
                "{}: input \"{}\" holds NaN, so no range can be found. Remove that sample.",
                self.dataset.label(sample),
                graph.name(input)
            );
        }
        observe(graph, inputs, request)
            .map_err(|error| on_sample(error.within(&self.path), &self.dataset.label(sample)))
    }

    /// Weights too large for the model itself are referred to at `external_location`.
    pub fn write(
        &self,
        prepared: &Prepared,
        recipe: &Recipe,
        statistics: &Statistics,
        external_location: &str,
    ) -> Result<GeneratedModel> {
        self.encode(prepared, recipe, statistics, external_location)
            .map_err(|error| error.within(&self.path))
    }

    fn encode(
        &self,
        prepared: &Prepared,
        recipe: &Recipe,
        statistics: &Statistics,
        external_location: &str,
    ) -> Result<GeneratedModel> {
        let Planned {
            stage,
            spec,
            placement,
            asks_for_quantizers,
            changes,
        } = prepared.plan(recipe, statistics)?;
        let Stage { onnx, graph, .. } = stage.as_ref().unwrap_or(&prepared.stage);
        let reads_nothing_quantized = spec
            .quantizers
            .iter()
            .flat_map(|fake_quant| &fake_quant.uses)
            .all(|usage| matches!(usage.target, Target::Value(_)));
        if reads_nothing_quantized && asks_for_quantizers && recipe.layers.is_empty() {
            let other = prepared
                .stage
                .probe
                .facts
                .iter()
                .flatten()
                .map(|facts| facts.dtype)
                .find(|&dtype| dtype.is_float() && dtype != DType::F32);
            return Err(match other {
                Some(dtype) => unsupported!("it computes in {dtype}. Export it in float32."),
                None if graph.nodes.iter().any(|node| node.kind.is_control_flow()) => {
                    unsupported!(
                        "its layers are all inside an If or Loop. Pin the input that chooses the branch, or export that branch alone."
                    )
                }
                None => invalid!(
                    "this recipe finds nothing in it to quantize. Check the scheme, the placement and the data."
                ),
            });
        }
        let encoded = insert_quantizers(onnx.clone(), graph, &spec)?.encode(external_location)?;
        let summary = Quantization {
            recipe: recipe.clone(),
            placement: recipe.needs_calibration().then_some(placement),
            calibration_samples: statistics.samples,
            calibration_data: self.dataset.reading.clone(),
            held_out: false,
            seen_samples: 0,
            calibration_classes: self
                .dataset
                .labelled_classes()
                .filter(|_| recipe.uses_samples()),
            fingerprints: if recipe.uses_samples() {
                self.dataset.fingerprints()?
            } else {
                Vec::new()
            },
            prepared_sqnr_db: Real(prepared.sqnr_db),
            changes: changes.listed(),
            bytes: encoded.size(),
            cost: Some(spec.cost(graph)),
            training: None,
        };
        GeneratedModel { encoded, summary }.in_types_of(recipe, external_location)
    }
}
