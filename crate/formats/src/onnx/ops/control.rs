use super::{Lowered, Op};
use crate::graph::Primitive;
use crate::words::Count;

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
        _ => return Ok(None),
    };
    Ok(Some(op.body.step(primitive, &arguments, outputs)))
}
