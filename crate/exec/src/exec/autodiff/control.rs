//! The reverse pass through If and Loop.

use super::{Gradient, vjp_node};
use crate::error::Result;
use crate::exec::ops::control::iterate;
use crate::exec::{Schedule, Tape};
use crate::graph::{Graph, Primitive};
use crate::tensor::Tensor;

/// The gradients of a graph's inputs, from those of its outputs.
pub(super) fn vjp_graph(
    graph: &Graph,
    inputs: Vec<Tensor>,
    outputs: Vec<Option<Gradient>>,
) -> Result<Vec<Option<Gradient>>> {
    let schedule = Schedule::new(graph, &graph.outputs);
    let (tape, mut sums) = (
        Tape::record(graph, &schedule, inputs)?,
        vec![None; graph.values.len()],
    );
    for (&output, gradient) in graph.outputs.iter().zip(outputs) {
        gradient
            .map(|gradient| gradient.add_to(&mut sums[output]))
            .transpose()?;
    }
    let varies = |value: usize| {
        graph.constant(value).is_none()
            && tape
                .get(value)
                .is_some_and(|tensor| tensor.dtype().is_float())
    };
    for node in schedule.nodes.iter().rev().map(|&id| &graph.nodes[id]) {
        let gradients = Vec::from_iter(node.outputs.iter().map(|&output| sums[output?].take()));
        let is_wanted = Vec::from_iter(node.inputs.iter().map(|input| input.is_some_and(varies)));
        let input_gradients = vjp_node(
            node,
            (tape.list(&node.inputs), &tape.list(&node.outputs)),
            gradients,
            &is_wanted,
        )?;
        for (input, gradient) in node
            .inputs
            .iter()
            .zip(input_gradients)
            .filter_map(|(&input, gradient)| input.zip(gradient))
        {
            gradient.add_to(&mut sums[input])?;
        }
    }
    Ok(graph
        .inputs
        .iter()
        .map(|&input| sums[input].take())
        .collect())
}

fn vjp_loop(
    body: &Graph,
    carried: usize,
    arguments: &[Option<Tensor>],
    gradients: &[Option<Gradient>],
) -> Result<Vec<Option<Gradient>>> {
    let (mut rounds, state) = (
        Vec::new(),
        arguments[2..].iter().flatten().cloned().collect(),
    );
    iterate(
        body,
        [arguments[0].clone(), arguments[1].clone()],
        carried,
        state,
        |inputs| rounds.push(inputs.to_vec()),
    )?;
    let of_result = |index: usize| gradients.get(index).cloned().flatten();
    let mut sums: Vec<_> = (0..arguments.len())
        .map(|index| of_result(index.checked_sub(2).filter(|&place| place < carried)?))
        .collect();
    for (round, inputs) in rounds.into_iter().enumerate().rev() {
        let row = |stack: &Tensor| stack.narrow(0, round, 1)?.reshape(&stack.shape()[1..]);
        let mut outputs = Vec::from_iter(sums[1..2 + carried].iter_mut().map(Option::take));
        for stack in (carried..body.outputs.len() - 1).map(of_result) {
            outputs.push(
                stack
                    .map(|stack| stack.0.iter().map(row).collect::<Result<_>>().map(Gradient))
                    .transpose()?,
            );
        }
        for (sum, gradient) in sums.iter_mut().zip(vjp_graph(body, inputs, outputs)?) {
            gradient.map(|gradient| gradient.add_to(sum)).transpose()?;
        }
    }
    Ok(sums)
}

/// `None` for any other primitive.
pub fn pull(
    primitive: &Primitive,
    arguments: &[Option<Tensor>],
    gradients: &[Option<Gradient>],
) -> Result<Option<Vec<Option<Gradient>>>> {
    match (primitive, arguments.first()) {
        (Primitive::If { then, otherwise }, Some(Some(condition))) => {
            let (branch, first) = if condition.item::<u8>()? != 0 {
                (then, 1)
            } else {
                (otherwise, 1 + then.inputs.len())
            };
            let captures = arguments[first..]
                .iter()
                .flatten()
                .take(branch.inputs.len())
                .cloned()
                .collect();
            Ok(Some(
                [
                    vec![None; first],
                    vjp_graph(branch, captures, gradients.to_vec())?,
                ]
                .concat(),
            ))
        }
        (Primitive::Loop { body, carried }, _) => {
            vjp_loop(body, *carried, arguments, gradients).map(Some)
        }
        _ => Ok(None),
    }
}
