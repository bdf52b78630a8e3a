//! Convolution: exact on the codes of two 8-bit tensors, and in floats otherwise.

use super::channels_last;
use super::matmul::{Factor, scales_after_sum};
use super::window::{Axis, Planes, split_shape};
use super::winograd::Winograd;
use crate::error::Result;
use crate::exec::work;
use crate::graph::Window;
use crate::tensor::shape::{self, allocate};
use crate::tensor::{DType, Element, Forms, Tensor};
use crate::words::Count;
use quantscope_kernels::{self as kernels, Right, Rows, extend_mapped, wide};

/// The most products of two 8-bit codes whose sum an `f32` always holds exactly.
pub const EXACT_FLOAT_DEPTH: usize = (1 << 24) / (255 * 255);

struct Convolution {
    planes: Planes,
    winograd: Option<Winograd>,
    batch: usize,
    groups: usize,
    /// Per group.
    inputs: usize,
    outputs: usize,
    input_length: usize,
    shape: Vec<usize>,
}

impl Convolution {
    fn new(
        input: &[usize],
        weight: &[usize],
        window: &Window,
        groups: usize,
    ) -> Result<Convolution> {
        let ((batch, channels, spatial), (filters, inputs, kernel)) =
            (split_shape(input)?, split_shape(weight)?);
        ensure!(
            groups > 0 && inputs.checked_mul(groups) == Some(channels) && filters % groups == 0,
            "input {input:?} does not fit weight {weight:?} in {}",
            Count(groups, "group")
        );
        let axes = Axis::slide(window, spatial, kernel)?;
        let planes = Planes::new(&axes)?;
        let shape = [&[batch, filters], &planes.output[..]].concat();
        shape::check_places(&[inputs, planes.taps.len()])?;
        work::spend(&[shape::count(&shape)?, inputs, planes.taps.len()])?;
        let input_length = spatial.iter().product();
        let winograd = (groups == 1 && input_length > 0)
            .then(|| Winograd::new(&axes, inputs, filters))
            .flatten();
        Ok(Convolution {
            planes,
            winograd,
            batch,
            groups,
            inputs,
            outputs: filters / groups,
            input_length,
            shape,
        })
    }

    fn depth(&self) -> usize {
        self.inputs * self.planes.taps.len()
    }

    fn by_matrices<T: Factor>(
        &self,
        input: &[T],
        (weight, forms): (&[T], Option<&Forms<T>>),
        bias: &[T::Sum],
    ) -> Result<Vec<T::Sum>> {
        let Convolution {
            ref planes,
            inputs,
            outputs,
            input_length,
            ..
        } = *self;
        let mut out = allocate(self.shape.iter().product())?;
        if let Some(winograd) = &self.winograd {
            // It takes more memory, and its differences turn an infinity into NaN.
            let is_done = winograd.run(input, (weight, forms), bias, &mut out).is_ok();
            let is_finite = wide!({
                let mut all = true;
                for value in &out {
                    all &= !T::Sum::IS_FLOAT || value.convert::<f32>().is_finite();
                }
                all
            });
            if is_done && is_finite {
                return Ok(out);
            }
            out.clear();
        }
        let (copied, has_gaps) = (!planes.is_input(), planes.gapped != planes.output_length());
        let mut padded = shape::filled(
            &[if copied { inputs } else { 0 }, planes.length],
            T::default(),
        )?;
        let mut gapped = allocate(if has_gaps {
            shape::count(&[outputs, planes.gapped])?
        } else {
            0
        })?;
        let taps_of = |channel: usize| {
            planes
                .taps
                .iter()
                .map(move |tap| channel * planes.length + tap)
        };
        let starts: Vec<usize> = (0..inputs).flat_map(taps_of).collect();
        for index in 0..self.batch * self.groups {
            let group = index % self.groups;
            let channels = &input[index * inputs * input_length..][..inputs * input_length];
            for (channel, padded) in padded.chunks_mut(planes.length).enumerate() {
                planes.fill(&channels[channel * input_length..], padded);
            }
            let windows = Rows {
                data: if copied { &padded } else { channels },
                starts: &starts,
                step: 1,
                columns: planes.gapped,
            };
            let filters = &weight[group * outputs * self.depth()..][..outputs * self.depth()];
            T::multiply(
                filters,
                &bias[group * outputs..][..outputs],
                Right::Rows(windows),
                if has_gaps { &mut gapped } else { &mut out },
            );
            gapped
                .chunks(planes.gapped)
                .for_each(|channel| planes.append(channel, &mut out));
            gapped.clear();
        }
        Ok(out)
    }

    fn is_depthwise(&self) -> bool {
        self.inputs == 1 && self.outputs <= 2
    }

    fn depthwise(&self, input: &[f32], weight: &[f32], bias: &[f32]) -> Result<Vec<f32>> {
        let planes = &self.planes;
        let mut out = allocate(self.shape.iter().product())?;
        let (mut padded, mut gapped) = (
            shape::filled(&[planes.length], 0.0)?,
            shape::filled(&[planes.gapped], 0.0)?,
        );
        for index in 0..self.batch * self.groups {
            planes.fill(&input[index * self.input_length..], &mut padded);
            for filter in (0..self.outputs).map(|i| index % self.groups * self.outputs + i) {
                kernels::weighted_taps(
                    &padded,
                    &planes.taps,
                    &weight[filter * self.depth()..],
                    bias[filter],
                    &mut gapped,
                );
                planes.append(&gapped, &mut out);
            }
        }
        Ok(out)
    }

    fn integer_sums(&self, input: &Tensor, weight: &Tensor) -> Result<Vec<i32>> {
        let forms = weight.packings().map(|packings| &packings.codes);
        if self.is_depthwise() && self.depth() <= EXACT_FLOAT_DEPTH {
            let sums = self.depthwise(
                &input.centred_codes()?,
                &weight.centred_codes()?,
                &vec![0.0; self.shape[1]],
            )?;
            let mut whole = allocate(sums.len())?;
            wide!(extend_mapped(&mut whole, &sums, kernels::whole));
            return Ok(whole);
        }
        let (input, weight) = (input.centred_codes()?, weight.centred_codes()?);
        self.by_matrices(&input, (&weight, forms), &vec![0; self.shape[1]])
    }
}

pub fn bias_values(bias: Option<Tensor>, channels: usize) -> Result<Vec<f32>> {
    let bias = bias.map_or_else(|| shape::filled(&[channels], 0.0), Tensor::into_vec)?;
    ensure!(
        bias.len() == channels,
        "it has {channels} output channels but {} biases",
        bias.len()
    );
    Ok(bias)
}

/// If the codes can be multiplied exactly: one scale for all of the sums, or one for each filter.
pub fn scales_of_sums(input: &Tensor, weight: &Tensor, depth: usize) -> Option<Vec<f32>> {
    let &[input_scale] = scales_after_sum(input, None, depth)? else {
        return None;
    };
    let scales = scales_after_sum(weight, Some(0), depth)?.iter();
    scales
        .map(|scale| Some(input_scale * scale).filter(|scale| scale.is_normal()))
        .collect()
}

pub fn conv(
    input: Tensor,
    weight: Tensor,
    bias: Option<Tensor>,
    window: &Window,
    groups: usize,
    accumulate: bool,
) -> Result<Tensor> {
    if let Some(result) =
        channels_last::conv_of_few_places(&input, &weight, &bias, (window, groups, accumulate))?
    {
        return Ok(result);
    }
    let conv = Convolution::new(input.shape(), weight.shape(), window, groups)?;
    if accumulate {
        return Tensor::new(DType::I32, &conv.shape, conv.integer_sums(&input, &weight)?);
    }
    let bias = bias_values(bias, conv.shape[1])?;
    if let Some(scales) = scales_of_sums(&input, &weight, conv.depth()) {
        let sums = conv.integer_sums(&input, &weight)?;
        let mut values = allocate(sums.len())?;
        wide!(
            for (index, sums) in sums.chunks(conv.planes.output_length()).enumerate() {
                let (scale, bias) = (scales[index % scales.len()], bias[index % bias.len()]);
                extend_mapped(&mut values, sums, |sum| sum as f32 * scale + bias);
            }
        );
        return Tensor::new(DType::F32, &conv.shape, values);
    }
    let (input, weight) = (input.real()?, weight.real()?);
    let values = match conv.is_depthwise() {
        true => conv.depthwise(input.values()?, weight.values()?, &bias),
        false => conv.by_matrices(
            input.values()?,
            (
                weight.values()?,
                weight.packings().map(|packings| &packings.floats),
            ),
            &bias,
        ),
    };
    Tensor::new(input.dtype(), &conv.shape, values?)
}
