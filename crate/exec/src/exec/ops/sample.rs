//! Sampling images at computed positions.

use super::layout::fold_index;
use super::resize::filter_weight;
use super::window::split_shape;
use crate::error::Result;
use crate::exec::work;
use crate::graph::{Edge, Filter, RoiAlign};
use crate::tensor::{Tensor, shape};

/// Entries of one axis, or offsets in one channel, with their weights.
type Taps = Vec<(usize, f32)>;

/// Takes a result's place, where its channel starts in the input, and its taps there.
pub type Visit<'a> = &'a mut dyn FnMut(usize, usize, &Taps);

/// The taps of two axes together, where the second has `length` entries.
fn crossed(outer: &Taps, inner: &Taps, length: usize) -> Taps {
    outer
        .iter()
        .flat_map(|&(a, u)| inner.iter().map(move |&(b, v)| (a * length + b, u * v)))
        .collect()
}

fn weighted(values: &[f32], taps: &Taps) -> f32 {
    taps.iter().map(|&(at, weight)| values[at] * weight).sum()
}

fn grid_taps(
    coordinate: f32,
    length: usize,
    filter: Filter,
    edge: Edge,
    align_corners: bool,
) -> Taps {
    let size = length as f32;
    let position = if align_corners {
        (coordinate + 1.0) / 2.0 * (size - 1.0)
    } else {
        ((coordinate + 1.0) * size - 1.0) / 2.0
    };
    let position = position.clamp(-1e15, 1e15);
    let entry = |index: i64| match edge {
        // Without aligned corners, the mirror lies half a pixel outside the edge.
        Edge::Reflect if !align_corners => {
            let index = index.rem_euclid(2 * length as i64) as usize;
            Some(index.min(2 * length - 1 - index))
        }
        _ => fold_index(edge, index, length as i64),
    };
    let below = position.floor() as i64;
    let around = match filter {
        Filter::Nearest => {
            return entry(position.round_ties_even() as i64)
                .map(|at| (at, 1.0))
                .into_iter()
                .collect();
        }
        Filter::Linear => below..below + 2,
        Filter::Cubic { .. } => below - 1..below + 3,
    };
    around
        .filter_map(|at| {
            Some((
                entry(at)?,
                filter_weight(filter, at as f64 - f64::from(position)) as f32,
            ))
        })
        .collect()
}

pub fn grid_sample(
    input: &Tensor,
    grid: &Tensor,
    filter: Filter,
    edge: Edge,
    align_corners: bool,
) -> Result<Tensor> {
    let (batch, channels, spatial) = split_shape(input.shape())?;
    let rank = spatial.len();
    let fits = grid.rank() == rank + 2
        && grid.shape()[0] == batch
        && grid.shape()[rank + 1] == rank
        && !spatial.contains(&0);
    ensure!(
        fits,
        "a grid of shape {:?} does not fit input {:?}",
        grid.shape(),
        input.shape()
    );
    supported!(rank <= 3, "sampling in {rank} dimensions is not supported");
    let shape = [&[batch, channels], &grid.shape()[1..=rank]].concat();
    let (mut out, values) = (shape::filled(&shape, 0f32)?, input.values::<f32>()?);
    visit_grid(
        input.shape(),
        grid,
        (filter, edge, align_corners),
        &mut |at, start, taps| out[at] = weighted(&values[start..], taps),
    )?;
    Tensor::new(input.dtype(), &shape, out)
}

/// For shapes that [`grid_sample`] takes.
pub fn visit_grid(
    input: &[usize],
    grid: &Tensor,
    (filter, edge, align_corners): (Filter, Edge, bool),
    visit: Visit,
) -> Result<()> {
    let (_, channels, spatial) = split_shape(input)?;
    let (points, area) = (
        shape::count(&grid.shape()[1..=spatial.len()])?,
        shape::count(spatial)?,
    );
    for (index, point) in grid.values::<f32>()?.chunks(spatial.len()).enumerate() {
        // A point lists the last axis first.
        let taps =
            point
                .iter()
                .rev()
                .zip(spatial)
                .fold(vec![(0, 1.0)], |taps, (&coordinate, &length)| {
                    crossed(
                        &taps,
                        &grid_taps(coordinate, length, filter, edge, align_corners),
                        length,
                    )
                });
        for channel in (0..channels).map(|channel| index / points * channels + channel) {
            visit(channel * points + index % points, channel * area, &taps);
        }
    }
    Ok(())
}

/// The taps of each bin along one axis of a box, already averaged over the bin's points.
fn bin_taps(
    options: RoiAlign,
    (start, end): (f32, f32),
    bins: usize,
    length: usize,
) -> Result<Vec<Taps>> {
    const MAX_POINTS: usize = 1 << 12;
    let shift = if options.half_pixel { 0.5 } else { 0.0 };
    let (start, end) = (start * options.scale - shift, end * options.scale - shift);
    let bin_size = if options.half_pixel {
        end - start
    } else {
        (end - start).max(1.0)
    } / bins as f32;
    let points = if options.samples > 0 {
        options.samples
    } else {
        bin_size.ceil() as usize
    };
    ensure!(points <= MAX_POINTS, "a box is far larger than its image");
    shape::check_places(&[bins, points.max(1)])?;
    let bin = |bin: usize| {
        let positions = (0..points)
            .map(|point| start + (bin as f32 + (point as f32 + 0.5) / points as f32) * bin_size);
        let neighbours = |position: f32| {
            let position = position.clamp(0.0, length as f32 - 1.0);
            let (below, share) = ((position as usize).min(length - 1), position.fract());
            [
                (below, (1.0 - share) / points as f32),
                ((below + 1).min(length - 1), share / points as f32),
            ]
        };
        positions
            .filter(|position| (-1.0..=length as f32).contains(position))
            .flat_map(neighbours)
            .collect()
    };
    Ok((0..bins).map(bin).collect())
}

pub fn roi_align(
    options: RoiAlign,
    input: &Tensor,
    boxes: &Tensor,
    images: &[i64],
) -> Result<Tensor> {
    let shape = [
        images.len(),
        split_shape(input.shape())?.1,
        options.height,
        options.width,
    ];
    let (mut out, values) = (shape::filled(&shape, 0f32)?, input.values::<f32>()?);
    visit_boxes(
        options,
        input.shape(),
        boxes,
        images,
        &mut |at, start, taps| out[at] = weighted(&values[start..], taps),
    )?;
    Tensor::new(input.dtype(), &shape, out)
}

pub fn visit_boxes(
    options: RoiAlign,
    input: &[usize],
    boxes: &Tensor,
    images: &[i64],
    visit: Visit,
) -> Result<()> {
    let &[batch, channels, height @ (1..), width @ (1..)] = input else {
        return Err(invalid!("shape {input:?} is not a batch of images"));
    };
    ensure!(
        boxes.shape() == [images.len(), 4],
        "boxes of shape {:?} do not fit {} indices",
        boxes.shape(),
        images.len()
    );
    for (index, (corners, &image)) in boxes.values::<f32>()?.chunks(4).zip(images).enumerate() {
        let image = shape::position(image, batch)
            .ok_or_else(|| invalid!("image {image} is not in the batch"))?;
        let rows = bin_taps(options, (corners[1], corners[3]), options.height, height)?;
        let columns = bin_taps(options, (corners[0], corners[2]), options.width, width)?;
        let taps = [&rows, &columns].map(|bins| bins.iter().map(|bin| bin.len().max(1)).sum());
        shape::check_places(&taps)?;
        work::spend(&[taps[0], taps[1], channels, images.len(), 64])?;
        let bins: Vec<Taps> = rows
            .iter()
            .flat_map(|row| columns.iter().map(|column| crossed(row, column, width)))
            .collect();
        for channel in 0..channels {
            let (first, start) = (
                (index * channels + channel) * bins.len(),
                (image * channels + channel) * height * width,
            );
            bins.iter()
                .enumerate()
                .for_each(|(bin, taps)| visit(first + bin, start, taps));
        }
    }
    Ok(())
}
