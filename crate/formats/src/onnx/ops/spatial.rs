//! Pooling, resizing and sampling.

use super::{Lowered, Op, one};
use crate::error::Result;
use crate::graph::{
    Aspect, Binary, Coordinates, Edge, Expr, Filter, NearestRounding, Padding, Pool, Primitive,
    Reduce, Resize, RoiAlign, Unary, Window,
};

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
            // It orders only the indices, which are refused as an output.
            op.ignore(&["storage_order"]);
            pool(Pool::Max, x)?
        }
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
            x.apply_optional(Primitive::Resize(options), &[None, op.optional(1)])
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
