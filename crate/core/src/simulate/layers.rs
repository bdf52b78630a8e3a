//! The groups of nodes that share a scheme, and what they cost to run.

use super::{Change, Edit, Place, Site};
use crate::align::{Quantizer, Skeleton};
use crate::graph::{Graph, Node, NodeId, Role, ValueId, WeightLayout};
use crate::report::{Cost, QuantizerKind, Real};
use std::collections::{BTreeSet, HashMap};

/// A value that is read or written takes about as long as this many multiply-adds.
const MULTIPLY_ADDS_PER_VALUE: f64 = 16.0;

#[derive(Clone, Default)]
pub struct Layer {
    /// Of its last result.
    pub name: String,
    pub nodes: Vec<NodeId>,
    pub multiply_adds: f64,
    /// How many values its constants hold.
    pub stored: f64,
}

pub struct Layers {
    pub list: Vec<Layer>,
    pub of_node: Vec<usize>,
    /// For each node, and one past them: the share of an inference's time that is still to come.
    pub remaining: Vec<f64>,
    /// For each value, without those that read its shape alone.
    pub readers: Vec<Vec<NodeId>>,
    multiply_adds: Vec<f64>,
    /// For each value that is computed in floats.
    is_float: Vec<bool>,
    /// For each node's operands.
    operand_counts: Vec<Vec<f64>>,
}

fn multiply_adds(node: &Node, shape: impl Fn(Option<ValueId>) -> Vec<f64>) -> f64 {
    let [input, weight, output] = [node.operand(0), node.operand(1), node.output()].map(shape);
    let count = |shape: &[f64]| shape.iter().product::<f64>();
    let Role::Linear(linear) = node.role else { return 0.0 };
    // The sizes multiply to this whatever the order of the axes is.
    match linear.layout {
        WeightLayout::Rows | WeightLayout::Columns if weight.len() == 2 => {
            count(&output) * count(&weight) / output.last().map_or(1.0, |columns| columns.max(1.0))
        }
        WeightLayout::Rows | WeightLayout::Columns => count(&output) * input.last().unwrap_or(&1.0),
        WeightLayout::Conv { .. } => {
            count(&weight) * count(&output) / output.get(1).map_or(1.0, |channels| channels.max(1.0))
        }
        WeightLayout::ConvTranspose { .. } => {
            count(&weight) * count(&input) / input.get(1).map_or(1.0, |channels| channels.max(1.0))
        }
    }
}

impl Layers {
    /// Nodes with the same `group` make a layer, which has the `name` of its last result.
    pub fn new(
        skeleton: &Skeleton,
        group: impl Fn(NodeId) -> usize,
        name: impl Fn(ValueId) -> String,
    ) -> Layers {
        let (graph, facts) = (skeleton.graph, |value: Option<ValueId>| skeleton.probe.facts[value?].as_ref());
        let shape = |value: Option<ValueId>| {
            Vec::from_iter(facts(value).iter().flat_map(|facts| &facts.shape).map(|&size| size as f64))
        };
        let count = |value: &Option<ValueId>| shape(*value).iter().product::<f64>();
        let mut layers = Layers {
            list: Vec::new(),
            of_node: Vec::new(),
            remaining: vec![0.0; graph.nodes.len() + 1],
            readers: graph.readers(),
            multiply_adds: Vec::new(),
            is_float: (0..graph.values.len())
                .map(|value| graph.constant(value).is_none() && skeleton.is_real(value))
                .collect(),
            operand_counts: graph
                .nodes
                .iter()
                .map(|node| node.operands.iter().map(count).collect())
                .collect(),
        };
        layers
            .readers
            .iter_mut()
            .for_each(|readers| readers.retain(|&id| graph.nodes[id].role != Role::Shape));
        let mut numbers = HashMap::new();
        for (id, node) in graph.nodes.iter().enumerate() {
            let number = *numbers.entry(group(id)).or_insert(layers.list.len());
            layers.list.resize(layers.list.len().max(number + 1), Layer::default());
            let is_spatial = matches!(node.role, Role::Linear(linear) if !matches!(linear.layout, WeightLayout::Rows | WeightLayout::Columns));
            let channels_first = |value: Option<ValueId>| {
                let mut sizes = shape(value);
                sizes
                    .get_mut(1..)
                    .filter(|rest| is_spatial && graph.channels_last && !rest.is_empty())
                    .into_iter()
                    .for_each(|rest| rest.rotate_right(1));
                sizes
            };
            let is_run = node.writes().any(|value| graph.constant(value).is_none());
            let (own, layer) =
                (if is_run { multiply_adds(node, channels_first) } else { 0.0 }, &mut layers.list[number]);
            let constants = node
                .operands
                .iter()
                .filter(|value| is_run && value.is_some_and(|value| graph.constant(value).is_some()));
            layer.stored += constants.map(count).sum::<f64>();
            layer.multiply_adds += own;
            layer.nodes.push(id);
            if let Some(output) = node.output() {
                layer.name = name(output);
            }
            layers.remaining[id] = if is_run {
                own + MULTIPLY_ADDS_PER_VALUE * node.outputs.iter().map(count).sum::<f64>()
            } else {
                0.0
            };
            layers.multiply_adds.push(own);
            layers.of_node.push(number);
        }
        (0..graph.nodes.len()).rev().for_each(|id| layers.remaining[id] += layers.remaining[id + 1]);
        let whole = layers.remaining[0].max(1.0);
        layers.remaining.iter_mut().for_each(|share| *share /= whole);
        layers
    }

    /// The tensor that users see this value as part of.
    pub fn name_of<'a>(&'a self, graph: &'a Graph, value: ValueId) -> &'a str {
        graph.values[value].producer.map_or(graph.name(value), |node| &self.list[self.of_node[node]].name)
    }

    pub fn cost(&self, graph: &Graph, sites: &[Site]) -> Cost {
        let mut types: HashMap<Place, &Quantizer> = HashMap::new();
        let mut saved_bytes = 0.0;
        for site in sites {
            let is_rounding =
                |edit: &&Edit| site.kind == QuantizerKind::Bias || !matches!(edit.change, Change::Shift(_));
            types.extend(
                site.edits
                    .iter()
                    .filter(is_rounding)
                    .filter_map(|edit| Some((edit.place, site.quantizer.as_ref()?))),
            );
            if let Place::Operand(node, index) = site.edits[0].place {
                saved_bytes += self.operand_counts[node][index] * f64::from(32 - site.bits().min(32)) / 8.0;
            }
        }
        // Signed and unsigned codes of one width need no conversion to speak of.
        let type_at =
            |place: Place| types.get(&place).map(|own| (own.dtype().bits(), own.dtype().is_float()));
        let type_read =
            |value: ValueId, node: NodeId| type_at(Place::Edge(value, node)).or(type_at(Place::Value(value)));
        let (mut narrow, mut conversions) = (0.0, BTreeSet::new());
        for (id, node) in graph.nodes.iter().enumerate() {
            let operand_type =
                |index: usize| type_at(Place::Operand(id, index)).or(type_read(node.operand(index)?, id));
            narrow += if (0..2).all(|index| operand_type(index).is_some_and(|(bits, _)| bits <= 8)) {
                self.multiply_adds[id]
            } else {
                0.0
            };
            let layer = self.of_node[id];
            let result = self.list[layer]
                .nodes
                .last()
                .and_then(|&last| graph.nodes[last].output())
                .filter(|&result| self.is_float[result]);
            let is_outer = |&value: &ValueId| {
                self.is_float[value]
                    && graph.values[value].producer.is_none_or(|own| self.of_node[own] != layer)
            };
            for (value, result) in node.reads().filter(is_outer).filter_map(|value| Some((value, result?))) {
                let read = type_read(value, id);
                // An input is given in whatever type it is read in.
                let is_made = graph.values[value].producer.is_some();
                conversions
                    .extend((is_made && read != type_at(Place::Value(value))).then_some((value, read)));
                conversions.extend(
                    (read != type_at(Place::Value(result)))
                        .then_some((result, None))
                        .filter(|_| node.operand(0) == Some(value)),
                );
            }
        }
        let stored = graph
            .values
            .iter()
            .filter(|value| value.producer.is_none())
            .filter_map(|value| value.constant.as_ref());
        let bytes: f64 =
            stored.map(|tensor| tensor.count() as f64 * f64::from(tensor.dtype().bits().max(32)) / 8.0).sum();
        Cost {
            weight_bytes: (bytes - saved_bytes).max(0.0) as u64,
            eight_bit_share: Real(narrow / self.multiply_adds.iter().sum::<f64>().max(1.0)),
            conversions: conversions.len(),
        }
    }
}
