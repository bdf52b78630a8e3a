//! The reference executor.

mod autodiff;
mod checkpoints;
mod emulation;
mod ops;
mod patches;
mod plan;
mod run;
mod tape;
mod work;

pub use autodiff::{Gradient, vjp_node};
pub use checkpoints::{CheckpointedTape, SEGMENT_VALUES};
pub use emulation::{Emulation, PaddingSide, assumed_bias};
pub use patches::Patches;
pub use plan::Plans;
pub use run::{NodeRunner, Run};
pub use tape::{Schedule, Tape};

use crate::error::Result;
use crate::graph::{Graph, Node, Primitive, ValueId};
use crate::limits::{MAX_FOLDED_BEYOND, MAX_FOLDED_TIMES};
use crate::tensor::{DType, Tensor};
use std::sync::Arc;

/// Runs one operator. Narrow floats are rounded here, at its outputs, and never inside its body.
pub fn run_node(node: &Node, inputs: Vec<Option<Tensor>>) -> Result<Vec<Tensor>> {
    run_node_with(node, inputs, &[])
}

/// The same, with other tensors for some operands, which are listed by their index.
pub fn run_node_with(
    node: &Node,
    inputs: Vec<Option<Tensor>>,
    replaced: &[(usize, Tensor)],
) -> Result<Vec<Tensor>> {
    let body = node.body.as_ref().map_err(Clone::clone)?;
    body.plans.choose(body, &inputs, !replaced.is_empty()).run(
        body,
        inputs,
        replaced,
        &mut ops::apply,
    )
}

/// A primitive's arguments, or a node's inputs.
type Arguments = Vec<Option<Tensor>>;

/// Runs a whole graph, and returns its outputs.
pub fn run_graph(graph: &Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let mut run = Run::new(graph, inputs, &graph.outputs)?;
    graph
        .outputs
        .iter()
        .map(|&output| run.take(output))
        .collect()
}

/// Computes once everything that does not depend on the inputs. A node that fails is left to fail when run.
pub fn fold_constants(graph: &mut Graph) {
    let Graph { nodes, values, .. } = graph;
    let stored = values
        .iter()
        .filter_map(|value| Some(value.constant.as_ref()?.count() as u64))
        .sum::<u64>();
    let (most, mut made) = (MAX_FOLDED_BEYOND + MAX_FOLDED_TIMES * stored, 0);
    for node in nodes {
        if node.reads().any(|value| values[value].constant.is_none()) {
            continue;
        } else if made > most {
            node.body = Err(error!(
                TooLarge,
                "the model's constants grow past the limit of {most} values"
            ));
        }
        let inputs = node
            .inputs
            .iter()
            .map(|input| input.and_then(|value| values[value].constant.clone()));
        for (output, tensor) in node
            .outputs
            .iter()
            .zip(run_node(node, inputs.collect()).unwrap_or_default())
        {
            if let Some(output) = *output {
                made += if tensor.is_shared() {
                    0
                } else {
                    tensor.count() as u64
                };
                values[output].constant = Some(tensor);
            }
        }
    }
}

/// Panels are padded to whole vectors, which a narrow matrix would mostly be.
fn is_worth_packing(weight: &Tensor) -> bool {
    const MIN_SIDE: usize = 16;
    match *weight.shape() {
        [rows, columns] => rows.min(columns) >= MIN_SIDE,
        [filters, _, _] | [filters, _, _, _] => filters >= MIN_SIDE / 2,
        _ => false,
    }
}

/// Lets nodes keep what they make of their weights, as far as the memory set aside for that goes.
pub fn allow_packing(graph: &mut Graph) {
    const MAX_VALUES: usize = 1 << 24;
    allow_packing_within(graph, &mut { MAX_VALUES });
}

fn allow_packing_within(graph: &mut Graph, left: &mut usize) {
    let Graph {
        nodes,
        values,
        channels_last,
        ..
    } = graph;
    let is_product = |node: &&Node| {
        node.primitives().any(|step| {
            matches!(
                step,
                Primitive::MatMul { .. }
                    | Primitive::Conv { .. }
                    | Primitive::Loop { .. }
                    | Primitive::If { .. }
            )
        })
    };
    // With the channels first, other convolutions seldom use a copy, so they get what is left.
    let is_sure_to_gain =
        |weight: &Tensor| *channels_last || matches!(weight.shape(), [_, _] | [_, _, 3, 3]);
    for is_sure in [true, false] {
        for node in nodes.iter().filter(is_product) {
            let weights = || {
                node.reads()
                    .filter_map(|value| values[value].constant.as_ref())
            };
            let Some(largest) = weights().max_by_key(|weight| weight.count()) else {
                continue;
            };
            let count = weights().map(Tensor::count).sum::<usize>();
            if (is_sure_to_gain(largest) || node.is_quantized()) != is_sure || count > *left {
                continue;
            }
            *left -= count;
            for value in node.reads() {
                values[value]
                    .constant
                    .iter_mut()
                    .filter(|weight| is_worth_packing(weight))
                    .for_each(Tensor::allow_packing);
            }
            let constants = node
                .inputs
                .iter()
                .map(|input| values[(*input)?].constant.clone());
            node.body
                .iter()
                .for_each(|body| body.plans.allow_folding(constants.clone().collect()));
        }
    }
    for step in nodes
        .iter_mut()
        .flat_map(|node| &mut node.body)
        .flat_map(|body| &mut body.steps)
    {
        let subgraphs = match &mut step.primitive {
            Primitive::If { then, otherwise } => vec![then, otherwise],
            Primitive::Loop { body, .. } => vec![body],
            _ => continue,
        };
        subgraphs
            .into_iter()
            .filter_map(Arc::get_mut)
            .for_each(|subgraph| allow_packing_within(subgraph, left));
    }
}

/// An operand in real numbers, if it is constant. It may be a quantized tensor.
pub fn constant_operand(graph: &Graph, node: &Node, index: usize) -> Option<Tensor> {
    let body = node.body.as_ref().ok()?;
    let wanted = (*body.operands.get(index)?)?;
    let mut slots: Vec<_> = node
        .inputs
        .iter()
        .map(|input| graph.constant((*input)?).cloned())
        .collect();
    for step in &body.steps {
        if slots.len() > wanted {
            break;
        }
        let known = step
            .arguments
            .iter()
            .flatten()
            .all(|&slot| slots[slot].is_some());
        let arguments = step
            .arguments
            .iter()
            .map(|&slot| slots[slot?].clone())
            .collect();
        let outputs = known
            .then(|| ops::apply(&step.primitive, arguments).ok())
            .flatten();
        let mut outputs = outputs.into_iter().flatten();
        slots.extend((0..step.results).map(|_| outputs.next()));
    }
    slots.swap_remove(wanted)
}

/// Runs a graph and hands `visit` each listed value in real numbers: integer codes are dequantized,
/// unless the model declares them as an output.
pub fn visit_real_values(
    graph: &Graph,
    inputs: Vec<Tensor>,
    values: &[ValueId],
    mut visit: impl FnMut(ValueId, Tensor) -> Result<()>,
) -> Result<()> {
    let encoding = |value: ValueId| {
        graph.values[value]
            .encoding
            .filter(|_| !graph.outputs.contains(&value))
    };
    let parameters = values
        .iter()
        .filter_map(|&value| encoding(value))
        .flat_map(|e| [Some(e.scale), e.zero]);
    let taps: Vec<ValueId> = values.iter().copied().chain(parameters.flatten()).collect();
    let mut run = Run::new(graph, inputs, &taps)?;
    for &value in values {
        let mut tensor = run.take(value)?;
        if let Some(encoding) = encoding(value) {
            let (scale, zero) = (
                run.take(encoding.scale)?,
                encoding.zero.map(|zero| run.take(zero)).transpose()?,
            );
            let params =
                encoding
                    .layout
                    .params(tensor.shape(), tensor.dtype(), &scale, zero.as_ref())?;
            tensor = tensor.with_params(params, DType::F32);
        }
        visit(value, tensor.real()?)?;
    }
    Ok(())
}
