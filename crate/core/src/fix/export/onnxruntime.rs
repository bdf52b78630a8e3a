//! The arguments of onnxruntime's `quantize_static` or `quantize_dynamic`: those that the user's model shows, and the search's changes.

use super::Decisions;
use crate::edit::Form;
use crate::error::Result;
use crate::fix::start::mostly;
use crate::graph::{Node, OpKind};
use crate::quant_type::QuantType;
use crate::recipe::Scheme;
use crate::report::QuantizerKind;
use crate::spec::{FakeQuant, Layer, Target};
use crate::tensor::{DType, Granularity, QuantParams};
use serde_json::{Map, Value, json};
use std::collections::{BTreeSet, HashSet};

fn type_name(code: DType) -> String {
    format!(
        "Q{}Int{}",
        if code.is_signed() { "" } else { "U" },
        code.bits()
    )
}

fn commonest_type(quantizers: &[&FakeQuant]) -> DType {
    let codes = Vec::from_iter(
        quantizers
            .iter()
            .filter_map(|fake_quant| Some(fake_quant.params()?.code)),
    );
    let count = |code: &&DType| codes.iter().filter(|other| other == code).count();
    codes.iter().max_by_key(count).copied().unwrap_or(DType::U8)
}

fn is_symmetric(fake_quant: &FakeQuant) -> bool {
    fake_quant
        .params()
        .is_some_and(|params| QuantType::of_params(params).symmetric)
}

fn entry(fake_quant: &FakeQuant, params: &QuantParams) -> (String, Value) {
    let mut entry =
        json!({"quant_type": type_name(params.code), "symmetric": is_symmetric(fake_quant)});
    match params.granularity {
        Granularity::Channel { axis } => entry["axis"] = axis.into(),
        _ if fake_quant.kind == QuantizerKind::Activation => {
            (entry["rmin"], entry["rmax"]) = (params.range().0.into(), params.range().1.into())
        }
        _ => {}
    }
    (fake_quant.tensor.clone(), json!([entry]))
}

impl Decisions<'_> {
    /// Every activation, so that calibration decides nothing, and each weight that is not like most.
    fn overrides(&self, weight_type: DType) -> Map<String, Value> {
        let is_stated = |fake_quant: &FakeQuant, params: &QuantParams| match fake_quant.kind {
            QuantizerKind::Activation => true,
            QuantizerKind::Weight if params.code == DType::I32 => false,
            QuantizerKind::Weight
                if self
                    .theirs
                    .weights
                    .iter()
                    .any(|weight| weight.tensor == fake_quant.tensor) =>
            {
                params.code != weight_type
                    || params.granularity != Granularity::Tensor && self.theirs.is_per_tensor()
            }
            _ => {
                fake_quant
                    .origin
                    .as_ref()
                    .is_some_and(|origin| origin.quantizer != fake_quant.quantizer)
                    && params.code != DType::I32
            }
        };
        let quantizers = self
            .best
            .spec
            .quantizers
            .iter()
            .filter(|_| self.form == Form::Qdq);
        quantizers
            .filter_map(|fake_quant| {
                Some(entry(
                    fake_quant,
                    fake_quant
                        .params()
                        .filter(|params| is_stated(fake_quant, params))?,
                ))
            })
            .collect()
    }

    /// Those with a quantized weight, or with quantizers on all sides.
    fn quantized_layers(&self) -> Vec<&Layer> {
        let spec = &self.lifted.spec;
        let targets = HashSet::<Target>::from_iter(
            spec.quantizers
                .iter()
                .filter(|fake_quant| fake_quant.quantizer.is_some())
                .flat_map(FakeQuant::targets),
        );
        let rounded = HashSet::<usize>::from_iter(
            self.theirs
                .activations
                .iter()
                .map(|fake_quant| fake_quant.value),
        );
        let is_quantized = |layer: &&Layer| {
            let (first, last) = (
                &self.graph.nodes[layer.nodes[0]],
                &self.graph.nodes[layer.nodes[layer.nodes.len() - 1]],
            );
            let has_weight = (0..first.operands.len())
                .any(|index| targets.contains(&Target::Operand(layer.nodes[0], index)));
            let mut inputs = first
                .reads()
                .filter(|&value| spec.layers.is_float[value])
                .peekable();
            let reads_rounded =
                inputs.peek().is_some() && inputs.all(|value| rounded.contains(&value));
            let writes_rounded = first.role.is_linear()
                || self.form != Form::Dynamic
                    && last.writes().any(|value| rounded.contains(&value));
            has_weight
                || reads_rounded
                    && writes_rounded
                    && first.operand(1).is_none_or(|weight| {
                        !first.role.is_linear() || self.graph.constant(weight).is_none()
                    })
        };
        spec.layers.list.iter().filter(is_quantized).collect()
    }

    pub(super) fn onnxruntime(&self) -> Result<Value> {
        let (theirs, quantized) = (
            &self.theirs,
            Vec::from_iter(self.nodes_of(self.quantized_layers().into_iter())),
        );
        // The dynamic quantizer first turns each Gemm into a MatMul of another name.
        let is_renamed = |node: &Node| self.form == Form::Dynamic && node.kind == OpKind::Gemm;
        let op_of = |node: &Node| {
            if is_renamed(node) {
                "MatMul".into()
            } else {
                node.op.to_string()
            }
        };
        let types = BTreeSet::from_iter(quantized.iter().map(|node| op_of(node)));
        let known =
            HashSet::<&[Option<usize>]>::from_iter(quantized.iter().map(|node| &node.outputs[..]));
        let left = self.graph.nodes.iter().filter(|node| {
            types.contains(&op_of(node))
                && !known.contains(&node.outputs[..])
                && !node.name.is_empty()
        });
        let excluded = Vec::from_iter(
            self.nodes_of(self.layers_in(Scheme::Float))
                .chain(left)
                .map(|node| node.name.clone() + if is_renamed(node) { "_MatMul" } else { "" }),
        );
        let has_blocks = |fake_quant: &&FakeQuant| {
            fake_quant
                .params()
                .is_some_and(|params| matches!(params.granularity, Granularity::Block { .. }))
        };
        supported!(
            !theirs.weights.iter().any(has_blocks),
            "onnxruntime's overrides cannot say weights in blocks. Ask for a repaired model."
        );
        let is_reduced = |fake_quant: &FakeQuant| self.steps_of(fake_quant).is_some();
        let weight_type = commonest_type(&theirs.weights);
        let mut settings = json!({
            "weight_type": type_name(weight_type),
            "per_channel": if self.form == Form::Qdq { !theirs.is_per_tensor() } else { self.is_per_channel() },
            "reduce_range": mostly(&theirs.weights, is_reduced),
            "op_types_to_quantize": types,
        });
        if self.form != Form::Dynamic {
            settings["quant_format"] = if self.form == Form::Qdq {
                "QDQ"
            } else {
                "QOperator"
            }
            .into();
            settings["activation_type"] = type_name(commonest_type(&theirs.activations)).into();
        }
        let has_16_bits = self
            .best
            .spec
            .quantizers
            .iter()
            .any(|fake_quant| fake_quant.bits() == 16);
        Ok(json!({
            "nodes_to_exclude": excluded,
            "settings": settings,
            "int8_to_uint8": self.best.recipe.int8_to_uint8,
            "ActivationSymmetric": mostly(&theirs.activations, is_symmetric),
            "UseQDQContribOps": has_16_bits,
            "TensorQuantOverrides": self.overrides(weight_type),
        }))
    }
}
