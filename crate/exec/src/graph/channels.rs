//! Where a graph's tensors have their channels, as far as its convolutions and pooling tell.

use super::{Graph, Node, Role, WeightLayout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channels {
    First,
    Last,
}

impl Channels {
    pub fn other(self) -> Channels {
        if self == Channels::First {
            Channels::Last
        } else {
            Channels::First
        }
    }

    /// The transposition that puts them here, from the other place.
    pub fn order(self, rank: usize) -> Vec<usize> {
        let mut order = Vec::from_iter(0..rank);
        match (self, order.get_mut(1..).filter(|rest| !rest.is_empty())) {
            (Channels::First, Some(rest)) => rest.rotate_right(1),
            (Channels::Last, Some(rest)) => rest.rotate_left(1),
            _ => {}
        }
        order
    }
}

fn is_spatial(node: &Node) -> bool {
    match node.role {
        Role::Linear(linear) => {
            !matches!(linear.layout, WeightLayout::Rows | WeightLayout::Columns)
        }
        _ => node.kind.is_pooling(),
    }
}

impl Graph {
    /// For each value. A transposition is taken to be a change of layout.
    pub fn channel_places(&self) -> Vec<Option<Channels>> {
        let own = if self.channels_last {
            Channels::Last
        } else {
            Channels::First
        };
        let mut places = vec![None; self.values.len()];
        for node in self.nodes.iter().filter(|node| is_spatial(node)) {
            node.operand(0)
                .into_iter()
                .chain(node.writes())
                .for_each(|value| places[value] = Some(own));
        }
        let passing = || {
            self.nodes
                .iter()
                .filter(|node| !matches!(node.role, Role::Linear(_) | Role::Reshape | Role::Shape))
        };
        let mut spread = |node: &Node, is_forward: bool| {
            for (input, output) in node
                .reads()
                .flat_map(|input| node.writes().map(move |output| (input, output)))
            {
                let (from, to) = if is_forward {
                    (input, output)
                } else {
                    (output, input)
                };
                let carried = places[from].map(|place| {
                    if node.kind == super::OpKind::Transpose {
                        place.other()
                    } else {
                        place
                    }
                });
                places[to] = places[to].or(carried.filter(|_| self.constant(input).is_none()));
            }
        };
        passing().rev().for_each(|node| spread(node, false));
        passing().for_each(|node| spread(node, true));
        places
    }
}
