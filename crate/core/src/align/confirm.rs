//! Between two float models, values can show a change of representation that no rule here knows,
//! such as permuted channels: the tensors differ, and then agree again after the next weights. Across a change of layout they
//! can show as much for a quantized model, since converters rearrange freely.

use super::orient::is_mixed;
use super::pair::{Pair, Sides};
use super::skeleton::SignalId;
use crate::exec::Run;
use crate::tensor::Tensor;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

/// Noise over signal: rounding stays under the first, and a change of representation is far over the second.
const UNSURE_IN_FLOATS: Range<f64> = 1e-8..1e-4;
const UNSURE_IF_QUANTIZED: Range<f64> = 0.1..0.3;
/// Shares of variance: what rounding may leave unexplained, and what values in other places do.
const ROUNDING_SHARE: f64 = 0.05;
const UNRELATED: f64 = 0.75;
/// A line fits fewer by chance.
const MIN_CHANNEL_VALUES: usize = 8;

/// The share of a reference's variance that no gain and offset of the other side explain.
fn unexplained(reference: &[f32], other: &[f32]) -> f64 {
    let (sums, count) = (
        quantscope_kernels::moments(reference, other),
        reference.len() as f64,
    );
    let [own, theirs] = [reference, other].map(quantscope_kernels::sum);
    let variances =
        (sums.reference_energy - own * own / count) * (sums.other_energy - theirs * theirs / count);
    if variances > 0.0 {
        1.0 - (sums.product - own * theirs / count).powi(2) / variances
    } else {
        1.0
    }
}

/// Later layers can also average damage away. So a quantized tensor must show that it holds the float one's values: in
/// other places, or with a gain and an offset for each channel.
fn holds_the_values(reference: &Tensor, other: &Tensor) -> Option<bool> {
    let [own, theirs] = [reference.values::<f32>().ok()?, other.values::<f32>().ok()?];
    let [own_sorted, theirs_sorted] = [own, theirs].map(|values| {
        let mut sorted = values.to_vec();
        sorted.sort_unstable_by(f32::total_cmp);
        sorted
    });
    let sorted_noise = quantscope_kernels::moments(&own_sorted, &theirs_sorted).error_energy;
    let is_rearranged = unexplained(own, theirs) > UNRELATED
        && sorted_noise < ROUNDING_SHARE * quantscope_kernels::moments(own, theirs).error_energy;
    let is_rescaled = |axis: usize| {
        let order = Vec::from_iter(
            [axis]
                .into_iter()
                .chain((0..reference.rank()).filter(|&kept| kept != axis)),
        );
        let [own, theirs] = [reference, other].map(|side| {
            side.transpose(&order)
                .and_then(Tensor::into_vec::<f32>)
                .ok()
        });
        let (channels, length) = (
            reference.shape()[axis],
            reference.count() / reference.shape()[axis],
        );
        let (own, theirs) = own.zip(theirs).filter(|_| length >= MIN_CHANNEL_VALUES)?;
        let total: f64 = own
            .chunks(length)
            .zip(theirs.chunks(length))
            .map(|(a, b)| unexplained(a, b))
            .sum();
        Some(total < ROUNDING_SHARE * channels as f64)
    };
    Some(is_rearranged || (0..reference.rank()).any(|axis| is_rescaled(axis) == Some(true)))
}

/// Whether each pair agrees on the probe's sample, where that can be told.
fn agreements(sides: &Sides, pairs: &[Pair], is_float: bool) -> Option<HashMap<SignalId, bool>> {
    let taps = [0, 1].map(|side| {
        pairs
            .iter()
            .map(|pair| sides[side].signals[pair.signals[side]].seen)
            .collect::<Vec<_>>()
    });
    let start = |side: usize| {
        Run::new(
            sides[side].graph,
            sides[side].probe.inputs.clone(),
            &taps[side],
        )
        .ok()
    };
    let (mut float, mut other) = (start(0)?, start(1)?);
    let agrees = |(index, pair): (usize, &Pair)| {
        let reference = float.take(taps[0][index]).ok()?;
        let other = sides[1]
            .graph
            .decoded(taps[1][index], other.take(taps[1][index]).ok()?)
            .real()
            .ok()?;
        let other = pair.adjustment.apply(other, &reference).ok()?;
        let (own, theirs) = (reference.values::<f32>().ok()?, other.values::<f32>().ok()?);
        let sums = (own.len() == theirs.len()).then(|| quantscope_kernels::moments(own, theirs))?;
        // Equal zeros say nothing, and values that are not finite must stay in view.
        let noise = sums.error_energy / sums.reference_energy;
        let unsure = if is_float {
            UNSURE_IN_FLOATS
        } else {
            UNSURE_IF_QUANTIZED
        };
        let is_close =
            (noise.is_finite() && !unsure.contains(&noise)).then_some(noise < unsure.start)?;
        (is_close || is_float || holds_the_values(&reference, &other)?)
            .then_some((pair.signals[0], is_close))
    };
    Some(pairs.iter().enumerate().filter_map(agrees).collect())
}

/// The float signals that differ, though every path from them comes to agree.
pub fn transformed_signals(sides: &Sides, pairs: &[Pair]) -> HashSet<SignalId> {
    let [float, other] = sides;
    let is_float = (0..other.signals.len()).all(|signal| other.quantizers(signal).is_empty());
    let agreements = (is_float || is_mixed(sides))
        .then(|| agreements(sides, pairs, is_float))
        .flatten()
        .unwrap_or_default();
    // A Conv or MatMul may itself be paired only after its bias or activation.
    let agrees_from = |signal: SignalId| {
        let chain = std::iter::successors(Some(signal), |&signal| {
            Some(float.ops[float.sole_consumer(signal)?].outputs[0])
        });
        chain.take(4).find_map(|signal| agreements.get(&signal)) == Some(&true)
    };
    let mut heals = vec![false; float.signals.len()];
    for (id, signal) in float.signals.iter().enumerate().rev() {
        let settles = |op: usize, output: SignalId| {
            heals[output] || float.node(op).role.is_linear() && agrees_from(output)
        };
        let all_settle = signal.consumers.iter().all(|&op| {
            float.ops[op]
                .outputs
                .iter()
                .all(|&output| settles(op, output))
        });
        heals[id] = !signal.is_output && !signal.consumers.is_empty() && all_settle;
    }
    agreements
        .into_iter()
        .filter(|&(signal, agrees)| !agrees && heals[signal])
        .map(|(signal, _)| signal)
        .collect()
}
