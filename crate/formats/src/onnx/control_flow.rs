//! Brings the layers of a branch or of a loop's body into the main graph, where each is scored.

use super::model::OnnxModel;
use super::order;
use super::proto::{GraphProto, NodeProto};
use crate::error::Result;
use crate::tensor::{DType, Tensor};
use std::collections::{HashMap, HashSet};

/// It starts the name of a branch whose nodes are before their If. No file is written with it.
const HOISTED: &str = "\0hoisted ";
const BRANCHES: [&str; 2] = ["else_branch", "then_branch"];

/// An If by its first output, and whether its condition holds.
pub type TakenBranch = (String, bool);

fn hoisted_branch(node: &NodeProto) -> Option<usize> {
    let is_hoisted = |graph: &GraphProto| graph.name.starts_with(HOISTED);
    node.attributes
        .iter()
        .position(|attribute| attribute.graph.as_ref().is_some_and(is_hoisted))
}

/// Moves into each hoisted branch the nodes that only it needs, and lists those branches, the outer ones first.
fn sink(graph: &mut GraphProto, sunk: &mut Vec<TakenBranch>) -> Result<()> {
    graph.nodes = order::sorted(&graph.nodes)?.into_iter().cloned().collect();
    while let Some((id, place)) = graph
        .nodes
        .iter()
        .enumerate()
        .rev()
        .find_map(|(id, node)| Some((id, hoisted_branch(node)?)))
    {
        let mut branch = graph.nodes[id].attributes[place]
            .graph
            .take()
            .unwrap_or_default();
        let mut needed: HashSet<String> = graph
            .outputs
            .iter()
            .map(|output| output.name.clone())
            .collect();
        needed.extend(
            graph.nodes[id..]
                .iter()
                .flat_map(order::reads)
                .map(String::from),
        );
        let (mut kept, mut moved) = (graph.nodes.split_off(id), Vec::new());
        let mut before = Vec::new();
        for node in std::mem::take(&mut graph.nodes).into_iter().rev() {
            if node.outputs.iter().any(|name| needed.contains(name)) {
                needed.extend(order::reads(&node).map(String::from));
                before.push(node);
            } else {
                moved.push(node);
            }
        }
        branch.nodes.splice(..0, moved.into_iter().rev());
        branch.name = branch.name.replacen(HOISTED, "", 1);
        sunk.extend(kept[0].outputs.first().map(|output| {
            (
                output.clone(),
                kept[0].attributes[place].name == BRANCHES[1],
            )
        }));
        sink(&mut branch, sunk)?;
        kept[0].attributes[place].graph = Some(branch);
        graph.nodes = before.into_iter().rev().chain(kept).collect();
    }
    Ok(())
}

impl OnnxModel {
    /// Readies a subgraph's nodes for the main graph: its weights go there, and its names are made unlike those that are there.
    pub fn absorb(&mut self, subgraph: &mut GraphProto) -> Result<()> {
        let (everywhere, outer) = (
            self.names_in_use(),
            HashSet::<String>::from_iter(self.graph.defined_names().cloned()),
        );
        let weights =
            HashSet::<&String>::from_iter(subgraph.initializers.iter().map(|tensor| &tensor.name));
        let clashes = |name: &&String| {
            !name.is_empty()
                && (outer.contains(*name)
                    || self.constant(name).is_some()
                    || weights.contains(name) && everywhere.contains(*name))
        };
        let clashing = Vec::from_iter(subgraph.defined_names().filter(clashes).cloned());
        subgraph.rename(
            &clashing
                .into_iter()
                .map(|name| (name.clone(), self.fresh_name(&name)))
                .collect(),
        );
        for tensor in std::mem::take(&mut subgraph.initializers) {
            self.set_constant(&tensor.name, tensor.values()?);
        }
        let node_names =
            HashSet::<&String>::from_iter(self.graph.nodes.iter().map(|node| &node.name));
        subgraph
            .nodes
            .iter_mut()
            .filter(|node| node_names.contains(&node.name))
            .for_each(|node| node.name.clear());
        Ok(())
    }

    fn maker_of(&self, output: &str) -> Result<usize> {
        let id = self
            .graph
            .nodes
            .iter()
            .position(|node| node.outputs.iter().any(|name| name == output));
        id.ok_or_else(|| invalid!("nothing defines \"{output}\""))
    }

    pub fn is_hoisted(node: &NodeProto) -> bool {
        hoisted_branch(node).is_some()
    }

    /// The branch's nodes come before the If, and the branch only passes their results on. The other one stays as it is, so the
    /// model computes the same, and encoding puts the nodes back.
    pub fn hoist(&mut self, (output, is_then): &TakenBranch) -> Result<()> {
        let (id, name) = (self.maker_of(output)?, BRANCHES[usize::from(*is_then)]);
        let mut attribute = self.graph.nodes[id]
            .take_attribute(name)
            .unwrap_or_default();
        let branch = attribute
            .graph
            .as_mut()
            .ok_or_else(|| invalid!("an If has no {name}"))?;
        self.absorb(branch)?;
        let (nodes, mut copies) = (std::mem::take(&mut branch.nodes), Vec::new());
        for result in &mut branch.outputs {
            let copy = self.fresh_name(&format!("{}_result", result.name));
            copies.push(NodeProto::new("Identity", &[&result.name], &copy));
            result.name = copy;
        }
        (branch.nodes, branch.inner_values) = (copies, Vec::new());
        branch.name.insert_str(0, HOISTED);
        self.graph.nodes[id].attributes.push(attribute);
        self.graph.nodes.splice(id..id, nodes);
        Ok(())
    }

    /// With its hoisted nodes back in their branches, if it has any.
    pub(super) fn sunk(&self) -> Result<Option<(OnnxModel, Vec<TakenBranch>)>> {
        if !self.graph.nodes.iter().any(OnnxModel::is_hoisted) {
            return Ok(None);
        }
        let (mut model, mut branches) = (self.clone(), Vec::new());
        sink(&mut model.graph, &mut branches)?;
        let outer = HashSet::<String>::from_iter(model.graph.defined_names().cloned());
        model
            .graph
            .inner_values
            .retain(|value| outer.contains(&value.name));
        Ok(Some((model, branches)))
    }

    /// Writes out so many iterations of a Loop, whose tensors get `#0`, `#1`… after their names. The model then holds only for
    /// inputs that take as many.
    pub fn unroll(&mut self, output: &str, trips: usize) -> Result<()> {
        let id = self.maker_of(output)?;
        let mut body = self.graph.nodes[id]
            .take_attribute("body")
            .and_then(|mut body| body.graph.take())
            .unwrap_or_default();
        self.absorb(&mut body)?;
        let node = self.graph.nodes.remove(id);
        let holds = self.add_constant("true", Tensor::scalar(DType::Bool, 1.0));
        let (mut state, mut nodes) = (
            node.inputs.get(2..).unwrap_or_default().to_vec(),
            Vec::new(),
        );
        let mut stacks = vec![Vec::new(); node.outputs.len().saturating_sub(state.len())];
        for iteration in 0..trips {
            let counter =
                self.add_constant("iteration", Tensor::scalar(DType::I64, iteration as f64));
            let made = body
                .nodes
                .iter()
                .flat_map(|node| &node.outputs)
                .filter(|name| !name.is_empty());
            let mut names: HashMap<String, String> = made
                .map(|name| {
                    (
                        name.clone(),
                        self.fresh_name(&format!("{name}#{iteration}")),
                    )
                })
                .collect();
            names.extend(
                body.inputs
                    .iter()
                    .map(|input| input.name.clone())
                    .zip([counter, holds.clone()].into_iter().chain(state.clone())),
            );
            let mut turn = body.clone();
            turn.rename(&names);
            turn.nodes
                .iter_mut()
                .filter(|node| !node.name.is_empty())
                .for_each(|node| node.name += &format!("#{iteration}"));
            nodes.append(&mut turn.nodes);
            let mut results = turn
                .outputs
                .iter()
                .skip(1)
                .map(|result| result.name.clone());
            state
                .iter_mut()
                .zip(&mut results)
                .for_each(|(carried, result)| *carried = result);
            stacks
                .iter_mut()
                .zip(results)
                .for_each(|(stack, row)| stack.push(row));
        }
        let (finals, stacked) = node.outputs.split_at(state.len().min(node.outputs.len()));
        nodes.extend(
            state
                .iter()
                .zip(finals)
                .map(|(last, output)| NodeProto::new("Identity", &[last], output)),
        );
        for (rows, output) in stacks.iter().zip(stacked) {
            let sequence = self.fresh_name(&format!("{output}_rows"));
            let mut stack = NodeProto::new("ConcatFromSequence", &[&sequence], output);
            stack.set_int("axis", 0);
            stack.set_int("new_axis", 1);
            nodes.extend([
                NodeProto::new(
                    "SequenceConstruct",
                    &Vec::from_iter(rows.iter().map(String::as_str)),
                    &sequence,
                ),
                stack,
            ]);
        }
        self.graph.nodes.splice(
            id..id,
            nodes
                .into_iter()
                .filter(|node| node.outputs.iter().any(|name| !name.is_empty())),
        );
        Ok(())
    }
}
