use super::elementwise::greater;
use super::window::{Axis, Planes, split_shape};
use crate::error::Result;
use crate::exec::work;
use crate::graph::{Pool, Window};
use crate::tensor::shape::{self, allocate};
use crate::tensor::{DType, Tensor};
use quantscope_kernels::{self as kernels, wide};

/// How many values each output averages.
pub fn window_sizes(axes: &[Axis], output: &[usize], count_padding: bool) -> Vec<f32> {
    let along = |axis: &Axis| -> Vec<f32> {
        let counted = if count_padding {
            0..axis.before + axis.input + axis.after
        } else {
            axis.before..axis.before + axis.input
        };
        let taps = |at: i64| {
            (0..axis.kernel)
                .filter(|tap| counted.contains(&(at * axis.stride + tap * axis.dilation)))
                .count()
        };
        (0..axis.output).map(|at| taps(at) as f32).collect()
    };
    let (counts, mut sizes) = (axes.iter().map(along).collect::<Vec<_>>(), Vec::new());
    shape::for_each_index(output, |index| {
        sizes.push(
            index
                .iter()
                .zip(&counts)
                .map(|(&at, counts)| counts[at])
                .product(),
        )
    });
    sizes
}

/// For each result of a channel, the places that it reads.
pub fn window_places(axes: &[Axis]) -> Result<Vec<Vec<usize>>> {
    let list = |size: fn(&Axis) -> i64| shape::sizes(&Vec::from_iter(axes.iter().map(size)));
    let (output, kernel) = (list(|axis| axis.output)?, list(|axis| axis.kernel)?);
    let strides = shape::strides(&list(|axis| axis.input)?);
    shape::count(&[&output[..], &kernel].concat())?;
    let mut windows = allocate(shape::count(&output)?)?;
    shape::for_each_index(&output, |result| {
        let mut places = Vec::new();
        shape::for_each_index(&kernel, |tap| {
            places.extend(axes.iter().enumerate().try_fold(0, |offset, (i, axis)| {
                let at =
                    result[i] as i64 * axis.stride + tap[i] as i64 * axis.dilation - axis.before;
                (0..axis.input)
                    .contains(&at)
                    .then(|| offset + at as usize * strides[i])
            }));
        });
        windows.push(places);
    });
    Ok(windows)
}

/// Of equal values, the first wins.
pub fn max_places(input: Tensor, window: &Window) -> Result<Tensor> {
    let (batch, channels, spatial) = split_shape(input.shape())?;
    let axes = Axis::slide(window, spatial, &window.kernel)?;
    let output = shape::sizes(&Vec::from_iter(axes.iter().map(|axis| axis.output)))?;
    let (shape, windows) = (
        [&[batch, channels], &output[..]].concat(),
        window_places(&axes)?,
    );
    work::spend(&[shape::count(&shape)?, shape::count(&window.kernel)?])?;
    let mut chosen = allocate(shape::count(&shape)?)?;
    for channel in input.to_vec::<f32>()?.chunks(shape::count(spatial)?.max(1)) {
        let larger = |best: usize, at: usize| {
            if channel[at] > channel[best] {
                at
            } else {
                best
            }
        };
        chosen.extend(
            windows
                .iter()
                .map(|places| places.iter().copied().reduce(larger).unwrap_or(0) as i64),
        );
    }
    Tensor::new(DType::I64, &shape, chosen)
}

pub fn pool(kind: Pool, input: Tensor, window: &Window) -> Result<Tensor> {
    let dtype = input.dtype();
    supported!(
        dtype.bits() <= 16 || dtype == DType::F32,
        "pooling {dtype} is not supported"
    );
    let (batch, channels, spatial) = split_shape(input.shape())?;
    let axes = Axis::slide(window, spatial, &window.kernel)?;
    let planes = Planes::new(&axes)?;
    let (shape, input_length) = (
        [&[batch, channels], &planes.output[..]].concat(),
        shape::count(spatial)?,
    );
    if matches!(kind, Pool::Average { .. }) {
        axes.iter()
            .try_for_each(|axis| shape::check_places(&[axis.output as usize]))?;
    }
    work::spend(&[batch * channels, planes.gapped, planes.taps.len()])?;
    let mut out = allocate(shape::count(&shape)?)?;
    let mut padded = shape::filled(
        &[planes.length],
        if kind == Pool::Max {
            f32::NEG_INFINITY
        } else {
            0.0
        },
    )?;
    let (mut gapped, ones) = (
        shape::filled(&[planes.gapped], 0f32)?,
        vec![1.0; planes.taps.len()],
    );
    let floats = if dtype.is_float() {
        input
    } else {
        input.cast(DType::F32)?
    };
    for channel in 0..batch * channels {
        planes.fill(&floats.values()?[channel * input_length..], &mut padded);
        if kind == Pool::Max {
            gapped.fill(f32::NEG_INFINITY);
            wide!(for &tap in &planes.taps {
                for (most, &value) in gapped.iter_mut().zip(&padded[tap..]) {
                    *most = greater(*most, value);
                }
            });
        } else {
            kernels::weighted_taps(&padded, &planes.taps, &ones, 0.0, &mut gapped);
        }
        planes.append(&gapped, &mut out);
    }
    if let Pool::Average { count_padding } = kind {
        let sizes = window_sizes(&axes, &planes.output, count_padding);
        out.chunks_mut(sizes.len()).for_each(|sums| {
            sums.iter_mut()
                .zip(&sizes)
                .for_each(|(sum, size)| *sum /= size)
        });
    }
    if dtype.is_float() {
        Tensor::new(dtype, &shape, out)
    } else {
        Tensor::collect(dtype, &shape, &out)
    }
}
