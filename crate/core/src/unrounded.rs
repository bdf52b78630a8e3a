//! The reference when there is no float model: the quantized one, with its activations left unrounded.

use crate::error::Result;
use crate::formats::{Format, tflite};
use crate::graph::{BodyBuilder, Role, ValueId};
use crate::model::Model;

impl Model {
    pub fn rounds_activations(&self) -> bool {
        self.lite.is_some()
            || self.graph.nodes.iter().any(|node| {
                node.is_quantized()
                    && node.role != Role::Dequantize
                    && node
                        .writes()
                        .any(|value| self.graph.constant(value).is_none())
            })
    }

    pub fn unrounded(&self) -> Result<Model> {
        if let Some((file, _)) = &self.lite {
            return Ok(Model {
                is_unrounded: true,
                format: self.format,
                ..Model::new(
                    &self.path,
                    tflite::import(file, None, self.signature.as_deref())?.graph,
                )
            });
        }
        let mut graph = self.graph.clone();
        let mut sources: Vec<ValueId> = (0..graph.values.len()).collect();
        for (id, node) in self.graph.nodes.iter().enumerate() {
            let Some((input, output)) = node
                .operand(0)
                .zip(node.output())
                .filter(|&(_, output)| graph.constant(output).is_none())
            else {
                continue;
            };
            let is_torch = self.format == Format::Torch;
            // Rows that were picked from a table of codes are weights still.
            let holds_codes =
                node.role == Role::Dequantize && graph.values[input].encoding.is_some();
            if !matches!(node.role, Role::Quantize | Role::Dequantize) || holds_codes {
                let is_movable = node.role.only_moves() && graph.values[input].encoding.is_none();
                graph.values[output].encoding =
                    graph.values[output].encoding.filter(|_| !is_movable);
                let is_weight_only = matches!(node.role, Role::Linear(linear) if !linear.accumulates)
                    && node
                        .rounds_input
                        .is_none_or(|rounding| rounding.block.is_some())
                    && graph.values[input].encoding.is_none();
                supported!(
                    holds_codes || !node.is_quantized() || is_weight_only,
                    "{}: it has {}, whose rounding cannot be switched off. Give the float model too.",
                    self.path,
                    node.op
                );
                continue;
            }
            let body = BodyBuilder::new(node.inputs.len());
            let mut result = body.input(0);
            // onnxruntime lets a range that starts at zero stand in for a Relu or Clip.
            let code = self.graph.values[output]
                .encoding
                .and_then(|encoding| Some(self.graph.constant(encoding.zero?)?.dtype()));
            let range = code
                .and_then(|code| self.graph.static_params(output, &[], code))
                .map(|params| params.range());
            if let Some((low, high)) =
                range.filter(|range| range.0 == 0.0 && node.role == Role::Quantize && !is_torch)
            {
                result = result.clamp(low, high);
            }
            (graph.nodes[id].body, graph.nodes[id].role) = (
                Ok(body.finish(&[Some(body.input(0))], &[result])),
                Role::Copy,
            );
            graph.values[output].encoding = None;
            sources[output] = if is_torch { sources[input] } else { output };
        }
        // PyTorch's outputs are named after their last quantizer, which tells a user nothing.
        graph
            .outputs
            .iter_mut()
            .for_each(|output| *output = sources[*output]);
        Ok(Model {
            path: self.path.clone(),
            graph,
            format: self.format,
            provenance: None,
            is_unrounded: true,
            lite: None,
            signature: None,
        })
    }
}
