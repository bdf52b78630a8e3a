//! Opens the Ifs and Loops that have layers inside, where every sample takes the same way through them.

use crate::error::Result;
use crate::exec::Run;
use crate::formats::onnx::OnnxModel;
use crate::graph::{Graph, Node, OpKind, Primitive, Role, ValueId};
use crate::limits::{MAX_NESTING, MAX_UNROLLED_NODES};
use crate::model::Model;
use crate::tensor::Tensor;
use std::collections::HashSet;

/// An unrolled Loop cannot be written back, so only a comparison has those.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    Branches,
    BranchesAndLoops,
}

fn has_layers(node: &Node) -> bool {
    let inside = |graph: &Graph| {
        graph
            .nodes
            .iter()
            .any(|node| node.role.is_linear() || node.is_quantized() || has_layers(node))
    };
    node.primitives().any(|step| match step {
        Primitive::If { then, otherwise } => inside(then) || inside(otherwise),
        Primitive::Loop { body, .. } => inside(body) || !node.kind.is_control_flow(),
        _ => false,
    })
}

/// Whether a Loop's body only passes its condition on, or gives a constant true.
fn never_breaks(body: &Graph) -> bool {
    let mut condition = body.outputs[0];
    while let Some(source) = body
        .producer(condition)
        .filter(|node| node.role == Role::Copy)
        .and_then(|node| node.operand(0))
    {
        condition = source;
    }
    condition == body.inputs[1] || is_true(body, condition)
}

fn is_true(graph: &Graph, value: ValueId) -> bool {
    graph
        .constant(value)
        .is_some_and(|flag| flag.item() == Ok(1u8))
}

/// An If's condition or a Loop's trip count, and the nodes that each trip adds.
fn decider(graph: &Graph, node: &Node, opening: Opening) -> Option<(ValueId, usize)> {
    match node.primitives().next().filter(|_| has_layers(node))? {
        Primitive::If { .. } if node.is(OpKind::If) => Some((node.operand(0)?, 0)),
        Primitive::Loop { body, .. }
            if node.is(OpKind::Loop) && opening == Opening::BranchesAndLoops =>
        {
            (node
                .operand(1)
                .is_none_or(|condition| is_true(graph, condition))
                && never_breaks(body))
            .then_some((node.operand(0)?, body.nodes.len()))
        }
        _ => None,
    }
}

/// Whether there may be any to open.
pub fn has_any(model: &Model, opening: Opening) -> bool {
    model
        .graph
        .nodes
        .iter()
        .any(|node| decider(&model.graph, node, opening).is_some())
}

/// Each value, if it is the same number on all samples.
fn settled(
    graph: &Graph,
    values: &[ValueId],
    samples: impl Iterator<Item = Result<Vec<Tensor>>>,
) -> Vec<Option<i64>> {
    let mut common: Option<Vec<Option<i64>>> = None;
    for inputs in samples {
        let mut run = inputs
            .and_then(|inputs| Run::new(graph, inputs, values))
            .ok();
        let own = Vec::from_iter(
            values
                .iter()
                .map(|&value| run.as_mut()?.take(value).ok()?.item().ok()),
        );
        let common = common.get_or_insert_with(|| own.clone());
        common
            .iter_mut()
            .zip(own)
            .for_each(|(common, own)| *common = common.filter(|_| *common == own));
        if common.iter().all(Option::is_none) {
            break;
        }
    }
    common.unwrap_or_default()
}

/// `sample` gives the model's inputs on each of so many samples. Returns whether a Loop was unrolled.
pub fn open(
    model: &mut Model,
    onnx: &mut OnnxModel,
    opening: Opening,
    count: usize,
    sample: &dyn Fn(&Model, usize) -> Result<Vec<Tensor>>,
) -> Result<bool> {
    let (mut tried, mut room) = (HashSet::<String>::new(), MAX_UNROLLED_NODES);
    for _ in 0..MAX_NESTING {
        let (graph, mut closed) = (&model.graph, Vec::new());
        for node in &graph.nodes {
            let found = decider(graph, node, opening).zip(node.outputs.first().copied().flatten());
            closed.extend(
                found
                    .map(|(decider, output)| (decider, graph.name(output)))
                    .filter(|(_, name)| tried.insert(name.to_string())),
            );
        }
        if closed.is_empty() {
            break;
        }
        let deciders = Vec::from_iter(closed.iter().map(|((value, _), _)| *value));
        let numbers = settled(
            graph,
            &deciders,
            (0..count).map(|index| sample(model, index)),
        );
        for (((_, nodes), output), number) in closed.into_iter().zip(numbers) {
            match (
                nodes,
                number.and_then(|number| usize::try_from(number).ok()),
            ) {
                (0, Some(condition)) => onnx.hoist(&(output.into(), condition != 0))?,
                (_, Some(trips @ 1..)) if trips <= room / nodes => {
                    room -= trips * nodes;
                    onnx.unroll(output, trips)?
                }
                _ => {}
            }
        }
        *model = Model::from_onnx(&model.path, onnx)?;
    }
    Ok(room < MAX_UNROLLED_NODES)
}
