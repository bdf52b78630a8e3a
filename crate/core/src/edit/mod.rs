//! Applies a recipe's edits to the user's own quantized model. The result is a spec, which can be simulated and costed, and
//! the same changes in terms of the file.

mod activations;
mod biases;
mod file;
mod form;
mod groups;
mod layers;
mod learned;
#[cfg(test)]
mod tests;
mod weights;

pub use file::{EditedNames, SourceFile};
pub use form::Form;

use crate::align::{OpId, Sides, SignalId};
use crate::choice::Choice;
use crate::compare::Comparison;
use crate::error::Result;
use crate::graph::{Graph, Node, NodeId, ValueId};
use crate::quantize::{Changes, ChannelAxis, ObservationRequest, Statistics};
use crate::recipe::{Calibration, Edits, LayerChoice, Recipe};
use crate::report::{QuantizerKind, Tool};
use crate::spec::{FakeQuant, Levels, LiftedSpec, QuantSpec};
use crate::tensor::{QuantParams, Tensor};
use crate::write::FileEdits;
use groups::Group;
use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};

const FLOAT_BITS: u32 = 32;

pub struct Editor<'a> {
    comparison: &'a Comparison,
    lifted: &'a LiftedSpec,
    pub sides: Sides<'a>,
    pub form: Form,
    /// If it is another, that is to quantize again, so what the user's file can hold does not matter.
    tool: Tool,
    groups: Vec<Group>,
    /// The quantized model's Ifs and Loops.
    control_flow: Vec<&'a Node>,
    /// For each side.
    op_of: [HashMap<NodeId, OpId>; 2],
    counterparts: [HashMap<SignalId, SignalId>; 2],
    /// For each quantizer.
    weight_facts: Vec<OnceCell<Option<weights::WeightFacts>>>,
    /// A search asks for the same rounding many times. By the quantizer, whether it is per channel, and its bits.
    rounded: RefCell<HashMap<(usize, bool, u32), Tensor>>,
}

pub struct Edited {
    pub spec: QuantSpec,
    pub file: FileEdits,
    pub changes: Changes,
}

/// One recipe while it is applied.
struct Draft<'a> {
    recipe: &'a Recipe,
    edits: &'a Edits,
    statistics: &'a Statistics,
    levels: Levels,
    /// For each quantizer, the bits that it is promoted to.
    bits: Vec<Option<u32>>,
    /// `None` for those that are gone.
    quantizers: Vec<Option<FakeQuant>>,
    /// By the quantized model's stored tensor, since layers may share one. It has no parameters if it is now in float.
    weight_params: HashMap<ValueId, Option<QuantParams>>,
    /// The float model's layers whose weights are rounded again, so that corrections in their biases no longer apply.
    requantized_layers: HashSet<NodeId>,
    /// Those of them whose weights are learned.
    learned_layers: HashSet<NodeId>,
    file: FileEdits,
    changes: Changes,
}

impl<'a> Editor<'a> {
    pub fn new(comparison: &'a Comparison, tool: Tool) -> Result<Editor<'a>> {
        let (lifted, sides) = (comparison.lifted()?, comparison.sides());
        Ok(Editor {
            comparison,
            lifted,
            form: Form::of(comparison.quantized()),
            tool,
            control_flow: comparison
                .quantized()
                .graph
                .nodes
                .iter()
                .filter(|node| node.kind.is_control_flow())
                .collect(),
            groups: groups::find(&sides[1], &lifted.spec.quantizers),
            op_of: sides
                .each_ref()
                .map(|side| side.ops.iter().map(|op| op.node).zip(0..).collect()),
            counterparts: [0, 1].map(|side| {
                comparison
                    .alignment()
                    .pairs
                    .iter()
                    .map(|pair| (pair.signals[side], pair.signals[1 - side]))
                    .collect()
            }),
            weight_facts: lifted
                .spec
                .quantizers
                .iter()
                .map(|_| OnceCell::new())
                .collect(),
            rounded: RefCell::default(),
            sides,
        })
    }

    fn writes_file(&self) -> bool {
        self.tool == Tool::Quantscope
    }

    /// Whether the result can say a range or a granularity for one tensor. Otherwise its tool has only switches for all.
    pub fn takes_single_edits(&self) -> bool {
        match self.tool {
            Tool::Quantscope | Tool::Aimet => true,
            Tool::Onnxruntime => self.form == Form::Qdq,
            Tool::Executorch | Tool::Tflite | Tool::One => false,
        }
    }

    fn quantizers(&self) -> &'a [FakeQuant] {
        &self.lifted.spec.quantizers
    }

    fn float(&self) -> &'a Graph {
        self.sides[0].graph
    }

    fn quantized(&self) -> &'a Graph {
        self.sides[1].graph
    }

    /// The quantized model's op for a node of the float one.
    fn partner(&self, node: NodeId) -> Option<OpId> {
        self.comparison.alignment().partners[*self.op_of[0].get(&node)?]
    }

    /// Whether quantizers can be taken out, and operators changed.
    fn changes_operators(&self) -> bool {
        !self.writes_file() || self.form != Form::Lite
    }

    /// What must be observed in the float model, for any edits.
    pub fn request(&self) -> ObservationRequest {
        let is_static = |fake_quant: &&FakeQuant| {
            fake_quant.kind == QuantizerKind::Activation && fake_quant.params().is_some()
        };
        let activations = || self.quantizers().iter().filter(is_static);
        let input_of = |layer: NodeId| {
            let (node, weight) = (
                &self.float().nodes[layer],
                self.sides[0].weight(*self.op_of[0].get(&layer)?)?,
            );
            let value = node.operand(0).filter(|_| !node.role.transposes_value())?;
            Some(ChannelAxis {
                value,
                axis: weight.channel_axis(),
            })
        };
        ObservationRequest {
            ranges: activations().map(|fake_quant| fake_quant.value).collect(),
            method: Calibration::Mse,
            channels: self
                .lifted
                .biases
                .iter()
                .filter_map(|bias| input_of(bias.layer))
                .collect(),
            factors: activations()
                .filter_map(|fake_quant| {
                    Some((fake_quant.value, fake_quant.channel_factors.clone()?))
                })
                .collect(),
        }
    }

    fn check_names(&self, recipe: &Recipe, edits: &Edits) -> Result<()> {
        let layers = self
            .lifted
            .spec
            .layers
            .list
            .iter()
            .map(|layer| &*layer.name);
        let tensors = self
            .quantizers()
            .iter()
            .map(|fake_quant| &*fake_quant.tensor);
        let known =
            HashSet::<&str>::from_iter(layers.chain(tensors).chain(self.comparison.layer_names()));
        let choices = recipe
            .layers
            .iter()
            .chain(&edits.schemes)
            .map(|choice| &choice.tensor);
        let lists = [&edits.requantized, &edits.per_channel, &edits.restored]
            .into_iter()
            .flatten();
        let unknown = lists
            .chain(choices)
            .chain(edits.ranges.iter().map(|edit| &edit.tensor))
            .find(|name| !known.contains(name.as_str()));
        unknown.map_or(Ok(()), |name| {
            Err(invalid!(
                "it has no layer or quantizer \"{name}\". The recipe was made for {}.",
                edits.model
            ))
        })
    }

    /// A choice that the file's form cannot hold would otherwise pass for one that makes no difference.
    pub fn check_last_scheme(&self, recipe: &Recipe, statistics: &Statistics) -> Result<()> {
        let mut without = recipe.clone();
        let Some(LayerChoice {
            tensor,
            scheme: Some(scheme),
            ..
        }) = without.edits.as_mut().and_then(|edits| edits.schemes.pop())
        else {
            return Ok(());
        };
        let types = |recipe: &Recipe| {
            self.apply(recipe, statistics).map(|edited| {
                (
                    Vec::from_iter(
                        edited
                            .spec
                            .quantizers
                            .iter()
                            .map(|own| (own.bits(), own.uses.len())),
                    ),
                    edited.file.floats,
                )
            })
        };
        supported!(
            types(recipe)? != types(&without)?,
            "{} changes nothing at \"{tensor}\". It has those bits already, or its operator cannot take them.",
            scheme.key()
        );
        Ok(())
    }

    /// `statistics` are for [`Editor::request`], with the recipe's masks.
    pub fn apply(&self, recipe: &Recipe, statistics: &Statistics) -> Result<Edited> {
        let (none, spec) = (Edits::default(), &self.lifted.spec);
        let edits = recipe.edits.as_ref().unwrap_or(&none);
        self.check_names(recipe, edits)?;
        let (levels, chosen) = (
            Levels::new(&spec.layers, &recipe.layers),
            Levels::new(&spec.layers, &edits.schemes),
        );
        let bits = |fake_quant: &FakeQuant| {
            let promoted = levels.of_quantizer(self.float(), &spec.layers, fake_quant);
            let own = chosen.of_own_layer(self.float(), &spec.layers, fake_quant);
            own.filter(|_| fake_quant.kind == QuantizerKind::Weight)
                .or(promoted.max(own))
                .filter(|_| self.changes_operators())
        };
        let mut draft = Draft {
            recipe,
            edits,
            statistics,
            bits: spec.quantizers.iter().map(bits).collect(),
            levels: Levels::new(&spec.layers, &[&recipe.layers[..], &edits.schemes].concat()),
            quantizers: spec.quantizers.iter().cloned().map(Some).collect(),
            weight_params: HashMap::new(),
            requantized_layers: HashSet::new(),
            learned_layers: HashSet::new(),
            file: FileEdits::default(),
            changes: Changes::default(),
        };
        self.edit_ranges(&mut draft);
        self.promote_activations(&mut draft);
        self.unround_inside(&mut draft);
        self.edit_weights(&mut draft)?;
        self.shrink_masks(&mut draft)?;
        self.edit_biases(&mut draft)?;
        self.restore_layers(&mut draft);
        let quantizers = draft.quantizers.into_iter().flatten().collect();
        Ok(Edited {
            spec: QuantSpec {
                quantizers,
                ..spec.clone()
            },
            file: draft.file,
            changes: draft.changes,
        })
    }
}
