use super::{Lowered, Op, one};
use crate::formulas::{inverse_rms, rms_normalize, standardize};
use crate::graph::{Binary, Compare, Padding, Pool, Primitive, Reduce, Role, Unary, Window};

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Some(x) = op.optional(0) else {
        return Ok(None);
    };
    let epsilon = || op.float("epsilon", 1e-5);
    let per_channel = |index: usize| op.input(index).map(|vector| vector.along_channels_of(x));
    one(match op.kind {
        "BatchNormalization" => {
            op.ignore(&["momentum"]);
            op.only("training_mode", 0)?;
            // Otherwise each value of a sample has statistics of its own.
            let is_spatial = op.flag("spatial", true)?;
            if is_spatial {
                op.role.set(Role::BatchNorm {
                    epsilon: epsilon()?,
                });
            }
            let per_channel = |index: usize| {
                if is_spatial {
                    per_channel(index)
                } else {
                    op.input(index)
                }
            };
            let factor = per_channel(1)? / (per_channel(4)? + epsilon()?).unary(Unary::Sqrt);
            x * factor + (per_channel(2)? - per_channel(3)? * factor)
        }
        "InstanceNormalization" => {
            op.role.set(Role::Norm { axis: Some(1) });
            standardize(x, 2, epsilon()?) * per_channel(1)? + per_channel(2)?
        }
        "GroupNormalization" => {
            op.ignore(&["stash_type"]);
            let groups = standardize(
                x.reshape_to(&[0, op.required_int("num_groups")?, -1]),
                2,
                epsilon()?,
            );
            // Opset 18 has a scale per group, and later ones a scale per channel.
            let (scale, bias) = (op.input(1)?, op.input(2)?);
            let rows = groups.reshape(x.size(0).join(0, &[scale.shape(), op.body.integers(&[-1])]));
            op.role.set(Role::Norm { axis: Some(1) });
            (rows * scale.unsqueeze(1) + bias.unsqueeze(1)).reshape(x.shape())
        }
        "LayerNormalization" => {
            op.ignore(&["stash_type"]);
            op.role.set(Role::Norm { axis: None });
            let axis = op.int("axis", -1)?;
            let result = (standardize(x, axis, epsilon()?) * op.input(1)?).plus(op.optional(2));
            if op.wanted_outputs() == 1 {
                return one(result);
            }
            let (axes, mean) = (x.axes_from(axis), x.reduce(Reduce::Mean, x.axes_from(axis)));
            let deviation = ((x - mean)
                .binary(Binary::Pow, 2.0)
                .reduce(Reduce::Mean, axes)
                + epsilon()?)
            .unary(Unary::Sqrt);
            return Ok(Some(vec![result, mean, deviation.literal(1.0) / deviation]));
        }
        "RMSNormalization" | "SimplifiedLayerNormalization" => {
            op.ignore(&["stash_type"]);
            op.role.set(Role::Norm { axis: None });
            let axis = op.int("axis", -1)?;
            let result = rms_normalize(x, axis, epsilon()?) * op.input(1)?;
            if op.wanted_outputs() == 1 {
                return one(result);
            }
            return Ok(Some(vec![result, inverse_rms(x, axis, epsilon()?)]));
        }
        "MeanVarianceNormalization" if op.opset < 9 => {
            let axes: &[i64] = if op.flag("across_channels", false)? {
                &[0, 1, 2, 3]
            } else {
                &[0, 2, 3]
            };
            let centred = x - x.reduce(Reduce::Mean, op.body.integers(axes));
            let deviation = (centred * centred)
                .reduce(Reduce::Mean, op.body.integers(axes))
                .unary(Unary::Sqrt);
            if op.flag("normalize_variance", true)? {
                centred / deviation
            } else {
                centred
            }
        }
        "MeanVarianceNormalization" => {
            let axes = op.body.integers(&op.ints("axes")?.unwrap_or(vec![0, 2, 3]));
            let centred = x - x.reduce(Reduce::Mean, axes);
            centred
                / ((centred * centred)
                    .reduce(Reduce::Mean, axes)
                    .unary(Unary::Sqrt)
                    + 1e-9)
        }
        "LpNormalization" => {
            let axis = op.body.integers(&[op.int("axis", -1)?]);
            let length = match op.int("p", 2)? {
                1 => x.unary(Unary::Abs).reduce(Reduce::Sum, axis),
                2 => (x * x).reduce(Reduce::Sum, axis).unary(Unary::Sqrt),
                p => return Err(unsupported!("p={p} is not supported")),
            };
            length
                .compare(Compare::Equal, 0.0)
                .select(length, x / length)
        }
        "LRN" => {
            let size = op.size("size", 0)?;
            let padding = Padding::Explicit(vec![size.saturating_sub(1) / 2, 0, size / 2, 0]);
            let window = Window {
                kernel: vec![size, 1],
                strides: vec![],
                dilations: vec![],
                padding,
                round_up: false,
            };
            let squares = (x * x).reshape_to(&[0, 0, -1]).unsqueeze(1).apply(
                Primitive::Pool {
                    window,
                    kind: Pool::Sum,
                },
                &[],
            );
            let base = squares.reshape(x.shape()) * (op.float("alpha", 1e-4)? / size as f64)
                + op.float("bias", 1.0)?;
            x / base.binary(Binary::Pow, op.float("beta", 0.75)?)
        }
        _ => return Ok(None),
    })
}
