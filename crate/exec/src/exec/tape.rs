//! An inference that keeps every value, for the reverse pass and to resume from.

use super::run_node;
use crate::error::Result;
use crate::graph::{Graph, NodeId, ValueId};
use crate::tensor::Tensor;

/// The nodes that some values depend on.
pub struct Schedule {
    /// In graph order.
    pub nodes: Vec<NodeId>,
    /// For each value: the last of them to read it, or past all of them if it is one of the values.
    pub last_reader: Vec<Option<NodeId>>,
}

impl Schedule {
    pub fn new(graph: &Graph, values: &[ValueId]) -> Schedule {
        let mut schedule = Schedule {
            nodes: Vec::new(),
            last_reader: vec![None; graph.values.len()],
        };
        values
            .iter()
            .for_each(|&value| schedule.last_reader[value] = Some(graph.nodes.len()));
        for (id, node) in graph.nodes.iter().enumerate().rev() {
            if node.writes().any(|value| {
                schedule.last_reader[value].is_some() && graph.constant(value).is_none()
            }) {
                schedule.nodes.push(id);
                node.reads()
                    .for_each(|value| _ = schedule.last_reader[value].get_or_insert(id));
            }
        }
        schedule.nodes.reverse();
        schedule
    }
}

pub struct Tape<'a> {
    graph: &'a Graph,
    values: Vec<Option<Tensor>>,
    held: Vec<ValueId>,
}

impl<'a> Tape<'a> {
    /// With nothing computed yet.
    pub fn new(graph: &'a Graph, inputs: Vec<Tensor>) -> Tape<'a> {
        let mut tape = Tape {
            graph,
            values: vec![None; graph.values.len()],
            held: Vec::new(),
        };
        graph
            .inputs
            .iter()
            .zip(inputs)
            .for_each(|(&input, tensor)| tape.values[input] = Some(tensor));
        tape
    }

    pub fn record(graph: &'a Graph, schedule: &Schedule, inputs: Vec<Tensor>) -> Result<Tape<'a>> {
        let mut tape = Tape::new(graph, inputs);
        schedule.nodes.iter().try_for_each(|&id| tape.compute(id))?;
        Ok(tape)
    }

    pub(super) fn compute(&mut self, id: NodeId) -> Result<()> {
        let node = &self.graph.nodes[id];
        let results = run_node(node, self.list(&node.inputs))
            .map_err(|error| error.within(self.graph.describe(node)))?;
        for (&output, tensor) in node.outputs.iter().zip(results) {
            if let Some(output) = output.filter(|&output| !self.is_held(output)) {
                self.values[output] = Some(tensor);
            }
        }
        Ok(())
    }

    pub fn get(&self, value: ValueId) -> Option<&Tensor> {
        self.graph.constant(value).or(self.values[value].as_ref())
    }

    pub fn list(&self, values: &[Option<ValueId>]) -> Vec<Option<Tensor>> {
        values
            .iter()
            .map(|&value| self.get(value?).cloned())
            .collect()
    }

    /// A run that resumes from this tape keeps that value, whatever changes before it.
    pub fn hold(&mut self, value: ValueId, tensor: Tensor) {
        self.values[value] = Some(tensor);
        self.held.push(value);
    }

    pub fn is_held(&self, value: ValueId) -> bool {
        self.held.contains(&value)
    }

    pub fn free(&mut self, value: ValueId) {
        if !self.is_held(value) {
            self.values[value] = None;
        }
    }
}
