//! Pairs each float weight with its quantized form, once folding and rescaling are undone.

use super::constants::{Weight, at};
use super::folding::FoldedLayer;
use super::likeness::{ALIKE, closeness};
use super::matching::Matching;
use super::orient::{is_mixed, long_axes};
use super::pair::Sides;
use super::pairing::Pairing;
use super::rescale::Scaled;
use super::skeleton::{OpId, Quantizer, SignalId, Skeleton};
use super::{factor, fused};
use crate::error::Result;
use crate::graph::{Graph, NodeId, Role, ValueId};
use crate::tensor::{DType, Tensor};
use quantscope_kernels::scale_runs;
use std::collections::HashSet;

/// A node, and the place of one of its operands.
pub type Operand = (NodeId, usize);

/// A weight that the quantized model holds with a factor on each channel, from a batch norm or from equalization.
#[derive(Clone)]
pub struct Folding {
    /// As the file has it, in the float weight's layout.
    pub held: Tensor,
    float: Weight,
    /// What takes each input channel and each output channel of it back to the float weight's scale.
    factors: [Vec<f64>; 2],
}

impl Folding {
    fn scaled(&self, tensor: &Tensor, power: i32) -> Result<Tensor> {
        let usable = |factor: &f64| {
            Some(factor.powi(power))
                .filter(|factor| factor.is_finite())
                .unwrap_or(1.0)
        };
        let [inputs, outputs] = self
            .factors
            .each_ref()
            .map(|factors| Vec::from_iter(factors.iter().map(usable)));
        let mut values = tensor.to_vec::<f32>()?;
        self.float
            .scale_outputs(&mut values, |output| at(&outputs, output));
        self.float
            .rows()
            .for_each(|[run, from, _]| scale_runs(&mut values[run], &inputs[from]));
        Tensor::new(DType::F32, tensor.shape(), values)
    }

    /// What the quantized model's weight stands for in the float model.
    pub fn unfolded(&self) -> Result<Tensor> {
        self.unfold(&self.held)
    }

    /// The same for another tensor in the quantized model's scale.
    pub fn unfold(&self, held: &Tensor) -> Result<Tensor> {
        self.scaled(held, 1)
    }

    /// What takes each output channel to the float model's scale.
    pub fn output_factors(&self) -> &[f64] {
        &self.factors[1]
    }

    pub fn scales_inputs(&self) -> bool {
        self.factors[0]
            .iter()
            .any(|factor| (factor - 1.0).abs() > 1e-3)
    }

    /// What it would be with no rounding.
    pub fn exact(&self) -> Result<Tensor> {
        self.scaled(&self.float.stored, -1)
    }
}

/// What the quantized model's tensor stands for in the float op.
pub enum Standing {
    /// This operand, as it is.
    Operand(usize, Tensor),
    /// The weight, with its channels rescaled.
    Folded(Box<Folding>),
    /// All that is added up to the signal `end`, whose channels the quantized model has multiplied by `factors`.
    Bias {
        end: SignalId,
        axis: i64,
        factors: Vec<f64>,
    },
}

pub struct WeightPair {
    /// The float model's stored tensor.
    pub value: ValueId,
    /// The quantized model's, unless only folding has made it.
    pub other_value: Option<ValueId>,
    /// The quantized model's node that reads it, and which of its operands it is.
    pub other_operand: Option<Operand>,
    pub op: OpId,
    pub standing: Standing,
    pub reference: Tensor,
    pub other: Tensor,
    pub quantizer: Option<Quantizer>,
    /// Batch norm or the like was folded in, or a rescaling undone.
    pub adjusted: bool,
    /// Not so for a scalar, a second use, or a bias that only folding has made.
    pub is_listed: bool,
}

/// The tensor in the file that a constant was computed from.
pub fn stored_value(graph: &Graph, mut value: ValueId) -> ValueId {
    while let Some(source) = graph
        .producer(value)
        .filter(|node| node.role != Role::Other)
        .and_then(|node| node.operand(0))
    {
        value = source;
    }
    value
}

/// `real` is the operand, which may have been widened from what the file holds.
fn quantizer_of(side: &Skeleton, op: OpId, operand: usize, real: &Tensor) -> Option<Quantizer> {
    let stored = side
        .node(op)
        .operand(operand)
        .and_then(|value| side.graph.constant(stored_value(side.graph, value)));
    let narrow = [real]
        .into_iter()
        .chain(stored)
        .map(Tensor::dtype)
        .find(|dtype| dtype.is_narrow_float());
    real.params()
        .cloned()
        .map(Quantizer::Static)
        .or(narrow.map(Quantizer::Cast))
}

pub struct WeightPairer<'a> {
    pub sides: &'a Sides<'a>,
    pub matching: &'a Matching,
    pub pairing: &'a Pairing,
    pub scales: &'a [Option<Scaled>],
    /// The weights on either side of these signals cannot be compared.
    pub transformed: &'a HashSet<SignalId>,
    pub absorbed: &'a [Option<OpId>],
}

impl WeightPairer<'_> {
    /// One at a time, since a pair may be large, each with the float layer that it helps to make.
    pub fn visit(&self, mut visit: impl FnMut(SignalId, WeightPair)) {
        let mut seen = HashSet::new();
        for (op, partner) in self.matching.partners[0]
            .iter()
            .enumerate()
            .filter_map(|(op, partner)| Some((op, self.absorbed[op].or(*partner)?)))
        {
            let own = &self.sides[0].ops[op];
            let end = self.pairing.fused_into[own.outputs[0]].unwrap_or(own.outputs[0]);
            if own
                .ports
                .iter()
                .chain([&end])
                .any(|signal| self.transformed.contains(signal))
            {
                continue;
            }
            let pairs = match &self.pairing.folded_layers[op] {
                _ if self.absorbed[op].is_some() => Some(self.of_part([op, partner])),
                Some(folded) => self.of_layer([op, partner], folded),
                None => self.of_other([op, partner], end),
            };
            let other_constants: Vec<_> = self.sides[1]
                .node(partner)
                .reads()
                .filter(|&value| self.sides[1].graph.constant(value).is_some())
                .collect();
            for mut pair in pairs.into_iter().flatten() {
                pair.is_listed =
                    pair.is_listed && seen.insert((pair.value, other_constants.clone()));
                visit(end, pair);
            }
        }
    }

    fn operand(&self, op: OpId, index: usize) -> Operand {
        (self.sides[1].ops[op].node, index)
    }

    /// In the quantized model.
    fn stored_operand(&self, op: OpId, index: usize) -> Option<ValueId> {
        Some(stored_value(
            self.sides[1].graph,
            self.sides[1].node(op).operand(index)?,
        ))
    }

    fn of_layer(&self, [op, partner]: [OpId; 2], folded: &FoldedLayer) -> Option<Vec<WeightPair>> {
        let float = &self.sides[0];
        let ([weight, quantized_weight], signal) = (&folded.weights(self.sides)?, folded.ends[0]);
        let channel_factors = |signal: SignalId, axis: i64| match &self.scales[signal] {
            Some(scaled) => factor::per_channel(&scaled.factor, axis, float.shape(signal)?.len()),
            None => Some(vec![1.0]),
        };
        let (inputs, outputs) = (
            folded.input_factors(&channel_factors(folded.starts[0], weight.channel_axis())?),
            channel_factors(signal, folded.end_axis)?,
        );
        let adjusted = [
            &inputs,
            &outputs,
            &folded.after[0].gain,
            &folded.after[1].gain,
        ]
        .into_iter()
        .flatten()
        .any(|&factor| factor != 1.0);
        let (mut reference, mut other) = (
            weight.values_like(weight)?,
            quantized_weight.laid_out_like(weight)?,
        );
        let standing = if adjusted {
            let to_float = |output: usize| {
                at(&folded.after[1].gain, output)
                    / at(&outputs, output)
                    / at(&folded.after[0].gain, output)
            };
            let factors = [
                inputs.clone(),
                (0..weight.channels().1).map(to_float).collect(),
            ];
            Standing::Folded(Box::new(Folding {
                held: other.clone(),
                float: weight.clone(),
                factors,
            }))
        } else {
            Standing::Operand(1, other.clone())
        };
        if adjusted {
            let (mut own, mut theirs) = (
                reference.into_vec::<f32>().ok()?,
                other.into_vec::<f32>().ok()?,
            );
            weight.scale_outputs(&mut own, |output| at(&folded.after[0].gain, output));
            weight.scale_outputs(&mut theirs, |output| {
                at(&folded.after[1].gain, output) / at(&outputs, output)
            });
            weight
                .rows()
                .for_each(|[values, from, _]| scale_runs(&mut theirs[values], &inputs[from]));
            reference = Tensor::new(DType::F32, weight.stored.shape(), own).ok()?;
            other = Tensor::new(DType::F32, weight.stored.shape(), theirs).ok()?;
        }
        let value = stored_value(float.graph, float.node(op).operand(1)?);
        let mut pairs = vec![WeightPair {
            value,
            other_value: self.stored_operand(partner, 1),
            other_operand: Some(self.operand(partner, 1)),
            op,
            is_listed: true,
            standing,
            reference,
            other,
            quantizer: quantizer_of(&self.sides[1], partner, 1, &quantized_weight.stored),
            adjusted,
        }];

        let bias_in = |side: usize, op: OpId| {
            let added = folded.tails[side]
                .iter()
                .filter(|&&op| self.sides[side].node(op).role == Role::Add);
            let own = self.sides[side].constant(op, 2).map(|bias| (op, (2, bias)));
            own.or_else(|| {
                added
                    .filter_map(|&op| Some((op, self.sides[side].constants(op).pop()?)))
                    .next()
            })
        };
        let offset = [folded.starts[0], signal]
            .iter()
            .flat_map(|&signal| &self.scales[signal])
            .any(|scaled| !scaled.comparable);
        let shifted_before = folded.starts[0] != float.ops[op].ports[0];
        let own_bias = bias_in(0, op).map(|(holder, (index, _))| (holder, index));
        let is_batch_norm = |&&op: &&OpId| matches!(float.node(op).role, Role::BatchNorm { .. });
        let folded_bias = folded.tails[0]
            .iter()
            .find(is_batch_norm)
            .map(|&holder| (holder, 2));
        if let Some((holder, index)) = own_bias
            .or(folded_bias)
            .filter(|_| !offset && !shifted_before)
        {
            let channels = weight.channels().1;
            let bias = |side: usize, factors: &[f64]| {
                Tensor::collect(
                    DType::F32,
                    &[channels],
                    &(0..channels)
                        .map(|i| at(&folded.after[side].shift, i) / at(factors, i))
                        .collect::<Vec<_>>(),
                )
            };
            pairs.push(WeightPair {
                value: stored_value(float.graph, float.node(holder).operand(index)?),
                other_value: bias_in(1, partner)
                    .and_then(|(holder, (index, _))| self.stored_operand(holder, index)),
                other_operand: bias_in(1, partner)
                    .map(|(holder, (index, _))| self.operand(holder, index)),
                op,
                is_listed: own_bias.is_some(),
                standing: Standing::Bias {
                    end: signal,
                    axis: folded.end_axis,
                    factors: outputs.clone(),
                },
                reference: bias(0, &[1.0]).ok()?,
                other: bias(1, &outputs).ok()?,
                quantizer: bias_in(1, partner).and_then(|(holder, (index, stored))| {
                    quantizer_of(&self.sides[1], holder, index, &stored)
                }),
                adjusted,
            });
        }
        Some(pairs)
    }

    fn of_part(&self, [op, fused]: [OpId; 2]) -> Vec<WeightPair> {
        let ([float, quantized], constants) = (self.sides, self.sides[1].constants(fused));
        let pair = |(index, reference): (usize, Tensor)| {
            let (place, other) = fused::counterpart(&reference, &constants)?;
            let is_whole = constants
                .iter()
                .any(|(own, all)| *own == place && all.count() == other.count());
            Some(WeightPair {
                value: stored_value(float.graph, float.node(op).operand(index)?),
                other_value: self.stored_operand(fused, place),
                other_operand: is_whole.then(|| self.operand(fused, place)),
                op,
                standing: Standing::Operand(index, other.clone()),
                quantizer: quantizer_of(quantized, fused, place, &other),
                reference,
                other,
                adjusted: false,
                is_listed: true,
            })
        };
        float
            .constants(op)
            .into_iter()
            .filter(|(_, tensor)| tensor.dtype().is_float() && tensor.count() > 1)
            .filter_map(pair)
            .collect()
    }

    fn of_other(&self, [op, partner]: [OpId; 2], end: SignalId) -> Option<Vec<WeightPair>> {
        let [float, quantized] = self.sides;
        let (own, signal) = (&float.ops[op], float.ops[op].outputs[0]);
        self.pairing.counterparts[end]?;
        let rescaled = own
            .ports
            .iter()
            .chain([&signal])
            .any(|&signal| self.scales[signal].is_some());
        let is_weight = |(_, tensor): &(usize, Tensor)| tensor.dtype().is_float();
        let [references, others] = [float.constants(op), quantized.constants(partner)]
            .map(|all| all.into_iter().filter(is_weight));
        let pair = |((index, reference), (place, stored)): ((usize, Tensor), (usize, Tensor))| {
            let quantizer = quantizer_of(quantized, partner, place, &stored);
            // Its axes may be in another order.
            if is_mixed(self.sides)
                && reference.rank() > 2
                && long_axes(reference.shape()).len() > 1
            {
                return None;
            }
            let mut other = (stored.count() == reference.count()).then_some(stored)?;
            if rescaled {
                // A rescaled gain is where the factor was read from, so it would always score perfectly.
                let scaled = self.scales[signal]
                    .as_ref()
                    .filter(|_| float.node(op).role == Role::Add)?;
                other = factor::combine(&other, &scaled.factor, |value, factor| value / factor)?
                    .reshape(reference.shape())
                    .ok()?;
            }
            let value = stored_value(float.graph, float.node(op).operand(index)?);
            let (standing, is_listed) = (
                Standing::Operand(index, other.clone()),
                reference.count() > 1,
            );
            // Only a scalar's rounding counts. Converters also turn a division into a product.
            (is_listed
                || quantizer.is_some() && float.node(op).role == quantized.node(partner).role)
                .then_some(WeightPair {
                    value,
                    other_value: self.stored_operand(partner, place),
                    other_operand: Some(self.operand(partner, place)),
                    op,
                    standing,
                    reference,
                    other,
                    quantizer,
                    adjusted: rescaled,
                    is_listed,
                })
        };
        if float.node(op).has_subgraphs() {
            // What subgraphs capture comes in no fixed order, and with the scales of any quantizers among it.
            let others = Vec::from_iter(others);
            let nearest = |reference: (usize, Tensor)| {
                let alike = others
                    .iter()
                    .filter_map(|other| Some((closeness(&reference.1, &other.1)?, other)));
                let (_, other) = alike
                    .filter(|(likeness, _)| *likeness >= ALIKE)
                    .max_by(|a, b| a.0.total_cmp(&b.0))?;
                pair((reference, other.clone()))
            };
            return Some(references.filter_map(nearest).collect());
        }
        let is_setting = matches!(
            float.node(op).role,
            Role::Pool | Role::Clamp | Role::Pad | Role::Select
        );
        (!is_setting).then(|| references.zip(others).filter_map(pair).collect())
    }
}
