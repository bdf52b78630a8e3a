//! What nodes read, and an order to run them in. Some tools append nodes out of order.

use super::proto::{GraphProto, NodeProto};
use crate::error::Result;
use std::collections::{BTreeSet, HashMap, HashSet};

pub fn reads(node: &NodeProto) -> impl Iterator<Item = &str> {
    node.inputs
        .iter()
        .map(String::as_str)
        .filter(|name| !name.is_empty())
        .chain(node.subgraphs().flat_map(captures))
}

/// The names that a subgraph takes from the graphs around it.
pub fn captures(graph: &GraphProto) -> Vec<&str> {
    let own: HashSet<&str> = graph.defined_names().map(String::as_str).collect();
    let used = graph
        .nodes
        .iter()
        .flat_map(reads)
        .chain(graph.outputs.iter().map(|output| output.name.as_str()));
    used.filter(|name| !own.contains(name))
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

/// Keeps the file's order wherever that is valid.
pub fn sorted(nodes: &[NodeProto]) -> Result<Vec<&NodeProto>> {
    #[derive(Clone, Copy, PartialEq)]
    enum State {
        New,
        Open,
        Placed,
    }
    let outputs = nodes
        .iter()
        .enumerate()
        .flat_map(|(id, node)| node.outputs.iter().map(move |name| (name.as_str(), id)));
    let producers: HashMap<&str, usize> = outputs.collect();
    let (mut states, mut order) = (vec![State::New; nodes.len()], Vec::new());
    let mut stack: Vec<usize> = (0..nodes.len()).rev().collect();
    while let Some(id) = stack.pop() {
        match states[id] {
            State::Placed => {}
            State::Open => {
                states[id] = State::Placed;
                order.push(&nodes[id]);
            }
            State::New => {
                states[id] = State::Open;
                stack.push(id);
                for (name, &producer) in
                    reads(&nodes[id]).filter_map(|name| producers.get_key_value(name))
                {
                    ensure!(
                        states[producer] != State::Open,
                        "\"{name}\" depends on itself"
                    );
                    stack.push(producer);
                }
            }
        }
    }
    Ok(order)
}
