//! Makes the constants that mask a softmax's scores small enough to share a scale with them.

use super::{Changes, Stage};
use crate::error::Result;
use crate::graph::{Graph, ValueId};
use crate::masks::{MASK_MAGNITUDE, carried, reaches_softmax};
use crate::tensor::{DType, Tensor};

/// A positive one, as in `(mask - 1) * 1e4`, must be too large to be a temperature.
fn masks(value: f32, most: f32) -> bool {
    value < -most || value >= MASK_MAGNITUDE.max(most)
}

/// The constants that hold a mask of more than this magnitude.
pub fn constants_beyond(graph: &Graph, most: f32) -> Vec<ValueId> {
    let reaches = reaches_softmax(graph);
    let leading = graph
        .nodes
        .iter()
        .filter(|node| node.writes().any(|value| reaches[value]));
    let is_mask = |&value: &ValueId| {
        graph
            .constant(value)
            .and_then(|tensor| tensor.values::<f32>().ok())
            .is_some_and(|values| values.iter().any(|&value| masks(value, most)))
    };
    let mut found = Vec::from_iter(leading.flat_map(carried).filter(is_mask));
    tiny_sort::stable::sort(&mut found);
    found.dedup();
    found
}

pub fn shrink(
    Stage { onnx, graph, .. }: &mut Stage,
    most: f32,
    changes: &mut Changes,
) -> Result<bool> {
    let found = constants_beyond(graph, most);
    for (name, tensor) in found
        .iter()
        .filter_map(|&value| Some((graph.name(value), graph.constant(value)?)))
    {
        let values = tensor.values::<f32>()?.iter().map(|&value| {
            if masks(value, most) {
                most.copysign(value)
            } else {
                value
            }
        });
        onnx.set_constant(
            name,
            Tensor::new(DType::F32, tensor.shape(), values.collect())?,
        );
        changes.note(&format!("Made a mask's constant {most} in size"), name);
    }
    Ok(!found.is_empty())
}
