//! The quantizers of the user's own model, placed on the float graph by way of the pairing.

mod activations;
mod stored;

use super::{FakeQuant, Layers, QuantSpec};
use crate::align::{Alignment, Folding, Operand, Pair, Sides, SignalId, stored_value};
use crate::error::Result;
use crate::exec::constant_operand;
use crate::graph::{NodeId, ValueId};
use crate::tensor::Tensor;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// Biases that their integers do not hold.
#[derive(Clone, Copy)]
pub struct BiasOverflow {
    pub channels: usize,
    /// The one that is cut the most.
    pub bias: f64,
    /// The largest magnitude that its integers hold.
    pub limit: f64,
}

/// A layer's bias in both models, in the float one's scale.
pub struct StoredBias {
    pub tensor: String,
    /// Of the node that adds it.
    pub result: ValueId,
    /// The float model's Conv or MatMul.
    pub layer: NodeId,
    /// Where the quantized model has it, with each channel multiplied by its factor.
    pub operand: Option<Operand>,
    pub factors: Vec<f64>,
    pub reference: Vec<f64>,
    pub other: Vec<f64>,
    /// If they differ by more than rounding: the quantizer that has the difference.
    pub moved_with: Option<usize>,
}

/// Why a quantizer of the user's file is not in the spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SkipReason {
    NoFloatTensor,
    NoFloatWeight,
    UnlikeShape,
}

pub struct Skipped {
    pub tensor: String,
    pub reason: SkipReason,
}

pub struct LiftedSpec {
    pub spec: QuantSpec,
    pub skipped: Vec<Skipped>,
    /// By the quantizer's index.
    pub overflows: HashMap<usize, BiasOverflow>,
    /// By the stored weight's index.
    pub foldings: HashMap<usize, Folding>,
    pub biases: Vec<StoredBias>,
    /// The quantized model's stored tensors that have a float counterpart.
    pub paired_weights: HashSet<ValueId>,
    /// The quantized model's name for each paired float tensor.
    pub quantized_names: HashMap<String, String>,
}

/// It is given each pair of weights while the models are aligned, and then the alignment.
pub struct Lifter<'a> {
    sides: &'a Sides<'a>,
    quantizers: Vec<FakeQuant>,
    stored_weights: Vec<Tensor>,
    skipped: Vec<Skipped>,
    overflows: HashMap<usize, BiasOverflow>,
    foldings: HashMap<usize, Folding>,
    biases: Vec<StoredBias>,
    /// The quantizer of each node's weight.
    weight_of: HashMap<NodeId, usize>,
    /// The quantizers of each stored float tensor.
    quantizers_of: HashMap<ValueId, Vec<usize>>,
    paired_weights: HashSet<ValueId>,
}

impl SkipReason {
    pub fn text(self) -> &'static str {
        match self {
            SkipReason::NoFloatTensor => "the float model has no such tensor",
            SkipReason::NoFloatWeight => "no float weight was paired with it",
            SkipReason::UnlikeShape => "its shape does not fit that of the float tensor",
        }
    }
}

impl<'a> Lifter<'a> {
    pub fn new(sides: &'a Sides<'a>) -> Lifter<'a> {
        Lifter {
            sides,
            quantizers: Vec::new(),
            stored_weights: Vec::new(),
            skipped: Vec::new(),
            overflows: HashMap::new(),
            foldings: HashMap::new(),
            biases: Vec::new(),
            weight_of: HashMap::new(),
            quantizers_of: HashMap::new(),
            paired_weights: HashSet::new(),
        }
    }

    fn skip(&mut self, tensor: &str, reason: SkipReason) {
        self.skipped.push(Skipped {
            tensor: tensor.into(),
            reason,
        });
    }

    /// Moving codes around rounds nothing, so a tensor that keeps its input's quantizer is not missed.
    fn skip_unpaired_activations(&mut self, pairs: &[Pair]) {
        let quantized = &self.sides[1];
        let paired: HashSet<SignalId> = pairs.iter().map(|pair| pair.signals[1]).collect();
        for signal in (0..quantized.signals.len()).filter(|signal| !paired.contains(signal)) {
            let mover = quantized.signals[signal]
                .producer
                .filter(|&op| quantized.node(op).role.only_moves());
            let inherited = Vec::from_iter(
                mover
                    .iter()
                    .flat_map(|&op| &quantized.ops[op].ports)
                    .flat_map(|&port| quantized.quantizers(port)),
            );
            if quantized
                .quantizers(signal)
                .iter()
                .any(|quantizer| !inherited.contains(quantizer))
            {
                self.skip(quantized.name(signal), SkipReason::NoFloatTensor);
            }
        }
    }

    fn skip_unpaired_weights(&mut self) {
        let (quantized, mut seen) = (&self.sides[1], self.paired_weights.clone());
        for node in (0..quantized.ops.len())
            .map(|op| quantized.node(op))
            .filter(|node| node.role.is_linear())
        {
            let Some(weight) = node
                .operand(1)
                .map(|value| stored_value(quantized.graph, value))
            else {
                continue;
            };
            let is_quantized = || {
                constant_operand(quantized.graph, node, 1)
                    .is_some_and(|tensor| tensor.params().is_some())
            };
            if seen.insert(weight) && is_quantized() {
                self.skip(quantized.graph.name(weight), SkipReason::NoFloatWeight);
            }
        }
    }

    /// `has_float_weights` is false where the quantized model is its own reference.
    pub fn finish(mut self, alignment: &Alignment, has_float_weights: bool) -> Result<LiftedSpec> {
        let (
            [float, quantized],
            Alignment {
                pairs,
                fused_into,
                partners,
                absorbed,
                ..
            },
        ) = (self.sides, alignment);
        let readers = Vec::from_iter(
            partners
                .iter()
                .zip(absorbed)
                .map(|(partner, fused)| fused.or(*partner)),
        );
        pairs
            .iter()
            .try_for_each(|pair| self.add_activations(pair, &readers))?;
        self.skip_unpaired_activations(pairs);
        if has_float_weights {
            self.skip_unpaired_weights();
        }
        let layer_of = |id: NodeId| {
            let signal = float.graph.nodes[id]
                .output()
                .and_then(|output| float.signal_of[output]);
            signal.map_or(float.signals.len() + id, |signal| {
                fused_into[signal].unwrap_or(signal)
            })
        };
        let name_of = |value: ValueId| {
            float.signal_of[value]
                .map_or(float.graph.name(value), |signal| float.name(signal))
                .into()
        };
        let names = |pair: &Pair| {
            let first_form = quantized.signals[pair.signals[1]].values[0];
            (
                float.name(pair.signals[0]).into(),
                quantized.graph.name(first_form).into(),
            )
        };
        let spec = QuantSpec {
            quantizers: self.quantizers,
            stored_weights: self.stored_weights.into(),
            layers: Arc::new(Layers::new(float, layer_of, name_of)),
            computes_in_fp16: true,
            tied: Default::default(),
            packs_blocks: false,
            unfused: HashMap::new(),
        };
        Ok(LiftedSpec {
            spec,
            skipped: self.skipped,
            overflows: self.overflows,
            foldings: self.foldings,
            biases: self.biases,
            paired_weights: self.paired_weights,
            quantized_names: pairs.iter().map(names).collect(),
        })
    }
}
