//! Between a channels-first model and a channels-last one: which order of a tensor's axes makes it its counterpart.
//!
//! Sizes and the graphs decide. Values overrule them only among axes of equal size, and only with a clear match.

use super::{Adjustment, OpId, Pair, Sides, Skeleton, Weight};
use crate::exec::Run;
use crate::graph::{Channels, Role};
use crate::tensor::{DType, Tensor};

/// A weight is read in another order only if that raises its cosine with the float one by this much.
const MIN_COSINE_GAIN: f64 = 0.1;
/// An unusual order of axes is believed only above this cosine.
const MIN_COSINE: f64 = 0.7;
const MAX_ORDERS: usize = 24;

/// Whether the two keep their channels in different places.
pub fn is_mixed([float, quantized]: &Sides) -> bool {
    float.graph.channels_last != quantized.graph.channels_last
}

pub fn long_axes(shape: &[usize]) -> Vec<usize> {
    shape.iter().copied().filter(|&size| size != 1).collect()
}

/// What is left of a shape when the order of its axes is not known.
pub fn sorted_sizes(shape: &[usize]) -> Vec<usize> {
    let mut sizes = long_axes(shape);
    tiny_sort::stable::sort(&mut sizes);
    sizes
}

/// The orders of `own` axes that give the `wanted` sizes, the least changed first. Axes of size 1 lead.
fn orders(own: &[usize], wanted: &[usize]) -> Vec<Vec<usize>> {
    let start = vec![Vec::from_iter(
        (0..own.len()).filter(|&axis| own[axis] == 1),
    )];
    long_axes(wanted).into_iter().fold(start, |orders, size| {
        let longer = |order: &Vec<usize>| {
            let free = (0..own.len()).filter(|axis| own[*axis] == size && !order.contains(axis));
            Vec::from_iter(free.map(|axis| [&order[..], &[axis]].concat()))
        };
        orders.iter().flat_map(longer).take(MAX_ORDERS).collect()
    })
}

fn cosine(reference: &Tensor, other: &Tensor, order: &[usize]) -> Option<f64> {
    let turned = other.transpose(order).ok()?;
    let (reference, other) = (
        reference.values::<f32>().ok()?,
        turned.values::<f32>().ok()?,
    );
    let sums =
        (reference.len() == other.len()).then(|| quantscope_kernels::moments(reference, other))?;
    Some(sums.product / (sums.reference_energy * sums.other_energy).sqrt())
        .filter(|cosine| cosine.is_finite())
}

/// The quantized side's matrix, if its converter reordered the inputs in place of transposing a tensor before flattening it.
pub fn in_the_float_order(
    float: &Skeleton,
    op: OpId,
    [own, other]: &[Weight; 2],
) -> Option<Tensor> {
    let flatten = float.signals[*float.ops[op].ports.first()?]
        .producer
        .filter(|&op| float.node(op).role == Role::Reshape);
    let source = flatten.map_or(float.ops[op].ports.first(), |op| {
        float.ops[op].ports.first()
    })?;
    let shape = float
        .shape(*source)
        .filter(|shape| shape.len() > 2 && own.is_matrix() && other.is_matrix())?;
    let channels = if float.graph.channels_last {
        shape[shape.len() - 1]
    } else {
        shape[1]
    };
    let positions = own.channels().0.checked_div(channels)?;
    let [outer, inner] = if float.graph.channels_last {
        [channels, positions]
    } else {
        [positions, channels]
    };
    let outputs = other.channels().1;
    let (split, order) = if other.outputs_first() {
        ([outputs, outer, inner], [0, 2, 1])
    } else {
        ([outer, inner, outputs], [1, 0, 2])
    };
    let stored = &other.stored;
    // Its codes are moved, so that it keeps its scales.
    let codes = with_values!(stored, |values| Tensor::new(
        DType::F32,
        &split,
        values.to_vec()
    ))
    .ok()?
    .transpose(&order)
    .ok()?;
    let reordered =
        with_values!(codes, |values| stored.like(stored.shape(), values.to_vec())).ok()?;
    let likeness = |stored: &Tensor| {
        cosine(
            &own.values_like(own)?,
            &Weight {
                stored: stored.clone(),
                ..other.clone()
            }
            .values_like(own)?,
            &[],
        )
    };
    (likeness(&reordered)? > likeness(stored)? + MIN_COSINE_GAIN).then_some(reordered)
}

pub fn orient(sides: &Sides, pairs: &mut [Pair]) -> Option<()> {
    let places = sides.each_ref().map(|side| side.graph.channel_places());
    let taps = [0, 1].map(|side| {
        Vec::from_iter(
            pairs
                .iter()
                .map(|pair| sides[side].signals[pair.signals[side]].seen),
        )
    });
    let start = |side: usize| {
        Run::new(
            sides[side].graph,
            sides[side].probe.inputs.clone(),
            &taps[side],
        )
        .ok()
    };
    let mut runs = [start(0)?, start(1)?];
    for (index, pair) in pairs.iter_mut().enumerate() {
        let values = [0, 1].map(|side| {
            runs[side]
                .take(taps[side][index])
                .and_then(|tensor| sides[side].graph.decoded(taps[side][index], tensor).real())
        });
        let [Ok(reference), Ok(other)] = values else {
            continue;
        };
        let (wanted, own) = (reference.shape(), other.shape());
        if sorted_sizes(wanted) != sorted_sizes(own) {
            continue;
        }
        let [unmoved, first, last] = [
            Vec::from_iter(0..own.len()),
            Channels::First.order(own.len()),
            Channels::Last.order(own.len()),
        ];
        let usual = match [0, 1].map(|side| places[side][taps[side][index]]) {
            [Some(Channels::First), Some(Channels::Last)] => [first, unmoved, last],
            [Some(Channels::Last), Some(Channels::First)] => [last, unmoved, first],
            _ => [unmoved, first, last],
        };
        let fits = |order: &Vec<usize>| {
            long_axes(&Vec::from_iter(order.iter().map(|&axis| own[axis]))) == long_axes(wanted)
        };
        let possible = orders(own, wanted);
        let Some(mut best) = usual.iter().find(|order| fits(order)).or(possible.first()) else {
            continue;
        };
        let mut least = cosine(&reference, &other, best)
            .map_or(f64::INFINITY, |cosine| (0.5 + 0.5 * cosine).max(MIN_COSINE));
        for order in possible.iter().filter(|_| possible.len() > 1) {
            if let Some(cosine) =
                cosine(&reference, &other, order).filter(|&cosine| cosine > least + 1e-6)
            {
                (best, least) = (order, cosine);
            }
        }
        pair.adjustment = Adjustment {
            order: Some(best.clone()).filter(|order| !order.is_sorted()),
            ..pair.adjustment.clone()
        };
    }
    Some(())
}
