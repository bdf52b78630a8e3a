//! If and Loop. A subgraph's captures follow its own inputs.

use crate::error::Result;
use crate::exec::run_graph;
use crate::exec::work::Looping;
use crate::graph::{Graph, ValueId};
use crate::tensor::{DType, Tensor};

/// After so many iterations, a loop's pace is taken to be known.
const TELLING_ITERATIONS: i64 = 16;

pub fn branch(
    condition: &Tensor,
    then: &Graph,
    otherwise: &Graph,
    mut captures: Vec<Tensor>,
) -> Result<Vec<Tensor>> {
    let other_captures = captures.split_off(then.inputs.len());
    if condition.item::<u8>()? != 0 {
        run_graph(then, captures)
    } else {
        run_graph(otherwise, other_captures)
    }
}

/// The body takes the iteration, the condition and the carried values. It returns the condition,
/// the carried values, and then values to stack over all iterations. `watch` sees what it takes each time.
pub fn iterate(
    body: &Graph,
    [trips, condition]: [Option<Tensor>; 2],
    carried: usize,
    mut state: Vec<Tensor>,
    mut watch: impl FnMut(&[Tensor]),
) -> Result<Vec<Tensor>> {
    let captures = state.split_off(carried);
    let trips = trips.map_or(Ok(i64::MAX), |trips| trips.item())?;
    let mut condition = condition.unwrap_or_else(|| Tensor::scalar(DType::Bool, 1.0));
    let mut stacks = vec![Vec::new(); body.outputs.len() - 1 - carried];
    let looping = Looping::start();
    for iteration in 0..trips {
        if condition.item::<u8>()? == 0 {
            break;
        }
        looping.iterate()?;
        if iteration == TELLING_ITERATIONS && is_steady(body, carried) {
            looping.foresee(iteration as u64, trips as u64)?;
        }
        let counters = vec![Tensor::scalar(DType::I64, iteration as f64), condition];
        let inputs = [counters, state, captures.clone()].concat();
        watch(&inputs);
        state = run_graph(body, inputs)?;
        stacks
            .iter_mut()
            .zip(state.split_off(1 + carried))
            .for_each(|(stack, row)| stack.push(row));
        condition = state.remove(0);
    }
    for (rows, &output) in stacks.iter().zip(&body.outputs[1 + carried..]) {
        state.push(if rows.is_empty() {
            empty_stack(body, output)?
        } else {
            Tensor::stack(rows)?
        });
    }
    Ok(state)
}

/// Whether a condition that has held twice holds for good, since it depends on nothing else that changes.
fn is_steady(body: &Graph, carried: usize) -> bool {
    let is_fixed = |value: ValueId| {
        value == body.inputs[1]
            || body.inputs[2 + carried..].contains(&value)
            || body.constant(value).is_some()
    };
    let condition = body.outputs[0];
    is_fixed(condition)
        || body.values[condition]
            .producer
            .is_some_and(|node| body.nodes[node].reads().all(is_fixed))
}

fn empty_stack(body: &Graph, output: usize) -> Result<Tensor> {
    let declared = body.values[output].declared.as_ref();
    let dims = declared
        .and_then(|declared| declared.shape.as_ref())
        .into_iter()
        .flatten();
    let shape: Vec<usize> = [0]
        .into_iter()
        .chain(dims.map(|dim| dim.fixed().unwrap_or(0)))
        .collect();
    Tensor::collect::<u8>(
        declared.map_or(DType::F32, |declared| declared.dtype),
        &shape,
        &[],
    )
}
