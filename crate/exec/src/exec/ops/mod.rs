//! What each primitive computes, one module per family.

pub mod channels_last;
pub mod control;
pub mod conv;
mod detection;
pub mod einsum;
pub mod elementwise;
pub mod index;
pub mod integer;
pub mod layout;
pub mod matmul;
pub mod pool;
mod quantize;
mod random;
pub mod reduce;
pub mod resize;
pub mod sample;
mod sequence;
pub mod transposed;
pub mod window;
mod winograd;

use crate::error::Result;
use crate::graph::Primitive;
use crate::tensor::Tensor;

/// A primitive's arguments, taken in order.
struct Arguments(std::vec::IntoIter<Option<Tensor>>);

impl Arguments {
    /// As it is stored, which may be as codes.
    fn stored(&mut self) -> Result<Tensor> {
        self.0
            .next()
            .flatten()
            .ok_or_else(|| invalid!("a required input is missing"))
    }

    fn real(&mut self) -> Result<Tensor> {
        self.stored()?.real()
    }

    fn optional(&mut self) -> Result<Option<Tensor>> {
        self.0.next().flatten().map(Tensor::real).transpose()
    }

    fn integers(&mut self) -> Result<Vec<i64>> {
        self.stored()?.into_list()
    }

    fn optional_integers(&mut self) -> Result<Option<Vec<i64>>> {
        self.optional()?.map(Tensor::into_list).transpose()
    }

    fn rest(&mut self) -> Result<Vec<Tensor>> {
        (0..self.0.len()).map(|_| self.stored()).collect()
    }
}

pub fn apply(primitive: &Primitive, arguments: Vec<Option<Tensor>>) -> Result<Vec<Tensor>> {
    let next = &mut Arguments(arguments.into_iter());
    let result = match *primitive {
        Primitive::Constant(ref tensor) => Ok(tensor.clone()),
        Primitive::Literal(value) => Ok(Tensor::scalar(next.stored()?.dtype(), value)),
        Primitive::Unary(kind) => elementwise::unary(kind, next.real()?),
        Primitive::Binary(kind) => elementwise::binary_in_place(kind, next.real()?, &next.real()?),
        Primitive::Compare(kind) => elementwise::compare(kind, &next.real()?, &next.real()?),
        Primitive::Clamp => elementwise::clamp(next.real()?, next.optional()?, next.optional()?),
        Primitive::Where => elementwise::select(&next.real()?, &next.real()?, &next.real()?),
        Primitive::Cast(Some(dtype)) => next.stored()?.cast(dtype),
        Primitive::Cast(None) => next.stored()?.cast(next.stored()?.dtype()),

        Primitive::Reduce {
            kind,
            keep_axes,
            empty_is_none,
        } => reduce::reduce(
            kind,
            &next.real()?,
            &next.optional_integers()?.unwrap_or_default(),
            keep_axes,
            empty_is_none,
        ),
        Primitive::ArgExtreme {
            largest,
            axis,
            keep_axis,
            last_tie,
        } => reduce::arg_extreme(&next.real()?, axis, largest, keep_axis, last_tie),
        Primitive::Scan {
            product,
            exclusive,
            reverse,
        } => reduce::scan(
            &next.real()?,
            next.real()?.item()?,
            product,
            exclusive,
            reverse,
        ),
        Primitive::Softmax { axis, log } => reduce::softmax(next.real()?, axis, log),
        Primitive::Standardize {
            first_axis,
            epsilon,
        } => reduce::standardize(next.real()?, first_axis, epsilon),

        Primitive::MatMul {
            transpose_b,
            accumulate,
        } => matmul::matmul(next.stored()?, next.stored()?, transpose_b, accumulate),
        Primitive::Einsum(ref equation) => einsum::einsum(equation, next.rest()?),
        Primitive::Conv {
            ref window,
            groups,
            accumulate,
        } => conv::conv(
            next.stored()?,
            next.stored()?,
            next.optional()?,
            window,
            groups,
            accumulate,
        ),
        Primitive::ConvTranspose {
            ref window,
            groups,
            ref output_padding,
            ref output_shape,
        } => {
            let (input, weight, bias) = (next.stored()?, next.stored()?, next.optional()?);
            transposed::conv_transpose(
                input,
                weight,
                bias,
                window,
                groups,
                (output_padding, output_shape),
            )
        }
        Primitive::Pool { ref window, kind } => pool::pool(kind, next.real()?, window),
        Primitive::MaxPlaces(ref window) => pool::max_places(next.real()?, window),
        Primitive::Resize(ref options) => resize::resize(
            options,
            next.real()?,
            next.optional()?,
            next.optional()?,
            next.optional_integers()?,
        ),
        Primitive::GridSample {
            filter,
            edge,
            align_corners,
        } => sample::grid_sample(&next.real()?, &next.real()?, filter, edge, align_corners),
        Primitive::RoiAlign(options) => sample::roi_align(
            options,
            &next.real()?,
            &next.real()?,
            &next.real()?.into_vec()?,
        ),

        Primitive::Shape { start, end } => Ok(layout::shape_of(&next.stored()?, start, end)),
        Primitive::Reshape(rule) => layout::reshape(rule, next.stored()?, next.0.next().flatten()),
        Primitive::Transpose(ref order) => layout::transpose(&next.stored()?, order.as_deref()),
        Primitive::Expand => layout::expand(&next.stored()?, &next.integers()?),
        Primitive::Slice => {
            let (input, starts, ends) = (next.stored()?, next.integers()?, next.integers()?);
            layout::slice(
                &input,
                &starts,
                &ends,
                next.optional_integers()?,
                next.optional_integers()?,
            )
        }
        Primitive::Split { axis, parts } => {
            return layout::split(next.stored()?, axis, parts, next.optional()?);
        }
        Primitive::Concat { axis } => Tensor::concat(&next.rest()?, axis),
        Primitive::Pad(edge) => layout::pad(
            edge,
            next.real()?,
            &next.integers()?,
            next.optional()?,
            next.optional_integers()?,
        ),
        Primitive::Tile => layout::tile(&next.stored()?, &next.integers()?),
        Primitive::Range => layout::range(&next.real()?, &next.real()?, &next.real()?),

        Primitive::Random { is_normal, seed } => random::noise(&next.integers()?, is_normal, seed),
        Primitive::Sequence(step) => sequence::apply(step, next.rest()?),

        Primitive::Gather(indexing) => index::gather(indexing, next.stored()?, &next.real()?),
        Primitive::Scatter { indexing, combine } => index::scatter(
            indexing,
            combine,
            next.real()?,
            &next.real()?,
            &next.real()?,
        ),
        Primitive::NonZero => index::non_zero(next.real()?),
        Primitive::TopK { axis, largest } => {
            return detection::top_k(&next.real()?, next.real()?.item()?, axis, largest);
        }
        Primitive::NonMaxSuppression { centre_boxes } => {
            let (boxes, scores) = (next.real()?, next.real()?);
            let limits = [next.optional()?, next.optional()?, next.optional()?];
            detection::non_max_suppression(&boxes, &scores, limits, centre_boxes)
        }

        Primitive::Quantize { layout, code } => {
            quantize::quantize(next.real()?, &next.real()?, next.optional()?, layout, code)
        }
        Primitive::Dequantize { layout, real } => {
            quantize::dequantize(next.real()?, &next.real()?, next.optional()?, layout, real)
        }
        Primitive::Unpack(dtype) => quantize::unpack(&next.real()?, dtype),
        Primitive::Rescale(ref options) => {
            integer::rescale(options, &next.real()?, next.optional()?)
        }
        Primitive::IntegerSoftmax(ref kernel, dtype) => {
            integer::softmax(kernel, next.real()?, dtype)
        }

        Primitive::If {
            ref then,
            ref otherwise,
        } => {
            return control::branch(&next.real()?, then, otherwise, next.rest()?);
        }
        Primitive::Loop { ref body, carried } => {
            return control::iterate(
                body,
                [next.optional()?, next.optional()?],
                carried,
                next.rest()?,
                |_| {},
            );
        }
    };
    Ok(vec![result?])
}
