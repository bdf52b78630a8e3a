use super::{Lowered, Op, one};
use crate::error::Result;
use crate::graph::{Binary, Expr, Primitive, Reduce, Role, Unary};
use crate::tensor::DType;

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Ok(x) = op.first() else { return Ok(None) };
    let (dtype, name, keep_axes) = (op.result_type()?, op.name(), || op.flag("keepdim", false));
    let reduce_keeping = |kind: Reduce, x: Expr<'a>, keep_axes: bool| -> Result<Expr<'a>> {
        Ok(x.apply_optional(
            Primitive::Reduce {
                kind,
                keep_axes,
                empty_is_none: false,
            },
            &[op.vector("dim")?],
        ))
    };
    let reduce = |kind: Reduce, x: Expr<'a>| reduce_keeping(kind, x, keep_axes());
    let pool = |kind: Reduce, onnx: &'a str| {
        op.is(Role::Pool, onnx);
        reduce(kind, x.cast(dtype))
    };
    let place = |largest: bool| -> Result<Expr<'a>> {
        let (x, axis) = op
            .ints("dim")?
            .and_then(|axes| axes.first().copied())
            .map_or_else(|| (x.reshape_to(&[-1]), 0), |axis| (x, axis));
        Ok(x.apply(
            Primitive::ArgExtreme {
                largest,
                axis,
                keep_axis: keep_axes(),
                last_tie: false,
            },
            &[],
        ))
    };
    one(match name {
        "sum" => pool(Reduce::Sum, "ReduceSum")?,
        "mean" => pool(Reduce::Mean, "ReduceMean")?,
        "prod" => reduce(Reduce::Product, x.cast(dtype))?,
        "amax" => pool(Reduce::Max, "ReduceMax")?,
        "amin" => pool(Reduce::Min, "ReduceMin")?,
        "max" => return Ok(Some(vec![pool(Reduce::Max, "ReduceMax")?, place(true)?])),
        "min" => return Ok(Some(vec![pool(Reduce::Min, "ReduceMin")?, place(false)?])),
        "any" | "all" => reduce(
            if name == "any" {
                Reduce::Max
            } else {
                Reduce::Min
            },
            x.cast(DType::Bool).cast(DType::I32),
        )?
        .cast(dtype),
        "argmax" | "argmin" => place(name == "argmax")?,
        "logsumexp" => {
            let peak =
                reduce_keeping(Reduce::Max, x, true)?.clamp(f32::MIN.into(), f32::MAX.into());
            let logs = reduce(Reduce::Sum, (x - peak).unary(Unary::Exp))?.unary(Unary::Log);
            logs + peak.reshape(logs.shape())
        }
        "var" | "std" => {
            let correction = op
                .float("correction")
                .or(op.float("unbiased"))
                .unwrap_or(1.0);
            let (centred, count) = (
                x - reduce_keeping(Reduce::Mean, x, true)?,
                reduce(
                    Reduce::Sum,
                    x.literal(1.0).apply(Primitive::Expand, &[x.shape()]),
                )?,
            );
            let variance = reduce(Reduce::Sum, centred * centred)? / (count - correction);
            if name == "var" {
                variance
            } else {
                variance.unary(Unary::Sqrt)
            }
        }
        "linalg_vector_norm" | "norm" => {
            match (
                op.float("ord").or(op.float("p")).unwrap_or(2.0),
                x.unary(Unary::Abs),
            ) {
                (f64::INFINITY, magnitudes) => reduce(Reduce::Max, magnitudes)?,
                (power, magnitudes) if power > 0.0 => {
                    reduce(Reduce::Sum, magnitudes.binary(Binary::Pow, power))?
                        .binary(Binary::Pow, 1.0 / power)
                }
                (power, _) => return Err(unsupported!("the order {power} is not supported")),
            }
        }
        "cumsum" | "cumprod" => {
            let scan = Primitive::Scan {
                product: name == "cumprod",
                exclusive: false,
                reverse: false,
            };
            x.cast(dtype).apply(scan, &[op.required_vector("dim")?])
        }
        _ => return Ok(None),
    })
}
