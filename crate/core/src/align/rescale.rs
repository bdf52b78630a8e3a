//! Channels that equalization or SmoothQuant have multiplied by a factor, for a later layer to divide out.
//!
//! The weights show the factor. It is believed only if every path from there undoes it: a factor
//! that is never undone is a fault, and must stay visible.

use super::constants::{at, rounding_share};
use super::factor::{self, combine, one, spread};
use super::folding::{FoldedLayer, RowSums};
use super::matching::Matching;
use super::orient::is_mixed;
use super::pair::Sides;
use super::pairing::Pairing;
use super::skeleton::{OpId, SignalId};
use crate::graph::Role;
use crate::tensor::Tensor;
use std::collections::BTreeSet;

/// A gain undoes a factor if it leaves no more than this share of the factor's spread.
const MAX_SHARE_NOT_UNDONE: f64 = 0.1;
/// The operands of a sum have the same factor if theirs differ by less than this.
const MAX_OPERAND_SPREAD: f64 = 0.05;
/// Gains that differ by up to so many standard deviations of their rounding are the same.
const NOISE_SIGMAS: f64 = 3.0;
/// Weights are rescaled if their squared error is so many times what factors, or rounding, would leave.
const MIN_ERROR_RATIO: f64 = 4.0;
/// A layer divides its input's factor out if allowing for that leaves less than this share of the error.
const MAX_SHARE_UNEXPLAINED: f64 = 0.5;
/// Two squared errors within this ratio fit equally well.
const SAME_ERROR_RATIO: f64 = 1.5;
/// Below this, a channel's weights were rounded too coarsely to show its factor, and its bias is asked.
const MIN_COSINE_SQUARED: f64 = 0.8;
/// A bias has moved if its squared change is so many times what rounding explains.
const MIN_OFFSET_RATIO: f64 = 25.0;
/// The share of that change that must be downwards, for it to be a high bias that was absorbed.
const MIN_SHARE_LOWERED: f64 = 0.98;

#[derive(Clone)]
pub struct Scaled {
    /// The quantized side's values over the float side's.
    pub factor: Tensor,
    /// The values are offset as well, or what becomes of the factor is unknown.
    pub comparable: bool,
    /// The ops whose weights brought the factor in.
    origins: BTreeSet<OpId>,
}

/// For each float signal.
pub fn find_rescaling(
    sides: &Sides,
    matching: &Matching,
    pairing: &Pairing,
) -> Vec<Option<Scaled>> {
    let mut pass = Pass {
        sides,
        matching,
        pairing,
        scales: Vec::new(),
        disbelieved: BTreeSet::new(),
    };
    loop {
        let (refuted, unknown) = pass.run();
        if refuted.is_subset(&pass.disbelieved) {
            for scaled in pass.scales.iter_mut().flatten() {
                scaled.comparable &= scaled.origins.is_disjoint(&unknown);
            }
            return pass.scales;
        }
        pass.disbelieved.extend(refuted);
    }
}

struct Pass<'a> {
    sides: &'a Sides<'a>,
    matching: &'a Matching,
    pairing: &'a Pairing,
    scales: Vec<Option<Scaled>>,
    disbelieved: BTreeSet<OpId>,
}

fn plain_error(rows: &[RowSums]) -> f64 {
    rows.iter().map(|row| row.ww - 2.0 * row.wq + row.qq).sum()
}

/// What is left once each channel has its best factor.
fn error_after_factors(rows: &[RowSums]) -> f64 {
    rows.iter()
        .map(|row| {
            if row.qq > 0.0 {
                (row.ww - row.wq * row.wq / row.qq).max(0.0)
            } else {
                row.ww
            }
        })
        .sum()
}

fn usable(factor: f64) -> Option<f64> {
    (factor.is_finite() && factor > 0.0).then_some(factor)
}

impl Pass<'_> {
    /// Returns the origins whose factor is not undone, and those whose factor meets an unmatched op.
    fn run(&mut self) -> (BTreeSet<OpId>, BTreeSet<OpId>) {
        let float = &self.sides[0];
        self.scales = vec![None; float.signals.len()];
        let (mut refuted, mut unknown) = (BTreeSet::new(), BTreeSet::new());
        let tails: BTreeSet<OpId> = self
            .pairing
            .folded_layers
            .iter()
            .flatten()
            .flat_map(|folded| folded.tails[0].clone())
            .collect();
        for op in (0..float.ops.len()).filter(|op| !tails.contains(op)) {
            let ports = self.pairing.folded_layers[op]
                .as_ref()
                .map_or(&float.ops[op].ports[..], |folded| &folded.starts[..1]);
            let incoming: BTreeSet<OpId> = ports
                .iter()
                .filter_map(|&port| self.scales[port].as_ref())
                .flat_map(|scaled| scaled.origins.clone())
                .collect();
            if self.step(op, &incoming).is_none() {
                if self.matching.partners[0][op].is_some() {
                    &mut refuted
                } else {
                    &mut unknown
                }
                .extend(incoming);
            }
        }
        let outputs = float
            .signals
            .iter()
            .zip(&self.scales)
            .filter(|(signal, _)| signal.is_output);
        refuted.extend(
            outputs
                .flat_map(|(_, scaled)| scaled)
                .flat_map(|scaled| &scaled.origins),
        );
        (refuted, unknown)
    }

    fn factor(&self, signal: SignalId) -> Option<Tensor> {
        self.scales[signal]
            .as_ref()
            .map(|scaled| scaled.factor.clone())
    }

    /// Sets the factors on an op's results. `None` if the op cannot take the factors on its ports.
    fn step(&mut self, op: OpId, incoming: &BTreeSet<OpId>) -> Option<()> {
        if let Some(folded) = &self.pairing.folded_layers[op] {
            return self.through_weights(op, folded);
        }
        let float = &self.sides[0];
        let (role, ports) = (float.node(op).role, &float.ops[op].ports);
        let mut origins = incoming.clone();
        let on_port = |index: usize| {
            ports
                .get(index)
                .and_then(|&port| self.factor(port))
                .unwrap_or_else(one)
        };
        let factors = match role {
            Role::Norm { .. } if !incoming.is_empty() => return None,
            Role::Mul | Role::Div | Role::BatchNorm { .. } | Role::Norm { .. }
                if ports.len() == 1 =>
            {
                let Some((gain, noise)) = self.gain_ratio(op) else {
                    return incoming.is_empty().then_some(());
                };
                let product = combine(&on_port(0), &gain, |a, b| a * b)?;
                if spread(&gain, &one())? <= noise {
                    if incoming.is_empty() {
                        return Some(());
                    }
                    vec![on_port(0)]
                } else if spread(&product, &one())?
                    <= noise.max(MAX_SHARE_NOT_UNDONE * spread(&gain, &one())?)
                {
                    return Some(());
                } else if self.disbelieved.contains(&op) {
                    return incoming.is_empty().then_some(());
                } else {
                    origins.insert(op);
                    vec![product]
                }
            }
            _ if incoming.is_empty() => return Some(()),
            Role::Mul => vec![combine(&on_port(0), &on_port(1), |a, b| a * b)?],
            Role::Div => vec![combine(&on_port(0), &on_port(1), |a, b| a / b)?],
            Role::Add | Role::Sub | Role::Symmetric => {
                (1..ports.len()).try_for_each(|index| {
                    (spread(&on_port(index), &on_port(0))? < MAX_OPERAND_SPREAD).then_some(())
                })?;
                vec![on_port(0)]
            }
            Role::Clamp | Role::Homogeneous | Role::Pad => vec![on_port(0)],
            Role::Pool | Role::Reshape | Role::Move | Role::Concat | Role::Linear(_) => {
                factor::push_through(float, op, |port| self.factor(port))?
            }
            _ => return None,
        };
        let comparable = ports
            .iter()
            .filter_map(|&port| self.scales[port].as_ref())
            .all(|scaled| scaled.comparable);
        for (&output, factor) in float.ops[op].outputs.iter().zip(factors) {
            let cancelled = spread(&factor, &one())? < 1e-5;
            self.scales[output] = (!cancelled).then(|| Scaled {
                factor,
                comparable,
                origins: origins.clone(),
            });
        }
        Some(())
    }

    /// The quantized op's constant gain over the float op's, and how far rounding alone could move that from 1.
    fn gain_ratio(&self, op: OpId) -> Option<(Tensor, f64)> {
        let ([float, quantized], partner) = (self.sides, self.matching.partners[0][op]?);
        let (role, rank) = (
            float.node(op).role,
            float.shape(float.ops[op].outputs[0])?.len(),
        );
        let ((position, own), (_, other)) = (
            float.constants(op).into_iter().next()?,
            quantized.constants(partner).into_iter().next()?,
        );
        // A gain for each channel has another shape in another layout.
        let other = if is_mixed(self.sides) {
            other.reshape(own.shape()).ok()?
        } else {
            other
        };
        let gains = match role {
            Role::BatchNorm { .. } => [float.affine(op, 1)?, quantized.affine(partner, 1)?]
                .map(|affine| factor::along(&affine.gain, 1, rank)),
            Role::Norm { axis: Some(axis) } => {
                [&own, &other].map(|gain| factor::along(&gain.to_vec().ok()?, axis as i64, rank))
            }
            Role::Div if position == 0 => return None,
            Role::Div => [Some(other.clone()), Some(own.clone())],
            _ => [Some(own.clone()), Some(other.clone())],
        };
        let ratio = combine(gains[1].as_ref()?, gains[0].as_ref()?, |q, f| {
            usable(f64::from(q / f)).unwrap_or(1.0) as f32
        })?;
        let values: Vec<f64> = other.to_vec().ok()?;
        let shares = values
            .iter()
            .filter(|&&value| value != 0.0)
            .map(|value| rounding_share(&other, value * value));
        Some((
            ratio,
            NOISE_SIGMAS * (shares.sum::<f64>() / values.len() as f64).sqrt(),
        ))
    }

    fn through_weights(&mut self, op: OpId, folded: &FoldedLayer) -> Option<()> {
        let (float, axis) = (&self.sides[0], folded.float_weight.channel_axis());
        let input = self.scales[folded.starts[0]].as_ref();
        let input_scale = match input {
            Some(scaled) => Some(factor::per_channel(
                &scaled.factor,
                axis,
                float.shape(folded.starts[0])?.len(),
            )?),
            None => None,
        };
        let (rows, as_given) = (
            folded.rows(self.sides, input_scale.as_deref())?,
            folded.rows(self.sides, None)?,
        );
        let energy: f64 = rows.iter().map(|row| row.ww).sum();
        let (plain, after_factors) = (plain_error(&rows), error_after_factors(&rows));
        let rescaled = !self.disbelieved.contains(&op)
            && plain > MIN_ERROR_RATIO * after_factors + 1e-10 * energy
            && plain > MIN_ERROR_RATIO * folded.rounding_share * energy;
        let explained = plain < MAX_SHARE_UNEXPLAINED * plain_error(&as_given)
            || after_factors < MAX_SHARE_UNEXPLAINED * error_after_factors(&as_given);
        // A depthwise layer's weights cannot tell a factor on its input from one on its output.
        let passed_on = rescaled
            && after_factors <= SAME_ERROR_RATIO * error_after_factors(&as_given) + 1e-10 * energy;
        if input.is_some() && !explained && !passed_on {
            return None;
        }
        if !rescaled {
            return Some(());
        }
        let bias = |side: usize, channel: usize| at(&folded.after[side].shift, channel);
        let factor = |(channel, row): (usize, &RowSums)| {
            let by_weights = usable(row.wq / row.ww)
                .filter(|_| row.wq * row.wq > MIN_COSINE_SQUARED * row.ww * row.qq);
            by_weights
                .or(usable(bias(1, channel) / bias(0, channel)))
                .unwrap_or(1.0)
        };
        let factors: Vec<f64> = rows.iter().enumerate().map(factor).collect();

        // Equalization may also move a high bias on to the next layer, which only ever lowers this one.
        let offsets = || {
            factors
                .iter()
                .enumerate()
                .map(|(channel, factor)| bias(1, channel) / factor - bias(0, channel))
        };
        let (moved, lowered) = (
            offsets().map(|offset| offset * offset).sum::<f64>(),
            offsets().map(|offset| offset.min(0.0).powi(2)).sum::<f64>(),
        );
        let bias_energy: f64 = (0..factors.len())
            .map(|channel| bias(0, channel).powi(2))
            .sum();
        let offset = moved > MIN_OFFSET_RATIO * folded.rounding_share * bias_energy
            && (lowered > MIN_SHARE_LOWERED * moved
                || input.is_some_and(|input| !input.comparable));
        let factor = factor::along(
            &factors,
            folded.end_axis,
            float.shape(folded.ends[0])?.len(),
        )?;
        self.scales[folded.ends[0]] = Some(Scaled {
            factor,
            comparable: !offset,
            origins: [op].into(),
        });
        Some(())
    }
}
