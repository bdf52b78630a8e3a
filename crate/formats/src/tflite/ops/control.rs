//! IF and WHILE. Their subgraphs take and give tensors as they are stored.

use super::Op;
use crate::error::Result;
use crate::graph::{BodyBuilder, Expr, Graph, Node, Primitive, Value};
use crate::tensor::DType;
use std::sync::Arc;

fn branch<'a>(
    body: &'a BodyBuilder,
    condition: Expr<'a>,
    [then, otherwise]: [&Arc<Graph>; 2],
    inputs: &[Expr<'a>],
) -> Vec<Expr<'a>> {
    let arguments = Vec::from_iter(
        [&[condition], inputs, inputs]
            .concat()
            .into_iter()
            .map(Some),
    );
    body.step(
        Primitive::If {
            then: then.clone(),
            otherwise: otherwise.clone(),
        },
        &arguments,
        then.outputs.len(),
    )
}

fn call<'a>(body: &'a BodyBuilder, graph: &Arc<Graph>, inputs: &[Expr<'a>]) -> Vec<Expr<'a>> {
    branch(body, body.scalar(DType::Bool, 1.0), [graph; 2], inputs)
}

/// One turn of a loop: the body, and then the test of its results.
fn turn(test: &Arc<Graph>, work: &Arc<Graph>) -> Graph {
    let (carried, builder) = (work.inputs.len(), BodyBuilder::new(work.inputs.len()));
    let next = call(
        &builder,
        work,
        &Vec::from_iter((0..carried).map(|slot| builder.input(slot))),
    );
    let body = builder.finish(&[], &[call(&builder, test, &next), next].concat());
    let (inputs, outputs) = (0..2 + carried, 2 + carried..3 + 2 * carried);
    Graph {
        values: (0..outputs.end)
            .map(|id| Value {
                producer: outputs.contains(&id).then_some(0),
                ..Value::default()
            })
            .collect(),
        nodes: vec![Node::new(
            "WHILE",
            inputs.clone().skip(2).map(Some).collect(),
            outputs.clone().map(Some).collect(),
            Ok(body),
        )],
        inputs: inputs.collect(),
        outputs: outputs.collect(),
        channels_last: true,
    }
}

pub fn lower<'a>(op: &Op<'a>, first: &Arc<Graph>, second: &Arc<Graph>) -> Result<Vec<Expr<'a>>> {
    let ends = op
        .inputs
        .iter()
        .flatten()
        .map(|operand| operand.info)
        .chain(op.outputs.iter().copied());
    supported!(
        ends.into_iter().all(|info| info.params.is_none()),
        "quantized tensors into or out of a subgraph are not supported"
    );
    let (inputs, count) = (op.all_inputs()?, op.outputs.len());
    let sizes = [first, second].map(|graph| (graph.inputs.len(), graph.outputs.len()));
    let expected = if op.name == "IF" {
        [(inputs.len() - 1, count); 2]
    } else {
        [(count, 1), (count, count)]
    };
    ensure!(
        sizes == expected && (op.name == "IF" || inputs.len() == count),
        "its subgraphs' inputs and outputs do not fit its own"
    );
    if op.name == "IF" {
        return Ok(branch(op.body, inputs[0], [first, second], &inputs[1..]));
    }
    let start = call(op.body, first, &inputs).into_iter().chain(inputs);
    let repeat = Primitive::Loop {
        body: turn(first, second).into(),
        carried: count,
    };
    Ok(op.body.step(
        repeat,
        &Vec::from_iter([None].into_iter().chain(start.map(Some))),
        count,
    ))
}
