//! About how much memory a sample takes, so that hosts work on no more of them at once than fit.

use super::{Engine, PassKind, PassRequest};
use crate::align::Probe;
use crate::exec::{SEGMENT_VALUES, Schedule};
use crate::graph::{Graph, ValueId};

/// Three inferences in step, and what their operators copy.
const INFERENCES: u64 = 5;
/// The same, with a gradient for each random sum.
const GRADIENTS: u64 = 8;

/// The values that one inference computes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Activations {
    at_once: u64,
    in_all: u64,
}

impl Activations {
    pub fn of(graph: &Graph, probe: &Probe) -> Activations {
        let (schedule, mut found) = (Schedule::new(graph, &graph.outputs), Activations::default());
        let size = |value: ValueId| {
            probe.facts[value]
                .as_ref()
                .map_or(0, |facts| facts.shape.iter().product::<usize>() as u64)
        };
        let (mut alive, mut freed_by) = (0, vec![0; graph.nodes.len() + 1]);
        for &id in &schedule.nodes {
            for value in graph.nodes[id].writes() {
                alive += size(value);
                found.in_all += size(value);
                freed_by[schedule.last_reader[value].unwrap_or(id)] += size(value);
            }
            found.at_once = found.at_once.max(alive);
            alive -= freed_by[id];
        }
        found
    }

    /// With checkpoints.
    fn on_tape(self) -> u64 {
        let grown = (2.0 * self.in_all as f64 * self.at_once as f64).sqrt();
        self.in_all.min(SEGMENT_VALUES + grown as u64)
    }
}

impl Engine {
    pub fn bytes_per_sample(&self, request: &PassRequest) -> u64 {
        let measure = || match (self.comparison(), &request.sample_set.preparation) {
            (Ok(comparison), _) => Some(comparison.activations()),
            (_, preparation) => Some(
                self.quantizer()
                    .ok()?
                    .prepare(preparation.as_ref()?)
                    .ok()?
                    .activations(),
            ),
        };
        let Some(&activations) = self
            .activations
            .get()
            .or_else(|| measure().map(|found| self.activations.get_or_init(|| found)))
        else {
            return 0;
        };
        let values = match request.kind {
            PassKind::Local => 0,
            PassKind::Train(_) => GRADIENTS * activations.at_once + 2 * activations.in_all,
            PassKind::Estimate(_) => GRADIENTS * activations.at_once + activations.on_tape(),
            PassKind::Try => INFERENCES * activations.at_once + activations.on_tape(),
            _ => INFERENCES * activations.at_once,
        };
        values * size_of::<f32>() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Net, noise};

    #[test]
    fn a_value_counts_until_its_last_reader_has_run() {
        let net = Net::new(&[1, 10])
            .node("Relu", &["x"], "a")
            .node("Tanh", &["a"], "b")
            .node("Exp", &["b"], "c");
        let graph = net
            .node("Neg", &["c"], "d")
            .node("Add", &["a", "d"], "y")
            .model()
            .graph;
        let probe = Probe::run(&graph, vec![noise(&[1, 10], 0)]).unwrap();
        assert_eq!(
            Activations::of(&graph, &probe),
            Activations {
                at_once: 30,
                in_all: 50
            }
        );
    }
}
