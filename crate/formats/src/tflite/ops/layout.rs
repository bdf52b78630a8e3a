//! Operators that make tensors, change their shape or move their values.

use super::{Lowered, Op, one};
use crate::error::Result;
use crate::flatbuffers::tflite::{
    ConcatenationOptions, DepthToSpaceOptions, GatherOptions, MirrorPadMode, MirrorPadOptions,
    OneHotOptions, PackOptions, ReshapeOptions, SpaceToDepthOptions, SqueezeOptions,
    StridedSliceOptions, UnpackOptions,
};
use crate::graph::{Compare, Edge, Expr, Indexing, Primitive, Reduce, Reshape, Role};
use crate::tensor::DType;

/// From a row for each axis, to all starts and then all ends.
fn pads(rows: Expr) -> Expr {
    rows.cast(DType::I64).transpose(&[1, 0]).reshape_to(&[-1])
}

fn squeeze<'a>(op: &Op<'a>, x: Expr<'a>, axes: &[i64]) -> Expr<'a> {
    x.apply(
        Primitive::Reshape(Reshape::Squeeze),
        &[op.body.integers(axes)],
    )
}

fn noted_axis(op: &Op, axis: i32) -> i64 {
    op.note("axis", axis).into()
}

fn widened(list: Option<Vec<i32>>) -> Vec<i64> {
    list.into_iter().flatten().map(i64::from).collect()
}

fn strided_slice<'a>(op: &Op<'a>, mut x: Expr<'a>) -> Result<Expr<'a>> {
    let options: StridedSliceOptions = op.options()?;
    let [from_start, to_end, ellipsis, new, shrunk] = [
        ("begin_mask", options.begin_mask),
        ("end_mask", options.end_mask),
        ("ellipsis_mask", options.ellipsis_mask),
        ("new_axis_mask", options.new_axis_mask),
        ("shrink_axis_mask", options.shrink_axis_mask),
    ]
    .map(|(name, mask)| i64::from(op.note(name, mask)));
    let (starts, steps) = (op.list(1)?, op.constant(3)?);
    let ends = if options.offset {
        starts + op.list(2)?
    } else {
        op.list(2)?
    };
    ensure!(
        steps.len() < 32 && ellipsis.count_ones() <= 1,
        "its masks do not fit its strides"
    );
    let rank = op.operand(0)?.info.shape.len() as i64 + i64::from((new & !ellipsis).count_ones());
    let (mut axis, mut dropped) = (0, Vec::new());
    for (index, &step) in steps.iter().enumerate() {
        let has = |mask: i64| mask >> index & 1 == 1;
        let entry = |list: Expr<'a>| list.slice(0, index as i64, index as i64 + 1);
        if has(ellipsis) {
            axis += rank - steps.len() as i64;
        } else if has(new) {
            x = x.unsqueeze(axis);
        } else {
            let (first, last) = if step > 0 || has(shrunk) {
                (0, i64::MAX)
            } else {
                (-1, i64::MIN / 2)
            };
            let start = if has(from_start) {
                op.body.integers(&[first])
            } else {
                entry(starts)
            };
            let end = if has(to_end) || has(shrunk) {
                op.body.integers(&[last])
            } else {
                entry(ends)
            };
            // One step to past the end takes a single entry.
            let step = if has(shrunk) { i64::MAX } else { step };
            x = x.apply(
                Primitive::Slice,
                &[
                    start,
                    end,
                    op.body.integers(&[axis]),
                    op.body.integers(&[step]),
                ],
            );
            dropped.extend(has(shrunk).then_some(axis));
        }
        axis += 1;
    }
    Ok(if dropped.is_empty() {
        x
    } else {
        squeeze(op, x, &dropped)
    })
}

fn rearrange_blocks<'a>(op: &Op<'a>, x: Expr<'a>) -> Result<Expr<'a>> {
    let is_to_space = op.name == "DEPTH_TO_SPACE";
    let size = match is_to_space {
        true => op.options::<DepthToSpaceOptions>()?.block_size,
        false => op.options::<SpaceToDepthOptions>()?.block_size,
    };
    let size = i64::from(op.note("block_size", size));
    ensure!(size > 0, "its block size must be positive");
    op.is(
        if is_to_space {
            "DepthToSpace"
        } else {
            "SpaceToDepth"
        },
        Role::Move,
    );
    let ([batch, height, width, channels], block) = (
        [0, 1, 2, 3].map(|axis| x.size(axis)),
        op.body.integers(&[size]),
    );
    let (split, merged) = match is_to_space {
        true => (
            [height, width, block, block, channels / block / block],
            [height * block, width * block, channels / block / block],
        ),
        false => (
            [height / block, block, width / block, block, channels],
            [height / block, width / block, channels * block * block],
        ),
    };
    Ok(x.reshape(batch.join(0, &split))
        .transpose(&[0, 1, 3, 2, 4, 5])
        .reshape(batch.join(0, &merged)))
}

/// How converters spell a dilated convolution.
fn rearrange_batch<'a>(op: &Op<'a>, x: Expr<'a>) -> Result<Expr<'a>> {
    let blocks = op.constant(1)?;
    let count = blocks.len() as i64;
    ensure!(
        (1..=3).contains(&count) && blocks.iter().all(|&block| block > 0),
        "its block shape must be positive"
    );
    op.role.set(Role::Move);
    let (margins, spatial) = (
        pads(op.input(2)?),
        op.body.integers(&Vec::from_iter(1..=count)),
    );
    let pad = |x: Expr<'a>, margins: Expr<'a>| {
        x.apply_optional(
            Primitive::Pad(Edge::Constant),
            &[Some(margins), None, Some(spatial)],
        )
    };
    let (sizes, rest) = (op.body.integers(&blocks), op.body.integers(&[-1]));
    if op.name == "SPACE_TO_BATCH_ND" {
        let padded = pad(x, margins);
        let tiles = padded.sizes(1, count + 1) / sizes;
        let split = tiles
            .unsqueeze(1)
            .join(1, &[sizes.unsqueeze(1)])
            .reshape_to(&[-1]);
        let order = (1..=count)
            .map(|axis| 2 * axis)
            .chain([0])
            .chain((1..=count).map(|axis| 2 * axis - 1))
            .chain([2 * count + 1]);
        let moved = padded
            .reshape(x.size(0).join(0, &[split, rest]))
            .transpose(&Vec::from_iter(order));
        return Ok(moved.reshape(rest.join(0, &[tiles, x.sizes(count + 1, i64::MAX)])));
    }
    let order = [count]
        .into_iter()
        .chain((0..count).flat_map(|axis| [count + 1 + axis, axis]))
        .chain([2 * count + 1]);
    let depth = x
        .sizes(count + 1, i64::MAX)
        .reduce(Reduce::Product, op.body.integers(&[0]));
    let moved = x
        .reshape(sizes.join(0, &[rest, x.sizes(1, count + 1), depth]))
        .transpose(&Vec::from_iter(order));
    Ok(pad(
        moved.reshape(rest.join(
            0,
            &[x.sizes(1, count + 1) * sizes, x.sizes(count + 1, i64::MAX)],
        )),
        margins * -1.0,
    ))
}

fn split<'a>(op: &Op<'a>, x: Expr<'a>) -> Result<Vec<Expr<'a>>> {
    let first = |index: usize| {
        op.constant(index)?
            .first()
            .copied()
            .ok_or_else(|| invalid!("it has no axis"))
    };
    let (axis, sizes) = match op.name {
        "SPLIT" => (first(1)?, None),
        "UNPACK" => (noted_axis(op, op.options::<UnpackOptions>()?.axis), None),
        _ => {
            // A size of -1 takes the rest.
            let (axis, sizes) = (first(2)?, op.list(1)?);
            let rest = x.size(axis) - sizes.reduce(Reduce::Sum, op.body.integers(&[0])) - 1.0;
            (
                axis,
                Some(sizes.compare(Compare::Less, 0.0).select(rest, sizes)),
            )
        }
    };
    op.is("Split", Role::Move);
    let parts = op.body.step(
        Primitive::Split {
            axis,
            parts: op.outputs.len(),
        },
        &[Some(x), sizes],
        op.outputs.len(),
    );
    Ok(parts
        .into_iter()
        .map(|part| {
            if op.name == "UNPACK" {
                squeeze(op, part, &[axis])
            } else {
                part
            }
        })
        .collect())
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Some(x) = op.optional(0) else {
        return Ok(None);
    };
    let named = |kind: &'static str, role: Role, result: Expr<'a>| {
        op.is(kind, role);
        one(result)
    };
    let gather = |indexing: Indexing| {
        op.input(1)
            .map(|indices| x.apply(Primitive::Gather(indexing), &[indices]))
    };
    match op.name {
        "RESHAPE" => {
            let is_listed = op.operand(1).is_ok_and(|sizes| sizes.info.shape.len() == 1);
            let sizes = if is_listed {
                op.list(1)?
            } else {
                op.body
                    .integers(&widened(op.options::<ReshapeOptions>()?.new_shape))
            };
            named("Reshape", Role::Reshape, x.reshape(sizes))
        }
        "SQUEEZE" => named(
            "Squeeze",
            Role::Reshape,
            squeeze(
                op,
                x,
                &widened(op.options::<SqueezeOptions>()?.squeeze_dims),
            ),
        ),
        "EXPAND_DIMS" => named(
            "Unsqueeze",
            Role::Reshape,
            x.apply(Primitive::Reshape(Reshape::Unsqueeze), &[op.list(1)?]),
        ),
        "TRANSPOSE" => {
            let order = op.constant(1)?;
            op.note("perm", format!("{order:?}"));
            named("Transpose", Role::Move, x.transpose(&order))
        }
        "CONCATENATION" => {
            let options: ConcatenationOptions = op.options()?;
            op.fuse_activation(options.fused_activation_function)?;
            let role = if op.activation.get().is_some() {
                Role::Other
            } else {
                Role::Concat
            };
            named(
                "Concat",
                role,
                x.join(noted_axis(op, options.axis), &op.all_inputs()?[1..]),
            )
        }
        "PACK" => {
            let axis = noted_axis(op, op.options::<PackOptions>()?.axis);
            let rows = Vec::from_iter(op.all_inputs()?.into_iter().map(|row| row.unsqueeze(axis)));
            named("Concat", Role::Concat, rows[0].join(axis, &rows[1..]))
        }
        "SPLIT" | "SPLIT_V" | "UNPACK" => split(op, x).map(Some),
        "SLICE" => {
            let (starts, sizes) = (op.list(1)?, op.list(2)?);
            let ends = sizes
                .compare(Compare::Less, 0.0)
                .select(x.shape(), starts + sizes);
            named(
                "Slice",
                Role::Move,
                x.apply(Primitive::Slice, &[starts, ends]),
            )
        }
        "STRIDED_SLICE" => named("Slice", Role::Move, strided_slice(op, x)?),
        "REVERSE_V2" => {
            let axes = op.list(1)?;
            let back = axes * 0.0 - 1.0;
            named(
                "Slice",
                Role::Move,
                x.apply(Primitive::Slice, &[back, back * 4e18, axes, back]),
            )
        }
        "PAD" | "PADV2" => named(
            "Pad",
            Role::Pad,
            x.apply_optional(
                Primitive::Pad(Edge::Constant),
                &[Some(pads(op.input(1)?)), op.optional(2)],
            ),
        ),
        "MIRROR_PAD" => {
            let is_symmetric = op.options::<MirrorPadOptions>()?.mode == MirrorPadMode::Symmetric;
            let edge = if op.note("symmetric", is_symmetric) {
                Edge::Mirror
            } else {
                Edge::Reflect
            };
            named(
                "Pad",
                Role::Pad,
                x.apply(Primitive::Pad(edge), &[pads(op.input(1)?)]),
            )
        }
        "TILE" => named("Tile", Role::Move, x.apply(Primitive::Tile, &[op.list(1)?])),
        "BROADCAST_TO" => named(
            "Expand",
            Role::Move,
            x.apply(Primitive::Expand, &[op.list(1)?]),
        ),
        "BROADCAST_ARGS" => {
            let one_bit = op.body.scalar(DType::Bool, 0.0);
            one(one_bit
                .apply(Primitive::Expand, &[op.list(0)?])
                .apply(Primitive::Expand, &[op.list(1)?])
                .shape())
        }
        "DEPTH_TO_SPACE" | "SPACE_TO_DEPTH" => one(rearrange_blocks(op, x)?),
        "SPACE_TO_BATCH_ND" | "BATCH_TO_SPACE_ND" => one(rearrange_batch(op, x)?),
        "GATHER" => {
            let options: GatherOptions = op.options()?;
            supported!(
                op.note("batch_dims", options.batch_dims) == 0,
                "batch_dims is not supported"
            );
            named(
                "Gather",
                Role::Move,
                gather(Indexing::Slices {
                    axis: noted_axis(op, options.axis),
                })?,
            )
        }
        "EMBEDDING_LOOKUP" => named("Gather", Role::Move, gather(Indexing::Slices { axis: 0 })?),
        "GATHER_ND" => named(
            "GatherND",
            Role::Move,
            gather(Indexing::Coordinates { batch_axes: 0 })?,
        ),
        "SHAPE" => named("Shape", Role::Shape, x.shape()),
        "RANK" => named("Size", Role::Shape, x.shape().shape().reshape_to(&[])),
        "FILL" => named(
            "ConstantOfShape",
            Role::Other,
            op.input(1)?.apply(Primitive::Expand, &[op.list(0)?]),
        ),
        "ZEROS_LIKE" => one(x.literal(0.0).apply(Primitive::Expand, &[x.shape()])),
        "RANGE" => named(
            "Range",
            Role::Other,
            x.apply(Primitive::Range, &[op.input(1)?, op.input(2)?]),
        ),
        "ONE_HOT" => {
            let (axis, rank) = (
                noted_axis(op, op.options::<OneHotOptions>()?.axis),
                op.operand(0)?.info.shape.len() as i64,
            );
            ensure!((-1..=rank).contains(&axis), "it has no axis {axis}");
            let classes = (if axis < 0 { rank } else { axis }..rank)
                .fold(op.list(1)?.counting(), |classes, _| classes.unsqueeze(-1));
            one(x
                .cast(DType::I64)
                .unsqueeze(axis)
                .compare(Compare::Equal, classes)
                .select(op.input(2)?, op.input(3)?))
        }
        _ => Ok(None),
    }
}
