//! Between two float models, values can show a change of representation that no rule here knows,
//! such as permuted channels: the tensors differ, and then agree again after the next weights. Across a change of layout they
//! can show as much for a quantized model, since converters rearrange freely.

use super::orient::is_mixed;
use super::skeleton::SignalId;
use super::{Pair, Sides};
use crate::exec::Run;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

/// Noise over signal: rounding stays under the first, and a change of representation is far over the second.
const UNSURE_IN_FLOATS: Range<f64> = 1e-8..1e-4;
const UNSURE_IF_QUANTIZED: Range<f64> = 0.1..0.3;

/// Whether each pair agrees on the probe's sample, where that can be told.
fn agreements(sides: &Sides, pairs: &[Pair], unsure: Range<f64>) -> Option<HashMap<SignalId, bool>> {
    let taps = [0, 1].map(|side| {
        pairs.iter().map(|pair| sides[side].signals[pair.signals[side]].seen).collect::<Vec<_>>()
    });
    let start = |side: usize| Run::new(sides[side].graph, sides[side].probe.inputs.clone(), &taps[side]).ok();
    let (mut float, mut other) = (start(0)?, start(1)?);
    let agrees = |(index, pair): (usize, &Pair)| {
        let reference = float.take(taps[0][index]).ok()?;
        let other = sides[1].graph.decoded(taps[1][index], other.take(taps[1][index]).ok()?).real().ok()?;
        let other = pair.adjustment.apply(other, &reference).ok()?;
        let (reference, other) = (reference.values::<f32>().ok()?, other.values::<f32>().ok()?);
        let sums = (reference.len() == other.len()).then(|| quantscope_kernels::moments(reference, other))?;
        // Equal zeros say nothing, and values that are not finite must stay in view.
        let noise = sums.error_energy / sums.reference_energy;
        (noise.is_finite() && !unsure.contains(&noise)).then_some((pair.signals[0], noise < unsure.start))
    };
    Some(pairs.iter().enumerate().filter_map(agrees).collect())
}

/// The float signals that differ, though every path from them comes to agree.
pub fn transformed_signals(sides: &Sides, pairs: &[Pair]) -> HashSet<SignalId> {
    let [float, other] = sides;
    let is_float = (0..other.signals.len()).all(|signal| other.quantizers(signal).is_empty());
    let agreements = (is_float || is_mixed(sides))
        .then(|| agreements(sides, pairs, if is_float { UNSURE_IN_FLOATS } else { UNSURE_IF_QUANTIZED }))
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
        let all_settle = signal
            .consumers
            .iter()
            .all(|&op| float.ops[op].outputs.iter().all(|&output| settles(op, output)));
        heals[id] = !signal.is_output && !signal.consumers.is_empty() && all_settle;
    }
    agreements
        .into_iter()
        .filter(|&(signal, agrees)| !agrees && heals[signal])
        .map(|(signal, _)| signal)
        .collect()
}
