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
    let (folder, _) = name.split(';').find_map(|piece| piece.rsplit_once('/'))?;
    Some(folder.trim_matches('/').into())
}

/// The module in a name like `layer1.0.conv1.weight`, `conv1_weights` or `conv2d/Kernel`.
fn owner_of(weight: &str) -> Option<String> {
    const MADE_BY_CONVERTERS: [&str; 4] = ["arith.", "std.", "tfl.", "onnx::"];
    if MADE_BY_CONVERTERS
        .iter()
        .any(|start| weight.starts_with(start))
    {
        return None;
    }
    // TICO keeps the names that torch.export gives to parameters.
    let weight = weight.trim_start_matches("tico::p_");
    let dotted = weight
        .rsplit_once('.')
        .filter(|(_, last)| last.starts_with(char::is_alphabetic));
    let suffixed = || {
        weight
            .rsplit_once('_')
            .filter(|(_, last)| matches!(*last, "weight" | "weights" | "kernel"))
    };
    folder_of(weight).or_else(|| {
        dotted
            .or_else(suffixed)
            .map(|(module, _)| from_dotted(module))
    })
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
            let mut own = node.reads().filter(|&value| {
                self.graph.constant(value).is_some() && self.readers[value].len() == 1
            });
            own.find_map(|value| owner_of(self.graph.name(value)))
        };
        (!node.module.is_empty())
            .then(|| from_dotted(&node.module))
            .or_else(|| folder_of(&node.name))
            .or_else(|| folder_of(self.graph.name(node.output()?)))
            .or_else(by_weight)
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weight_names_its_module_unless_a_converter_named_it() {
        let names = [
            "layer1.0.conv1.weight",
            "conv1_weights",
            "conv2d/Kernel",
            "arith.constant3",
            "conv_0.1",
        ];
        let modules = names.map(|name| owner_of(name).unwrap_or_default());
        assert_eq!(modules, ["layer1.0/conv1", "conv1", "conv2d", "", ""]);
        assert_eq!(
            folder_of("Relu;stem/BiasAdd;stem/Conv2D").as_deref(),
            Some("stem")
        );
    }
}
