//! A float model that is ready for quantizers, and what any recipe with the same preparation makes of it.

use super::calibrate::{ObservationRequest, Statistics};
use super::changes::Changes;
use super::correct;
use super::fusion::FusionGroups;
use super::layout::Layout;
use super::plan::Planner;
use super::prepare::{self, Stage};
use super::select::{FormerNames, Selection, shown_names};
use crate::compare::output_sqnr_db;
use crate::error::Result;
use crate::exec::run_graph;
use crate::formats::onnx::OnnxModel;
use crate::graph::{Graph, OpKind};
use crate::quant_type::QuantType;
use crate::recipe::{Placement, Recipe, Scheme};
use crate::spec::{Layers, QuantSpec};
use crate::tensor::Tensor;
use serde::{Deserialize, Serialize};

/// All that a [`Prepared`] is made from, besides the model and its first sample.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preparation {
    #[serde(with = "as_json")]
    pub recipe: Recipe,
    /// For each chain of layers that can be equalized.
    pub factors: Vec<Vec<f32>>,
}

/// Workers pass a format that cannot leave fields out, as a recipe does.
mod as_json {
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub fn serialize<S: Serializer>(
        recipe: &super::Recipe,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&recipe.to_json().map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<super::Recipe, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

pub struct Prepared {
    pub preparation: Preparation,
    pub(super) stage: Stage,
    pub(super) changes: Changes,
    /// Against the original, on the first sample.
    pub(super) sqnr_db: f64,
    former_names: FormerNames,
}

pub struct Planned {
    /// What the spec is of, if that has learned constants.
    pub(super) stage: Option<Stage>,
    pub spec: QuantSpec,
    /// The one that the recipe's `auto` came to.
    pub placement: Placement,
    /// Whether the recipe gives any node a scheme but float.
    pub asks_for_quantizers: bool,
    pub changes: Changes,
}

impl Planned {
    pub fn graph<'a>(&'a self, prepared: &'a Prepared) -> &'a Graph {
        &self.stage.as_ref().unwrap_or(&prepared.stage).graph
    }
}

/// The oldest opset whose QuantizeLinear and DequantizeLinear can express the fusion groups' schemes.
fn opset_needed(graph: &Graph, groups: &FusionGroups, recipe: &Recipe) -> i64 {
    let needed = |scheme: Scheme| {
        let formats = [
            QuantType::of_activations(scheme),
            QuantType::of_weights(scheme),
        ];
        match formats
            .into_iter()
            .flatten()
            .map(|quant_type| quant_type.code.bits() == 8)
            .min()
        {
            Some(false) => 21,
            Some(true) if !recipe.per_tensor => 13,
            // Older ones need every weight listed as an input.
            _ => 11,
        }
    };
    // onnxruntime's optimizer writes LayerNormalization into opsets that do not have it.
    let stray = graph
        .nodes
        .iter()
        .any(|node| node.is(OpKind::LayerNormalization))
        .then_some(17);
    groups
        .parts
        .iter()
        .flat_map(|part| [part.scheme, part.result])
        .map(needed)
        .chain(stray)
        .max()
        .unwrap_or(0)
}

impl Prepared {
    pub(crate) fn activations(&self) -> crate::engine::Activations {
        crate::engine::Activations::of(&self.stage.graph, &self.stage.probe)
    }

    /// `original` is the ONNX model's graph, and `reference` its outputs for `inputs`.
    pub(super) fn new(
        preparation: Preparation,
        (onnx, original): (&OnnxModel, &Graph),
        inputs: Vec<Tensor>,
        reference: &[Tensor],
    ) -> Result<Prepared> {
        let Preparation { recipe, factors } = &preparation;
        let (mut selection, mut changes) = (
            Selection::new(recipe, shown_names(recipe, original)),
            Changes::default(),
        );
        recipe
            .pin_dims
            .iter()
            .chain(&recipe.pin_inputs)
            .for_each(|pin| changes.note("Pinned", pin));
        let stage =
            Stage::new(onnx.clone(), inputs.clone())?.simplified(&mut selection, &mut changes)?;
        let groups = FusionGroups::find(
            &stage.skeleton(),
            &selection,
            recipe.fuse,
            &mut Changes::default(),
        );
        selection.check_all_matched(original)?;
        let opset = opset_needed(&stage.graph, &groups, recipe);
        let stage =
            stage
                .with_opset(opset, &mut changes)?
                .repaired(recipe, factors, &mut changes)?;
        let (sqnr_db, former_names) = (
            output_sqnr_db(reference, &run_graph(&stage.graph, inputs)?)?,
            selection.former_names,
        );
        Ok(Prepared {
            preparation,
            stage,
            changes,
            sqnr_db,
            former_names,
        })
    }

    pub fn graph(&self) -> &Graph {
        &self.stage.graph
    }

    fn layout(&self, recipe: &Recipe, changes: &mut Changes) -> Layout {
        Layout::new(
            &self.stage.skeleton(),
            &Selection::new(recipe, self.former_names.clone()),
            recipe,
            changes,
        )
    }

    /// What calibration must observe for its own recipe.
    pub fn request(&self) -> ObservationRequest {
        let (recipe, skeleton) = (&self.preparation.recipe, self.stage.skeleton());
        let layout = self.layout(recipe, &mut Changes::default());
        let corrected = if recipe.correct_bias {
            correct::correctable(&skeleton, &layout)
        } else {
            Vec::new()
        };
        ObservationRequest {
            ranges: layout.to_observe(&skeleton),
            channels: corrected.iter().map(|layer| layer.input).collect(),
            method: recipe.calibration,
            factors: Vec::new(),
        }
    }

    /// What equalizing must know first. Weights with one scale are equalized by their own ranges.
    pub fn channel_request(&self) -> ObservationRequest {
        let chains = prepare::equalize::chains(&self.stage.skeleton());
        ObservationRequest {
            channels: chains
                .iter()
                .filter(|_| !self.preparation.recipe.per_tensor)
                .map(|chain| chain.observed)
                .collect(),
            ..ObservationRequest::default()
        }
    }

    pub fn equalizing_factors(&self, statistics: &Statistics) -> Vec<Vec<f32>> {
        let chains = prepare::equalize::chains(&self.stage.skeleton());
        chains
            .iter()
            .map(|chain| chain.factors(statistics.channel_peaks(chain.observed)))
            .collect()
    }

    /// For any recipe with the same preparation.
    pub fn plan(&self, recipe: &Recipe, statistics: &Statistics) -> Result<Planned> {
        let (learned, mut changes, mut stage) = (&statistics.learned, self.changes.clone(), None);
        if !learned.operands.is_empty() {
            let layout = self.layout(recipe, &mut Changes::default());
            let plan = Planner::plan(
                &self.stage.skeleton(),
                &layout,
                recipe,
                statistics,
                &mut Changes::default(),
            )?;
            stage = Some(self.stage.with_learned(learned, &plan)?);
            learned.note(self.graph(), &mut changes);
        }
        let skeleton = stage.as_ref().unwrap_or(&self.stage).skeleton();
        let (graph, layout) = (
            skeleton.graph,
            Layout::new(
                &skeleton,
                &Selection::new(recipe, self.former_names.clone()),
                recipe,
                &mut changes,
            ),
        );
        let mut builder = Planner::plan(&skeleton, &layout, recipe, statistics, &mut changes)?;
        if recipe.correct_bias {
            for (layer, correction) in
                correct::corrections(&skeleton, &layout, &builder, statistics)
            {
                graph.nodes[layer]
                    .output()
                    .into_iter()
                    .for_each(|result| changes.note("Corrected the bias", graph.name(result)));
                builder.bias_corrections.insert(layer, correction);
            }
        }
        let layers = Layers::new(
            &skeleton,
            |node| layout.groups.part(node).head,
            |value| graph.name(value).into(),
        );
        let spec = builder.finish(graph, layers);
        Ok(Planned {
            spec,
            stage,
            placement: layout.placement,
            asks_for_quantizers: layout
                .groups
                .parts
                .iter()
                .any(|part| part.scheme != Scheme::Float),
            changes,
        })
    }
}
