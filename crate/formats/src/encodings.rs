//! Which integer tensors stand for real numbers.

use crate::graph::{Encoding, Graph, Node, QuantLayout, Role, ValueId};

/// Says that a slot of the body holds codes, and which slots hold their scale and zero point.
pub struct QuantizedSlot {
    pub codes: usize,
    pub scale: usize,
    pub zero: Option<usize>,
    pub layout: QuantLayout,
}

impl QuantizedSlot {
    /// The same in the graph's terms, if all three are inputs or outputs of the node.
    pub fn resolve(&self, node: &Node) -> Option<(ValueId, Encoding)> {
        let results = &node.body.as_ref().ok()?.results;
        let value = |slot: usize| match node.inputs.get(slot) {
            Some(input) => *input,
            None => *node
                .outputs
                .get(results.iter().position(|&result| result == slot)?)?,
        };
        let zero = match self.zero {
            Some(zero) => Some(value(zero)?),
            None => None,
        };
        Some((
            value(self.codes)?,
            Encoding {
                scale: value(self.scale)?,
                zero,
                layout: self.layout,
            },
        ))
    }
}

/// Codes keep their meaning through operators that only pick or move them.
pub fn spread_encodings(graph: &mut Graph) {
    let Graph { nodes, values, .. } = graph;
    let carries = |node: &&Node| {
        !node.is_quantized()
            && (node.role.only_moves() || matches!(node.role, Role::Pool | Role::Pad | Role::Clamp))
    };
    let links = || {
        nodes.iter().filter(carries).flat_map(|node| {
            node.writes()
                .filter_map(|output| Some((node.operand(0)?, output, node.picks_rows())))
        })
    };
    let backwards: Vec<_> = links()
        .map(|(input, output, picks_rows)| (output, input, picks_rows))
        .collect();
    for (from, to, picks_rows) in links().chain(backwards.into_iter().rev()) {
        let one_scale = |scale: ValueId| {
            values[scale]
                .constant
                .as_ref()
                .is_none_or(|scale| scale.count() == 1)
        };
        let by_column =
            |encoding: &Encoding| picks_rows && encoding.layout == QuantLayout::along(-1);
        let encoding = values[from]
            .encoding
            .filter(|encoding| one_scale(encoding.scale) || by_column(encoding));
        values[to].encoding = values[to].encoding.or(encoding);
    }
}
