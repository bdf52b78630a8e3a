//! MediaPipe's custom layers. Their options are the 32-bit fields of TFLite's C structs, and start with the padding and the strides.

use super::layers::{CHANNELS_FIRST, CHANNELS_LAST, transposed_convolution, window};
use super::{Lowered, Op, one};
use crate::error::Result;
use crate::flatbuffers::tflite::Padding;
use crate::formulas::unpooled;
use crate::graph::{Binary, Expr, Pool, Primitive, Role, Window};
use crate::tensor::DType;
use crate::tflite::schema::CUSTOM_PREFIX;

fn options<const N: usize>(op: &Op) -> Result<[i32; N]> {
    let fields = op.operator.custom_options.as_chunks().0.first_chunk::<N>();
    Ok(fields
        .ok_or_else(|| invalid!("its options are cut short"))?
        .map(i32::from_le_bytes))
}

fn padding(code: i32) -> Padding {
    if code == 1 {
        Padding::Same
    } else {
        Padding::Valid
    }
}

/// Of windows that lie side by side, which are the only ones that XNNPACK and the GPU delegate take too.
fn tiles(op: &Op) -> Result<(Window, [f64; 2])> {
    let [_, across, down, width, height, activation] = options(op)?;
    supported!(
        [across, down, activation] == [width, height, 0] && width.min(height) > 0,
        "its strides must be its window's sizes, with no activation"
    );
    let window = window(op, Padding::Valid, [down, across], None)?;
    Ok((
        Window {
            kernel: window.strides.clone(),
            ..window
        },
        [height.into(), width.into()],
    ))
}

/// Each index counts within its window, and is a float.
fn max_pool<'a>(op: &Op<'a>) -> Result<Vec<Expr<'a>>> {
    let ((window, [height, width]), x) = (tiles(op)?, op.input(0)?.transpose(&CHANNELS_FIRST));
    let is_whole = op
        .operand(0)?
        .info
        .shape
        .iter()
        .skip(1)
        .zip(&window.kernel)
        .all(|(size, tile)| size.is_multiple_of(*tile));
    supported!(
        is_whole || padding(options::<1>(op)?[0]) == Padding::Valid,
        "padding is not supported"
    );
    op.is("MaxPool", Role::Pool);
    let places = x.apply(Primitive::MaxPlaces(window.clone()), &[]);
    let (row, column) = (places / x.size(3), places.binary(Binary::Modulo, x.size(3)));
    let indices = row.binary(Binary::Modulo, height) * width + column.binary(Binary::Modulo, width);
    Ok([
        x.apply(
            Primitive::Pool {
                window,
                kind: Pool::Max,
            },
            &[],
        ),
        indices,
    ]
    .map(|result| result.transpose(&CHANNELS_LAST))
    .into())
}

fn max_unpool<'a>(op: &Op<'a>) -> Result<Expr<'a>> {
    let ((_, [height, width]), x, indices) =
        (tiles(op)?, op.input(0)?, op.input(1)?.cast(DType::I64));
    let shape = x.shape() * op.body.integers(&[1, height as i64, width as i64, 1]);
    let rows = (x.size(0) * x.size(1))
        .counting()
        .reshape(x.sizes(0, 2).join(0, &[op.body.integers(&[1, 1])]))
        * height
        + indices / width;
    let columns = x.size(2).counting().unsqueeze(1) * width + indices.binary(Binary::Modulo, width);
    Ok(unpooled(
        x,
        (rows * x.size(2) * width + columns) * x.size(3) + x.size(3).counting(),
        shape,
    ))
}

pub fn lower<'a>(op: &Op<'a>) -> Lowered<'a> {
    match op.name.strip_prefix(CUSTOM_PREFIX).unwrap_or_default() {
        "Convolution2DTransposeBias" => {
            let [code, across, down] = options(op)?;
            let (primitive, x) = (
                transposed_convolution(op, padding(code), [down, across])?,
                op.input(0)?.transpose(&CHANNELS_FIRST),
            );
            one(x
                .apply_optional(primitive, &[Some(op.input(1)?), op.optional(2)])
                .transpose(&CHANNELS_LAST))
        }
        "MaxPoolingWithArgmax2D" => max_pool(op).map(Some),
        "MaxUnpooling2D" => one(max_unpool(op)?),
        _ => Ok(None),
    }
}
