//! The groups of nodes that share a scheme, and how much work they are.

use crate::align::Skeleton;
use crate::graph::{Graph, Node, NodeId, OpKind, Role, ValueId, WeightLayout};
use std::collections::HashMap;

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

/// The default has none, which will do for a spec that is only written.
#[derive(Default)]
pub struct Layers {
    pub list: Vec<Layer>,
    pub of_node: Vec<usize>,
    /// For each node, and one past them: the share of an inference's time that is still to come.
    pub remaining: Vec<f64>,
    /// For each value, without those that read its shape alone.
    pub readers: Vec<Vec<NodeId>>,
    /// For each node.
    pub(super) multiply_adds: Vec<f64>,
    /// For each value that is computed in floats.
    pub is_float: Vec<bool>,
}

fn multiply_adds(node: &Node, shape: impl Fn(Option<ValueId>) -> Vec<f64>) -> f64 {
    let [input, weight, output] = [node.operand(0), node.operand(1), node.output()].map(&shape);
    let count = |shape: &[f64]| shape.iter().product::<f64>();
    let Role::Linear(linear) = node.role else {
        // Each row of the input meets each weight once.
        let weights = node
            .kind
            .inner_weights()
            .iter()
            .filter(|_| node.kind != OpKind::EmbedLayerNormalization);
        let rows = count(&input) / input.last().map_or(1.0, |width| width.max(1.0));
        return weights
            .map(|&index| rows * count(&shape(node.operand(index))))
            .sum::<f64>()
            .max(0.0);
    };
    // The sizes multiply to this whatever the order of the axes is.
    match linear.layout {
        WeightLayout::Rows | WeightLayout::Columns if weight.len() == 2 => {
            count(&output) * count(&weight) / output.last().map_or(1.0, |columns| columns.max(1.0))
        }
        WeightLayout::Rows | WeightLayout::Columns => count(&output) * input.last().unwrap_or(&1.0),
        WeightLayout::Conv { .. } => {
            count(&weight) * count(&output)
                / output.get(1).map_or(1.0, |channels| channels.max(1.0))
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
        let (graph, facts) = (skeleton.graph, |value: Option<ValueId>| {
            skeleton.probe.facts[value?].as_ref()
        });
        let shape = |value: Option<ValueId>| {
            Vec::from_iter(
                facts(value)
                    .iter()
                    .flat_map(|facts| &facts.shape)
                    .map(|&size| size as f64),
            )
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
        };
        layers
            .readers
            .iter_mut()
            .for_each(|readers| readers.retain(|&id| graph.nodes[id].role != Role::Shape));
        let mut numbers = HashMap::new();
        for (id, node) in graph.nodes.iter().enumerate() {
            let number = *numbers.entry(group(id)).or_insert(layers.list.len());
            layers
                .list
                .resize(layers.list.len().max(number + 1), Layer::default());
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
            let (own, layer) = (
                if is_run {
                    multiply_adds(node, channels_first)
                } else {
                    0.0
                },
                &mut layers.list[number],
            );
            let constants = node.operands.iter().filter(|value| {
                is_run && value.is_some_and(|value| graph.constant(value).is_some())
            });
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
        (0..graph.nodes.len())
            .rev()
            .for_each(|id| layers.remaining[id] += layers.remaining[id + 1]);
        let whole = layers.remaining[0].max(1.0);
        layers
            .remaining
            .iter_mut()
            .for_each(|share| *share /= whole);
        layers
    }

    /// The tensor that users see this value as part of.
    pub fn name_of<'a>(&'a self, graph: &'a Graph, value: ValueId) -> &'a str {
        graph.values[value]
            .producer
            .map_or(graph.name(value), |node| {
                &self.list[self.of_node[node]].name
            })
    }
}
