//! Decides, from the units and the calibrated ranges, the form in which each node reads and writes.

use super::calibrate::Statistics;
use super::changes::Changes;
use super::flow::{self, factors};
use super::format::{Format, Range, bias_grid};
use super::select::is_lookup;
use super::units::{Part, Units};
use crate::align::Skeleton;
use crate::error::Result;
use crate::graph::{Graph, Node, NodeId, Role, ValueId, WeightLayout};
use crate::recipe::{Override, Placement, Recipe, Scheme};
use crate::tensor::{DType, Granularity, Grid, Tensor};
use std::collections::HashMap;

/// Half of fp16's largest value, since other inputs may go further than those seen.
const MOST_HALF: f32 = 32752.0;
const LEAST_HALF: f32 = 6e-8;
/// ONNX or onnxruntime lacks some fp16 form of these.
const FLOAT32_ONLY: &[&str] = &["Celu", "MeanVarianceNormalization", "ScatterElements", "ScatterND"];

#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Half,
    Grid(Grid),
}

/// What is not listed is read as it comes, and written as float32.
#[derive(Default)]
pub struct Plan {
    /// By node and input.
    pub operands: HashMap<(NodeId, usize), Form>,
    pub results: HashMap<ValueId, Form>,
}

/// What is known before calibration.
pub struct Layout {
    pub units: Units,
    pub placement: Placement,
    pub is_activation: Vec<bool>,
}

/// The inputs that an operator computes with. Its others are settings, such as bounds and exponents.
fn data_slots(node: &Node) -> std::ops::Range<usize> {
    match (node.role, &*node.op) {
        (_, "If" | "Loop" | "Range" | "ConstantOfShape" | "OneHot" | "EyeLike")
        | (Role::Shape | Role::Cast, _) => 0..0,
        (Role::Clamp | Role::Pool | Role::Pad | Role::BatchNorm { .. } | Role::Copy, _)
        | (_, "Pow" | "RoiAlign" | "GridSample") => 0..1,
        _ => 0..node.inputs.len(),
    }
}

/// Whether every value of the result is one of the first operand's, so that its grid serves again.
fn keeps_grid(node: &Node) -> bool {
    matches!(node.role, Role::Copy | Role::Reshape | Role::Move)
        || matches!(&*node.op, "MaxPool" | "GlobalMaxPool" | "ReduceMax" | "ReduceMin")
}

fn is_float32(skeleton: &Skeleton, value: ValueId) -> bool {
    skeleton.probe.facts[value].as_ref().is_some_and(|facts| facts.dtype == DType::F32)
}

impl Layout {
    /// Those that select only nodes with no quantizers, under their scheme or the recipe's.
    pub fn idle_overrides<'a>(&self, graph: &Graph, recipe: &'a Recipe) -> Vec<&'a Override> {
        let reaches_all = |scheme: Scheme| {
            scheme == Scheme::Fp16 || scheme.needs_calibration() && self.placement == Placement::EveryTensor
        };
        let has_effect = |part: &&Part| {
            let first = &graph.nodes[part.nodes[0]];
            factors(first) > 0
                || is_lookup(graph, first)
                || reaches_all(part.scheme)
                || reaches_all(recipe.scheme)
        };
        let is_idle = |index: &usize| {
            let selected = || self.units.parts.iter().filter(|part| part.rule == Some(*index));
            selected().count() > 0 && !selected().any(|part| has_effect(&part))
        };
        (0..recipe.overrides.len()).filter(is_idle).map(|index| &recipe.overrides[index]).collect()
    }

    /// The values whose ranges a plan may ask for, in graph order.
    pub fn to_observe(&self, skeleton: &Skeleton) -> Vec<ValueId> {
        let graph = skeleton.graph;
        let mut values = Vec::new();
        for (id, node) in graph.nodes.iter().enumerate() {
            let (scheme, all) = (self.units.part(id).scheme, node.reads().chain(node.writes()));
            match self.placement {
                _ if scheme == Scheme::Fp16 => values.extend(all),
                _ if !scheme.needs_calibration() => {}
                Placement::Inputs => values.extend((0..factors(node)).filter_map(|slot| node.operand(slot))),
                _ => values.extend(all.filter(|&value| !self.units.inner[value])),
            }
        }
        if !values.is_empty() {
            values.extend(&graph.inputs);
            values.extend(
                graph.nodes.iter().filter(|node| node.op == "ConstantOfShape").filter_map(Node::output),
            );
        }
        values.retain(|&value| is_float32(skeleton, value) && graph.constant(value).is_none());
        values.sort_unstable();
        values.dedup();
        values
    }
}

pub struct Planner<'a> {
    skeleton: &'a Skeleton<'a>,
    graph: &'a Graph,
    layout: &'a Layout,
    recipe: &'a Recipe,
    statistics: &'a Statistics,
    changes: &'a mut Changes,
    readers: Vec<Vec<NodeId>>,
    is_mask: Vec<bool>,
    plan: Plan,
}

impl<'a> Planner<'a> {
    pub fn plan(
        skeleton: &'a Skeleton,
        layout: &'a Layout,
        recipe: &'a Recipe,
        statistics: &'a Statistics,
        changes: &'a mut Changes,
    ) -> Result<Plan> {
        let (graph, is_mask) = (skeleton.graph, flow::masks(skeleton, statistics));
        let (readers, plan) = (graph.readers(), Plan::default());
        let mut planner =
            Planner { skeleton, graph, layout, recipe, statistics, changes, readers, is_mask, plan };
        for (id, node) in graph.nodes.iter().enumerate() {
            let is_activation =
                node.writes().any(|value| layout.is_activation[value] && is_float32(skeleton, value));
            match layout.units.part(id).scheme {
                Scheme::Float => {}
                _ if !is_activation => {}
                _ if matches!(&*node.op, "If" | "Loop") => {
                    planner.leave("it is inside an If or Loop", node.output())
                }
                Scheme::Fp16 => planner.halve(id, node),
                scheme => planner.quantize(id, node, scheme)?,
            }
        }
        Ok(planner.plan)
    }

    fn leave(&mut self, reason: &str, value: Option<ValueId>) {
        self.changes
            .note(&format!("Left in float, as {reason}"), value.map_or("", |value| self.graph.name(value)));
    }

    fn float_constant(&self, value: Option<ValueId>) -> Option<&'a Tensor> {
        self.graph.constant(value?).filter(|tensor| tensor.dtype() == DType::F32 && tensor.count() > 0)
    }

    fn extremes(&self, value: ValueId) -> Option<Range> {
        let constant = self.graph.constant(value).and_then(|tensor| tensor.values().ok());
        constant.map(Range::of).or(self.statistics.extremes(value))
    }

    /// Whether a value can be given a grid. If it cannot, the user is told why.
    fn has_range(&mut self, value: ValueId) -> bool {
        let Some(magnitude) = self.extremes(value).map(Range::magnitude) else { return false };
        let reason = match () {
            _ if self.is_mask[value] => "it holds a mask",
            _ if !magnitude.is_finite() => "it is not finite",
            _ if magnitude == 0.0 && self.graph.constant(value).is_none() => {
                "it was zero on every calibration sample"
            }
            _ => return true,
        };
        self.leave(reason, Some(value));
        false
    }

    fn halve(&mut self, id: NodeId, node: &Node) {
        let slots = if matches!(&*node.op, "Resize" | "Upsample") { 0..1 } else { 0..node.inputs.len() };
        let operands: Vec<(usize, ValueId)> = slots
            .filter_map(|slot| {
                Some((slot, node.inputs[slot].filter(|&value| is_float32(self.skeleton, value))?))
            })
            .collect();
        let results: Vec<ValueId> = node.writes().filter(|&value| is_float32(self.skeleton, value)).collect();
        let all = || operands.iter().map(|&(_, value)| value).chain(results.iter().copied());
        let fits = |value: ValueId| {
            self.extremes(value)
                .map(Range::magnitude)
                .is_some_and(|peak| peak == 0.0 || (LEAST_HALF..MOST_HALF).contains(&peak))
        };
        // A norm's statistics are float32 whatever its input is. Its scale and bias, which come after, are not.
        let part = self.layout.units.part(id);
        let joins_paths = |&later: &NodeId| {
            later >= id && self.graph.nodes[later].reads().all(|value| self.graph.constant(value).is_none())
        };
        if data_slots(node).is_empty()
            || FLOAT32_ONLY.contains(&&*node.op)
            || part.is_spelled_norm() && part.nodes.iter().any(joins_paths)
            || matches!(node.role, Role::Norm { .. }) && results.len() > 1
        {
            return;
        } else if all().any(|value| self.is_mask[value]) {
            return self.leave("it holds a mask", node.output());
        } else if !all().all(fits) {
            return self.leave("it goes past the range of fp16", node.output());
        }
        self.plan.operands.extend(operands.into_iter().map(|(slot, _)| ((id, slot), Form::Half)));
        self.plan.results.extend(results.into_iter().map(|value| (value, Form::Half)));
    }

    fn quantize(&mut self, id: NodeId, node: &Node, scheme: Scheme) -> Result<()> {
        let everywhere =
            Format::of_activations(scheme).filter(|_| self.layout.placement == Placement::EveryTensor);
        if factors(node) > 0 {
            self.product(id, node, scheme)?;
        } else if is_lookup(self.graph, node) {
            self.table(id, node, scheme, everywhere)?;
        } else if let Some(format) = everywhere.filter(|_| !node.writes().any(|value| self.is_mask[value])) {
            if self.joins_unlike_outputs(node, format) {
                self.leave("it is an output that joins very unlike ranges", node.output());
                return Ok(());
            }
            self.operands(id, node, format)?;
        }
        everywhere
            .into_iter()
            .for_each(|format| node.writes().for_each(|value| self.result(id, node, value, format)));
        Ok(())
    }

    fn set_operand(&mut self, id: NodeId, slot: usize, grid: Grid) {
        self.plan.operands.insert((id, slot), Form::Grid(grid));
    }

    fn operand_grid(&self, id: NodeId, slot: usize) -> Option<&Grid> {
        if let Form::Grid(grid) = self.plan.operands.get(&(id, slot))? { Some(grid) } else { None }
    }

    /// Quantizes a computed input of a node, on the grid that it already has if that is of this type.
    fn edge(&mut self, id: NodeId, slot: usize, format: Format) {
        let Some(value) = self.graph.nodes[id].inputs[slot].filter(|&value| !self.layout.units.inner[value])
        else {
            return;
        };
        let grid = match self.plan.results.get(&value).cloned() {
            Some(Form::Grid(grid)) if grid.code == format.code => Some(grid),
            _ if self.graph.constant(value).is_some() || !self.has_range(value) => None,
            _ => self.statistics.range(value, self.recipe, format).map(|range| format.grid(range)),
        };
        grid.into_iter().for_each(|grid| self.set_operand(id, slot, grid));
    }

    /// Gives a node's stored input a grid of its own.
    fn stored(&mut self, id: NodeId, slot: usize, format: Format, granularity: Granularity) -> Result<()> {
        let value = self.graph.nodes[id].operand(slot);
        if let Some(constant) =
            self.float_constant(value).filter(|_| value.is_some_and(|value| self.has_range(value)))
        {
            self.set_operand(id, slot, format.grid_of(constant, granularity)?);
        }
        Ok(())
    }

    /// `axes` are those of the output channels and of the sum.
    fn granularity(&self, scheme: Scheme, weight: &Tensor, axes: Option<[usize; 2]>) -> Granularity {
        let size = self.recipe.block_size;
        match axes.filter(|_| !self.recipe.per_tensor) {
            Some([_, axis]) if scheme == Scheme::W4 && weight.shape()[axis] >= size => {
                Granularity::Block { axis, size }
            }
            Some([axis, _]) => Granularity::Channel { axis },
            None => Granularity::Tensor,
        }
    }

    fn product(&mut self, id: NodeId, node: &Node, scheme: Scheme) -> Result<()> {
        for slot in 0..factors(node).min(node.inputs.len()) {
            let Some((weight, mut format)) =
                self.float_constant(node.operand(slot)).zip(Format::of_weights(scheme))
            else {
                let format = Format::of_activations(scheme);
                format.into_iter().for_each(|format| {
                    self.edge(id, slot, if slot == 1 { format.as_factor() } else { format })
                });
                continue;
            };
            let (rank, layout) = (
                weight.rank(),
                if let Role::Linear(linear) = node.role { Some(linear.layout) } else { None },
            );
            let axes = match (layout.filter(|_| rank > 1), slot) {
                (Some(WeightLayout::Conv { .. }), 1) => Some([0, 1]),
                (Some(WeightLayout::ConvTranspose { .. }), 1) => Some([1, 0]),
                (Some(WeightLayout::Columns), 1) => Some([rank - 1, rank - 2]),
                (Some(WeightLayout::Rows), 1) => Some([rank - 2, rank - 1]),
                (Some(_), 0) if node.op == "MatMul" => Some([rank - 2, rank - 1]),
                _ => None,
            };
            let is_dense = matches!(layout, Some(WeightLayout::Rows | WeightLayout::Columns));
            if scheme == Scheme::A16W8 && self.recipe.per_tensor && is_dense {
                format.code = DType::U8;
            }
            self.stored(id, slot, format, self.granularity(scheme, weight, axes))?;
        }
        if self.layout.placement != Placement::EveryTensor || !node.role.is_linear() {
            return Ok(());
        }
        let bias = match self.layout.units.part(id).nodes[..] {
            [_, add] => (add, usize::from(self.graph.nodes[add].inputs[0] == node.output())),
            _ => (id, 2),
        };
        self.bias(id, bias)
    }

    /// The bias at this node and input, for a layer whose input and weight have their grids.
    fn bias(&mut self, layer: NodeId, (id, slot): (NodeId, usize)) -> Result<()> {
        let value = self.graph.nodes[id].operand(slot);
        let Some(bias) =
            self.float_constant(value).filter(|_| value.is_some_and(|value| self.has_range(value)))
        else {
            return Ok(());
        };
        let weight_value =
            self.graph.nodes[layer].operand(1).filter(|&weight| self.graph.constant(weight).is_some());
        let (Some(input), Some(weight), Some(weight_value)) =
            (self.operand_grid(layer, 0), self.operand_grid(layer, 1), weight_value)
        else {
            return Ok(());
        };
        let is_per_channel =
            bias.shape().last() == Some(&bias.count()) && bias.count() % weight.scales.len() == 0;
        if input.scales.len() > 1 || weight.scales.len() > 1 && !is_per_channel {
            return Ok(());
        }
        let mut widened = weight.clone();
        let grid = bias_grid(bias, input.scales[0], &mut widened)?;
        if widened != *weight {
            self.changes.note(
                "Widened the steps of weights, so that their bias fits 32 bits",
                self.graph.name(weight_value),
            );
            self.set_operand(layer, 1, widened);
        }
        self.set_operand(id, slot, grid);
        Ok(())
    }

    /// With quantizers everywhere, a table is treated as an activation, so that its rows need no new grid.
    /// Otherwise it is a weight, whose channels are its columns.
    fn table(&mut self, id: NodeId, node: &Node, scheme: Scheme, everywhere: Option<Format>) -> Result<()> {
        match (everywhere, Format::of_weights(scheme).zip(self.float_constant(node.operand(0)))) {
            (Some(format), _) => self.stored(id, 0, format, Granularity::Tensor),
            // Gather takes no 4-bit codes, and one scale for a column of them would lose most rows.
            (_, Some((format, table))) if format.code == DType::I4 => {
                self.stored(id, 0, format, self.granularity(Scheme::W4, table, Some([0, 1])))
            }
            (_, Some((format, table))) => {
                self.stored(id, 0, format, self.granularity(scheme, table, Some([1, 0])))
            }
            _ => Ok(()),
        }
    }

    fn operands(&mut self, id: NodeId, node: &Node, format: Format) -> Result<()> {
        let is_norm = matches!(node.role, Role::Norm { .. });
        let is_alone = self.layout.units.part(id).nodes.len() == 1;
        for slot in data_slots(node) {
            match (self.float_constant(node.operand(slot)), slot) {
                (None, _) => self.edge(id, slot, format),
                _ if !is_alone => {}
                (_, 1) if is_norm => self.stored(id, slot, format.as_factor(), Granularity::Tensor)?,
                (_, 2) if is_norm => self.bias(id, (id, slot))?,
                // A divisor that rounds to zero would give infinities.
                (Some(divisor), 1) if node.role == Role::Div && divisor.count() > 1 => {}
                _ => self.stored(id, slot, format, Granularity::Tensor)?,
            }
        }
        Ok(())
    }

    /// Whether a node joins results of which one would keep under half of its bits, or carries them on to an output.
    fn joins_unlike_outputs(&self, node: &Node, format: Format) -> bool {
        let (mut origin, mut end) = (Some(node), node.output());
        while let Some(step) = origin.filter(|step| keeps_grid(step)) {
            origin = step.operand(0).and_then(|value| self.graph.producer(value));
        }
        while let Some(value) = end.filter(|value| !self.graph.outputs.contains(value)) {
            let next = self.readers[value]
                .iter()
                .map(|&id| &self.graph.nodes[id])
                .find(|next| next.role.only_moves());
            end = next.and_then(Node::output);
        }
        let Some(concat) = origin.filter(|origin| origin.role == Role::Concat && end.is_some()) else {
            return false;
        };
        let magnitude = |value: ValueId| self.extremes(value).map_or(0.0, Range::magnitude);
        let least = concat.output().map_or(0.0, magnitude) / format.steps().sqrt() as f32;
        concat.reads().any(|part| {
            let nested =
                self.graph.producer(part).is_some_and(|inner| self.joins_unlike_outputs(inner, format));
            self.graph.constant(part).is_none() && magnitude(part) < least || nested
        })
    }

    /// A part of a Concat is rounded once, straight to the grid of the whole.
    fn range_source(&self, value: ValueId, format: Format) -> ValueId {
        let mut source = value;
        while let &[id] = &self.readers[source][..] {
            let next = &self.graph.nodes[id];
            let is_usable = |&whole: &ValueId| {
                next.role == Role::Concat
                    && Format::of_activations(self.layout.units.part(id).scheme) == Some(format)
                    && !self.is_mask[whole]
                    && self.extremes(whole).is_some_and(|range| range.magnitude().is_finite())
                    && !self.graph.outputs.contains(&source)
                    && !self.joins_unlike_outputs(next, format)
            };
            let Some(whole) = next.output().filter(is_usable) else { break };
            source = whole;
        }
        source
    }

    fn result(&mut self, id: NodeId, node: &Node, value: ValueId, format: Format) {
        if self.layout.units.inner[value] || !self.has_range(value) {
            return;
        }
        let levels = format.steps() as f32 + 1.0;
        let grid = match (&*node.op, format.code) {
            _ if keeps_grid(node) => self.operand_grid(id, 0).cloned(),
            ("Sigmoid" | "HardSigmoid", DType::U8 | DType::U16) => Some(format.fixed_grid(1.0 / levels, 0)),
            ("Tanh", DType::U16) => Some(format.fixed_grid(2.0 / levels, 1 << 15)),
            _ => self
                .statistics
                .range(self.range_source(value, format), self.recipe, format)
                .map(|range| format.grid(range)),
        };
        self.plan.results.extend(grid.map(|grid| (value, Form::Grid(grid))));
    }
}
