//! Operators that ONNX dropped in opset 10, and that onnxruntime still runs.

use super::{Lowered, Op, one};
use crate::graph::{Primitive, Unary};
use crate::tensor::{DType, Tensor};

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Some(x) = op.optional(0) else {
        return Ok(None);
    };
    let alpha = || op.float("alpha", 1.0);
    one(match op.kind {
        "Affine" => x * alpha()? + op.float("beta", 0.0)?,
        "ScaledTanh" => (x * op.float("beta", 1.0)?).unary(Unary::Tanh) * alpha()?,
        "ParametricSoftplus" => (x * op.float("beta", 1.0)?).unary(Unary::Softplus) * alpha()?,
        "Scale" => x * op.float("scale", 1.0)?,
        "ImageScaler" => {
            let bias = op.floats("bias")?.unwrap_or(vec![0.0]);
            let bias = op
                .body
                .constant(Tensor::new(DType::F32, &[bias.len(), 1, 1], bias)?);
            x * op.float("scale", 1.0)? + bias.cast_like(x)
        }
        "DynamicSlice" => x.apply_optional(Primitive::Slice, &op.inputs[1..]),
        "Crop" => {
            let (border, sizes) = (op.sizes("border")?, op.sizes("scale")?);
            let &[left, top, right, bottom] = &border[..] else {
                return Err(invalid!("its border needs four sizes"));
            };
            let starts = op.body.integers(&[top as i64, left as i64]);
            let ends = match sizes[..] {
                [height, width] => starts + op.body.integers(&[height as i64, width as i64]),
                _ => x.sizes(2, 4) - op.body.integers(&[bottom as i64, right as i64]),
            };
            x.apply(Primitive::Slice, &[starts, ends, op.body.integers(&[2, 3])])
        }
        _ => return Ok(None),
    })
}
