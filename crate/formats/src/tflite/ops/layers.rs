//! Convolutions, matrix products, pooling, resizing and norms. Each turns to channels-first and back inside its body.

use super::hybrid::quantized_input;
use super::{Lowered, Op, one};
use crate::error::Result;
use crate::flatbuffers::tflite::{
    self, BatchMatMulOptions, Conv2DOptions, DepthwiseConv2DOptions, FullyConnectedOptions,
    InstanceNormOptions, L2NormOptions, Pool2DOptions, ResizeBilinearOptions,
    ResizeNearestNeighborOptions, RmsNormOptions, SoftmaxOptions, TransposeConvOptions,
};
use crate::formulas::standardize;
use crate::graph::{
    Aspect, Binary, Coordinates, Dim, Expr, Filter, NearestRounding, Padding, Pool, Primitive,
    Reduce, Resize, Role, Unary, WeightLayout, Window,
};
use crate::tensor::{DType, Granularity, shape};

pub const CHANNELS_FIRST: [i64; 4] = [0, 3, 1, 2];
pub const CHANNELS_LAST: [i64; 4] = [0, 2, 3, 1];

/// Each pair of sizes has the height first.
fn noted_sizes(op: &Op, names: [&'static str; 2], sizes: [i32; 2]) -> Result<Vec<usize>> {
    shape::sizes(&[0, 1].map(|axis| op.note(names[axis], sizes[axis]).into()))
}

pub fn window(
    op: &Op,
    padding: tflite::Padding,
    strides: [i32; 2],
    dilations: Option<[i32; 2]>,
) -> Result<Window> {
    let (name, padding) = match padding {
        tflite::Padding::Same => ("SAME", Padding::Same { extra_at_end: true }),
        tflite::Padding::Valid => ("VALID", Padding::Explicit(Vec::new())),
    };
    op.note("padding", name);
    let strides = noted_sizes(op, ["stride_h", "stride_w"], strides)?;
    let dilations = dilations.map_or(Ok(Vec::new()), |sizes| {
        noted_sizes(op, ["dilation_h", "dilation_w"], sizes)
    })?;
    Ok(Window {
        kernel: Vec::new(),
        strides,
        dilations,
        padding,
        round_up: false,
    })
}

fn channels_of(op: &Op, index: usize) -> Result<usize> {
    op.operand(index)?
        .info
        .shape
        .last()
        .copied()
        .filter(|&channels| channels > 0)
        .ok_or_else(|| invalid!("its input {index} has no channels"))
}

pub fn transposed_convolution(
    op: &Op,
    padding: tflite::Padding,
    strides: [i32; 2],
) -> Result<Primitive> {
    op.is(
        "ConvTranspose",
        Role::linear(WeightLayout::ConvTranspose { groups: 1 }),
    );
    let mut window = window(op, padding, strides, None)?;
    let output_shape = match op.outputs[0].declared.shape.as_deref() {
        Some(&[_, Dim::Fixed(height), Dim::Fixed(width), _]) => vec![height, width],
        _ => Vec::new(),
    };
    if !output_shape.is_empty() {
        window.padding = Padding::Same { extra_at_end: true };
    }
    Ok(Primitive::ConvTranspose {
        window,
        groups: 1,
        output_padding: Vec::new(),
        output_shape,
    })
}

/// Of the three kinds, as a primitive on channels-first tensors.
pub fn convolution(op: &Op, accumulate: bool) -> Result<Primitive> {
    if op.name == "TRANSPOSE_CONV" {
        let options: TransposeConvOptions = op.options()?;
        op.fuse_activation(options.fused_activation_function)?;
        return transposed_convolution(op, options.padding, [options.stride_h, options.stride_w]);
    }
    let (options, groups): (Conv2DOptions, _) = match op.name {
        "CONV_2D" => (op.options()?, channels_of(op, 0)? / channels_of(op, 1)?),
        _ => (as_plain_convolution(op.options()?), channels_of(op, 0)?),
    };
    op.fuse_activation(options.fused_activation_function)?;
    op.is("Conv", Role::linear(WeightLayout::Conv { groups }));
    let dilations = [options.dilation_h_factor, options.dilation_w_factor];
    let window = window(
        op,
        options.padding,
        [options.stride_h, options.stride_w],
        Some(dilations),
    )?;
    Ok(Primitive::Conv {
        window,
        groups,
        accumulate,
    })
}

fn as_plain_convolution(depthwise: DepthwiseConv2DOptions) -> Conv2DOptions {
    Conv2DOptions {
        padding: depthwise.padding,
        stride_w: depthwise.stride_w,
        stride_h: depthwise.stride_h,
        fused_activation_function: depthwise.fused_activation_function,
        dilation_w_factor: depthwise.dilation_w_factor,
        dilation_h_factor: depthwise.dilation_h_factor,
    }
}

fn convolve<'a>(op: &Op<'a>, x: Expr<'a>) -> Result<Expr<'a>> {
    let (primitive, weight) = (convolution(op, false)?, op.input(1)?);
    let has_one_scale = op
        .operand(1)?
        .info
        .params
        .iter()
        .all(|params| params.scales.iter().all(|scale| *scale == params.scales[0]));
    let is_symmetric = op.name == "CONV_2D"
        && has_one_scale
        && matches!(primitive, Primitive::Conv { groups: 1, .. });
    let apply = |x: Expr<'a>, bias: Option<Expr<'a>>| {
        x.transpose(&CHANNELS_FIRST)
            .apply_optional(primitive, &[Some(weight), bias])
            .transpose(&CHANNELS_LAST)
    };
    Ok(match quantized_input(op, x, &[1, 2, 3], !is_symmetric) {
        Some((codes, scale)) => (apply(codes, None) * scale).plus(op.optional(2)),
        None => apply(x, op.optional(2)),
    })
}

/// For FULLY_CONNECTED and BATCH_MATMUL.
pub struct Product {
    row: Option<i64>,
    transposes: [bool; 2],
    is_asymmetric: bool,
}

impl Product {
    pub fn read(op: &Op) -> Result<Product> {
        let product = if op.name == "BATCH_MATMUL" {
            let options: BatchMatMulOptions = op.options()?;
            Product {
                row: None,
                transposes: [
                    op.note("adj_x", options.adj_x),
                    op.note("adj_y", options.adj_y),
                ],
                is_asymmetric: options.asymmetric_quantize_inputs,
            }
        } else {
            let options: FullyConnectedOptions = op.options()?;
            op.fuse_activation(options.fused_activation_function)?;
            supported!(
                options.weights_format == 0,
                "shuffled weights are not supported"
            );
            let has_blocks = op
                .operand(1)?
                .info
                .params
                .iter()
                .any(|params| matches!(params.granularity, Granularity::Block { .. }));
            let row = (!op.note("keep_num_dims", options.keep_num_dims))
                .then_some(channels_of(op, 1)? as i64);
            Product {
                row,
                transposes: [false, true],
                is_asymmetric: options.asymmetric_quantize_inputs || has_blocks,
            }
        };
        op.is(
            "MatMul",
            Role::linear(if product.transposes[1] {
                WeightLayout::Rows
            } else {
                WeightLayout::Columns
            }),
        );
        Ok(product)
    }

    pub fn rows<'a>(&self, op: &Op<'a>, x: Expr<'a>) -> Result<Expr<'a>> {
        let rank = op.operand(0)?.info.shape.len() as i64;
        Ok(match self.row {
            Some(row) => x.reshape_to(&[-1, row]),
            None if self.transposes[0] => {
                x.transpose(&Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2])))
            }
            None => x,
        })
    }

    pub fn primitive(&self, accumulate: bool) -> Primitive {
        Primitive::MatMul {
            transpose_b: self.transposes[1],
            accumulate,
        }
    }
}

pub fn pool<'a>(op: &Op<'a>, x: Expr<'a>, kind: Pool) -> Result<Expr<'a>> {
    let options: Pool2DOptions = op.options()?;
    op.fuse_activation(options.fused_activation_function)?;
    let window = Window {
        kernel: noted_sizes(
            op,
            ["filter_h", "filter_w"],
            [options.filter_height, options.filter_width],
        )?,
        ..window(
            op,
            options.padding,
            [options.stride_h, options.stride_w],
            None,
        )?
    };
    Ok(x.transpose(&CHANNELS_FIRST)
        .apply(Primitive::Pool { window, kind }, &[])
        .transpose(&CHANNELS_LAST))
}

fn resize<'a>(op: &Op<'a>, x: Expr<'a>) -> Result<Expr<'a>> {
    let (filter, align_corners, half_pixel_centers) = if op.name == "RESIZE_BILINEAR" {
        let options: ResizeBilinearOptions = op.options()?;
        (
            Filter::Linear,
            options.align_corners,
            options.half_pixel_centers,
        )
    } else {
        let options: ResizeNearestNeighborOptions = op.options()?;
        (
            Filter::Nearest,
            options.align_corners,
            options.half_pixel_centers,
        )
    };
    let (coordinates, rounding) = match (
        op.note("align_corners", align_corners),
        op.note("half_pixel_centers", half_pixel_centers),
    ) {
        (true, true) => {
            return Err(unsupported!(
                "aligned corners with half-pixel centres are not supported"
            ));
        }
        (true, _) => (Coordinates::AlignCorners, NearestRounding::HalfUp),
        (_, true) if filter == Filter::Linear => (Coordinates::HalfPixel, NearestRounding::Floor),
        (_, true) => (Coordinates::HalfPixelUnshifted, NearestRounding::Floor),
        _ => (Coordinates::Asymmetric, NearestRounding::Floor),
    };
    let (aspect, axes) = (Aspect::Stretch, Some(vec![1, 2]));
    let resize = Resize {
        filter,
        coordinates,
        rounding,
        aspect,
        axes,
        antialias: false,
        exclude_outside: false,
        outside_value: 0.0,
    };
    op.is("Resize", Role::Pool);
    Ok(x.apply_optional(Primitive::Resize(resize), &[None, None, Some(op.list(1)?)]))
}

pub const AVERAGE: Pool = Pool::Average {
    count_padding: false,
};

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    let Some(x) = op.optional(0) else {
        return Ok(None);
    };
    let last = || op.body.integers(&[-1]);
    one(match op.name {
        "CONV_2D" | "DEPTHWISE_CONV_2D" | "TRANSPOSE_CONV" => convolve(op, x)?,
        "FULLY_CONNECTED" | "BATCH_MATMUL" => {
            let product = Product::read(op)?;
            let (rows, weight) = (product.rows(op, x)?, op.input(1)?);
            let hybrid = quantized_input(op, rows, &[-1], product.is_asymmetric);
            let multiply = |rows: Expr<'a>| rows.apply(product.primitive(false), &[weight]);
            hybrid
                .map_or_else(|| multiply(rows), |(codes, scale)| multiply(codes) * scale)
                .plus(op.optional(2))
        }
        "MAX_POOL_2D" | "AVERAGE_POOL_2D" => {
            let (kind, function) = if op.name == "MAX_POOL_2D" {
                ("MaxPool", Pool::Max)
            } else {
                ("AveragePool", AVERAGE)
            };
            op.is(kind, Role::Pool);
            pool(op, x, function)?
        }
        "L2_POOL_2D" => pool(op, x * x, AVERAGE)?.unary(Unary::Sqrt),
        "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR" => resize(op, x)?,
        "SOFTMAX" | "LOG_SOFTMAX" => {
            let log = op.name == "LOG_SOFTMAX";
            op.is(if log { "LogSoftmax" } else { "Softmax" }, Role::Other);
            let beta = if log {
                1.0
            } else {
                op.note("beta", op.options::<SoftmaxOptions>()?.beta).into()
            };
            x.scaled(beta)
                .apply(Primitive::Softmax { axis: -1, log }, &[])
        }
        "L2_NORMALIZATION" => {
            op.fuse_activation(op.options::<L2NormOptions>()?.fused_activation_function)?;
            op.is("LpNormalization", Role::Other);
            x / (x * x)
                .reduce(Reduce::Sum, last())
                .unary(Unary::Sqrt)
                .binary(Binary::Max, 1e-6)
        }
        "INSTANCE_NORM" => {
            let options: InstanceNormOptions = op.options()?;
            op.fuse_activation(options.fused_activation_function)?;
            let epsilon = op.note("epsilon", options.epsilon).into();
            // With three axes, Circle has the channels in the middle.
            let (axis, normal) = match op.operand(0)?.info.shape.len() {
                4 => (
                    3,
                    standardize(x.transpose(&CHANNELS_FIRST), 2, epsilon).transpose(&CHANNELS_LAST),
                ),
                3 => (1, standardize(x, 2, epsilon)),
                rank => return Err(unsupported!("an input with {rank} axes is not supported")),
            };
            op.is("InstanceNormalization", Role::Norm { axis: Some(axis) });
            let per_channel = |index: usize| {
                Ok::<_, crate::error::Error>(
                    op.input(index)?.cast(DType::F32).reshape_to(if axis == 1 {
                        &[-1, 1]
                    } else {
                        &[-1]
                    }),
                )
            };
            normal * per_channel(1)? + per_channel(2)?
        }
        "RMS_NORM" => {
            op.is("RMSNormalization", Role::Norm { axis: None });
            let epsilon = f64::from(op.note("epsilon", op.options::<RmsNormOptions>()?.epsilon));
            (x / ((x * x).reduce(Reduce::Mean, last()) + epsilon).unary(Unary::Sqrt)
                * op.input(1)?)
            .plus(op.optional(2))
        }
        _ => return Ok(None),
    })
}
