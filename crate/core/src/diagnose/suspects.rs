//! What looks wrong with a quantizer, given the values that it saw, and the quantizer that would repair just that.

use super::messages;
use crate::align::Quantizer;
use crate::error::Result;
use crate::exec::constant_operand;
use crate::graph::{Graph, Role, ValueId};
use crate::masks::reaches_softmax;
use crate::quant_type::{QuantType, Range};
use crate::report::{Cause, QuantizerKind};
use crate::simulate::{Effect, ObservedStats, Perturbation, perturbations};
use crate::spec::{FakeQuant, LiftedSpec, Target, channel_axis};
use crate::tensor::{DType, Granularity, QuantParams, Tensor};
use quantscope_kernels::add_products;

/// So many times as wide, a range costs over two bits.
const UNLIKE: f32 = 5.0;
/// Values reach past a quantizer's range by this share of it before that counts as clipping.
const OVERSHOOT: f32 = 0.2;
/// Scores seldom go this low, and masks do.
const MIN_MASK: f32 = 40.0;
/// A score this far below the others has no weight in a softmax.
const MASK_GAP: f32 = 8.0;
const MAX_HALF: f32 = 65504.0;

pub struct Suspect {
    pub fake_quant: usize,
    pub cause: Cause,
    /// Where it starts.
    pub value: ValueId,
    pub evidence: String,
    /// The quantizer without that fault. With no edits, the evidence is proof enough.
    pub repaired: Vec<Perturbation>,
}

pub struct Examiner<'a> {
    graph: &'a Graph,
    lifted: &'a LiftedSpec,
    feeds_softmax: Vec<bool>,
    /// The activation quantizers on each value.
    quantizers_at: Vec<Vec<usize>>,
}

/// Noise over signal, for each channel that is not all zeros.
fn channel_losses(channels: &QuantParams, own: &Tensor, other: Tensor) -> Result<Vec<f64>> {
    let (other, mut sums) = (
        other.cast(DType::F32)?,
        vec![[0.0; 3]; channels.scales.len()],
    );
    let (values, others) = (own.values::<f32>()?, other.values::<f32>()?);
    let block = match channels.granularity {
        Granularity::Channel { axis } => own.shape()[axis..].iter().product::<usize>(),
        _ => values.len(),
    };
    for (values, others) in values.chunks(block.max(1)).zip(others.chunks(block.max(1))) {
        add_products(values, others, &[1.0], &mut sums);
    }
    let loss =
        |&[signal, shared, copy]: &[f64; 3]| (signal - 2.0 * shared + copy).max(0.0) / signal;
    Ok(sums.iter().filter(|sums| sums[0] > 0.0).map(loss).collect())
}

impl<'a> Examiner<'a> {
    pub fn new(graph: &'a Graph, lifted: &'a LiftedSpec) -> Examiner<'a> {
        let mut quantizers_at = vec![Vec::new(); graph.values.len()];
        for (index, fake_quant) in lifted
            .spec
            .quantizers
            .iter()
            .enumerate()
            .filter(|(_, fake_quant)| fake_quant.kind == QuantizerKind::Activation)
        {
            quantizers_at[fake_quant.value].push(index);
        }
        Examiner {
            graph,
            lifted,
            feeds_softmax: reaches_softmax(graph),
            quantizers_at,
        }
    }

    pub fn examine(&self, index: usize, observed: &ObservedStats) -> Option<Suspect> {
        let fake_quant = &self.lifted.spec.quantizers[index];
        let (cause, evidence, repaired) = match (fake_quant.kind, fake_quant.quantizer.as_ref()?) {
            (QuantizerKind::Bias, _) => (
                Cause::BiasOverflow,
                messages::overflow(self.lifted.overflows.get(&index)?),
                Vec::new(),
            ),
            (QuantizerKind::Weight, _) => self.weight(fake_quant)?,
            (_, Quantizer::Cast(dtype)) => self.half(*dtype, &fake_quant.tensor, observed.range)?,
            (_, Quantizer::Static(params)) if params.granularity == Granularity::Tensor => {
                self.activation(fake_quant, params, observed)?
            }
            (_, quantizer) => self.outlier(
                fake_quant,
                QuantType {
                    code: quantizer.dtype(),
                    symmetric: false,
                },
                observed,
            )?,
        };
        let input = self
            .first_input(fake_quant.value)
            .filter(|_| matches!(cause, Cause::Clipping | Cause::UnusedRange));
        Some(Suspect {
            fake_quant: index,
            cause: input.map_or(cause, |_| Cause::InputRange),
            value: input.unwrap_or(fake_quant.value),
            evidence,
            repaired,
        })
    }

    /// The input that a value is, or that it is made from with no weights or quantizers on the way.
    fn first_input(&self, mut value: ValueId) -> Option<ValueId> {
        while let Some(node) = self.graph.producer(value) {
            let passes = matches!(
                node.role,
                Role::Add | Role::Sub | Role::Mul | Role::Div | Role::Cast | Role::Pad | Role::Pool
            ) || node.role.only_moves();
            let mut computed = node.operands.iter().enumerate().filter(|(_, input)| {
                input.is_some_and(|operand| self.graph.constant(operand).is_none())
            });
            let (index, &source) = computed.next()?;
            value = source.filter(|&source| {
                passes
                    && (index == 0 || !node.role.only_moves())
                    && self.quantizers_at[source].is_empty()
            })?;
        }
        self.graph.inputs.contains(&value).then_some(value)
    }

    fn half(
        &self,
        dtype: DType,
        name: &str,
        range: Range,
    ) -> Option<(Cause, String, Vec<Perturbation>)> {
        (dtype == DType::F16 && range.magnitude() > MAX_HALF)
            .then(|| (Cause::Fp16Overflow, messages::half(name, range), Vec::new()))
    }

    fn weight(&self, fake_quant: &FakeQuant) -> Option<(Cause, String, Vec<Perturbation>)> {
        let Perturbation {
            target: Target::Operand(id, operand),
            effect,
        } = &perturbations([fake_quant])[0]
        else {
            return None;
        };
        let node = &self.graph.nodes[*id];
        let own = constant_operand(self.graph, node, *operand)?
            .cast(DType::F32)
            .ok()?;
        let Some(params) = fake_quant.params() else {
            return self.half(
                fake_quant.quantizer.as_ref()?.dtype(),
                &fake_quant.tensor,
                Range::of(own.values().ok()?),
            );
        };
        let granularity = channel_axis(node, *operand, own.rank())
            .map_or(Granularity::Tensor, |axis| Granularity::Channel { axis });
        let fitted = QuantType::of_params(params)
            .params_of(&own, granularity)
            .ok()?;
        let rounded = fitted
            .quantize(&own)
            .ok()?
            .with_params(fitted.clone(), DType::F32);
        let [now, then] = [
            effect
                .apply(own.clone(), &self.lifted.spec.stored_weights)
                .ok()?,
            rounded,
        ]
        .map(|other| channel_losses(&fitted, &own, other));
        let (now, then) = (now.ok()?, then.ok()?);
        let is_far_worse = now.iter().sum::<f64>() > f64::from(UNLIKE) * then.iter().sum::<f64>();
        let evidence = messages::weight(&fake_quant.tensor, params.scales.len(), [&now, &then]);
        is_far_worse.then(|| {
            (
                Cause::WeightRange,
                evidence,
                perturbations([&fake_quant.requantized(Quantizer::Static(fitted))]),
            )
        })
    }

    /// Whether a Concat after this value has the same parameters, as runtimes that copy codes require.
    fn shares_a_concat(&self, fake_quant: &FakeQuant, value: ValueId) -> bool {
        let mut moves = self.lifted.spec.layers.readers[value]
            .iter()
            .map(|&id| &self.graph.nodes[id])
            .filter(|node| node.role.only_moves());
        moves.any(|node| {
            let is_same = |output: ValueId| {
                self.quantizers_at[output].iter().any(|&other| {
                    self.lifted.spec.quantizers[other].quantizer == fake_quant.quantizer
                })
            };
            node.output().is_some_and(|output| {
                is_same(output)
                    && (node.role == Role::Concat || self.shares_a_concat(fake_quant, output))
            })
        })
    }

    fn activation(
        &self,
        fake_quant: &FakeQuant,
        params: &QuantParams,
        observed: &ObservedStats,
    ) -> Option<(Cause, String, Vec<Perturbation>)> {
        let (quant_type, held) = (QuantType::of_params(params), Range::of_params(params));
        let fitted = |range: Range| {
            perturbations([&fake_quant.requantized(Quantizer::Static(quant_type.params(range)))])
        };
        let bulk = Range {
            low: observed.bulk_low,
            high: observed.range.high,
        };
        if self.feeds_softmax[fake_quant.value]
            && -held.low >= MIN_MASK.max(UNLIKE * bulk.magnitude())
            && bulk.width() > 0.0
        {
            return Some((
                Cause::MaskConstant,
                messages::mask(held, params.scales[0], bulk),
                fitted(Range {
                    low: bulk.low - MASK_GAP,
                    ..bulk
                }),
            ));
        }
        if observed.range.union(held).width() > (1.0 + OVERSHOOT) * held.width() {
            return Some((
                Cause::Clipping,
                messages::clipping(held, observed),
                fitted(observed.range),
            ));
        }
        let narrowest = observed
            .parts
            .iter()
            .copied()
            .filter(|&part| part.width() > 0.0)
            .min_by(|&a, &b| a.width().total_cmp(&b.width()));
        if let Some(narrowest) =
            narrowest.filter(|&part| observed.range.width() > UNLIKE * part.width())
        {
            let id = self.graph.values[fake_quant.value].producer?;
            let parts = self.graph.nodes[id]
                .operands
                .iter()
                .flatten()
                .zip(&observed.parts);
            let slots_of = |part: ValueId| {
                self.graph.nodes[id]
                    .inputs
                    .iter()
                    .enumerate()
                    .filter(move |(_, input)| **input == Some(part))
            };
            let inputs = parts
                .flat_map(|(&part, &range)| slots_of(part).map(move |(slot, _)| (slot, range)));
            let apart = |(slot, range): (usize, Range)| Perturbation {
                target: Target::Input(id, slot),
                effect: Effect::Round(Quantizer::Static(quant_type.params(range)), None),
            };
            return Some((
                Cause::ConcatRange,
                messages::concat(observed.range, narrowest, params.scales[0]),
                inputs.map(apart).collect(),
            ));
        }
        if observed.range.width() > 0.0
            && params.scales[0] > UNLIKE * quant_type.params(observed.range).scales[0]
        {
            let evidence = messages::unused(held, observed.range, params.scales[0]);
            return (!self.shares_a_concat(fake_quant, fake_quant.value))
                .then(|| (Cause::UnusedRange, evidence, fitted(observed.range)));
        }
        self.outlier(fake_quant, quant_type, observed)
    }

    fn outlier(
        &self,
        fake_quant: &FakeQuant,
        quant_type: QuantType,
        observed: &ObservedStats,
    ) -> Option<(Cause, String, Vec<Perturbation>)> {
        let usual = |ranges: &[Range]| {
            let mut peaks = Vec::from_iter(
                ranges
                    .iter()
                    .map(|range| range.magnitude())
                    .filter(|&peak| peak > 0.0),
            );
            tiny_sort::stable::sort_by(&mut peaks, f32::total_cmp);
            peaks.get(peaks.len() / 4).copied()
        };
        let axes = observed
            .channels
            .iter()
            .filter_map(|(axis, ranges)| Some((usual(ranges)?, *axis, ranges)));
        let (usual, axis, ranges) = axes
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .filter(|found| observed.range.magnitude() > UNLIKE * found.0)?;
        let (scales, zeros) = ranges
            .iter()
            .map(|&range| quant_type.params(range))
            .map(|channel| (channel.scales[0], channel.zeros[0]))
            .unzip();
        let apart = QuantParams {
            granularity: Granularity::Channel { axis },
            scales,
            zeros,
            ..quant_type.fixed_params(1.0, 0)
        };
        let large = ranges
            .iter()
            .filter(|range| range.magnitude() > UNLIKE * usual)
            .count();
        let evidence = messages::outlier(
            [large, ranges.len()],
            axis,
            [observed.range.magnitude(), usual],
        );
        Some((
            Cause::ActivationOutlier,
            evidence,
            perturbations([&fake_quant.requantized(Quantizer::Static(apart))]),
        ))
    }
}
