//! An ONNX model that also outputs its layers, chosen so that a runtime can still fuse its quantized operators.

use super::Workload;
use crate::align::{Probe, Quantizer, SignalId, Skeleton};
use crate::compare::on_sample;
use crate::error::Result;
use crate::formats::onnx::OnnxModel;
use crate::formats::onnx::proto::ValueFields;
use crate::graph::{Role, ValueId};
use crate::tensor::DType;

/// A float tensor between two operators that a backend runs as one, like a Conv and its Relu.
fn is_inside_a_unit(side: &Skeleton, signal: SignalId) -> bool {
    let Some((producer, consumer)) = side.signals[signal]
        .producer
        .zip(side.sole_consumer(signal))
    else {
        return false;
    };
    let is_rounded = |&signal: &SignalId| {
        side.quantizers(signal)
            .iter()
            .any(|quantizer| matches!(quantizer, Quantizer::Static(_)))
    };
    let joins = side.node(consumer).role == Role::Clamp
        || side.node(producer).role.is_linear() && side.ops[consumer].ports.len() == 1;
    joins && !is_rounded(&signal) && side.ops[consumer].outputs.iter().any(is_rounded)
}

/// The codes where there are any, since a second reader of their float form keeps the next operator from fusing.
fn form_to_ask_for(side: &Skeleton, signal: SignalId) -> Option<ValueId> {
    let seen = side.signals[signal].seen;
    let is_plain = |value: &ValueId| {
        side.probe.facts[*value].as_ref().is_some_and(|facts| {
            facts.dtype.bits() >= 8 && facts.dtype != DType::Bf16 && !facts.dtype.is_minifloat()
        })
    };
    let dequantizer = side
        .graph
        .producer(seen)
        .filter(|node| node.role == Role::Dequantize);
    let codes = dequantizer
        .and_then(|node| node.operand(0))
        .filter(|&codes| {
            side.params(codes)
                .is_some_and(|params| side.quantizers(signal) == [Quantizer::Static(params)])
        });
    codes.filter(is_plain).or(Some(seen).filter(is_plain))
}

impl Workload {
    /// The new outputs come after the model's own.
    pub fn tapped(&self) -> Result<OnnxModel> {
        let mut onnx = self.program.onnx()?.clone();
        let graph = &self.model.graph;
        let probe = Probe::run(graph, self.inputs(0)?)
            .map_err(|error| on_sample(error.within(&self.model.path), &self.dataset.label(0)))?;
        let side = Skeleton::new(graph, probe);
        let defined = onnx.names_in_use();
        let inner = (0..side.signals.len()).filter(|&signal| {
            let own = &side.signals[signal];
            own.producer.is_some() && !own.is_output && !is_inside_a_unit(&side, signal)
        });
        let names = inner
            .filter_map(|signal| form_to_ask_for(&side, signal))
            .map(|value| graph.name(value));
        let outputs = names.filter(|&name| defined.contains(name));
        onnx.graph.outputs.extend(outputs.map(|name| {
            ValueFields {
                name: name.into(),
                kind: None,
            }
            .into()
        }));
        Ok(onnx)
    }
}
