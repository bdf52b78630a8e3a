//! Tensors whose entries were picked by value, as by TopK, NonZero or NMS, so that their order and number may differ
//! between two close models.

mod matching;

pub use matching::{Matching, Table};

use crate::align::{OpId, SignalId, Skeleton};
use crate::graph::{OpKind, Primitive, Role};
use crate::tensor::shape::position;

/// A `[1, n]` tensor that holds one entry is taken for a row up to this width, and past it for a padded list.
const MAX_LONE_ROW: usize = 64;

/// How a tensor divides into entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entries {
    /// They lie along this axis.
    pub axis: usize,
    /// Each index of the axes before it has a selection of its own, as in a batch.
    pub is_batched: bool,
}

/// The last selection that a signal comes from.
#[derive(Clone, Copy)]
struct Origin {
    op: OpId,
    /// How many entries it picked on the first sample.
    count: usize,
    is_top_k: bool,
}

fn top_k_axis(float: &Skeleton, op: OpId) -> Option<i64> {
    let node = Some(float.node(op)).filter(|node| node.kind != OpKind::DetectionPostProcess)?;
    node.primitives().find_map(|step| match step {
        Primitive::TopK { axis, .. } => Some(*axis),
        _ => None,
    })
}

/// The axis of an operator's own selection.
fn selected_axis(float: &Skeleton, op: OpId, shape: &[usize]) -> Option<usize> {
    let node = float.node(op);
    let source = float.probe.facts[node.operand(0)?]
        .as_ref()
        .map(|facts| &facts.shape[..])?;
    match (top_k_axis(float, op), node.primitives().last()?) {
        _ if node.kind == OpKind::DetectionPostProcess => position(1, shape.len()),
        (Some(axis), _) => position(axis, shape.len()),
        (_, Primitive::NonZero) => position(-1, shape.len()),
        (_, Primitive::Gather(_)) if source.len() == shape.len() => Some(
            shape
                .iter()
                .zip(source)
                .position(|(a, b)| a != b)
                .unwrap_or(0),
        ),
        _ => Some(0),
    }
}

/// The selection that an operator's result still is. Writing entries back to their places ends one, and so does summing over them.
fn inherited(
    float: &Skeleton,
    origins: &[Option<Origin>],
    op: OpId,
    shape: &[usize],
) -> Option<Origin> {
    let (node, ports) = (float.node(op), &float.ops[op].ports);
    let origin_of = |signal: SignalId| origins[signal];
    let is_index = |signal: SignalId| !float.is_real(float.signals[signal].seen);
    if node.scatters()
        && ports
            .iter()
            .any(|&port| is_index(port) && origin_of(port).is_some())
    {
        return origin_of(float.signal_of[node.operand(0)?]?);
    }
    let (port, origin) = ports
        .iter()
        .filter_map(|&port| Some((port, origin_of(port)?)))
        .max_by_key(|(_, origin)| origin.op)?;
    let only_places = node.role.only_moves() || node.role == Role::Pad || node.scatters();
    let loses_axis = float.shape(port)?.contains(&origin.count) && !shape.contains(&origin.count);
    (only_places || origin.count == 1 || !loses_axis).then_some(origin)
}

/// Exporters flatten, cut and pad a selection freely, so its axis is found again from the sizes.
fn entry_axis(
    shape: &[usize],
    Origin {
        count, is_top_k, ..
    }: Origin,
) -> Option<usize> {
    let (&width, leading) = shape.split_last()?;
    let is_list = leading.iter().all(|&size| size == 1)
        && (leading.is_empty() || count != 1 || width > MAX_LONE_ROW);
    Some(
        match leading.iter().position(|&size| size == count && count != 1) {
            Some(axis) => axis,
            None if is_list || is_top_k && width == count => leading.len(),
            None if leading.len() > 2 => 0,
            None => leading.len() - 1,
        },
    )
}

/// For each signal of the float model, if it is a selection.
pub fn selections(float: &Skeleton) -> Vec<Option<Entries>> {
    let (mut origins, mut found) = (
        vec![None; float.signals.len()],
        vec![None; float.signals.len()],
    );
    for (id, signal) in float
        .signals
        .iter()
        .enumerate()
        .filter(|(_, signal)| signal.reordered)
    {
        let Some((op, shape)) = signal.producer.zip(float.shape(id)) else {
            continue;
        };
        let is_top_k = top_k_axis(float, op).is_some();
        let (origin, axis) = if float.node(op).role != Role::Select {
            let origin = inherited(float, &origins, op, shape);
            (origin, origin.and_then(|origin| entry_axis(shape, origin)))
        } else if is_top_k && float.ops[op].outputs[0] == id {
            // The k largest values are sorted, so they line up whichever entries they belong to.
            (None, None)
        } else {
            let axis = selected_axis(float, op, shape);
            (
                axis.and_then(|axis| {
                    Some(Origin {
                        op,
                        count: *shape.get(axis)?,
                        is_top_k,
                    })
                }),
                axis,
            )
        };
        origins[id] = origin;
        found[id] = origin.zip(axis).map(|(origin, axis)| Entries {
            axis,
            is_batched: origin.is_top_k || axis + 1 < shape.len(),
        });
    }
    found
}
