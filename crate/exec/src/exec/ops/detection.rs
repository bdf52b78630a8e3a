//! The selections at the end of detectors.

use super::index::gather;
use super::reduce::{from_rows, to_rows};
use crate::error::Result;
use crate::graph::Indexing;
use crate::limits::MAX_WORK;
use crate::tensor::{DType, Tensor, shape};

/// Positions from the best value to the worst. Ties keep their order.
fn ranking(values: &[f64], largest: bool) -> Result<Vec<usize>> {
    let mut order = shape::listed(values.len(), &Ok)?;
    // Adding zero makes -0 equal to 0.
    let ascending = |a: usize, b: usize| (values[a] + 0.0).total_cmp(&(values[b] + 0.0));
    // A stable sort would need more memory, and could not say that there is none.
    order.sort_unstable_by(|&a, &b| {
        if largest {
            ascending(b, a)
        } else {
            ascending(a, b)
        }
        .then(a.cmp(&b))
    });
    Ok(order)
}

pub fn top_k(input: &Tensor, k: i64, axis: i64, largest: bool) -> Result<Vec<Tensor>> {
    let (axis, k) = (shape::axis(axis, input.rank())?, shape::size(k)?);
    let (length, rows) = (input.shape()[axis], to_rows(input, &[axis])?);
    ensure!(k <= length, "it asks for the top {k} of {length} values");
    let mut indices = shape::allocate(rows.count() / length.max(1) * k)?;
    for row in rows.to_vec()?.chunks(length.max(1)) {
        indices.extend(ranking(row, largest)?[..k].iter().map(|&at| at as i64));
    }
    let indices = from_rows(
        &Tensor::new(
            DType::I64,
            &[&rows.shape()[..rows.rank() - 1], &[k]].concat(),
            indices,
        )?,
        axis,
    )?;
    Ok(vec![
        gather(
            Indexing::Elements { axis: axis as i64 },
            input.clone(),
            &indices,
        )?,
        indices,
    ])
}

/// The low and high end of a box on each of its two axes.
type Extent = [(f32, f32); 2];

fn overlap(a: &Extent, b: &Extent) -> f32 {
    let area = |extent: &Extent| {
        extent
            .iter()
            .map(|(low, high)| (high - low).max(0.0))
            .product::<f32>()
    };
    let shared = area(&[0, 1].map(|axis| (a[axis].0.max(b[axis].0), a[axis].1.min(b[axis].1))));
    if shared > 0.0 {
        shared / (area(a) + area(b) - shared)
    } else {
        0.0
    }
}

pub fn non_max_suppression(
    boxes: &Tensor,
    scores: &Tensor,
    limits: [Option<Tensor>; 3],
    centre_boxes: bool,
) -> Result<Tensor> {
    let (classes, count) = match (boxes.shape(), scores.shape()) {
        (&[batch, count, 4], &[score_batch, classes, scored])
            if (batch, count) == (score_batch, scored) =>
        {
            (classes, count)
        }
        (boxes, scores) => {
            return Err(invalid!(
                "boxes of shape {boxes:?} do not fit scores of shape {scores:?}"
            ));
        }
    };
    shape::check_places(&[boxes.count() / 4])?;
    let limit =
        |index: usize, default: f64| limits[index].as_ref().map_or(Ok(default), Tensor::item);
    let (most, overlap_limit, lowest_score) = (
        limit(0, 0.0)? as usize,
        limit(1, 0.0)? as f32,
        limit(2, f64::NEG_INFINITY)?,
    );
    let extent = |corners: &[f32]| {
        [0, 1].map(|axis| match (corners[axis], corners[axis + 2]) {
            (centre, size) if centre_boxes => (centre - size / 2.0, centre + size / 2.0),
            (a, b) => (a.min(b), a.max(b)),
        })
    };
    let extents: Vec<Extent> = boxes.to_vec()?.chunks(4).map(extent).collect();
    let (mut selected, mut compared) = (Vec::new(), 0);
    for (row, scores) in scores.to_vec::<f64>()?.chunks(count.max(1)).enumerate() {
        let (extents, mut kept) = (&extents[row / classes * count..], Vec::<usize>::new());
        for candidate in ranking(scores, true)?
            .into_iter()
            .filter(|&candidate| scores[candidate] > lowest_score)
        {
            if kept.len() == most {
                break;
            }
            // How many there will be is not known beforehand.
            compared += kept.len() as u64;
            if compared > MAX_WORK >> 10 {
                return Err(error!(
                    TooLarge,
                    "it keeps too many boxes to compare them all"
                ));
            }
            if kept
                .iter()
                .all(|&other| overlap(&extents[candidate], &extents[other]) <= overlap_limit)
            {
                shape::check_places(&[selected.len() / 3 + 1])?;
                kept.push(candidate);
                selected
                    .extend([row / classes, row % classes, candidate].map(|index| index as i64));
            }
        }
    }
    Tensor::new(DType::I64, &[selected.len() / 3, 3], selected)
}
