//! Pooling, resizing and sampling.

use super::{Lowered, Op, one};
use crate::error::Result;
use crate::formulas::unpooled;
use crate::graph::{
    Aspect, Binary, Coordinates, Edge, Expr, Filter, NearestRounding, Padding, Pool, Primitive,
    Reduce, Resize, RoiAlign, Unary, Window,
};
use crate::tensor::{DType, Tensor};

/// The orders that put the channels first, and last again, with so many spatial axes.
pub fn layout_orders(spatial: usize) -> [Vec<i64>; 2] {
    let last = spatial as i64 + 1;
    [
        [0, last].into_iter().chain(1..last).collect(),
        [0].into_iter().chain(2..=last).chain([1]).collect(),
    ]
}

fn affine_grid<'a>(op: &Op<'a>, matrices: Expr<'a>) -> Result<Expr<'a>> {
    let (sizes, is_aligned) = (op.input(1)?, op.flag("align_corners", false)?);
    let spatial = sizes.slice(0, 2, i64::MAX);
    // Each place's coordinates, from the last axis to the first.
    let strides = spatial.apply(
        Primitive::Scan {
            product: true,
            exclusive: true,
            reverse: true,
        },
        &[op.body.integers(&[0])],
    );
    let places = (spatial.product().counting().unsqueeze(1) / strides)
        .binary(Binary::Modulo, spatial)
        .reversed(1)
        .cast_like(matrices);
    let extents = spatial.reversed(0).cast_like(matrices);
    let centred = places * 2.0 + 1.0 - extents;
    let points = centred
        / if is_aligned {
            (extents - 1.0).binary(Binary::Max, 1.0)
        } else {
            extents
        };
    let moved = points
        .join(1, &[points.slice(1, 0, 1) * 0.0 + 1.0])
        .matmul(matrices, true);
    Ok(moved.reshape(matrices.size(0).join(0, &[spatial, matrices.size(1)])))
}

pub fn window(op: &Op, round_up: bool) -> Result<Window> {
    let pads = op.sizes("pads")?;
    let padding = match op.text("auto_pad")?.as_deref() {
        None | Some("NOTSET" | "") => Padding::Explicit(pads),
        Some("VALID") => Padding::Explicit(Vec::new()),
        Some("SAME_UPPER") => Padding::Same { extra_at_end: true },
        Some("SAME_LOWER") => Padding::Same {
            extra_at_end: false,
        },
        Some(other) => return Err(unsupported!("auto_pad=\"{other}\" is not supported")),
    };
    Ok(Window {
        kernel: op.sizes("kernel_shape")?,
        strides: op.sizes("strides")?,
        dilations: op.sizes("dilations")?,
        padding,
        round_up,
    })
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Some(x) = op.optional(0) else {
        return Ok(None);
    };
    let pool = |kind: Pool, x: Expr<'a>| -> Result<Expr<'a>> {
        Ok(x.apply(
            Primitive::Pool {
                window: window(op, op.flag("ceil_mode", false)?)?,
                kind,
            },
            &[],
        ))
    };
    one(match op.kind {
        "MaxPool" => {
            let (result, window) = (
                pool(Pool::Max, x)?,
                window(op, op.flag("ceil_mode", false)?)?,
            );
            if op.wanted_outputs() == 1 {
                op.ignore(&["storage_order"]);
                return one(result);
            }
            op.only("storage_order", 0)?;
            let channels = x.sizes(0, 2).product().counting() * x.sizes(2, i64::MAX).product();
            let starts =
                channels.reshape(x.sizes(0, 2).join(0, &[x.sizes(2, i64::MAX) * 0.0 + 1.0]));
            return Ok(Some(vec![
                result,
                x.apply(Primitive::MaxPlaces(window), &[]) + starts,
            ]));
        }
        "MaxUnpool" => {
            let (kernel, pads) = (op.required_list("kernel_shape", 3)?, op.list("pads", 3)?);
            let grown = (x.sizes(2, i64::MAX) - 1.0)
                * op.list("strides", 3)?.unwrap_or(op.body.integers(&[1]))
                + kernel;
            let sizes = pads.map_or(grown, |pads| {
                grown
                    - pads
                        .reshape_to(&[2, -1])
                        .reduce(Reduce::Sum, op.body.integers(&[0]))
                        .squeeze(0)
            });
            // As onnxruntime has it, the indices count in the stated shape.
            unpooled(
                x,
                op.input(1)?,
                op.optional(2).unwrap_or(x.sizes(0, 2).join(0, &[sizes])),
            )
        }
        "AffineGrid" => affine_grid(op, x)?,
        "AveragePool" => pool(
            Pool::Average {
                count_padding: op.flag("count_include_pad", false)?,
            },
            x,
        )?,
        "GlobalMaxPool" => x.reduce(Reduce::Max, x.axes_from(2)),
        "GlobalAveragePool" => x.reduce(Reduce::Mean, x.axes_from(2)),
        "LpPool" | "GlobalLpPool" => {
            let p = op.int("p", 2)? as f64;
            let powers = x.unary(Unary::Abs).binary(Binary::Pow, p);
            let sums = if op.kind == "LpPool" {
                pool(Pool::Sum, powers)?
            } else {
                powers.reduce(Reduce::Sum, x.axes_from(2))
            };
            sums.binary(Binary::Pow, 1.0 / p)
        }
        "Resize" if op.opset >= 11 => {
            x.apply_optional(Primitive::Resize(resize(op)?), &op.inputs[1..])
        }
        "Resize" | "Upsample" => {
            let options = Resize {
                coordinates: Coordinates::Asymmetric,
                rounding: NearestRounding::ByScale,
                ..resize(op)?
            };
            let listed = op
                .floats("scales")?
                .map(|scales| Tensor::new(DType::F32, &[scales.len()], scales))
                .transpose()?;
            x.apply_optional(
                Primitive::Resize(options),
                &[
                    None,
                    listed
                        .map(|scales| op.body.constant(scales))
                        .or(op.optional(1)),
                ],
            )
        }
        "GridSample" => {
            let (linear, cubic) = (Filter::Linear, Filter::Cubic { sharpness: -0.75 });
            let filters = [
                ("linear", linear),
                ("bilinear", linear),
                ("nearest", Filter::Nearest),
                ("cubic", cubic),
                ("bicubic", cubic),
            ];
            let edge = op.choice(
                "padding_mode",
                &[
                    ("zeros", Edge::Constant),
                    ("border", Edge::Repeat),
                    ("reflection", Edge::Reflect),
                ],
            )?;
            let sample = Primitive::GridSample {
                filter: op.choice("mode", &filters)?,
                edge,
                align_corners: op.flag("align_corners", false)?,
            };
            x.apply(sample, &[op.input(1)?])
        }
        "RoiAlign" => {
            // Runtimes disagree on what "max" means.
            op.choice("mode", &[("avg", ())])?;
            let shifted = op.choice(
                "coordinate_transformation_mode",
                &[("half_pixel", true), ("output_half_pixel", false)],
            )?;
            let options = RoiAlign {
                height: op.size("output_height", 1)?,
                width: op.size("output_width", 1)?,
                samples: op.size("sampling_ratio", 0)?,
                scale: op.float("spatial_scale", 1.0)? as f32,
                half_pixel: shifted && op.opset >= 16,
            };
            x.apply(Primitive::RoiAlign(options), &[op.input(1)?, op.input(2)?])
        }
        _ => return Ok(None),
    })
}

fn resize(op: &Op) -> Result<Resize> {
    let cubic = Filter::Cubic {
        sharpness: op.float("cubic_coeff_a", -0.75)?,
    };
    let coordinates = [
        ("half_pixel", Coordinates::HalfPixel),
        ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
        ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
        ("tf_half_pixel_for_nn", Coordinates::HalfPixelUnshifted),
        ("align_corners", Coordinates::AlignCorners),
        ("asymmetric", Coordinates::Asymmetric),
        ("tf_crop_and_resize", Coordinates::CropAndResize),
    ];
    let roundings = [
        ("round_prefer_floor", NearestRounding::HalfDown),
        ("round_prefer_ceil", NearestRounding::HalfUp),
        ("floor", NearestRounding::Floor),
        ("ceil", NearestRounding::Ceil),
    ];
    let aspects = [
        ("stretch", Aspect::Stretch),
        ("not_larger", Aspect::NotLarger),
        ("not_smaller", Aspect::NotSmaller),
    ];
    Ok(Resize {
        filter: op.choice(
            "mode",
            &[
                ("nearest", Filter::Nearest),
                ("linear", Filter::Linear),
                ("bilinear", Filter::Linear),
                ("cubic", cubic),
            ],
        )?,
        coordinates: op.choice("coordinate_transformation_mode", &coordinates)?,
        rounding: op.choice("nearest_mode", &roundings)?,
        aspect: op.choice("keep_aspect_ratio_policy", &aspects)?,
        axes: op.ints("axes")?,
        antialias: op.flag("antialias", false)?,
        exclude_outside: op.flag("exclude_outside", false)?,
        outside_value: op.float("extrapolation_value", 0.0)? as f32,
    })
}
