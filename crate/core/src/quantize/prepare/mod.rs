//! Makes a float model ready for quantizers, without changing what it computes.

mod branches;
mod constants;
mod fold;
mod opset;
mod pin;

pub use pin::pin;

use super::changes::Changes;
use super::select::Selection;
use crate::align::{Probe, Skeleton};
use crate::error::Result;
use crate::graph::Graph;
use crate::import::onnx::Draft;
use crate::tensor::Tensor;

/// A draft, its graph with the same node indices, and one run of that.
pub struct Stage {
    pub draft: Draft,
    pub graph: Graph,
    pub probe: Probe,
}

impl Stage {
    pub fn new(mut draft: Draft, inputs: Vec<Tensor>) -> Result<Stage> {
        draft.normalize()?;
        draft.prune();
        let graph = draft.to_graph()?;
        let probe = Probe::run(&graph, inputs)?;
        probe.refusal.clone().map_or(Ok(Stage { draft, graph, probe }), Err)
    }

    /// Catches up with edits to the draft.
    fn refreshed(self) -> Result<Stage> {
        let Stage { draft, graph, probe } = self;
        drop(graph);
        Stage::new(draft, probe.inputs)
    }

    pub fn skeleton(&self) -> Skeleton<'_> {
        Skeleton::new(&self.graph, self.probe.clone())
    }

    pub fn simplified(mut self, selection: &mut Selection, changes: &mut Changes) -> Result<Stage> {
        // Each can give the others more to do.
        while constants::fold(&mut self, selection, changes)?
            || branches::inline(&mut self, selection, changes)?
            || constants::drop_copies(&mut self, selection, changes)
            || fold::into_weights(&mut self, selection, changes)?
        {
            self = self.refreshed()?;
        }
        Ok(self)
    }

    pub fn with_opset(mut self, opset: i64, changes: &mut Changes) -> Result<Stage> {
        if opset <= self.draft.opset() {
            return Ok(self);
        }
        changes.note("Raised the opset", &format!("from {} to {opset}", self.draft.opset()));
        opset::raise(&mut self, opset)?;
        self.refreshed()
    }
}
