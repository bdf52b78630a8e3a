//! A tape that keeps one segment of a large inference at a time, and computes an earlier one again from its checkpoint.

use super::{Schedule, Tape};
use crate::error::Result;
use crate::graph::{Graph, NodeId, Role, ValueId};
use crate::tensor::Tensor;

/// An inference with fewer values than this is kept whole.
pub const SEGMENT_VALUES: u64 = 1 << 25;

/// Positions count the schedule's nodes.
pub struct CheckpointedTape<'a> {
    pub tape: Tape<'a>,
    graph: &'a Graph,
    nodes: &'a [NodeId],
    /// Where each segment starts. The last is the one on the tape.
    starts: Vec<usize>,
    /// For each value that was computed.
    pub is_float: Vec<bool>,
}

impl<'a> CheckpointedTape<'a> {
    /// A segment has at least `segment_values`. Later ones are shorter, by the room that the checkpoints before them take, so
    /// memory grows with the square root of the depth.
    pub fn record(
        graph: &'a Graph,
        schedule: &'a Schedule,
        inputs: Vec<Tensor>,
        segment_values: u64,
    ) -> Result<CheckpointedTape<'a>> {
        let (nodes, mut last_reader) = (&schedule.nodes[..], schedule.last_reader.clone());
        // A concatenation's parts are observed with it.
        for node in nodes
            .iter()
            .map(|&id| &graph.nodes[id])
            .filter(|node| node.role == Role::Concat)
        {
            let end = node.writes().filter_map(|value| last_reader[value]).max();
            node.reads()
                .for_each(|part| last_reader[part] = last_reader[part].max(end));
        }
        let (mut tape, mut starts, mut is_float) = (
            Tape::new(graph, inputs),
            vec![0],
            vec![false; graph.values.len()],
        );
        let size =
            |tape: &Tape, value: ValueId| tape.get(value).map_or(0, |tensor| tensor.count() as u64);
        let (mut segment, mut in_segment, mut in_all) = (Vec::new(), 0, 0);
        for (position, &id) in nodes.iter().enumerate() {
            let (mean, left) = (in_all / position.max(1) as u64, nodes.len() - position);
            if in_segment > segment_values.max(mean * (2 * left as u64).isqrt()) {
                let unread = segment
                    .drain(..)
                    .filter(|&value| last_reader[value] < Some(id));
                unread.for_each(|value| tape.free(value));
                in_segment = 0;
                starts.push(position);
            }
            tape.compute(id)?;
            for value in graph.nodes[id].writes() {
                is_float[value] = tape
                    .get(value)
                    .is_some_and(|tensor| tensor.dtype().is_float());
                in_segment += size(&tape, value);
                in_all += size(&tape, value);
                segment.push(value);
            }
        }
        Ok(CheckpointedTape {
            tape,
            graph,
            nodes,
            starts,
            is_float,
        })
    }

    /// Puts on the tape the results of the node at this position, and all earlier values that it or a later node reads. It never
    /// goes forward again.
    pub fn rewind(&mut self, position: usize) -> Result<()> {
        let segments = self.starts.partition_point(|&start| start <= position);
        let Some(&end) = self.starts.get(segments) else {
            return Ok(());
        };
        self.starts.truncate(segments);
        let later = self.nodes[end..]
            .iter()
            .flat_map(|&id| self.graph.nodes[id].writes());
        later.for_each(|value| self.tape.free(value));
        self.nodes[self.starts[segments - 1]..end]
            .iter()
            .try_for_each(|&id| self.tape.compute(id))
    }
}
