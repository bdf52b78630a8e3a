//! A float model that is ready for quantizers, and what any recipe with the same preparation makes of it.

use super::calibrate::{Request, Statistics};
use super::changes::Changes;
use super::correct::{self, Correction};
use super::layout::Layout;
use super::plan::{Form, Plan, Planner};
use super::prepare::{self, Stage};
use super::select::{FormerNames, Selection};
use super::units::Units;
use crate::align::Quantizer;
use crate::compare::output_sqnr_db;
use crate::error::Result;
use crate::exec::run_graph;
use crate::formats::onnx::Draft;
use crate::graph::{Graph, OpKind};
use crate::grids::Format;
use crate::recipe::{Recipe, Scheme};
use crate::report::QuantizerKind;
use crate::simulate::{Change, Edit, Layers, PerChannel, Place, Site};
use crate::tensor::{DType, Tensor};
use indexmap::IndexMap;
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

    pub fn serialize<S: Serializer>(recipe: &super::Recipe, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&recipe.to_json().map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<super::Recipe, D::Error> {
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

pub(super) struct Planned {
    pub layout: Layout,
    pub plan: Plan,
    pub corrections: Vec<Correction>,
    pub changes: Changes,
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
    let stray = graph.nodes.iter().any(|node| node.is(OpKind::LayerNormalization)).then_some(17);
    units.parts.iter().flat_map(|part| [part.scheme, part.result]).map(needed).chain(stray).max().unwrap_or(0)
}

impl Prepared {
    /// `original` is the draft's graph, and `reference` its outputs for `inputs`.
    pub(super) fn new(
        preparation: Preparation,
        (draft, original): (&Draft, &Graph),
        inputs: Vec<Tensor>,
        reference: &[Tensor],
    ) -> Result<Prepared> {
        let Preparation { recipe, factors } = &preparation;
        let (mut selection, mut changes) = (Selection::new(recipe, FormerNames::new()), Changes::default());
        recipe.pin_dims.iter().chain(&recipe.pin_inputs).for_each(|pin| changes.note("Pinned", pin));
        let stage = Stage::new(draft.clone(), inputs.clone())?.simplified(&mut selection, &mut changes)?;
        let units = Units::find(&stage.skeleton(), &selection, recipe.fuse, &mut Changes::default());
        selection.check_all_matched(original)?;
        let opset = opset_needed(&stage.graph, &units, recipe);
        let stage = stage.with_opset(opset, &mut changes)?.repaired(recipe, factors, &mut changes)?;
        let (sqnr_db, former_names) =
            (output_sqnr_db(reference, &run_graph(&stage.graph, inputs)?)?, selection.former_names);
        Ok(Prepared { preparation, stage, changes, sqnr_db, former_names })
    }

    pub fn graph(&self) -> &Graph {
        &self.stage.graph
    }

    pub fn has_mask_beyond(&self, magnitude: f32) -> bool {
        !prepare::masks::constants_beyond(self.graph(), magnitude).is_empty()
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
    pub fn request(&self) -> Request {
        let (recipe, skeleton) = (&self.preparation.recipe, self.stage.skeleton());
        let layout = self.layout(recipe, &mut Changes::default());
        let corrected =
            if recipe.correct_bias { correct::correctable(&skeleton, &layout) } else { Vec::new() };
        Request {
            ranges: layout.to_observe(&skeleton),
            channels: corrected.iter().map(|layer| layer.input).collect(),
            method: recipe.calibration,
        }
    }

    /// What equalizing must know first. Weights with one scale are equalized by their own ranges.
    pub fn channel_request(&self) -> Request {
        let chains = prepare::equalize::chains(&self.stage.skeleton());
        Request {
            channels: chains
                .iter()
                .filter(|_| !self.preparation.recipe.per_tensor)
                .map(|chain| chain.observed)
                .collect(),
            ..Request::default()
        }
    }

    pub fn equalizing_factors(&self, statistics: &Statistics) -> Vec<Vec<f32>> {
        let chains = prepare::equalize::chains(&self.stage.skeleton());
        chains.iter().map(|chain| chain.factors(statistics.channel_peaks(chain.observed))).collect()
    }

    pub(super) fn plan(&self, recipe: &Recipe, statistics: &Statistics) -> Result<Planned> {
        let (skeleton, mut changes) = (self.stage.skeleton(), self.changes.clone());
        let layout = self.layout(recipe, &mut changes);
        let plan = Planner::plan(&skeleton, &layout, recipe, statistics, &mut changes)?;
        let corrections = if recipe.correct_bias {
            correct::corrections(&skeleton, &layout, &plan, statistics)
        } else {
            Vec::new()
        };
        for layer in corrections.iter().filter_map(|correction| self.graph().nodes[correction.layer].output())
        {
            changes.note("Corrected the bias", self.graph().name(layer));
        }
        Ok(Planned { layout, plan, corrections, changes })
    }

    pub(super) fn sites_of(
        &self,
        Planned { layout, plan, corrections, .. }: &Planned,
    ) -> (Vec<Site>, Layers) {
        let graph = self.graph();
        let results = plan.results.iter().map(|(&value, form)| (value, Place::Value(value), form));
        let operands = plan.operands.iter().filter_map(|(&(node, slot), form)| {
            let value =
                graph.nodes[node].inputs[slot].filter(|value| plan.results.get(value) != Some(form))?;
            Some((
                value,
                if graph.constant(value).is_some() {
                    Place::Operand(node, slot)
                } else {
                    Place::Edge(value, node)
                },
                form,
            ))
        });
        let mut listed = Vec::from_iter(results.chain(operands));
        tiny_sort::stable::sort_by_key(&mut listed, |&(value, place, _)| (value, place));
        let mut by_value: IndexMap<usize, Vec<Site>> = IndexMap::new();
        for (own, place, form) in listed {
            let quantizer = match form {
                Form::Half => Quantizer::Cast(DType::F16),
                Form::Rounded(dtype) => Quantizer::Cast(*dtype),
                Form::Grid(grid) => Quantizer::Static(grid.clone()),
            };
            let (kind, value) = match place {
                Place::Operand(node, _) => {
                    let is_bias = quantizer.dtype() == DType::I32;
                    (
                        if is_bias { QuantizerKind::Bias } else { QuantizerKind::Weight },
                        graph.nodes[node].output().unwrap_or(own),
                    )
                }
                _ => (QuantizerKind::Activation, own),
            };
            let mut edits = vec![Edit { place, change: Change::Round(quantizer.clone(), None) }];
            for Correction { bias: (node, slot), amounts, .. } in
                corrections.iter().filter(|own| place == Place::Operand(own.layer, 1))
            {
                let shift = PerChannel {
                    shape: amounts.shape().into(),
                    values: amounts.to_vec().unwrap_or_default(),
                };
                edits.push(Edit { place: Place::Operand(*node, *slot), change: Change::Shift(shift) });
            }
            let (sites, quantizer) = (by_value.entry(own).or_default(), Some(quantizer));
            match sites.iter_mut().find(|site| site.quantizer == quantizer) {
                Some(site) => site.edits.extend(edits),
                None => sites.push(Site { tensor: graph.name(own).into(), value, kind, quantizer, edits }),
            }
        }
        (
            by_value.into_values().flatten().collect(),
            Layers::new(
                &self.stage.skeleton(),
                |node| layout.units.part(node).head,
                |value| graph.name(value).into(),
            ),
        )
    }

    /// The quantizers that a recipe gives, and whether it leaves tensors in float unasked.
    pub(crate) fn design(
        &self,
        recipe: &Recipe,
        statistics: &Statistics,
    ) -> Result<(Vec<Site>, Layers, bool)> {
        let planned = self.plan(recipe, statistics)?;
        let (sites, layers) = self.sites_of(&planned);
        Ok((sites, layers, planned.changes.leaves_floats))
    }
}
