//! ONNX operators as primitives, one module per family. Each family's `lower` returns `None` for
//! an operator that is not its own.

mod activation;
mod arithmetic;
mod attention;
mod contrib;
mod control;
mod experimental;
mod heads;
mod index;
mod layout;
mod linear;
mod loss;
mod n_bits;
mod norm;
mod quantized;
mod random;
mod recurrent;
mod reduce;
mod rotary;
mod sequence;
mod signal;
mod spatial;

pub use layout::constant;
pub use quantized::is_quantized;

use super::is_standard;
use super::op::Op;
use crate::error::Result;
use crate::graph::{Expr, Role};

type Lowered<'a> = Result<Option<Vec<Expr<'a>>>>;

type Family = for<'a> fn(&Op<'a>) -> Lowered<'a>;

fn one(result: Expr) -> Lowered {
    Ok(Some(vec![result]))
}

pub fn lower<'a>(op: &mut Op<'a>) -> Result<Vec<Expr<'a>>> {
    let from_onnxruntime = op.domain == "com.microsoft";
    let mut results = None;
    if from_onnxruntime || is_standard(op.domain) {
        results = quantized::lower(op)?;
    }
    if results.is_none() && from_onnxruntime {
        results = contrib::lower(op)?;
    } else if results.is_none() && is_standard(op.domain) {
        return lower_float(op);
    }
    results.ok_or_else(|| unsupported!("this operator is not supported"))
}

/// A standard operator that knows nothing of quantization.
fn lower_float<'a>(op: &Op<'a>) -> Result<Vec<Expr<'a>>> {
    let families: [Family; 15] = [
        activation::lower,
        arithmetic::lower,
        control::lower,
        index::lower,
        layout::lower,
        linear::lower,
        norm::lower,
        reduce::lower,
        spatial::lower,
        recurrent::lower,
        signal::lower,
        random::lower,
        sequence::lower,
        loss::lower,
        experimental::lower,
    ];
    let is_alone = op.inputs.len() == 1 && matches!(role(op.kind), Role::Add | Role::Symmetric);
    op.role
        .set(if is_alone { Role::Copy } else { role(op.kind) });
    let results = families.iter().find_map(|family| family(op).transpose());
    results.unwrap_or_else(|| Err(unsupported!("this operator is not supported")))
}

/// Roles with parameters are set by their lowerings.
fn role(kind: &str) -> Role {
    match kind {
        "Identity" | "Dropout" | "OptionalGetElement" => Role::Copy,
        "Cast" | "CastLike" => Role::Cast,
        "Add" | "Sum" => Role::Add,
        "Sub" => Role::Sub,
        "Mul" => Role::Mul,
        "Div" => Role::Div,
        "Max" | "Min" | "Mean" => Role::Symmetric,
        "Relu" | "Clip" => Role::Clamp,
        "LeakyRelu" | "PRelu" | "Abs" | "Neg" => Role::Homogeneous,
        "MaxPool" | "AveragePool" | "GlobalMaxPool" | "GlobalAveragePool" | "Resize"
        | "Upsample" | "ReduceMean" | "ReduceSum" | "ReduceMax" | "ReduceMin" => Role::Pool,
        "Pad" => Role::Pad,
        "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => Role::Reshape,
        "Transpose" | "Slice" | "Split" | "Expand" | "Tile" | "DepthToSpace" | "SpaceToDepth"
        | "Gather" | "GatherElements" | "GatherND" => Role::Move,
        "Concat" => Role::Concat,
        "Shape" | "Size" => Role::Shape,
        "TopK" | "NonZero" | "Compress" | "NonMaxSuppression" => Role::Select,
        _ => Role::Other,
    }
}
