//! Transposed convolution: every input position is multiplied by the whole kernel, and each product is added where it lands.

use super::conv::bias_values;
use super::matmul::matmul;
use super::window::{Axis, split_shape};
use crate::error::Result;
use crate::exec::work;
use crate::graph::{Padding, Window};
use crate::tensor::Tensor;
use crate::tensor::shape::{self, allocate};
use crate::words::Count;
use quantscope_kernels::Span;

pub fn axes(
    window: &Window,
    input: &[usize],
    kernel: &[usize],
    (extra, wanted): (&[usize], &[usize]),
) -> Result<Vec<Axis>> {
    let mut axes = Axis::read(window, input, kernel)?;
    // The output shape may be written with the batch and channels in front.
    let wanted = &wanted[wanted.len().saturating_sub(axes.len())..];
    ensure!(
        [extra, wanted]
            .iter()
            .all(|list| list.is_empty() || list.len() == input.len()),
        "its output shape or padding does not fit its input"
    );
    for (i, axis) in axes.iter_mut().enumerate() {
        let full = (axis.input - 1) * axis.stride
            + axis.reach()
            + extra.get(i).map_or(0, |&extra| extra as i64);
        let same =
            matches!(window.padding, Padding::Same { .. }).then_some(axis.input * axis.stride);
        axis.output = full - axis.before - axis.after;
        if let Some(output) = wanted.get(i).map(|&size| size as i64).or(same) {
            let (total, extra_at_end) = (
                (full - output).max(0),
                window.padding == Padding::Same { extra_at_end: true },
            );
            axis.before = if extra_at_end {
                total / 2
            } else {
                total - total / 2
            };
            axis.output = output;
        }
    }
    Ok(axes)
}

/// For each tap, where the rows of a channel land. Along a row, they are the last axis's stride apart.
fn landings(
    axes: &[Axis],
    kernel: &[usize],
    input: &[usize],
    output: &[usize],
) -> Result<Vec<(usize, Span)>> {
    let (last, columns) = (axes.len() - 1, axes[axes.len() - 1]);
    let mut landings = allocate(shape::count(&[
        shape::count(kernel)?,
        shape::count(&input[..last])?,
    ])?)?;
    let (strides, mut tap_index) = (shape::strides(output), 0);
    shape::for_each_index(kernel, |tap| {
        let origin = tap[last] as i64 * columns.dilation - columns.before;
        let positions_below = |at: i64| columns.places_below(origin, columns.input, at);
        let (first, end, mut row_start) = (positions_below(0), positions_below(columns.output), 0);
        shape::for_each_index(&input[..last], |row| {
            let target = axes[..last]
                .iter()
                .enumerate()
                .try_fold(0, |offset, (i, axis)| {
                    let at =
                        row[i] as i64 * axis.stride + tap[i] as i64 * axis.dilation - axis.before;
                    (0..axis.output)
                        .contains(&at)
                        .then(|| offset + at as usize * strides[i])
                });
            if let Some(target) = target.filter(|_| first < end) {
                let (from, to) = (
                    row_start + first as usize,
                    target + (origin + first * columns.stride) as usize,
                );
                landings.push((
                    tap_index,
                    Span {
                        from,
                        to,
                        length: (end - first) as usize,
                    },
                ));
            }
            row_start += input[last];
        });
        tap_index += 1;
    });
    Ok(landings)
}

pub fn conv_transpose(
    input: Tensor,
    weight: Tensor,
    bias: Option<Tensor>,
    window: &Window,
    groups: usize,
    output: (&[usize], &[usize]),
) -> Result<Tensor> {
    let ((batch, channels, spatial), (inputs, outputs, kernel)) =
        (split_shape(input.shape())?, split_shape(weight.shape())?);
    ensure!(
        groups > 0 && inputs == channels && channels % groups == 0,
        "input {:?} does not fit weight {:?} in {}",
        input.shape(),
        weight.shape(),
        Count(groups, "group")
    );
    let axes = axes(window, spatial, kernel, output)?;
    let sizes = shape::sizes(&axes.iter().map(|axis| axis.output).collect::<Vec<_>>())?;
    let shape = [&[batch, shape::count(&[groups, outputs])?], &sizes[..]].concat();
    let (bias, mut out) = (bias_values(bias, shape[1])?, shape::filled(&shape, 0f32)?);

    let (taps, positions) = (shape::count(kernel)?, shape::count(spatial)?);
    // A product that lands takes about as long as so many that are only summed.
    work::spend(&[batch, shape[1], taps, positions, 16])?;
    let (landings, step) = (
        landings(&axes, kernel, spatial, &sizes)?,
        axes[axes.len() - 1].stride as usize,
    );
    // With one input to each group there is nothing to sum, and the products are made as they land.
    let (sources, factors) = if channels == groups {
        (input.clone().real()?, Some(weight.clone().real()?))
    } else {
        let filters = weight
            .clone()
            .reshape(&[groups, channels / groups, outputs * taps])?
            .transpose(&[0, 2, 1])?;
        let columns = input
            .clone()
            .reshape(&[batch, groups, channels / groups, positions])?;
        (matmul(filters, columns, false, false)?, None)
    };
    let (sources, factors) = (
        sources.values::<f32>()?,
        factors.as_ref().map(Tensor::values::<f32>).transpose()?,
    );
    for (index, channel) in out.chunks_mut(shape::count(&sizes)?.max(1)).enumerate() {
        let filter = index % bias.len();
        channel.fill(bias[filter]);
        for &(tap, Span { from, to, length }) in &landings {
            let (source, factor) = match factors {
                Some(factors) => (index / outputs, factors[filter * taps + tap]),
                None => (index * taps + tap, 1.0),
            };
            let (row, target) = (
                &sources[source * positions + from..][..length],
                &mut channel[to..=to + (length - 1) * step],
            );
            row.iter()
                .enumerate()
                .for_each(|(i, value)| target[i * step] += value * factor);
        }
    }
    Tensor::new(input.dtype(), &shape, out)
}
