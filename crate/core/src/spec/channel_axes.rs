//! Which axis of each tensor holds channels, as the weights before and after it tell. The others hold tokens, time or space.

use crate::align::Skeleton;
use crate::graph::{Node, OpKind, Role, ValueId, WeightLayout};
use crate::tensor::shape::position;

struct Axes<'a> {
    side: &'a Skeleton<'a>,
    found: Vec<Option<usize>>,
}

impl<'a> Axes<'a> {
    fn shape(&self, value: ValueId) -> &'a [usize] {
        self.side.probe.facts[value]
            .as_ref()
            .map_or(&[], |facts| &facts.shape)
    }

    fn seed(&mut self, node: &Node) {
        let graph = self.side.graph;
        let has_weight = node
            .operand(1)
            .is_some_and(|weight| graph.constant(weight).is_some());
        let is_last = match node.role {
            Role::Linear(linear)
                if matches!(
                    linear.layout,
                    WeightLayout::Conv { .. } | WeightLayout::ConvTranspose { .. }
                ) =>
            {
                graph.channels_last
            }
            Role::Linear(linear) if has_weight && !linear.transposes_value => true,
            Role::Norm { axis: None } => true,
            _ => return,
        };
        for value in node.operand(0).into_iter().chain(node.output()) {
            let rank = self.shape(value).len();
            self.found[value] =
                self.found[value].or((rank > 1).then(|| if is_last { rank - 1 } else { 1 }));
        }
    }

    /// From a node's input to its result, or back.
    fn carried(&self, node: &Node, [from, to]: [ValueId; 2], is_forward: bool) -> Option<usize> {
        let (axis, source, target) = (self.found[from]?, self.shape(from), self.shape(to));
        match (node.role, node.transposition()) {
            (_, Some(order)) if is_forward => order
                .iter()
                .position(|&place| position(place, order.len()) == Some(axis)),
            (_, Some(order)) => position(*order.get(axis)?, order.len()),
            (Role::Linear(_) | Role::Shape | Role::Select, _) => None,
            // Heads are split off the last axis.
            (Role::Reshape, _) if axis + 1 == source.len() => target
                .last()
                .filter(|&&size| size > 1 && source[axis] % size == 0)
                .map(|_| target.len() - 1),
            (Role::Reshape, _) => (target.get(..=axis) == Some(&source[..=axis])).then_some(axis),
            _ => (source.len() == target.len()).then_some(axis),
        }
    }

    fn spread(&mut self, node: &Node, is_forward: bool) {
        for (input, output) in node
            .reads()
            .flat_map(|input| node.writes().map(move |output| (input, output)))
        {
            let [from, to] = if is_forward {
                [input, output]
            } else {
                [output, input]
            };
            if self.side.graph.constant(input).is_none() {
                self.found[to] = self.found[to].or(self.carried(node, [from, to], is_forward));
            }
        }
    }
}

/// For each value.
pub fn channel_axes(side: &Skeleton) -> Vec<Option<usize>> {
    let (nodes, mut axes) = (
        &side.graph.nodes,
        Axes {
            side,
            found: vec![None; side.graph.values.len()],
        },
    );
    nodes.iter().for_each(|node| axes.seed(node));
    nodes.iter().for_each(|node| axes.spread(node, true));
    nodes.iter().rev().for_each(|node| axes.spread(node, false));
    axes.found
}

/// The axis of a layer's weight that holds its output channels.
pub fn channel_axis(node: &Node, operand: usize, rank: usize) -> Option<usize> {
    let Role::Linear(linear) = node.role else {
        // TFLite's recurrent layers have one scale for each gate's matrix.
        let has_channels = node.kind.inner_weights().contains(&operand)
            && (rank == 3 || node.kind == OpKind::SelfAttention);
        return has_channels.then_some(1);
    };
    (operand == 1 && rank > 1).then(|| linear.layout.axes(rank)[0])
}
