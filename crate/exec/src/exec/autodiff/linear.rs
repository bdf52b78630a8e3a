//! Rules for products, sliding windows and resampling.

use super::pointwise::joined;
use super::{Call, Rule, linear, sum_to, times};
use crate::error::Result;
use crate::exec::Patches;
use crate::exec::ops::matmul::matmul;
use crate::exec::ops::window::{Axis, split_shape};
use crate::exec::ops::{conv, einsum, layout, pool, resize, sample, transposed};
use crate::graph::{Edge, Padding, Pool, Primitive, Resize, Window};
use crate::tensor::{DType, Tensor, shape};

fn swapped(matrices: &Tensor) -> Result<Tensor> {
    let mut order = Vec::from_iter(0..matrices.rank());
    order.swap(matrices.rank() - 2, matrices.rank() - 1);
    matrices.transpose(&order)
}

pub fn product<'a>(call: &Call<'a>, transpose_b: bool) -> Result<Rule<'a>> {
    let (a, b) = (call.floats(0)?, call.floats(1)?);
    // As a matrix, a vector is one row on either side.
    let is_transposed = transpose_b || b.rank() == 1;
    let [a, b] = [a, b].map(|operand| {
        if operand.rank() == 1 {
            operand.clone().reshape(&[1, operand.count()])
        } else {
            Ok(operand)
        }
    });
    let (a, b) = (a?, b?);
    let ((a_batch, a_matrix), (b_batch, b_matrix)) = (
        a.shape().split_at(a.rank() - 2),
        b.shape().split_at(b.rank() - 2),
    );
    let result = [
        &shape::broadcast(a_batch, b_batch)?[..],
        &[a_matrix[0], b_matrix[usize::from(!is_transposed)]],
    ]
    .concat();
    let (shape, is_left) = (call.shape()?, call.argument == 0);
    let a_turned = if is_left || is_transposed {
        a.clone()
    } else {
        swapped(&a)?
    };
    linear(move |gradient| {
        let gradient = gradient.clone().reshape(&result)?;
        let summed = match (is_left, is_transposed) {
            (true, _) => sum_to(
                matmul(gradient, b.clone(), !is_transposed, false)?,
                a.shape(),
            ),
            (false, true) => sum_to(
                matmul(swapped(&gradient)?, a.clone(), false, false)?,
                b.shape(),
            ),
            (false, false) => sum_to(matmul(a_turned.clone(), gradient, false, false)?, b.shape()),
        };
        summed?.reshape(shape)
    })
}

/// The gradient takes the operand's place, beside ones that supply any label that only the operand has.
pub fn einsum<'a>(call: &Call<'a>, equation: &str) -> Result<Rule<'a>> {
    let (left, right) = einsum::sides(equation);
    let own = left.split(',').nth(call.argument).unwrap_or_default();
    if own
        .chars()
        .any(|label| label != '.' && own.matches(label).count() > 1)
    {
        return Ok(Rule::Unknown);
    }
    let mut terms = Vec::from_iter(left.split(','));
    terms[call.argument] = &right;
    let (equation, shape) = (format!("{},{own}->{own}", terms.join(",")), call.shape()?);
    let mut operands = (0..terms.len())
        .map(|index| call.floats(index))
        .collect::<Result<Vec<_>>>()?;
    operands.push(Tensor::scalar(DType::F32, 1.0).broadcast_to(shape)?);
    let place = call.argument;
    linear(move |gradient| {
        let mut operands = operands.clone();
        operands[place] = gradient.clone();
        sum_to(einsum::einsum(&equation, operands)?, shape)
    })
}

pub fn bias<'a>(call: &Call<'a>) -> Result<Rule<'a>> {
    let (shape, mut along) = (call.shape()?, vec![1; call.results[0].rank()]);
    along[1] = call.results[0].shape()[1];
    linear(move |gradient| sum_to(gradient.clone(), &along)?.reshape(shape))
}

fn list(axes: &[Axis], size: impl Fn(&Axis) -> i64) -> Vec<usize> {
    axes.iter().map(|axis| size(axis).max(0) as usize).collect()
}

fn padded(window: &Window, before: Vec<usize>, after: Vec<usize>) -> Window {
    Window {
        padding: Padding::Explicit([before, after].concat()),
        round_up: false,
        ..window.clone()
    }
}

pub fn conv<'a>(call: &Call<'a>, window: &Window, groups: usize) -> Result<Rule<'a>> {
    let weight = call.floats(1)?;
    let (filters, inputs, kernel) = split_shape(weight.shape())?;
    let axes = Axis::slide(window, split_shape(call.shape()?)?.2, kernel)?;
    // With unit strides it is a convolution again, which is much faster than a transposed one.
    if axes
        .iter()
        .all(|axis| axis.stride == 1 && axis.before.max(axis.after) < axis.reach())
    {
        let (outputs, taps) = (filters / groups, shape::count(kernel)?);
        let sizes = [groups, inputs, outputs, taps];
        let strides = [outputs * inputs * taps, taps, inputs * taps].map(|stride| stride as isize);
        let mirrored = weight.view(taps - 1, &sizes, &[strides[0], strides[1], strides[2], -1])?;
        let mut mirrored = mirrored.reshape(&[&[groups * inputs, outputs], kernel].concat())?;
        mirrored.allow_packing();
        let rest = |pad: fn(&Axis) -> i64| list(&axes, |axis| axis.reach() - 1 - pad(axis));
        let window = padded(window, rest(|axis| axis.before), rest(|axis| axis.after));
        return linear(move |gradient| {
            conv::conv(
                gradient.clone(),
                mirrored.clone(),
                None,
                &window,
                groups,
                false,
            )
        });
    }
    let unread =
        |axis: &Axis| axis.before + axis.input - (axis.output - 1) * axis.stride - axis.reach();
    let window = padded(
        window,
        list(&axes, |axis| axis.before),
        list(&axes, |axis| -unread(axis)),
    );
    let extra = list(&axes, unread);
    linear(move |gradient| {
        transposed::conv_transpose(
            gradient.clone(),
            weight.clone(),
            None,
            &window,
            groups,
            (&extra, &[]),
        )
    })
}

/// The products of `gradient`'s channels with the patches of `input`, in each group.
fn patch_products(
    input: Tensor,
    gradient: &Tensor,
    window: &Window,
    groups: usize,
    shape: &[usize],
) -> Result<Tensor> {
    let (filters, _, kernel) = split_shape(shape)?;
    let patches = Patches::of_conv(input, window, kernel)?;
    let (count, columns) = (
        patches.count,
        patches.gather(&Vec::from_iter(0..patches.count))?,
    );
    let mut order = Vec::from_iter(0..gradient.rank());
    order.swap(0, 1);
    let rows = gradient
        .transpose(&order)?
        .reshape(&[groups, filters / groups, count])?;
    let width = shape::count(&shape[1..])?;
    if filters == groups {
        let pairs = rows
            .values::<f32>()?
            .chunks(count.max(1))
            .zip(columns.chunks((width * count).max(1)));
        return Tensor::new(
            DType::F32,
            shape,
            pairs
                .flat_map(|(row, taps)| {
                    taps.chunks(count)
                        .map(|tap| quantscope_kernels::dot(row, tap))
                })
                .collect(),
        );
    }
    matmul(
        rows,
        Tensor::new(DType::F32, &[groups, width, count], columns)?,
        true,
        false,
    )?
    .reshape(shape)
}

pub fn conv_weight<'a>(call: &Call<'a>, window: &'a Window, groups: usize) -> Result<Rule<'a>> {
    let (input, shape) = (call.floats(0)?, call.shape()?);
    linear(move |gradient| patch_products(input.clone(), gradient, window, groups, shape))
}

/// For its input or its weight. It is the transpose of a convolution from its result to its input.
pub fn conv_transpose<'a>(
    call: &Call<'a>,
    window: &Window,
    groups: usize,
    output: (&[usize], &[usize]),
) -> Result<Rule<'a>> {
    let weight = call.floats(1)?;
    let axes = transposed::axes(
        window,
        split_shape(call.stored(0)?.shape())?.2,
        split_shape(weight.shape())?.2,
        output,
    )?;
    let after =
        |axis: &Axis| (axis.input - 1) * axis.stride + axis.reach() - axis.before - axis.output;
    let pads = Vec::from_iter(
        [0, 0]
            .into_iter()
            .chain(axes.iter().map(|axis| axis.before))
            .chain([0, 0])
            .chain(axes.iter().map(after)),
    );
    let (window, input) = (
        padded(window, Vec::new(), Vec::new()),
        (call.argument == 1).then(|| call.floats(0)).transpose()?,
    );
    linear(move |gradient| {
        let gradient = layout::pad(Edge::Constant, gradient.clone(), &pads, None, None)?;
        match &input {
            Some(input) => patch_products(gradient, input, &window, groups, weight.shape()),
            None => conv::conv(gradient, weight.clone(), None, &window, groups, false),
        }
    })
}

pub fn pool<'a>(call: &Call<'a>, window: &Window, kind: Pool) -> Result<Rule<'a>> {
    let (shape, x, y) = (call.shape()?, call.floats(0)?, call.output()?);
    let (spatial, output) = (split_shape(shape)?.2, split_shape(y.shape())?.2);
    let axes = Axis::slide(window, spatial, &window.kernel)?;
    let windows = pool::window_places(&axes)?;
    let sizes = match kind {
        Pool::Average { count_padding } => pool::window_sizes(&axes, output, count_padding),
        _ => vec![1.0; windows.len()],
    };
    let (area, mut chosen) = (shape::count(spatial)?.max(1), Vec::new());
    for (channel, results) in x
        .values::<f32>()?
        .chunks(area)
        .zip(y.values::<f32>()?.chunks(windows.len().max(1)))
    {
        let largest = |(places, &most): (&Vec<usize>, &f32)| {
            places.iter().copied().find(|&at| channel[at] == most)
        };
        chosen.extend(
            windows
                .iter()
                .zip(results)
                .filter(|_| kind == Pool::Max)
                .map(largest),
        );
    }
    linear(move |gradient| {
        let mut sums = shape::filled(shape, 0f32)?;
        for (index, (channel, results)) in sums
            .chunks_mut(area)
            .zip(gradient.values::<f32>()?.chunks(windows.len().max(1)))
            .enumerate()
        {
            for (at, own) in results.iter().enumerate() {
                let places = chosen
                    .get(index * windows.len() + at)
                    .map_or(&windows[at][..], Option::as_slice);
                places
                    .iter()
                    .for_each(|&place| channel[place] += own / sizes[at]);
            }
        }
        Tensor::new(DType::F32, shape, sums)
    })
}

pub fn resize<'a>(call: &Call<'a>, options: &'a Resize) -> Result<Rule<'a>> {
    let [region, scales, sizes] = [1, 2, 3].map(|index| call.stored(index).ok().cloned());
    let stretches = resize::stretches(
        options,
        call.shape()?,
        region,
        scales,
        sizes.map(Tensor::into_vec).transpose()?,
    )?;
    linear(move |gradient| {
        stretches
            .iter()
            .rev()
            .try_fold(gradient.clone(), |gradient, stretch| {
                stretch.pull(&gradient)
            })
    })
}

/// The image of GridSample or RoiAlign.
pub fn sampled<'a>(call: &Call<'a>) -> Result<Rule<'a>> {
    let (shape, positions, primitive) = (call.shape()?, call.floats(1)?, call.primitive);
    let images = call.stored(2).map_or(Ok(Vec::new()), Tensor::to_vec)?;
    linear(move |gradient| {
        let (mut sums, results) = (shape::filled(shape, 0f32)?, gradient.values::<f32>()?);
        let visit: sample::Visit = &mut |result, start, taps| {
            taps.iter()
                .for_each(|&(at, weight)| sums[start + at] += weight * results[result]);
        };
        match *primitive {
            Primitive::GridSample {
                filter,
                edge,
                align_corners,
            } => sample::visit_grid(shape, &positions, (filter, edge, align_corners), visit)?,
            Primitive::RoiAlign(options) => {
                sample::visit_boxes(options, shape, &positions, &images, visit)?
            }
            _ => {}
        }
        Tensor::new(DType::F32, shape, sums)
    })
}

/// Their points or boxes. Each moves its own results alone, so one difference for each coordinate serves all.
pub fn positions<'a>(call: &Call<'a>) -> Result<Rule<'a>> {
    let (shape, positions) = (call.shape()?, call.floats(1)?);
    let (coordinates, mut owners) = (shape[shape.len() - 1], call.results[0].shape().to_vec());
    let is_grid = matches!(call.primitive, Primitive::GridSample { .. });
    let step = if is_grid { 1e-3 } else { 1e-2 };
    owners[1..]
        .iter_mut()
        .take(if is_grid { 1 } else { usize::MAX })
        .for_each(|size| *size = 1);
    let slope = |coordinate: usize| {
        let moved = |by: f32| {
            let shift = Vec::from_iter(
                (0..coordinates).map(|axis| if axis == coordinate { by } else { 0.0 }),
            );
            call.with(joined(
                positions.clone(),
                &Tensor::new(DType::F32, &[coordinates], shift)?,
                |at, by| at + by,
            )?)
        };
        joined(moved(step)?, &moved(-step)?, |after, before| {
            (after - before) / (2.0 * step)
        })
    };
    let slopes = (0..coordinates).map(slope).collect::<Result<Vec<_>>>()?;
    let column = [&shape[..shape.len() - 1], &[1]].concat();
    linear(move |gradient| {
        let columns = slopes
            .iter()
            .map(|slope| sum_to(times(gradient, slope)?, &owners)?.reshape(&column));
        Tensor::concat(&columns.collect::<Result<Vec<_>>>()?, -1)
    })
}
