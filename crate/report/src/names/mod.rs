//! What a layer is called wherever it is shown: by its module, as its author would call it.

mod short;

pub use short::{shorten, shorten_all};

use crate::graph::Role;
use crate::{GraphNode, Report};
use std::collections::{BTreeSet, HashMap, HashSet};

/// A branch that is longer than this belongs to no one block.
const MAX_BRANCH: usize = 128;

/// The layer's name for each tensor that a layer makes, includes or has as a weight.
pub struct Names<'a>(HashMap<&'a str, &'a str>);

impl<'a> Names<'a> {
    pub fn new(report: &'a Report) -> Names<'a> {
        let nodes = report.graph.iter();
        let mut names = HashMap::from_iter(nodes.map(|node| (&*node.tensor, &*node.name)));
        let fused = report.layers.iter().flat_map(|layer| {
            let parts = layer.fused.iter();
            parts.map(|part| (&*part.tensor, &*layer.tensor))
        });
        let weights = report.weights.iter();
        for (tensor, layer) in fused.chain(weights.map(|weight| (&*weight.tensor, &*weight.layer)))
        {
            if let Some(&name) = names.get(layer) {
                names.entry(tensor).or_insert(name);
            }
        }
        Names(names)
    }

    /// A tensor that is in no layer keeps its own name.
    pub fn of(&self, tensor: &'a str) -> &'a str {
        self.0.get(tensor).copied().unwrap_or(tensor)
    }
}

/// A module's path as Python writes it. PyTorch's older exporter repeats a list's name in its members: `layer1/layer1.0`.
pub fn dotted(module: &str) -> String {
    let parts = Vec::from_iter(module.split('/').filter(|part| !part.is_empty()));
    let is_repeated = |index: usize| {
        let rest = parts
            .get(index + 1)
            .and_then(|next| next.strip_prefix(parts[index]));
        rest.is_some_and(|rest| rest.starts_with('.'))
    };
    let kept = (0..parts.len()).filter(|&index| !is_repeated(index));
    Vec::from_iter(kept.map(|index| parts[index])).join(".")
}

fn parent(module: &str) -> &str {
    module.rsplit_once('/').map_or("", |(parent, _)| parent)
}

fn shared<'a>(mut module: &'a str, other: &str) -> &'a str {
    let holds = |module: &str| {
        let rest = other.strip_prefix(module);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    while !module.is_empty() && !holds(module) {
        module = parent(module);
    }
    module
}

/// The nodes between a join and the place where its inputs forked.
fn branches(nodes: &[GraphNode], join: usize) -> Vec<usize> {
    let mut frontier = BTreeSet::from_iter(nodes[join].inputs.iter().copied());
    let mut found = Vec::new();
    while let Some(latest) = frontier.pop_last().filter(|_| !frontier.is_empty()) {
        if found.len() == MAX_BRANCH {
            return Vec::new();
        }
        found.push(latest);
        frontier.extend(&nodes[latest].inputs);
    }
    found
}

fn follows_a_layer(role: Role) -> bool {
    matches!(
        role,
        Role::Clamp | Role::Homogeneous | Role::BatchNorm { .. }
    )
}

/// An exporter that transposes a MatMul's weight also renames it, but its bias still tells the module.
fn take_modules_of_biases(nodes: &mut [GraphNode], roles: &[Option<Role>]) {
    for id in (0..nodes.len()).filter(|&id| roles[id] == Some(Role::Add)) {
        if let [source] = nodes[id].inputs[..]
            && roles[source].is_some_and(Role::is_linear)
            && nodes[source].module.is_empty()
        {
            nodes[source].module = nodes[id].module.clone();
        }
    }
}

/// Operators with no weights often have no module. A residual Add is put in the block of its branch, and an
/// activation in that of its input.
fn infer_modules(nodes: &mut [GraphNode], roles: &[Option<Role>], is_stated: &[bool]) {
    for id in (0..nodes.len()).filter(|&id| !is_stated[id]) {
        let sources = match (roles[id], &nodes[id].inputs[..]) {
            (_, [_, _, ..]) => branches(nodes, id),
            (Some(role), inputs) if follows_a_layer(role) || role == Role::Other => inputs.to_vec(),
            _ => Vec::new(),
        };
        let blocks = sources.into_iter().filter_map(|source| {
            let module = &*nodes[source].module;
            let block = if is_stated[source] {
                parent(module)
            } else {
                module
            };
            (!module.is_empty()).then_some(block)
        });
        nodes[id].module = blocks.reduce(shared).unwrap_or_default().into();
    }
}

/// TensorFlow joins the names of fused operators with `;`, and PyTorch ends every name with `_output_0`.
fn plain(tensor: &str) -> &str {
    let first = tensor.split(';').next().unwrap_or(tensor);
    Some(first.trim_start_matches('/').trim_end_matches("_output_0"))
        .filter(|name| !name.is_empty())
        .unwrap_or(tensor)
}

/// Gives each node a different name, and a module if its neighbours show one. `roles` has the role of each node's
/// first operator, and `None` for the model's inputs.
pub fn assign(nodes: &mut [GraphNode], roles: &[Option<Role>]) {
    take_modules_of_biases(nodes, roles);
    let is_stated = Vec::from_iter(nodes.iter().map(|node| !node.module.is_empty()));
    if is_stated.contains(&true) {
        infer_modules(nodes, roles, &is_stated);
    }
    let is_linear = |id: usize| roles[id].is_some_and(Role::is_linear);
    // How many nodes each module has, and how many of those are linear.
    let mut members = HashMap::<&str, [usize; 2]>::new();
    let mut blocks = HashSet::new();
    for (id, node) in nodes.iter().enumerate() {
        let [all, linear] = members.entry(&node.module).or_default();
        (*all, *linear) = (*all + 1, *linear + usize::from(is_linear(id)));
        let ancestors = std::iter::successors(Some(&*node.module), |module| {
            (!module.is_empty()).then(|| parent(module))
        });
        blocks.extend(ancestors.skip(1));
    }
    // The layer that an activation with no module of its own follows.
    let activated = |id: usize| match nodes[id].inputs[..] {
        [source]
            if roles[id].is_some_and(follows_a_layer) && !is_stated[id] && is_stated[source] =>
        {
            Some(source)
        }
        _ => None,
    };
    let wanted = |(id, node): (usize, &GraphNode)| {
        let ([all, linear], module) = (members[&*node.module], dotted(&node.module));
        let is_whole_module = all == 1 || linear == 1 && is_linear(id);
        let local = match (
            node.op.split_once('+'),
            plain(&node.tensor).rsplit_once('/'),
        ) {
            (Some((first, _)), _) | (None, Some((_, first))) => first,
            (None, None) => &node.op,
        };
        match () {
            _ if roles[id].is_none() => node.tensor.clone(),
            _ if let Some(source) = activated(id) => {
                format!("{}.{local}", dotted(&nodes[source].module))
            }
            // PyTorch calls every result of an operator with several so.
            _ if module.is_empty() && node.tensor.starts_with("getitem") => local.into(),
            _ if module.is_empty() => plain(&node.tensor).into(),
            _ if is_whole_module && !blocks.contains(&*node.module) => module,
            _ => format!("{module}.{local}"),
        }
    };
    let wanted = Vec::from_iter(nodes.iter().enumerate().map(wanted));
    let mut taken = HashSet::<String>::from_iter(wanted.iter().cloned());
    let mut repeats = HashMap::<&str, usize>::new();
    for (node, name) in nodes.iter_mut().zip(&wanted) {
        let count = repeats
            .entry(name)
            .and_modify(|count| *count += 1)
            .or_default();
        node.name.clone_from(name);
        while *count > 0 {
            node.name = format!("{name}_{count}");
            if taken.insert(node.name.clone()) {
                break;
            }
            *count += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::WeightLayout;

    /// Each row is a tensor, its operator, its module and its inputs.
    fn named(rows: &[(&str, &str, &str, &[usize])]) -> Vec<String> {
        let node = |&(tensor, op, module, inputs): &(&str, &str, &str, &[usize])| GraphNode {
            tensor: tensor.into(),
            op: op.into(),
            module: module.into(),
            inputs: inputs.to_vec(),
            ..GraphNode::default()
        };
        let role = |node: &GraphNode| match node.op.split('+').next() {
            Some("Input") => None,
            Some("Conv" | "MatMul") => Some(Role::linear(WeightLayout::Columns)),
            Some("Add") => Some(Role::Add),
            Some("Relu") => Some(Role::Clamp),
            Some("ReduceMean" | "MaxPool") => Some(Role::Pool),
            _ => Some(Role::Other),
        };
        let mut nodes = Vec::from_iter(rows.iter().map(node));
        let roles = Vec::from_iter(nodes.iter().map(role));
        assign(&mut nodes, &roles);
        nodes.into_iter().map(|node| node.name).collect()
    }

    #[test]
    fn a_residual_add_and_its_activation_are_in_the_block_of_their_branch() {
        let names = named(&[
            ("image", "Input", "", &[]),
            ("relu", "Conv+Relu", "conv1", &[0]),
            ("relu_1", "Conv+Relu", "layer1.0/conv1", &[1]),
            ("getitem_6", "Conv", "layer1.0/conv2", &[2]),
            ("add", "Add", "", &[1, 3]),
            ("relu_2", "Relu", "", &[4]),
            ("getitem_9", "Conv", "layer2.0/conv1", &[5]),
            ("getitem_12", "Conv", "layer2.0/downsample.0", &[5]),
            ("relu_3", "Add+Relu", "", &[6, 7]),
            ("mean", "ReduceMean", "", &[8]),
        ]);
        let expected = "image conv1 layer1.0.conv1 layer1.0.conv2 layer1.0.Add layer1.0.Relu \
                        layer2.0.conv1 layer2.0.downsample.0 layer2.0.Add mean";
        assert_eq!(names.join(" "), expected);
    }

    #[test]
    fn an_activation_is_named_after_the_layer_that_it_follows() {
        let names = named(&[
            ("x", "Input", "", &[]),
            ("conv", "Conv", "stem", &[0]),
            ("relu", "Relu", "", &[1]),
            ("getitem", "MaxPool", "", &[2]),
        ]);
        assert_eq!(names.join(" "), "x stem stem.Relu MaxPool");
    }

    #[test]
    fn a_matmul_is_in_the_module_of_its_bias_and_not_of_its_input() {
        let names = named(&[
            ("x", "Input", "", &[]),
            ("norm", "Norm", "layers.1/norm", &[0]),
            ("val_7", "MatMul", "", &[1]),
            ("linear", "Add", "layers.2/q", &[2]),
        ]);
        assert_eq!(names.join(" "), "x layers.1.norm layers.2.q layers.2.q.Add");
    }

    #[test]
    fn the_operators_of_one_module_are_told_apart() {
        let names = named(&[
            ("x", "Input", "", &[]),
            ("/a/a.0/q/MatMul_output_0", "MatMul", "a/a.0/q", &[0]),
            ("/a/a.0/q/Add_output_0", "Add", "a/a.0/q", &[1]),
            ("/a/a.0/Add_1_output_0", "Add", "a/a.0", &[0, 2]),
            ("add_7", "Add", "a/a.0", &[0, 3]),
            ("add_8", "Add", "a/a.0", &[0, 4]),
        ]);
        assert_eq!(
            names.join(" "),
            "x a.0.q a.0.q.Add a.0.Add_1 a.0.Add a.0.Add_2"
        );
    }
}
