use super::{Lowered, Op};
use crate::error::Result;
use crate::graph::{Expr, Primitive};
use crate::recurrent::{call, repeat};
use crate::words::Count;
use std::sync::Arc;

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let outputs = op.output_count();
    let (primitive, arguments) = match op.kind {
        "If" => {
            let ((then, then_captures), (otherwise, other_captures)) =
                (op.subgraph("then_branch")?, op.subgraph("else_branch")?);
            let fits = [(&then, &then_captures), (&otherwise, &other_captures)]
                .iter()
                .all(|(branch, captures)| {
                    branch.outputs.len() == outputs && branch.inputs.len() == captures.len()
                });
            ensure!(
                fits,
                "each branch must have no input and {}",
                Count(outputs, "output")
            );
            let arguments = [vec![Some(op.input(0)?)], then_captures, other_captures].concat();
            (
                Primitive::If {
                    then: then.into(),
                    otherwise: otherwise.into(),
                },
                arguments,
            )
        }
        "Loop" => {
            let ((body, captures), carried) =
                (op.subgraph("body")?, op.inputs.get(2..).unwrap_or_default());
            let fits = body.inputs.len() == 2 + carried.len() + captures.len()
                && body.outputs.len() == 1 + outputs;
            ensure!(
                fits && outputs >= carried.len(),
                "its body's inputs and outputs do not fit its own"
            );
            let arguments = [&[op.optional(0), op.optional(1)], carried, &captures].concat();
            (
                Primitive::Loop {
                    body: body.into(),
                    carried: carried.len(),
                },
                arguments,
            )
        }
        "Scan" => return scan(op).map(Some),
        _ => return Ok(None),
    };
    Ok(Some(op.body.step(primitive, &arguments, outputs)))
}

/// Moves the first axis to this place. The rank is not known, so the axes between count as one.
pub(super) fn first_axis_to(x: Expr, axis: i64) -> Expr {
    if axis == 0 {
        return x;
    }
    let end = if axis == -1 {
        i64::MAX
    } else {
        axis.saturating_add(1)
    };
    let (between, after) = (x.sizes(1, end), x.sizes(end, i64::MAX));
    x.reshape(x.size(0).join(0, &[between.product(), after.product()]))
        .transpose(&[1, 0, 2])
        .reshape(between.join(0, &[x.size(0), after]))
}

fn scan<'a>(op: &Op<'a>) -> Result<Vec<Expr<'a>>> {
    supported!(op.opset > 8, "its form in opset 8 is not supported");
    let ((body, captures), scanned, inputs) = (
        op.subgraph("body")?,
        op.size("num_scan_inputs", 0)?,
        op.all_inputs()?,
    );
    let fits = (1..=inputs.len()).contains(&scanned)
        && body.inputs.len() == inputs.len() + captures.len()
        && body.outputs.len() == op.output_count()
        && body.outputs.len() + scanned >= inputs.len();
    ensure!(fits, "its body's inputs and outputs do not fit its own");
    let (body, (state, sequences)) = (Arc::new(body), inputs.split_at(inputs.len() - scanned));
    let list = |name: &str| {
        let values = op.ints(name)?.unwrap_or_default();
        Ok::<_, crate::error::Error>(move |place: usize| values.get(place).copied().unwrap_or(0))
    };
    let (axis_of, direction_of) = (list("scan_input_axes")?, list("scan_input_directions")?);
    let ordered = |(place, x): (usize, &Expr<'a>)| {
        if direction_of(place) == 0 {
            *x
        } else {
            x.reversed(axis_of(place))
        }
    };
    let read = Vec::from_iter(
        sequences
            .iter()
            .enumerate()
            .map(ordered)
            .chain(captures.into_iter().flatten()),
    );
    let mut results = repeat(
        op.body,
        sequences[0].size(axis_of(0)),
        (state, &read),
        |builder, iteration, state, read| {
            let rows = (0..scanned).map(|place| read[place].gather(axis_of(place), iteration));
            Ok(call(
                builder,
                &body,
                &[state, &Vec::from_iter(rows), &read[scanned..]].concat(),
            ))
        },
    )?;
    let (axis_of, direction_of) = (list("scan_output_axes")?, list("scan_output_directions")?);
    for (place, stack) in results[state.len()..].iter_mut().enumerate() {
        let ordered = if direction_of(place) == 0 {
            *stack
        } else {
            stack.reversed(0)
        };
        *stack = first_axis_to(ordered, axis_of(place));
    }
    Ok(results)
}
