//! Pooling, padding, resizing and sampling.

use super::{Lowered, Op, one};
use crate::error::Result;
use crate::graph::{
    Aspect, Coordinates, Edge, Expr, Filter, NearestRounding, Padding, Pool, Primitive, Reduce,
    Resize, RoiAlign, Role, Window,
};
use crate::tensor::{DType, Tensor, shape};

/// The 2 of `max_pool2d`.
fn spatial_rank(name: &str) -> usize {
    name.chars().find_map(|c| c.to_digit(4)).unwrap_or(2) as usize
}

fn pool<'a>(op: &Op<'a>, x: Expr<'a>, kind: Pool) -> Result<Expr<'a>> {
    let rank = spatial_rank(op.name());
    supported!(
        op.rank()? == rank + 2,
        "an input with no batch axis is not supported"
    );
    let (kernel, strides) = (op.sizes("kernel_size", rank)?, op.sizes("stride", rank)?);
    let window = Window {
        strides: if strides.is_empty() {
            kernel.clone()
        } else {
            strides
        },
        kernel,
        dilations: op.sizes("dilation", rank)?,
        padding: Padding::Explicit(op.sizes("padding", rank)?.repeat(2)),
        round_up: op.flag("ceil_mode", false),
    };
    op.is(
        Role::Pool,
        if kind == Pool::Max {
            "MaxPool"
        } else {
            "AveragePool"
        },
    );
    Ok(x.apply(Primitive::Pool { window, kind }, &[]))
}

/// An axis at a time, since the windows along one may differ in size.
fn adaptive_pool<'a>(op: &Op<'a>, x: Expr<'a>, kind: Reduce) -> Result<Expr<'a>> {
    const MAX_WINDOWS: i64 = 1024;
    let (shape, sizes) = (
        op.shape_of(op.first_name())?,
        op.sizes("output_size", spatial_rank(op.name()))?,
    );
    let (first, mut pooled) = (shape.len().saturating_sub(sizes.len()), x);
    op.is(
        Role::Pool,
        if kind == Reduce::Max {
            "GlobalMaxPool"
        } else {
            "GlobalAveragePool"
        },
    );
    if sizes.iter().all(|&size| size == 1) {
        return Ok(x.reduce(kind, x.axes_from(first as i64)));
    }
    for (axis, (length, &count)) in (first as i64..).zip(shape[first..].iter().zip(&sizes)) {
        let (length, count) = length
            .zip(Some(count as i64).filter(|count| (1..=MAX_WINDOWS).contains(count)))
            .ok_or_else(|| unsupported!("these sizes are not supported"))?;
        let window = |index: i64| {
            let (start, end) = (
                index.saturating_mul(length) / count,
                ((index + 1).saturating_mul(length) - 1) / count + 1,
            );
            pooled
                .slice(axis, start, end)
                .reduce(kind, op.body.integers(&[axis]))
        };
        pooled = window(0).join(axis, &(1..count).map(window).collect::<Vec<_>>());
    }
    Ok(pooled)
}

fn upsample<'a>(op: &Op<'a>, x: Expr<'a>) -> Result<Expr<'a>> {
    let (name, rank) = (op.name(), spatial_rank(op.name()));
    let (filter, coordinates) = match () {
        _ if name.contains("nearest_exact") => (Filter::Nearest, Coordinates::HalfPixelUnshifted),
        _ if name.contains("nearest") => (Filter::Nearest, Coordinates::Asymmetric),
        _ => (
            if name.contains("cubic") {
                Filter::Cubic { sharpness: -0.75 }
            } else {
                Filter::Linear
            },
            if op.flag("align_corners", false) {
                Coordinates::AlignCorners
            } else {
                Coordinates::HalfPixel
            },
        ),
    };
    let axes = Some((2..2 + rank as i64).collect());
    let options = Resize {
        filter,
        coordinates,
        rounding: NearestRounding::Floor,
        aspect: Aspect::Stretch,
        axes,
        antialias: false,
        exclude_outside: false,
        outside_value: 0.0,
    };
    op.is(Role::Pool, "Resize");
    let (scales, sizes) = match op.floats("scale_factors") {
        // With corners aligned, only the two sizes count.
        Some(factors) if op.flag("align_corners", false) => {
            let factors =
                op.body
                    .constant(Tensor::collect(DType::F64, &[factors.len()], &factors)?);
            (
                None,
                Some((x.sizes(2, i64::MAX).cast(DType::F64) * factors).cast(DType::I64)),
            )
        }
        Some(factors) => (
            Some(
                op.body
                    .constant(Tensor::collect(DType::F32, &[factors.len()], &factors)?),
            ),
            None,
        ),
        None => (None, Some(op.required_vector("output_size")?)),
    };
    Ok(x.apply_optional(Primitive::Resize(options), &[None, scales, sizes]))
}

/// PyTorch lists a start and an end for each axis, from the last axis back.
fn pad<'a>(op: &Op<'a>, x: Expr<'a>) -> Result<Expr<'a>> {
    let edge = match op.text("mode").unwrap_or(op.name()) {
        mode if mode.starts_with("reflect") => Edge::Reflect,
        mode if mode.starts_with("replicat") => Edge::Repeat,
        "circular" => Edge::Wrap,
        _ => Edge::Constant,
    };
    let listed = op.ints("pad")?.or(op.ints("padding")?).unwrap_or_default();
    let pads: Vec<i64> = [0, 1]
        .into_iter()
        .flat_map(|end| listed.iter().skip(end).step_by(2).copied())
        .collect();
    let axes: Vec<i64> = (1..=listed.len() as i64 / 2).map(|back| -back).collect();
    op.is(Role::Pad, "Pad");
    let fill = op.float("value").map(|value| x.literal(value));
    Ok(x.apply_optional(
        Primitive::Pad(edge),
        &[
            Some(op.body.integers(&pads)),
            fill,
            Some(op.body.integers(&axes)),
        ],
    ))
}

fn shuffle<'a>(op: &Op<'a>, x: Expr<'a>) -> Result<Expr<'a>> {
    supported!(op.rank()? == 4, "only four axes are supported");
    let size = op.int("upscale_factor", op.int("downscale_factor", 1)?)?;
    ensure!(size > 0, "its factor must be positive");
    let ([batch, height, width], block, rest) = (
        [0, 2, 3].map(|axis| x.size(axis)),
        op.body.integers(&[size]),
        op.body.integers(&[-1]),
    );
    let (kind, split, order, merged) = match op.name() {
        "pixel_shuffle" => (
            "DepthToSpace",
            [rest, block, block, height, width],
            [0, 1, 4, 2, 5, 3],
            [rest, height * block, width * block],
        ),
        _ => (
            "SpaceToDepth",
            [rest, height / block, block, width / block, block],
            [0, 1, 3, 5, 2, 4],
            [rest, height / block, width / block],
        ),
    };
    op.is(Role::Move, kind);
    Ok(x.reshape(batch.join(0, &split))
        .transpose(&order)
        .reshape(batch.join(0, &merged)))
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Ok(x) = op.first() else { return Ok(None) };
    one(match op.name() {
        name if name.starts_with("max_pool") => pool(op, x, Pool::Max)?,
        name if name.starts_with("avg_pool") => pool(
            op,
            x,
            Pool::Average {
                count_padding: op.flag("count_include_pad", true),
            },
        )?,
        name if name.starts_with("adaptive_avg_pool") => adaptive_pool(op, x, Reduce::Mean)?,
        name if name.starts_with("adaptive_max_pool") => adaptive_pool(op, x, Reduce::Max)?,
        name if name.starts_with("upsample_") && !name.ends_with("_aa") => upsample(op, x)?,
        name if name == "pad" || name.contains("_pad") && name.ends_with('d') => pad(op, x)?,
        "pixel_shuffle" | "pixel_unshuffle" => shuffle(op, x)?,
        "roi_align" => {
            let (boxes, size) = (op.tensor("rois")?, |name: &str| {
                shape::size(op.int(name, 0)?.max(0))
            });
            let options = RoiAlign {
                height: size("pooled_height")?,
                width: size("pooled_width")?,
                samples: size("sampling_ratio")?,
                scale: op.float("spatial_scale").unwrap_or(1.0) as f32,
                half_pixel: op.flag("aligned", false),
            };
            op.is(Role::Other, "RoiAlign");
            x.apply(
                Primitive::RoiAlign(options),
                &[
                    boxes.slice(1, 1, 5),
                    boxes.slice(1, 0, 1).reshape_to(&[-1]).cast(DType::I64),
                ],
            )
        }
        "grid_sampler" | "grid_sampler_2d" => {
            let filter = [
                Filter::Linear,
                Filter::Nearest,
                Filter::Cubic { sharpness: -0.75 },
            ][op.int("interpolation_mode", 0)?.clamp(0, 2) as usize];
            let edge = [Edge::Constant, Edge::Repeat, Edge::Reflect]
                [op.int("padding_mode", 0)?.clamp(0, 2) as usize];
            op.is(Role::Other, "GridSample");
            x.apply(
                Primitive::GridSample {
                    filter,
                    edge,
                    align_corners: op.flag("align_corners", false),
                },
                &[op.tensor("grid")?],
            )
        }
        _ => return Ok(None),
    })
}
