//! `.raw` files, which say nothing of their type or shape.

use super::array::Array;
use super::input::Input;
use super::options::{ImageLayout, ImageOptions};
use super::preprocess::normalization;
use super::raw_type::evident_type;
use crate::error::Result;
use crate::graph::{Channels, Dim};
use crate::source::File;
use crate::tensor::{ByteOrder, DType, Tensor, shape};

/// The sizes of one sample in the file's own order. At most one of them can follow from the file's size.
fn stored_dims(file: &File, input: &Input) -> Result<Vec<Dim>> {
    let Input { name, declared, .. } = input;
    let is_settled =
        |dims: &&Vec<Dim>| dims.iter().filter(|dim| dim.fixed().is_none()).count() <= 1;
    let Some(dims) = input.assumed.as_ref().filter(is_settled) else {
        return Err(invalid!(
            "{}: a raw file has no shape, and input \"{name}\" is {declared}, which does not settle it. State the shape, like --shape {name}=1,-1.",
            file.path
        ));
    };
    let order = input
        .moves_channels
        .map_or(Vec::from_iter(0..dims.len()), |to| {
            to.other().order(dims.len())
        });
    Ok(order.into_iter().map(|axis| dims[axis].clone()).collect())
}

fn sizes(dims: &[Dim], open: usize) -> Vec<usize> {
    dims.iter().map(|dim| dim.fixed().unwrap_or(open)).collect()
}

/// As the user states it, or as the values show. `None` if they are all zero.
pub fn stored_type(file: &File, input: &Input) -> Result<Option<DType>> {
    let values = shape::count(&sizes(&stored_dims(file, input)?, 1))?;
    input.raw_type.map_or_else(
        || evident_type(file, input, values),
        |stated| Ok(Some(stated)),
    )
}

/// 8-bit pixels, normalized as the pixels of an image file are.
fn normalized(array: Array, input: &Input, options: &ImageOptions) -> Result<Array> {
    let (wanted, rank) = (
        input.declared.dtype,
        input.assumed.as_ref().map_or(0, Vec::len),
    );
    let is_last = match input.moves_channels {
        Some(to) => to == Channels::Last,
        None => options
            .layout
            .map_or(matches!(array.shape[..], [.., 1 | 3]), |layout| {
                layout == ImageLayout::Nhwc
            }),
    };
    let axis = if is_last {
        1
    } else {
        rank.saturating_sub(1).min(3)
    };
    let (leading, inner) = array.shape.split_at(array.shape.len().saturating_sub(axis));
    let (count, run) = inner.split_first().map_or((1, 1), |(count, rest)| {
        (*count, rest.iter().product::<usize>())
    });
    let (white, channels) =
        normalization(options, count, options.channels.unwrap_or_default(), wanted)
            .map_err(|error| error.within(&array.label))?;
    let (described, change) = (
        (wanted, [leading, inner].concat()),
        format!("from uint8 pixels, with white at {white}, normalized"),
    );
    Ok(array.mapped(described, change, move |pixels| {
        let mut values = pixels.to_vec::<f64>()?;
        for (run, [mean, std]) in values.chunks_mut(run.max(1)).zip(channels.iter().cycle()) {
            run.iter_mut()
                .for_each(|value| *value = (*value * white / 255.0 - mean) / std);
        }
        Tensor::collect(wanted, pixels.shape(), &values)?.rounded()
    }))
}

/// Between floats and integers, which a typed array is refused for. A runner's files are often float32 whatever the model takes.
fn converted(array: Array, input: &Input, options: &ImageOptions) -> Result<Array> {
    let (stored, wanted) = (array.dtype, input.declared.dtype);
    let is_normalized = options.preset.is_some()
        || options.mean.is_some()
        || options.std.is_some()
        || options.pixel_max.is_some();
    if input.accept_type(stored).is_ok() {
        return Ok(array);
    } else if stored == DType::U8 && is_normalized {
        return normalized(array, input, options);
    }
    let (name, (low, high)) = (input.name.clone(), wanted.range());
    let described = (wanted, array.shape.clone());
    Ok(
        array.mapped(described, format!("from {stored}"), move |tensor| {
            let misfits = |value: &f64| {
                !wanted.is_float()
                    && (value.fract() != 0.0 || !(low as f64..=high as f64).contains(value))
            };
            match tensor.to_vec::<f64>()?.into_iter().find(misfits) {
                Some(value) => Err(invalid!(
                    "as {stored} it holds {value}, which input \"{name}\" cannot take as {wanted}"
                )),
                None => tensor.cast(wanted),
            }
        }),
    )
}

pub fn open_raw(file: &File, input: &Input, dtype: DType, options: &ImageOptions) -> Result<Array> {
    let (Input { name, declared, .. }, path, size) = (input, &file.path, file.size());
    let dims = stored_dims(file, input)?;
    let unit = dtype.stored_bytes(shape::count(&sizes(&dims, 1))?);
    ensure!(
        size > 0 && size.checked_rem(unit) == Some(0),
        "{path}: it has {size} bytes, but input \"{name}\" is {declared}, which takes a multiple of {unit} in {dtype}. Check its shape, state its type, or save it as .npy."
    );
    let units = shape::size((size / unit) as i64)?;
    let is_stacked = units > 1 && dims.iter().all(|dim| dim.fixed().is_some());
    let shape = if is_stacked {
        [vec![units], sizes(&dims, 1)].concat()
    } else {
        sizes(&dims, units)
    };
    converted(
        input.laid_out(Array::in_file(
            path.clone(),
            dtype,
            shape,
            file.clone(),
            ByteOrder::Little,
        )),
        input,
        options,
    )
}
