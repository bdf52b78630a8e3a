//! Model-local functions. Each call becomes the function's nodes, so that they are layers like any others.

use super::proto::{FunctionProto, GraphProto, ModelProto, NodeProto};
use crate::error::Result;
use crate::limits::{MAX_CALL_DEPTH, MAX_INLINED_BYTES};
use prost::Message;
use std::collections::{HashMap, HashSet};

struct Inliner<'a> {
    /// By domain, name and overload.
    functions: HashMap<[String; 3], &'a FunctionProto>,
    prefixes: HashSet<String>,
    bytes: u64,
}

/// Gives the nodes of a function the attributes of its caller, and drops those that have no value.
fn bind(nodes: &mut [NodeProto], call: &NodeProto, function: &FunctionProto) {
    for node in nodes {
        node.subgraphs_mut()
            .for_each(|graph| bind(&mut graph.nodes, call, function));
        node.attributes.retain_mut(|attribute| {
            if attribute.reference.is_empty() {
                return true;
            }
            let mut given = call.attributes.iter().chain(&function.defaults);
            let Some(value) = given.find(|value| value.name == attribute.reference) else {
                return false;
            };
            let name = std::mem::take(&mut attribute.name);
            *attribute = value.clone();
            attribute.name = name;
            true
        });
    }
}

impl Inliner<'_> {
    fn expansion(&mut self, call: &NodeProto, function: &FunctionProto) -> Result<GraphProto> {
        let mut prefix = [&call.name]
            .into_iter()
            .chain(&call.outputs)
            .find(|name| !name.is_empty())
            .cloned()
            .unwrap_or_default();
        if !self.prefixes.insert(prefix.clone()) {
            prefix = format!("{prefix}#{}", self.bytes);
        }
        let mut body = GraphProto::default();
        body.nodes = function.nodes.clone();
        let own_name = |name: &String| format!("{prefix}/{name}");
        let inner = body.defined_names().filter(|name| !name.is_empty());
        let mut names: HashMap<String, String> =
            inner.map(|name| (name.clone(), own_name(name))).collect();
        let given = |place: usize| call.inputs.get(place).cloned().unwrap_or_default();
        names.extend(
            function
                .inputs
                .iter()
                .enumerate()
                .map(|(place, name)| (name.clone(), given(place))),
        );
        let (mut returned, mut copies) = (HashSet::new(), Vec::new());
        for (inner, outer) in function
            .outputs
            .iter()
            .zip(&call.outputs)
            .filter(|(_, outer)| !outer.is_empty())
        {
            match names.get(inner) {
                Some(known) if function.inputs.contains(inner) || !returned.insert(inner) => {
                    copies.push(NodeProto::new("Identity", &[known], outer))
                }
                _ => _ = names.insert(inner.clone(), outer.clone()),
            }
        }
        body.rename(&names);
        bind(&mut body.nodes, call, function);
        body.nodes
            .iter_mut()
            .filter(|node| !node.name.is_empty())
            .for_each(|node| node.name = own_name(&node.name));
        body.nodes.extend(copies);
        self.bytes += 1 + body.encoded_len() as u64;
        if self.bytes > MAX_INLINED_BYTES {
            return Err(error!(
                TooLarge,
                "its functions, written out, pass the limit of {} MiB",
                MAX_INLINED_BYTES >> 20
            ));
        }
        Ok(body)
    }

    fn inline(&mut self, graph: &mut GraphProto, depth: usize) -> Result<()> {
        if depth > MAX_CALL_DEPTH {
            return Err(error!(
                TooLarge,
                "its functions call one another past the limit of {MAX_CALL_DEPTH} deep"
            ));
        }
        for mut node in std::mem::take(&mut graph.nodes) {
            match self
                .functions
                .get(&[&node.domain, &node.op_type, &node.overload].map(String::clone))
                .copied()
            {
                Some(function) => {
                    let mut body = self.expansion(&node, function)?;
                    self.inline(&mut body, depth + 1)?;
                    graph.nodes.append(&mut body.nodes);
                }
                None => {
                    node.subgraphs_mut()
                        .try_for_each(|subgraph| self.inline(subgraph, depth + 1))?;
                    graph.nodes.push(node);
                }
            }
        }
        Ok(())
    }
}

pub fn inline(model: &mut ModelProto, graph: &mut GraphProto) -> Result<()> {
    let functions = std::mem::take(&mut model.functions);
    for opset in functions.iter().flat_map(|function| &function.opsets) {
        if model
            .opsets
            .iter()
            .all(|known| known.domain != opset.domain)
        {
            model.opsets.push(opset.clone());
        }
    }
    let by_name = functions.iter().map(|function| {
        (
            [&function.domain, &function.name, &function.overload].map(String::clone),
            function,
        )
    });
    Inliner {
        functions: by_name.collect(),
        prefixes: HashSet::new(),
        bytes: 0,
    }
    .inline(graph, 0)
}
