//! An ETRecord: the edge graph that a device runs, and the maps from its dump's events to that graph.

use super::schema::{
    Argument, Metadata, Module, NodeJson, Program, names_in, read_json, rename_in,
};
use super::{Weights, add_pickled, build, pickle};
use crate::archive::Archive;
use crate::error::Result;
use crate::graph::Graph;
use crate::tensor::Tensor;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::collections::{HashMap, HashSet};

const AFTER_PASSES: &str = "edge_after_transform/forward";
const BEFORE_PASSES: [&str; 2] = [
    "edge_dialect_exported_program/forward",
    "edge_dialect_exported_program",
];

#[derive(Deserialize, Clone)]
pub struct Delegate {
    /// The backend's.
    pub name: String,
    /// From a tensor's name in the dump to handles.
    pub delegate_map: HashMap<String, Vec<i64>>,
}

#[derive(Clone)]
pub struct Provenance {
    /// The operator and the outputs of the nodes that have each debug handle, in graph order.
    pub nodes: HashMap<i64, Vec<(String, Vec<String>)>>,
    /// The handles of each instruction.
    pub handles: HashMap<i64, Vec<i64>>,
    /// By instruction.
    pub delegates: HashMap<i64, Delegate>,
    /// The inputs that the model was exported with.
    pub sample: Result<Vec<Tensor>>,
}

/// Handles refer to the first of these.
pub fn graph_entries(archive: &Archive) -> impl Iterator<Item = &str> {
    [AFTER_PASSES]
        .into_iter()
        .chain(BEFORE_PASSES)
        .filter(|name| archive.has(name))
}

fn quantizer_input(node: &NodeJson) -> Option<String> {
    names_in(
        node.argument("input")
            .filter(|_| node.op() == "quantize_per_tensor")?,
    )
    .pop()
}

/// QNN's passes take the quantizers of activations out. Names change too, so each node's is found by its ancestry.
fn restore_quantizers(after: &mut Module, before: &Module) {
    let mut first_quantizers = HashMap::new();
    for node in &before.graph.nodes {
        quantizer_input(node)
            .into_iter()
            .for_each(|input| _ = first_quantizers.entry(input).or_insert(node));
    }
    let ancestors: HashMap<&String, &NodeJson> = before
        .graph
        .nodes
        .iter()
        .filter_map(|node| Some((node.metadata.from_node.as_ref()?, node)))
        .collect();
    let still_quantized: HashSet<String> = after
        .graph
        .nodes
        .iter()
        .filter_map(quantizer_input)
        .collect();
    let (mut nodes, mut rounded, mut used) = (Vec::new(), HashMap::new(), HashMap::new());
    let mut quantize = |name: String,
                        like: &NodeJson,
                        nodes: &mut Vec<NodeJson>,
                        rounded: &mut HashMap<String, String>| {
        let steps = [
            name.clone(),
            format!("{name}:quantized"),
            format!("{name}:dequantized"),
        ];
        for (index, op) in ["quantize", "dequantize"].into_iter().enumerate() {
            let tensor = |name: &str| json!({"as_tensor": {"name": name}});
            let input = Argument {
                name: "input".into(),
                arg: tensor(&steps[index]),
            };
            nodes.push(NodeJson {
                name: None,
                target: format!("torch.ops.quantized_decomposed.{op}_per_tensor.default"),
                inputs: [input]
                    .into_iter()
                    .chain(
                        like.inputs
                            .iter()
                            .filter(|other| other.name != "input")
                            .cloned(),
                    )
                    .collect(),
                outputs: vec![tensor(&steps[index + 1])],
                metadata: Metadata::default(),
            });
        }
        let meta = after.graph.tensor_values.get(&name).cloned();
        after
            .graph
            .tensor_values
            .extend(meta.map(|meta| (steps[2].clone(), meta)));
        rounded.insert(name, steps[2].clone());
    };
    let inputs = after
        .signature
        .input_specs
        .iter()
        .filter_map(|spec| spec.get("user_input"))
        .flat_map(names_in);
    for (input, &like) in inputs
        .filter(|input| !still_quantized.contains(input))
        .filter_map(|input| Some((input.clone(), first_quantizers.get(&input)?)))
    {
        used.insert(input.clone(), like);
        quantize(input, like, &mut nodes, &mut rounded);
    }
    for mut node in std::mem::take(&mut after.graph.nodes) {
        let ancestor = node
            .metadata
            .from_node
            .as_ref()
            .and_then(|ancestry| ancestors.get(ancestry));
        let own = |index: usize| {
            first_quantizers
                .get(ancestor?.writes().get(index)?)
                .copied()
        };
        let inherited = node
            .reads()
            .first()
            .filter(|_| node.op() == "view_copy")
            .and_then(|input| used.get(input).copied());
        let found: Vec<_> = node
            .writes()
            .into_iter()
            .enumerate()
            .filter_map(|(index, name)| Some((name, own(index).or(inherited)?)))
            .collect();
        let is_quantizer = node.is_quantizer();
        node.inputs
            .iter_mut()
            .for_each(|input| rename_in(&mut input.arg, &rounded));
        nodes.push(node);
        for (name, like) in found
            .into_iter()
            .filter(|(name, _)| !is_quantizer && !still_quantized.contains(name))
        {
            used.insert(name.clone(), like);
            quantize(name, like, &mut nodes, &mut rounded);
        }
    }
    after.graph.nodes = nodes;
    after
        .signature
        .output_specs
        .iter_mut()
        .flat_map(HashMap::values_mut)
        .for_each(|spec| rename_in(spec, &rounded));
}

/// The method `forward` of a map, by instruction.
fn by_instruction<T: DeserializeOwned>(archive: &Archive, name: &str) -> Result<HashMap<i64, T>> {
    let Some(file) = archive
        .has(name)
        .then(|| archive.member(name))
        .transpose()?
    else {
        return Ok(HashMap::new());
    };
    Ok(read_json::<HashMap<String, HashMap<i64, T>>>(&file)?
        .remove("forward")
        .unwrap_or_default())
}

pub fn import(archive: &Archive, entry: &str) -> Result<(Graph, Provenance)> {
    let program = |entry: &str| {
        read_json::<Program>(&archive.member(entry)?).map(|program| program.graph_module)
    };
    let mut module = program(entry)?;
    if let Some(before) = graph_entries(archive)
        .nth(1)
        .filter(|_| entry == AFTER_PASSES)
    {
        restore_quantizers(&mut module, &program(before)?);
    }
    let mut weights = Weights::new();
    ["state_dict", "constants"]
        .into_iter()
        .try_for_each(|kind| add_pickled(&mut weights, archive, &format!("{entry}_{kind}")))?;
    let graph = build::build(&module, &weights)?;

    let mut nodes = HashMap::<i64, Vec<_>>::new();
    for node in &module.graph.nodes {
        let handle = node
            .metadata
            .debug_handle
            .as_ref()
            .and_then(|handle| handle.parse().ok());
        handle.into_iter().for_each(|handle| {
            nodes
                .entry(handle)
                .or_default()
                .push((node.op().to_string(), node.writes()))
        });
    }
    let listed = |handles: Value| {
        handles
            .as_array()
            .map_or(&[handles.clone()][..], Vec::as_slice)
            .iter()
            .filter_map(Value::as_i64)
            .collect()
    };
    let handles = by_instruction::<Value>(archive, "debug_handle_map")?
        .into_iter()
        .map(|(id, handles)| (id, listed(handles)))
        .collect();
    let saved = |name: &str| pickle::read(&archive.member(name)?);
    let sample =
        saved("representative_inputs").or_else(|_| saved(&format!("{entry}_example_inputs")));
    let sample = sample.and_then(|item| {
        item.tensors(10_000)
            .iter()
            .map(|tensor| tensor.read())
            .collect()
    });
    Ok((
        graph,
        Provenance {
            nodes,
            handles,
            delegates: by_instruction(archive, "delegate_map")?,
            sample,
        },
    ))
}
