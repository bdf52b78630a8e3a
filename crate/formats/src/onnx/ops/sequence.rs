//! Sequences and optionals.

use super::{Lowered, Op, one};
use crate::graph::{Primitive, SequenceStep};
use crate::tensor::{DType, Tensor};

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let nothing = || op.body.constant(Tensor::empty_optional());
    let step = match op.kind {
        "SequenceEmpty" => {
            let dtype = op.dtype("dtype")?.unwrap_or(DType::F32);
            return one(op.body.constant(Tensor::sequence(dtype, Vec::new())?));
        }
        "Optional" | "OptionalGetElement" => {
            op.ignore(&["type"]);
            return one(op.optional(0).unwrap_or_else(nothing));
        }
        "OptionalHasElement" => {
            return one(op
                .optional(0)
                .unwrap_or_else(nothing)
                .apply(Primitive::Sequence(SequenceStep::HasElement), &[]));
        }
        "SequenceConstruct" => SequenceStep::Construct,
        "SequenceInsert" => SequenceStep::Insert,
        "SequenceErase" => SequenceStep::Erase,
        "SequenceAt" => SequenceStep::At,
        "SequenceLength" => SequenceStep::Length,
        "SplitToSequence" => SequenceStep::Split {
            axis: op.int("axis", 0)?,
            keep_axis: op.flag("keepdims", true)?,
        },
        "ConcatFromSequence" => SequenceStep::Concat {
            axis: op.required_int("axis")?,
            is_new_axis: op.flag("new_axis", false)?,
        },
        _ => return Ok(None),
    };
    let others = Vec::from_iter(op.inputs.iter().skip(1).flatten().copied());
    one(op.input(0)?.apply(Primitive::Sequence(step), &others))
}
