//! IF, WHILE and StableHLO composites. Their subgraphs take and give tensors as they are stored.

use super::Op;
use crate::error::Result;
use crate::graph::{Expr, Graph, Primitive};
use crate::recurrent::call;
use std::sync::Arc;

/// One turn of a loop: the body, and then the test of its results.
fn turn(test: &Arc<Graph>, work: &Arc<Graph>) -> Result<Graph> {
    Graph::of_formula("WHILE", 2 + work.inputs.len(), |body, inputs| {
        let next = call(body, work, &inputs[2..]);
        Ok([call(body, test, &next), next].concat())
    })
}

pub fn lower<'a>(op: &Op<'a>, called: &[Arc<Graph>]) -> Result<Vec<Expr<'a>>> {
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
    let (first, second) = (&called[0], &called[called.len() - 1]);
    let sizes = [first, second].map(|graph| (graph.inputs.len(), graph.outputs.len()));
    let expected = match op.name {
        "IF" => [(inputs.len() - 1, count); 2],
        "WHILE" => [(inputs.len(), 1), (count, count)],
        _ => [(inputs.len(), count); 2],
    };
    ensure!(
        sizes == expected && (op.name != "WHILE" || inputs.len() == count),
        "its subgraphs' inputs and outputs do not fit its own"
    );
    if !matches!(op.name, "IF" | "WHILE") {
        op.operator
            .composite
            .iter()
            .for_each(|(name, _)| _ = op.note("name", name));
        return Ok(call(op.body, first, &inputs));
    }
    if op.name == "IF" {
        let arguments = Vec::from_iter([&inputs, &inputs[1..]].concat().into_iter().map(Some));
        let branch = Primitive::If {
            then: first.clone(),
            otherwise: second.clone(),
        };
        return Ok(op.body.step(branch, &arguments, count));
    }
    let start = call(op.body, first, &inputs).into_iter().chain(inputs);
    let repeat = Primitive::Loop {
        body: turn(first, second)?.into(),
        carried: count,
    };
    Ok(op.body.step(
        repeat,
        &Vec::from_iter([None].into_iter().chain(start.map(Some))),
        count,
    ))
}
