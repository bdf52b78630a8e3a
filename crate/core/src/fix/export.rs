//! A search's decisions, in the terms of the quantizer that the user's model came from.

use super::candidate::Candidate;
use super::promote::Levels;
use crate::align::Quantizer;
use crate::engine::Engine;
use crate::error::Result;
use crate::graph::{Graph, Node};
use crate::quant_type::QuantType;
use crate::recipe::Scheme;
use crate::report::{QuantizerKind, Tool};
use crate::spec::{Codes, FakeQuant, Layer, LiftedSpec};
use crate::tensor::{DType, Granularity, QuantParams};
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

/// A file for another quantizer.
#[derive(serde::Serialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
pub struct Export {
    /// What the name of such a file usually ends in.
    pub ending: &'static str,
    pub text: String,
}

struct Decisions<'a> {
    graph: &'a Graph,
    lifted: &'a LiftedSpec,
    best: &'a Candidate,
    /// The scheme of the user's model.
    scheme: Scheme,
    levels: Levels,
}

impl Decisions<'_> {
    /// The quantizers that differ from the user's.
    fn changed(&self) -> impl Iterator<Item = (&FakeQuant, &QuantParams)> {
        let is_new = |fake_quant: &&FakeQuant| {
            !self.lifted.spec.quantizers.iter().any(|original| {
                original.tensor == fake_quant.tensor && original.quantizer == fake_quant.quantizer
            })
        };
        self.best
            .spec
            .quantizers
            .iter()
            .filter(is_new)
            .filter_map(|fake_quant| Some((fake_quant, fake_quant.params()?)))
    }

    fn layers_in(&self, scheme: Scheme) -> impl Iterator<Item = &Layer> {
        self.lifted
            .spec
            .layers
            .list
            .iter()
            .enumerate()
            .filter(move |(number, _)| self.levels.scheme(*number) == Some(scheme))
            .map(|(_, layer)| layer)
    }

    fn nodes_in(&self, scheme: Scheme) -> impl Iterator<Item = &Node> {
        self.layers_in(scheme)
            .flat_map(|layer| &layer.nodes)
            .map(|&id| &self.graph.nodes[id])
    }

    fn is_per_channel(&self) -> bool {
        self.best.spec.quantizers.iter().any(|fake_quant| {
            fake_quant
                .params()
                .is_some_and(|params| params.granularity != Granularity::Tensor)
        })
    }

    /// Tensors whose ranges were fitted to the data. A list cannot say that, but calibrating again does it.
    fn refitted(&self) -> Vec<&str> {
        self.changed()
            .filter(|(fake_quant, _)| fake_quant.kind == QuantizerKind::Activation)
            .map(|(fake_quant, _)| &*fake_quant.tensor)
            .collect()
    }

    fn onnxruntime(&self) -> Value {
        let entry = |(fake_quant, params): (&FakeQuant, &QuantParams)| {
            let kind = format!(
                "Q{}Int{}",
                if params.code.is_signed() { "" } else { "U" },
                params.code.bits()
            );
            let mut entry =
                json!({"quant_type": kind, "symmetric": QuantType::of_params(params).symmetric});
            match params.granularity {
                Granularity::Channel { axis } => entry["axis"] = axis.into(),
                _ if fake_quant.kind == QuantizerKind::Activation => {
                    (entry["rmin"], entry["rmax"]) =
                        (params.range().0.into(), params.range().1.into())
                }
                _ => {}
            }
            (fake_quant.tensor.clone(), json!([entry]))
        };
        let excluded = Vec::from_iter(self.nodes_in(Scheme::Float).map(|node| &node.name));
        json!({"nodes_to_exclude": excluded, "TensorQuantOverrides": Map::from_iter(self.changed().map(entry))})
    }

    /// Version 1.0.0, whose codes are unsigned and whose offset is minus the zero point.
    fn aimet_record(&self, fake_quant: &FakeQuant) -> Result<Value> {
        let params = match fake_quant.uses[0].codes {
            Codes::Nearest if fake_quant.channel_factors.is_none() => fake_quant.params(),
            Codes::Stored(index) => self.lifted.spec.stored_weights[index].params(),
            _ => None,
        };
        if fake_quant.quantizer == Some(Quantizer::Cast(DType::F16)) {
            return Ok(
                json!({"name": fake_quant.tensor, "dtype": "FLOAT", "enc_type": "PER_TENSOR", "bw": 16}),
            );
        }
        let params = params.filter(|params| !matches!(params.granularity, Granularity::Block { .. })).ok_or_else(|| {
            unsupported!("\"{}\" is quantized in blocks, dynamically or after folding, which these encodings cannot say. Give the float model that AIMET exported.", fake_quant.tensor)
        })?;
        Ok(json!({
            "name": fake_quant.tensor,
            "dtype": "INT",
            "enc_type": if params.granularity == Granularity::Tensor { "PER_TENSOR" } else { "PER_CHANNEL" },
            "bw": params.code.bits(),
            "is_sym": QuantType::of_params(params).symmetric,
            "scale": params.scales,
            "offset": Vec::from_iter(params.zeros.iter().map(|&zero| params.code.range().0 - i64::from(zero))),
        }))
    }

    fn aimet(&self) -> Result<Value> {
        let records = |kind: QuantizerKind| {
            let mut named = BTreeSet::new();
            let quantizers = self.best.spec.quantizers.iter().filter(|fake_quant| {
                fake_quant.kind == kind
                    && fake_quant.quantizer.is_some()
                    && named.insert(&fake_quant.tensor)
            });
            quantizers
                .map(|fake_quant| self.aimet_record(fake_quant))
                .collect::<Result<Vec<_>>>()
        };
        Ok(
            json!({"version": "1.0.0", "activation_encodings": records(QuantizerKind::Activation)?, "param_encodings": records(QuantizerKind::Weight)?}),
        )
    }

    fn one(&self, model: &str) -> Value {
        let granularity = if self.is_per_channel() {
            "channel"
        } else {
            "layer"
        };
        let names = self
            .nodes_in(Scheme::A16W16)
            .flat_map(Node::writes)
            .map(|value| self.graph.name(value));
        json!({
            "default_quantization_dtype": if self.scheme.bits()[0] == 16 { "int16" } else { "uint8" },
            "default_granularity": granularity,
            "layers": Vec::from_iter(names.map(|name| json!({"name": name, "dtype": "int16", "granularity": "channel"}))),
            "model_path": model,
        })
    }
}

pub fn write(tool: Tool, engine: &Engine, best: &Candidate, scheme: Scheme) -> Result<Export> {
    let (float, lifted) = (engine.comparison()?.float(), engine.lifted()?);
    let decisions = Decisions {
        graph: &float.graph,
        lifted,
        best,
        scheme,
        levels: Levels::new(&lifted.spec.layers, &best.choices.promotions),
    };
    let list = |key: &str, names: Vec<&String>| json!({key: names, "per_channel": decisions.is_per_channel(), "recalibrate": decisions.refitted()});
    let (ending, value) = match tool {
        Tool::Aimet => ("encodings", decisions.aimet()?),
        Tool::One => ("mpq.json", decisions.one(float.name())),
        Tool::Executorch => (
            "skip.json",
            list(
                "discard_nodes",
                decisions
                    .nodes_in(Scheme::Float)
                    .map(|node| &node.name)
                    .collect(),
            ),
        ),
        Tool::Tflite => {
            let names = decisions
                .layers_in(Scheme::Float)
                .filter_map(|layer| lifted.quantized_names.get(&layer.name));
            ("skip.json", list("denylisted_nodes", names.collect()))
        }
        Tool::Onnxruntime | Tool::Quantscope => ("overrides.json", decisions.onnxruntime()),
    };
    Ok(Export {
        ending,
        text: format!("{value:#}\n"),
    })
}
