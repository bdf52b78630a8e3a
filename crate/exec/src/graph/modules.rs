//! The module that each operator belongs to, as a path like `encoder/layer.3/attention`.

use super::{Graph, Node, NodeId};

pub struct Modules<'a> {
    graph: &'a Graph,
    readers: Vec<Vec<NodeId>>,
}

/// PyTorch's `layer.3.attention`. An index stays with its list.
fn from_dotted(name: &str) -> String {
    let is_index = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let parts = name
        .split('.')
        .map(|part| format!("{}{part}", if is_index(part) { '.' } else { '/' }));
    String::from_iter(parts).split_off(1)
}

/// TensorFlow joins the names of fused operators with `;`.
fn folder_of(name: &str) -> Option<String> {
    Some(
        name.split(';')
            .next()?
            .rsplit_once('/')?
            .0
            .trim_matches('/')
            .into(),
    )
}

impl<'a> Modules<'a> {
    pub fn new(graph: &'a Graph) -> Modules<'a> {
        Modules {
            graph,
            readers: graph.readers(),
        }
    }

    /// What the file states, or else what the names of the node, its result or its weights tell. It may be empty.
    pub fn of(&self, node: &Node) -> String {
        let by_weight = || {
            // Exporters merge equal weights, which then bear the name of one module only.
            let own = node.reads().filter(|&value| {
                self.graph.constant(value).is_some() && self.readers[value].len() == 1
            });
            own.filter_map(|value| self.graph.name(value).rsplit_once('.'))
                .find(|(_, last)| last.starts_with(char::is_alphabetic))
                .map(|(module, _)| from_dotted(module))
        };
        (!node.module.is_empty())
            .then(|| from_dotted(&node.module))
            .or_else(|| folder_of(&node.name))
            .or_else(|| folder_of(self.graph.name(node.output()?)))
            .or_else(by_weight)
            .unwrap_or_default()
    }
}
