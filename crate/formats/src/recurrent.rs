//! Recurrent layers as loops, for every format.

use crate::error::Result;
use crate::graph::{BodyBuilder, Expr, Graph, Primitive};
use crate::tensor::DType;

/// One direction of a layer.
pub struct Recurrence<'a> {
    /// What the inputs add to the gates, as `[time, batch, gates]`. It is computed for all steps at once.
    pub drive: Expr<'a>,
    /// Each is `[batch, size]`. The first is the output.
    pub state: Vec<Expr<'a>>,
    /// What else the cell reads.
    pub weights: Vec<Option<Expr<'a>>>,
    /// Of each row of the batch. Past it, the state stays and the output is zero.
    pub lengths: Option<Expr<'a>>,
    pub is_reversed: bool,
}

/// The same, as the cell sees it at one step.
pub struct Moment<'a, 'b> {
    pub body: &'a BodyBuilder,
    pub drive: Expr<'a>,
    pub state: &'b [Expr<'a>],
    pub weights: Vec<Option<Expr<'a>>>,
}

/// Runs a subgraph once, as part of a body.
pub fn call<'a>(
    body: &'a BodyBuilder,
    graph: &std::sync::Arc<Graph>,
    inputs: &[Expr<'a>],
) -> Vec<Expr<'a>> {
    let arguments = [&[body.scalar(DType::Bool, 1.0)], inputs, inputs].concat();
    let always = Primitive::If {
        then: graph.clone(),
        otherwise: graph.clone(),
    };
    body.step(
        always,
        &Vec::from_iter(arguments.into_iter().map(Some)),
        graph.outputs.len(),
    )
}

/// Repeats `turn`, which takes the iteration, the state and the captures. It gives the next state, and then rows to stack.
pub fn repeat<'a>(
    body: &'a BodyBuilder,
    trips: Expr<'a>,
    (state, captures): (&[Expr<'a>], &[Expr<'a>]),
    turn: impl for<'b> FnOnce(
        &'b BodyBuilder,
        Expr<'b>,
        &[Expr<'b>],
        &[Expr<'b>],
    ) -> Result<Vec<Expr<'b>>>,
) -> Result<Vec<Expr<'a>>> {
    let carried = state.len();
    let graph = Graph::of_formula("step", 2 + carried + captures.len(), |body, inputs| {
        let (state, captures) = inputs[2..].split_at(carried);
        Ok([vec![inputs[1]], turn(body, inputs[0], state, captures)?].concat())
    })?;
    let results = graph.outputs.len() - 1;
    let arguments = [Some(trips), None]
        .into_iter()
        .chain(state.iter().chain(captures).copied().map(Some));
    Ok(body.step(
        Primitive::Loop {
            body: graph.into(),
            carried,
        },
        &Vec::from_iter(arguments),
        results,
    ))
}

impl<'a> Recurrence<'a> {
    /// `cell` gives the next state. Returns the outputs as `[time, batch, size]`, and the last state.
    pub fn run(
        self,
        body: &'a BodyBuilder,
        cell: impl for<'b, 'c> FnOnce(Moment<'b, 'c>) -> Result<Vec<Expr<'b>>>,
    ) -> Result<(Expr<'a>, Vec<Expr<'a>>)> {
        let steps = self.drive.size(0);
        let lengths = self
            .lengths
            .map(|lengths| lengths.cast(DType::I64).reshape_to(&[-1, 1]));
        // A quantized weight is decoded once, and not at each step.
        let weights = self
            .weights
            .iter()
            .map(|weight| weight.map(|weight| weight.cast_like(self.drive)));
        let optional = Vec::from_iter([lengths].into_iter().chain(weights));
        let captures = Vec::from_iter(
            [self.drive]
                .into_iter()
                .chain(optional.iter().flatten().copied()),
        );
        let mut results = repeat(
            body,
            steps,
            (&self.state, &captures),
            |body, iteration, state, captures| {
                let mut given = captures[1..].iter().copied();
                let mut weights =
                    Vec::from_iter(optional.iter().map(|own| own.and_then(|_| given.next())));
                let time = match self.is_reversed {
                    true => captures[0].size(0).squeeze(0) - iteration - 1.0,
                    false => iteration,
                };
                let (lengths, drive) = (weights.remove(0), captures[0].gather(0, time));
                let next = cell(Moment {
                    body,
                    drive,
                    state,
                    weights,
                })?;
                let Some(is_running) = lengths.map(|lengths| lengths.above(time)) else {
                    return Ok([&next[..], &next[..1]].concat());
                };
                let kept = next
                    .iter()
                    .zip(state)
                    .map(|(&next, &old)| is_running.select(next, old));
                Ok(Vec::from_iter(
                    kept.chain([is_running.select(next[0], 0.0)]),
                ))
            },
        )?;
        let outputs = results.remove(self.state.len());
        Ok((
            if self.is_reversed {
                outputs.reversed(0)
            } else {
                outputs
            },
            results,
        ))
    }
}

/// Equal parts of the last axis.
pub fn gates<'a, const N: usize>(body: &'a BodyBuilder, packed: Expr<'a>) -> [Expr<'a>; N] {
    let parts = body.step(
        Primitive::Split { axis: -1, parts: N },
        &[Some(packed), None],
        N,
    );
    std::array::from_fn(|gate| parts[gate])
}
