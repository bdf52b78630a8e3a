//! Convolution and pooling of images whose channels are last, as TFLite's are. Here vectors run along the channels.
//!
//! Each function gives `None` for a form that it does not have, which is then done with the channels first.

use super::conv::{EXACT_FLOAT_DEPTH, bias_values, scales_of_sums};
use super::elementwise::greater;
use super::integer::Requantizer;
use super::matmul::Factor;
use super::pool::window_sizes;
use super::window::Axis;
use crate::error::Result;
use crate::exec::work;
use crate::graph::{Pool, Rescale, Window};
use crate::tensor::shape::{self, allocate};
use crate::tensor::{DType, Element, Forms, Storage, Tensor};
use quantscope_kernels::{
    self as kernels, Packed, Right, Rows, extend_mapped, extend_zipped, wide,
};
use std::borrow::Cow;

/// So many pixels are multiplied at a time, which keeps their windows and their sums in the cache.
const BLOCK: usize = 96;
/// With fewer results for each channel, vectors along the image would be mostly empty.
const FEW_PLACES: i64 = 8;

/// A convolution's window, its groups, and whether it gives plain sums of codes.
pub type Options<'a> = (&'a Window, usize, bool);

/// Takes the results of some whole pixels, in order.
type Sink<'a, T> = &'a mut dyn FnMut(&mut [T]);

/// Windows over a batch of images that have been padded.
struct Sweep {
    axes: [Axis; 2],
    batch: usize,
    channels: usize,
    /// Of a padded image, in pixels.
    size: [usize; 2],
    output: [usize; 2],
    /// From a window's first value, in the kernel's order.
    taps: Vec<usize>,
    is_signal: bool,
}

impl Sweep {
    fn new(input: &[usize], window: &Window, kernel: &[usize]) -> Result<Option<Sweep>> {
        let &[batch, ref spatial @ .., channels] = input else {
            return Ok(None);
        };
        if !(1..=2).contains(&spatial.len()) || input.contains(&0) {
            return Ok(None);
        }
        let axes = Axis::slide(window, spatial, kernel)?;
        // A signal is an image of one row.
        let one_row = Axis {
            input: 1,
            kernel: 1,
            stride: 1,
            dilation: 1,
            before: 0,
            after: 0,
            output: 1,
        };
        let (down, across) = (
            if axes.len() == 1 { one_row } else { axes[0] },
            axes[axes.len() - 1],
        );
        let padded = |axis: Axis| {
            shape::size(
                ((axis.output - 1) * axis.stride + axis.reach()).max(axis.before + axis.input),
            )
        };
        let (size, output) = (
            [padded(down)?, padded(across)?],
            [shape::size(down.output)?, shape::size(across.output)?],
        );
        if shape::count(&[batch, size[0], size[1], channels]).is_err() {
            return Ok(None);
        }
        let mut taps = Vec::new();
        shape::for_each_index(&[down.kernel as usize, across.kernel as usize], |tap| {
            taps.push(
                (tap[0] * down.dilation as usize * size[1] + tap[1] * across.dilation as usize)
                    * channels,
            )
        });
        Ok(Some(Sweep {
            axes: [down, across],
            batch,
            channels,
            size,
            output,
            taps,
            is_signal: axes.len() == 1,
        }))
    }

    fn shape(&self, channels: usize) -> Vec<usize> {
        [
            &[self.batch],
            &self.output[usize::from(self.is_signal)..],
            &[channels],
        ]
        .concat()
    }

    /// From one window of a row to the next.
    fn step(&self) -> usize {
        self.axes[1].stride as usize * self.channels
    }

    fn padded<'a, T: Copy>(&self, values: &'a [T], fill: T) -> Result<Cow<'a, [T]>> {
        let ([down, across], pitch) = (self.axes, self.size[1] * self.channels);
        let (height, row) = (down.input as usize, across.input as usize * self.channels);
        if (height, row) == (self.size[0], pitch) {
            return Ok(values.into());
        }
        let count = self.batch * self.size[0] * pitch;
        let mut padded = allocate(count)?;
        for (index, values) in values.chunks(row).enumerate() {
            let above = index / height * self.size[0] + down.before as usize + index % height;
            padded.resize(above * pitch + across.before as usize * self.channels, fill);
            padded.extend_from_slice(values);
        }
        padded.resize(count, fill);
        Ok(padded.into())
    }

    /// Where the first window of each row of results starts.
    fn rows(&self) -> impl Iterator<Item = usize> {
        let ([height, width], rows, stride) =
            (self.size, self.output[0], self.axes[0].stride as usize);
        (0..self.batch * rows)
            .map(move |row| (row / rows * height + row % rows * stride) * width * self.channels)
    }

    /// `weight` has a row of taps for each channel.
    fn depthwise(
        &self,
        input: &[f32],
        weight: &[f32],
        bias: &[f32],
        sink: Sink<f32>,
    ) -> Result<()> {
        let (padded, mut by_tap) = (self.padded(input, 0.0)?, allocate(weight.len())?);
        kernels::transpose(
            weight,
            [self.channels, self.taps.len()],
            self.taps.len(),
            &mut by_tap,
        );
        let mut sums = shape::filled(&[self.output[1], self.channels], 0.0)?;
        for start in self.rows() {
            kernels::channel_taps(
                (&padded[start..], self.step()),
                &self.taps,
                &by_tap,
                bias,
                &mut sums,
            );
            sink(&mut sums);
        }
        Ok(())
    }

    /// The filters as columns, in the order of a window's values, and with more of zeros to fill a vector.
    fn columns<T: Factor>(&self, weight: &[T], filters: usize) -> Result<Packed<T>> {
        let (taps, columns) = (
            self.taps.len(),
            filters.next_multiple_of(kernels::vector_width()),
        );
        let (depth, mut data) = (taps * self.channels, allocate(weight.len())?);
        kernels::transpose(weight, [filters, depth], depth, &mut data);
        if columns > filters {
            let mut wider = shape::filled(&[depth, columns], T::default())?;
            wider
                .chunks_mut(columns)
                .zip(data.chunks(filters))
                .for_each(|(wider, row)| wider[..filters].copy_from_slice(row));
            data = wider;
        }
        let starts = shape::listed(depth, &|at| {
            Ok((at % self.channels * taps + at / self.channels) * columns)
        })?;
        Packed::new(
            Rows {
                data: &data,
                starts: &starts,
                step: 1,
                columns,
            },
            allocate,
        )
    }

    /// `weight` is called only if there is no packed copy of it.
    fn by_matrices<'w, T: Factor + 'w>(
        &self,
        input: &[T],
        weight: &dyn Fn() -> Result<Cow<'w, [T]>>,
        forms: Option<&Forms<T>>,
        filters: usize,
        sink: Sink<T::Sum>,
    ) -> Result<()> {
        let (pack, own) = (|| self.columns(&weight()?, filters), &mut None);
        let packed = match forms.and_then(|forms| forms.columns.note_use(&pack)) {
            Some(kept) => kept,
            None => own.insert(pack()?),
        };
        let (depth, columns) = (
            self.taps.len() * self.channels,
            filters.next_multiple_of(kernels::vector_width()),
        );
        let mut sums = allocate(shape::count(&[BLOCK, columns])?)?;
        let mut multiply = |windows: &[T]| {
            let pixels = windows.len() / depth;
            sums.clear();
            T::multiply(
                windows,
                &[T::Sum::default(); BLOCK][..pixels],
                Right::Packed(packed),
                &mut sums,
            );
            if columns > filters {
                (1..pixels).for_each(|pixel| {
                    sums.copy_within(pixel * columns..pixel * columns + filters, pixel * filters)
                });
            }
            sink(&mut sums[..pixels * filters]);
        };
        let padded = self.padded(input, T::default())?;
        if self.taps.len() == 1
            && self.size == self.output
            && self.axes.iter().all(|axis| axis.stride == 1)
        {
            padded.chunks(BLOCK * depth).for_each(multiply);
            return Ok(());
        }
        let are_neighbours = |a: &usize, b: &usize| a + self.channels == *b;
        let runs = Vec::from_iter(
            self.taps
                .chunk_by(are_neighbours)
                .map(|run| run[0]..run[0] + run.len() * self.channels),
        );
        let mut windows = allocate(shape::count(&[BLOCK, depth])?)?;
        for row in self.rows() {
            for window in (0..self.output[1]).map(|column| &padded[row + column * self.step()..]) {
                runs.iter()
                    .for_each(|run| windows.extend_from_slice(&window[run.clone()]));
                if windows.len() == BLOCK * depth {
                    multiply(&windows);
                    windows.clear();
                }
            }
        }
        multiply(&windows);
        Ok(())
    }
}

struct Convolution<'a> {
    sweep: Sweep,
    input: &'a Tensor,
    weight: &'a Tensor,
    filters: usize,
    is_depthwise: bool,
}

impl<'a> Convolution<'a> {
    /// The weight has its channels first, as in every format.
    fn new(
        input: &'a Tensor,
        weight: &'a Tensor,
        window: &Window,
        groups: usize,
    ) -> Result<Option<Convolution<'a>>> {
        let &[filters @ (1..), inputs, ref kernel @ ..] = weight.shape() else {
            return Ok(None);
        };
        let Some(sweep) = Sweep::new(input.shape(), window, kernel)? else {
            return Ok(None);
        };
        let is_depthwise = [groups, filters] == [sweep.channels; 2]
            && inputs == 1
            && sweep.taps.len() <= EXACT_FLOAT_DEPTH;
        if !is_depthwise && (groups, inputs) != (1, sweep.channels) {
            return Ok(None);
        }
        shape::check_places(&[inputs, sweep.taps.len()])?;
        work::spend(&[
            shape::count(&sweep.shape(filters))?,
            inputs,
            sweep.taps.len(),
        ])?;
        Ok(Some(Convolution {
            sweep,
            input,
            weight,
            filters,
            is_depthwise,
        }))
    }

    fn made<T: Element>(
        &self,
        dtype: DType,
        fill: impl FnOnce(&mut Vec<T>) -> Result<()>,
    ) -> Result<Tensor> {
        let shape = self.sweep.shape(self.filters);
        let mut out = allocate(shape.iter().product())?;
        fill(&mut out)?;
        Tensor::new(dtype, &shape, out)
    }

    fn integer_sums(&self, sink: Sink<i32>) -> Result<()> {
        let Convolution {
            ref sweep,
            input,
            weight,
            filters,
            ..
        } = *self;
        if !self.is_depthwise {
            let forms = weight.packings().map(|packings| &packings.codes);
            return sweep.by_matrices::<i16>(
                &input.centred_codes()?,
                &|| weight.centred_codes().map(Cow::Owned),
                forms,
                filters,
                sink,
            );
        }
        let mut whole = Vec::new();
        sweep.depthwise(
            &input.centred_codes()?,
            &weight.centred_codes()?,
            &vec![0.0; filters],
            &mut |sums| {
                whole.clear();
                wide!(extend_mapped(&mut whole, sums, kernels::whole));
                sink(&mut whole);
            },
        )
    }

    /// For as many pixels as a block has.
    fn for_each_pixel<T: Copy>(&self, by_filter: &[T]) -> Vec<T> {
        let pixels = (self.sweep.shape(1).iter().product::<usize>())
            .min((4096 / self.filters).clamp(1, BLOCK));
        by_filter.repeat(self.filters / by_filter.len() * pixels)
    }

    fn run(&self, bias: Option<Tensor>, accumulate: bool) -> Result<Option<Tensor>> {
        let Convolution {
            ref sweep,
            input,
            weight,
            filters,
            ..
        } = *self;
        if accumulate {
            return self
                .made(DType::I32, |out| {
                    self.integer_sums(&mut |sums| out.extend_from_slice(sums))
                })
                .map(Some);
        }
        let bias = bias_values(bias, filters)?;
        if let Some(scales) = scales_of_sums(input, weight, weight.count() / filters) {
            let terms = self.for_each_pixel(&Vec::from_iter(scales.into_iter().cycle().zip(bias)));
            let scale = |out: &mut Vec<f32>, sums: &[i32]| {
                wide!(for sums in sums.chunks(terms.len()) {
                    extend_zipped(out, sums, &terms, |sum, (scale, bias)| {
                        sum as f32 * scale + bias
                    });
                })
            };
            return self
                .made(DType::F32, |out| {
                    self.integer_sums(&mut |sums| scale(out, sums))
                })
                .map(Some);
        }
        let input = input.clone().real()?;
        let (Storage::F32(_), true) = (
            input.storage(),
            weight.dtype().is_float() && weight.dtype() != DType::F64,
        ) else {
            return Ok(None);
        };
        let result = self.made(input.dtype(), |out| {
            if self.is_depthwise {
                return sweep.depthwise(input.values()?, &weight.to_vec()?, &bias, &mut |sums| {
                    out.extend_from_slice(sums)
                });
            }
            let (forms, bias) = (
                weight.packings().map(|packings| &packings.floats),
                self.for_each_pixel(&bias),
            );
            let values = || {
                weight
                    .values()
                    .map(Cow::Borrowed)
                    .or_else(|_| weight.to_vec().map(Cow::Owned))
            };
            sweep.by_matrices::<f32>(input.values()?, &values, forms, filters, &mut |sums| {
                wide!(for sums in sums.chunks(bias.len()) {
                    extend_zipped(out, sums, &bias, |sum, bias| sum + bias);
                })
            })
        });
        result.map(Some)
    }
}

pub fn conv(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<Tensor>,
    (window, groups, accumulate): Options,
) -> Result<Option<Tensor>> {
    Convolution::new(input, weight, window, groups)?
        .map_or(Ok(None), |conv| conv.run(bias, accumulate))
}

/// Sums of codes, which become the result's codes while they are in the cache.
pub fn rescaled_conv(
    input: &Tensor,
    weight: &Tensor,
    window: &Window,
    groups: usize,
    rescale: &Rescale,
) -> Result<Option<Tensor>> {
    let Some(conv) = Convolution::new(input, weight, window, groups)? else {
        return Ok(None);
    };
    let fits = [1, conv.filters].contains(&rescale.addends.len().max(rescale.multipliers.len()));
    let Some(requantizer) =
        Requantizer::new(rescale, conv.sweep.shape(conv.filters).iter().product()).filter(|_| fits)
    else {
        return Ok(None);
    };
    with_element!(rescale.dtype, |T| conv.made::<T>(rescale.dtype, |out| conv
        .integer_sums(&mut |sums| requantizer.append(sums, out))))
    .map(Some)
}

/// For an input that has its channels first, but so few places that it pays to turn it.
pub fn conv_of_few_places(
    input: &Tensor,
    weight: &Tensor,
    bias: &Option<Tensor>,
    options @ (window, groups, _): Options,
) -> Result<Option<Tensor>> {
    let (&[_, _, ref spatial @ ..], &[filters, _, ref kernel @ ..], 1) =
        (input.shape(), weight.shape(), groups)
    else {
        return Ok(None);
    };
    if !(1..=2).contains(&spatial.len()) || filters < FEW_PLACES as usize {
        return Ok(None);
    }
    let axes = Axis::slide(window, spatial, kernel)?;
    if axes.iter().map(|axis| axis.output).product::<i64>() >= FEW_PLACES {
        return Ok(None);
    }
    let turned = input.transpose(if spatial.len() == 1 {
        &[0, 2, 1]
    } else {
        &[0, 2, 3, 1]
    })?;
    let result = conv(&turned, weight, bias.clone(), options)?;
    result
        .map(|result| {
            result.transpose(if spatial.len() == 1 {
                &[0, 2, 1]
            } else {
                &[0, 3, 1, 2]
            })
        })
        .transpose()
}

pub fn pool(kind: Pool, input: Tensor, window: &Window) -> Result<Option<Tensor>> {
    let input = input.real()?;
    let (Ok(values), Some(sweep)) = (
        input.values::<f32>(),
        Sweep::new(input.shape(), window, &window.kernel)?,
    ) else {
        return Ok(None);
    };
    let (shape, channels) = (sweep.shape(sweep.channels), sweep.channels);
    work::spend(&[shape::count(&shape)?, sweep.taps.len()])?;
    let start = if kind == Pool::Max {
        f32::NEG_INFINITY
    } else {
        0.0
    };
    let (padded, mut out) = (sweep.padded(values, start)?, shape::filled(&shape, start)?);
    let mut each = |join: fn(&mut [f32], &[f32], &[usize])| {
        for (row, out) in sweep.rows().zip(out.chunks_mut(sweep.output[1] * channels)) {
            for (column, out) in out.chunks_mut(channels).enumerate() {
                join(out, &padded[row + column * sweep.step()..], &sweep.taps);
            }
        }
    };
    #[inline(always)]
    fn fold(out: &mut [f32], window: &[f32], taps: &[usize], join: impl Fn(f32, f32) -> f32) {
        for &tap in taps {
            for (out, &value) in out.iter_mut().zip(&window[tap..]) {
                *out = join(*out, value);
            }
        }
    }
    match kind {
        Pool::Max => each(|out, window, taps| wide!(fold(out, window, taps, greater))),
        _ => each(|out, window, taps| wide!(fold(out, window, taps, |sum, value| sum + value))),
    }
    if let Pool::Average { count_padding } = kind {
        shape::check_places(&sweep.output)?;
        let sizes = window_sizes(&sweep.axes, &sweep.output, count_padding);
        out.chunks_mut(channels)
            .zip(sizes.iter().cycle())
            .for_each(|(sums, size)| sums.iter_mut().for_each(|sum| *sum /= size));
    }
    Tensor::new(input.dtype(), &shape, out).map(Some)
}
