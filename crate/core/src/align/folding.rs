//! What one model has folded into a Conv or MatMul, or into a quantizer, and the other keeps as operators.

use super::constants::{Affine, Weight, at, rounding_share};
use super::matching::Matching;
use super::orient::{in_the_float_order, is_mixed};
use super::pair::Sides;
use super::skeleton::{OpId, Quantizer, SignalId, Skeleton};
use crate::graph::Role;
use crate::tensor::shape::position;

/// Distance counts for less than angle, since equalization changes a channel's length.
const DISTANCE_WEIGHT: f64 = 0.1;
/// More operators count as folded only if they leave this share of the misfit, or less.
const CLEARLY_BETTER: f64 = 0.5;

/// Sums over each output channel of two weights, `w` the float one and `q` the other.
#[derive(Clone, Copy, Default)]
pub struct RowSums {
    pub ww: f64,
    pub wq: f64,
    pub qq: f64,
}

/// A matched Conv or MatMul, with the unmatched per-channel arithmetic that it stands for.
pub struct FoldedLayer {
    ops: [OpId; 2],
    pub float_weight: Weight,
    /// The share of the quantized weight's energy that rounding alone accounts for.
    pub rounding_share: f64,
    /// What each side does to the sums: its bias, and then its tail.
    pub after: [Affine; 2],
    pub tails: [Vec<OpId>; 2],
    pub ends: [SignalId; 2],
    /// Where the float side's end has its channels.
    pub end_axis: i64,
    /// The quantized side's input over the float side's, from unmatched factors just before them.
    pub lead: Vec<f64>,
    /// The signals before those factors.
    pub starts: [SignalId; 2],
    /// Without `after`, and with `lead` undone.
    rows: Vec<RowSums>,
}

fn row_sums(weights: &[Weight; 2], input_scale: &[f64]) -> Option<Vec<RowSums>> {
    // A large quantized weight is decoded a piece at a time.
    const PIECE: usize = 1 << 20;
    let (float, quantized) = (
        weights[0].values_like(&weights[0])?,
        weights[1].laid_out_like(&weights[0])?,
    );
    let (float, mut piece, mut held) = (float.values::<f32>().ok()?, Vec::new(), 0..0);
    let (inputs, outputs) = weights[0].channels();
    let (input_scale, mut rows) = (
        (0..inputs).map(|i| at(input_scale, i)).collect::<Vec<_>>(),
        vec![[0.0; 3]; outputs],
    );
    for [values, inputs, outputs] in weights[0].rows() {
        if values.start < held.start || values.end > held.end {
            held = values.start..values.end.max(quantized.count().min(values.start + PIECE));
            piece = quantized
                .view(held.start, &[held.len()], &[1])
                .ok()?
                .into_vec()
                .ok()?;
        }
        quantscope_kernels::add_products(
            &float[values.clone()],
            &piece[values.start - held.start..][..values.len()],
            &input_scale[inputs],
            &mut rows[outputs],
        );
    }
    Some(
        rows.into_iter()
            .map(|[ww, wq, qq]| RowSums { ww, wq, qq })
            .collect(),
    )
}

fn with_gains(rows: &[RowSums], [float, quantized]: [&Affine; 2]) -> Vec<RowSums> {
    let scaled = |(channel, row): (usize, &RowSums)| {
        let (w, q) = (at(&float.gain, channel), at(&quantized.gain, channel));
        RowSums {
            ww: row.ww * w * w,
            wq: row.wq * w * q,
            qq: row.qq * q * q,
        }
    };
    rows.iter().enumerate().map(scaled).collect()
}

/// How far apart two layers are. The angle between their channels counts too, since a rescaling keeps it.
fn misfit(rows: &[RowSums], after: [&Affine; 2]) -> f64 {
    let channel = |(index, row): (usize, RowSums)| {
        let (w, q) = (at(&after[0].shift, index), at(&after[1].shift, index));
        let (ww, wq, qq) = (row.ww + w * w, row.wq + w * q, row.qq + q * q);
        // A channel that was rounded to nothing fits no better for having no angle.
        let cosine = if ww * qq > 0.0 {
            wq / (ww * qq).sqrt()
        } else {
            0.0
        };
        if ww + qq > 0.0 {
            DISTANCE_WEIGHT * (1.0 - 2.0 * wq / (ww + qq)) + 1.0 - cosine
        } else {
            0.0
        }
    };
    with_gains(rows, after)
        .into_iter()
        .enumerate()
        .map(channel)
        .sum::<f64>()
        / rows.len() as f64
}

/// A way that a Conv or MatMul can end: after none, one or more of the unmatched affine ops that follow it.
#[derive(Clone)]
struct Ending {
    tail: Vec<OpId>,
    signal: SignalId,
    after: Affine,
    /// Of its channels.
    axis: i64,
}

fn endings(side: &Skeleton, partners: &[Option<OpId>], op: OpId, weight: &Weight) -> Vec<Ending> {
    let mut last = Ending {
        tail: Vec::new(),
        signal: side.ops[op].outputs[0],
        after: weight.after.clone(),
        axis: weight.channel_axis(),
    };
    let mut endings = vec![last.clone()];
    while let Some(next) = side
        .sole_consumer(last.signal)
        .filter(|&next| partners[next].is_none() && last.tail.len() < 8 && !side.node(op).activated)
    {
        last.tail.push(next);
        last.signal = side.ops[next].outputs[0];
        // A converter's change of layout may stand between a layer and its bias.
        if let Some(order) = side.node(next).transposition() {
            let Some(axis) = order
                .iter()
                .position(|&from| position(from, order.len()) == position(last.axis, order.len()))
            else {
                break;
            };
            last.axis = axis as i64;
            continue;
        }
        let Some(affine) = side.affine(next, last.axis) else {
            break;
        };
        last.after = last.after.then(&affine);
        endings.push(last.clone());
    }
    endings
}

/// The signals before a Conv or MatMul, back through unmatched affine ops, each with the gain since then.
fn beginnings(
    side: &Skeleton,
    partners: &[Option<OpId>],
    op: OpId,
    axis: i64,
) -> Option<Vec<(SignalId, Affine)>> {
    let mut beginnings = vec![(*side.ops[op].ports.first()?, Affine::identity())];
    while let Some((start, since)) = beginnings.last()
        && let Some(before) = side.signals[*start]
            .producer
            .filter(|&before| partners[before].is_none() && beginnings.len() < 8)
        && let Some(affine) = side.affine(before, axis)
    {
        beginnings.push((side.ops[before].ports[0], affine.then(since)));
    }
    Some(beginnings)
}

fn weights_of(sides: &Sides, ops: [OpId; 2]) -> Option<[Weight; 2]> {
    let mut weights = [sides[0].weight(ops[0])?, sides[1].weight(ops[1])?];
    if let Some(reordered) = is_mixed(sides)
        .then(|| in_the_float_order(&sides[0], ops[0], &weights))
        .flatten()
    {
        weights[1].stored = reordered;
    }
    Some(weights)
}

impl FoldedLayer {
    /// The weights decide how much was folded: a neighbouring op may as well have become part of something else.
    pub fn new(sides: &Sides, matching: &Matching, ops: [OpId; 2]) -> Option<FoldedLayer> {
        let weights = weights_of(sides, ops)?;
        let before = |side: usize| {
            beginnings(
                &sides[side],
                &matching.partners[side],
                ops[side],
                weights[side].channel_axis(),
            )
        };
        let (float_starts, quantized_starts) = (before(0)?, before(1)?);
        let mut leads = Vec::new();
        for ((a, float), (b, quantized)) in float_starts
            .iter()
            .flat_map(|a| quantized_starts.iter().map(move |b| (a, b)))
        {
            let lead: Vec<f64> = (0..float.gain.len().max(quantized.gain.len()))
                .map(|i| at(&quantized.gain, i) / at(&float.gain, i))
                .collect();
            let rows = row_sums(&weights, &lead)?;
            let unexplained: f64 = rows
                .iter()
                .map(|row| {
                    if row.ww * row.qq > 0.0 {
                        1.0 - row.wq * row.wq / (row.ww * row.qq)
                    } else {
                        0.0
                    }
                })
                .sum();
            leads.push((unexplained / rows.len() as f64, [*a, *b], lead, rows));
        }
        let (_, starts, lead, rows) = leads.into_iter().reduce(|best, next| {
            if next.0 < CLEARLY_BETTER * best.0 - 1e-9 {
                next
            } else {
                best
            }
        })?;

        let [float_ends, quantized_ends] = [0, 1].map(|side| {
            endings(
                &sides[side],
                &matching.partners[side],
                ops[side],
                &weights[side],
            )
        });
        let is_batch_norm = |&op: &OpId| matches!(sides[0].node(op).role, Role::BatchNorm { .. });
        let surely_folded = float_ends.iter().rposition(|end| {
            quantized_ends.len() == 1 && end.tail.last().is_some_and(is_batch_norm)
        });
        let choices = float_ends[surely_folded.unwrap_or(0)..]
            .iter()
            .flat_map(|a| quantized_ends.iter().map(move |b| (a, b)));
        // A tail that changes nothing, such as a bias of zeros, is folded if only one side has it.
        let margin = if float_ends.len() == 1 || quantized_ends.len() == 1 {
            1e-12
        } else {
            -1e-9
        };
        let (_, a, b) = choices
            .map(|(a, b)| (misfit(&rows, [&a.after, &b.after]), a, b))
            .reduce(|best, next| if next.0 < best.0 + margin { next } else { best })?;
        let [float_weight, Weight { stored, .. }] = weights;
        let mean_square = rows.iter().map(|row| row.qq).sum::<f64>() / stored.count() as f64;
        Some(FoldedLayer {
            ops,
            float_weight,
            rounding_share: rounding_share(
                &stored,
                if stored.params().is_some() {
                    mean_square
                } else {
                    1.0
                },
            ),
            after: [a.after.clone(), b.after.clone()],
            tails: [a.tail.clone(), b.tail.clone()],
            ends: [a.signal, b.signal],
            end_axis: a.axis,
            lead,
            starts,
            rows,
        })
    }

    /// The sums for the layer and all that is folded into it, if the quantized side's input is `input_scale` times the float side's.
    pub fn rows(&self, sides: &Sides, input_scale: Option<&[f64]>) -> Option<Vec<RowSums>> {
        let rows = match input_scale {
            Some(scale) => &row_sums(&self.weights(sides)?, &self.input_factors(scale))?,
            None => &self.rows,
        };
        Some(with_gains(rows, self.after.each_ref()))
    }

    pub fn input_factors(&self, input_scale: &[f64]) -> Vec<f64> {
        (0..self.float_weight.channels().0)
            .map(|i| at(input_scale, i) * at(&self.lead, i))
            .collect()
    }

    /// The quantized one may have to be unpacked, so it is not kept.
    pub fn weights(&self, sides: &Sides) -> Option<[Weight; 2]> {
        weights_of(sides, self.ops)
    }
}

/// Whether a float op is a Relu or Clip whose work the range of a quantized signal already does.
pub fn quantizer_clamps([float, other]: &Sides, op: OpId, quantized: SignalId) -> bool {
    let Some((low, high)) = float.clamp_bounds(op) else {
        return false;
    };
    other.quantizers(quantized).iter().any(|quantizer| {
        let Quantizer::Static(params) = quantizer else {
            return false;
        };
        let step = f64::from(params.scales.iter().copied().fold(0.0, f32::max));
        params.range().0 > low - step && params.range().1 < high + step
    })
}

/// Whether a quantized signal's range does a Relu's work.
pub fn starts_at_zero(side: &Skeleton, signal: SignalId) -> bool {
    side.quantizers(signal)
        .iter()
        .any(|quantizer| matches!(quantizer, Quantizer::Static(params) if params.range().0 == 0.0))
}

/// The unmatched activations after a float signal that the quantized side has no op for, since its
/// quantizer's range does the clamping or its operator includes them.
pub fn folded_activations(
    sides: &Sides,
    matching: &Matching,
    [mut end, quantized]: [SignalId; 2],
    mut fused: bool,
) -> Vec<OpId> {
    let float = &sides[0];
    let (mut folded, mut kept) = (Vec::new(), 0);
    while let Some(next) = float
        .sole_consumer(end)
        .filter(|&next| matching.partners[0][next].is_none() && float.ops[next].ports.len() == 1)
    {
        // TFLite fuses only clamps.
        let is_fused =
            fused && (!sides[1].graph.channels_last || float.node(next).role == Role::Clamp);
        if is_fused || quantizer_clamps(sides, next, quantized) {
            (fused, kept) = (false, folded.len() + 1);
        } else if !is_mixed(sides) || float.node(next).transposition().is_none() {
            break;
        }
        folded.push(next);
        end = float.ops[next].outputs[0];
    }
    folded.truncate(kept);
    folded
}
