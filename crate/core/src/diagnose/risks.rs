//! What known behaviours of backends would cost this model, before it has run on any.

use super::investigation::{Investigation, gain_db, loss_of};
use crate::compare::decibels;
use crate::engine::Measured;
use crate::error::Result;
use crate::exec::Emulation;
use crate::formats::Format;
use crate::graph::{Primitive, Reduce};
use crate::report::{Finding, Mechanism, QuantizerKind, Real, Risk};
use crate::tensor::DType;
use std::collections::HashMap;

/// A first look on so few samples must show the smaller loss, and all samples then the larger.
const FIRST_SAMPLES: usize = 2;
const MIN_LOSSES_DB: [f64; 2] = [1.5, 3.0];
/// No loss matters while the output stays this good.
const HARMLESS_DB: f64 = 45.0;

pub fn mechanism(emulation: Emulation) -> Mechanism {
    match emulation {
        Emulation::PairSaturation { .. } => Mechanism::PairSaturation,
        Emulation::Int32Overflow => Mechanism::Int32Overflow,
        Emulation::Fp16Accumulator { .. } => Mechanism::Fp16Accumulator,
        Emulation::BiasScale => Mechanism::BiasScale,
        Emulation::Truncation { .. } => Mechanism::RoundingMode,
        Emulation::Padding(_) => Mechanism::PaddingSide,
    }
}

pub fn behaviour(mechanism: Mechanism) -> &'static str {
    match mechanism {
        Mechanism::PairSaturation => {
            "Pairs of uint8 by int8 products are added in 16 bits, which saturate."
        }
        Mechanism::Int32Overflow => "A long sum of products is held in 32 bits, which wrap.",
        Mechanism::Fp16Accumulator => "A long sum is held in fp16, and stalls or overflows.",
        Mechanism::BiasScale => {
            "A bias is read with the input's scale times the weight's, but the file gives it another."
        }
        Mechanism::RoundingMode => "Results are truncated, and not rounded to the nearest code.",
        Mechanism::PaddingSide => "The padding goes on another side.",
    }
}

/// Each leaves the model's values as they are, so it gives the simulated figure.
pub fn advice(mechanism: Mechanism) -> &'static str {
    match mechanism {
        Mechanism::PairSaturation => {
            "Store the same weights as uint8, with a zero point of 128. Those kernels do not saturate."
        }
        Mechanism::Int32Overflow => "Run the layer with 64-bit sums, or in float.",
        Mechanism::Fp16Accumulator => {
            "Have the backend sum in float32, or run the layer in float32."
        }
        Mechanism::BiasScale => {
            "Give each layer a bias of its own, whose scale is its input's times its weight's."
        }
        Mechanism::RoundingMode => {
            "Set the backend to round to the nearest, or run these layers on the CPU."
        }
        Mechanism::PaddingSide => "Pad with a Pad operator before the layer, or run it on the CPU.",
    }
}

fn hardware(mechanism: Mechanism) -> &'static str {
    match mechanism {
        Mechanism::PairSaturation => "x86 processors without VNNI",
        Mechanism::Int32Overflow => "microcontrollers and NPUs with 32-bit accumulators",
        Mechanism::Fp16Accumulator => "GPUs and NPUs that sum in fp16",
        _ => "any backend with integer kernels",
    }
}

impl Investigation<'_> {
    /// Those that the model's types leave room for.
    fn possible_emulations(&self) -> Vec<Emulation> {
        let has = |kind: QuantizerKind, is_fit: fn(DType) -> bool| {
            let mut types = self
                .quantizers
                .iter()
                .filter(|fake_quant| fake_quant.kind == kind)
                .filter_map(|fake_quant| fake_quant.quantizer.as_ref());
            types.any(|quantizer| is_fit(quantizer.dtype()))
        };
        let (quantized, activations) = (self.comparison.quantized(), QuantizerKind::Activation);
        let nodes = || quantized.graph.nodes.iter();
        let sums = |step: &Primitive| {
            matches!(
                step,
                Primitive::Pool { .. }
                    | Primitive::Reduce {
                        kind: Reduce::Sum | Reduce::Mean,
                        ..
                    }
            )
        };
        [
            (
                Emulation::pair_saturation(&quantized.graph),
                quantized.format == Format::Onnx
                    && has(activations, |dtype| dtype.bits() == 8)
                    && (self.report.weights_unseen
                        || has(QuantizerKind::Weight, |dtype| dtype == DType::I8)),
            ),
            (
                Emulation::Int32Overflow,
                has(activations, |dtype| {
                    matches!(dtype, DType::I16 | DType::U16)
                }),
            ),
            (
                Emulation::BiasScale,
                quantized.lite.is_none()
                    && (self.report.weights_unseen
                        || has(QuantizerKind::Bias, |dtype| dtype == DType::I32)),
            ),
            (
                Emulation::Fp16Accumulator { of_products: false },
                has(activations, |dtype| dtype == DType::F16)
                    && nodes().any(|node| node.primitives().any(sums)),
            ),
        ]
        .into_iter()
        .filter_map(|(emulation, is_possible)| is_possible.then_some(emulation))
        .collect()
    }

    /// The float tensors that stand for these nodes of the quantized model.
    fn float_tensors(&self, nodes: &[usize]) -> Vec<String> {
        let ([float, quantized], alignment) = (&self.sides, self.comparison.alignment());
        let partners = alignment
            .partners
            .iter()
            .enumerate()
            .filter_map(|(op, partner)| Some((quantized.ops[(*partner)?].node, op)));
        let partners = HashMap::<usize, usize>::from_iter(partners);
        let name = |id: &usize| match partners.get(id) {
            Some(&op) => Some(float.name(float.ops[op].outputs[0])),
            None => quantized.graph.nodes[*id]
                .output()
                .map(|value| quantized.graph.name(value)),
        };
        nodes.iter().filter_map(name).map(String::from).collect()
    }
}

/// `findings` are those of a dump, which need no prediction.
pub async fn predict(investigation: &Investigation<'_>, findings: &[Finding]) -> Result<Vec<Risk>> {
    let mut emulations = investigation.possible_emulations();
    emulations.retain(|&emulation| {
        findings
            .iter()
            .all(|finding| finding.mechanism != Some(mechanism(emulation)))
    });
    let (mut risks, all) = (Vec::new(), &investigation.sample_set);
    for (sample_set, min_loss_db) in [all.thinned(FIRST_SAMPLES), all.clone()]
        .iter()
        .zip(MIN_LOSSES_DB)
    {
        if emulations.is_empty() {
            return Ok(Vec::new());
        }
        let measured = investigation
            .scheduler
            .emulate(sample_set, &emulations)
            .await?;
        let Some(otherwise) = measured.first().and_then(loss_of) else {
            break;
        };
        let losing = emulations
            .iter()
            .zip(&measured[1..])
            .filter_map(|(&emulation, measured)| {
                let loses = |measured: &&Measured| {
                    gain_db(measured.loss, otherwise) >= min_loss_db
                        && decibels(measured.loss.gate) < HARMLESS_DB
                };
                let (measured, mechanism) =
                    (measured.as_ref().ok().filter(loses)?, mechanism(emulation));
                let tensors = investigation.float_tensors(&measured.changed_nodes);
                let (tensor, also) = tensors.split_first()?;
                let risk = Risk {
                    mechanism,
                    hardware: hardware(mechanism).into(),
                    tensor: tensor.clone(),
                    also: also.into(),
                    message: behaviour(mechanism).into(),
                    repair: advice(mechanism).into(),
                    sqnr_db: Real(decibels(measured.loss.gate)),
                    otherwise_sqnr_db: Real(decibels(otherwise.gate)),
                };
                Some((emulation, risk))
            });
        (emulations, risks) = losing.unzip();
    }
    Ok(risks)
}
