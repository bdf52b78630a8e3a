//! Rewrites the operators whose form or meaning changed between two opsets, up to opset 21.

use crate::align::Probe;
use crate::error::Result;
use crate::formats::onnx::proto::{GraphProto, NodeProto, attribute_kind};
use crate::formats::onnx::{OnnxModel, is_standard};
use crate::graph::Graph;
use crate::tensor::{DType, Tensor};
use std::collections::HashMap;

struct Adapter<'a> {
    onnx: &'a mut OnnxModel,
    from: i64,
    to: i64,
    /// On the first sample. Tensors in subgraphs have none.
    shapes: HashMap<&'a str, &'a [usize]>,
}

/// `probe` is a run of `graph`, whose tensors have the names of the model's.
pub fn raise_opset(onnx: &mut OnnxModel, graph: &Graph, probe: &Probe, to: i64) -> Result<()> {
    let facts = graph.values.iter().zip(&probe.facts);
    let shapes = facts
        .filter_map(|(value, facts)| Some((&*value.name, &*facts.as_ref()?.shape)))
        .collect();
    let (from, mut proto) = (onnx.opset(), std::mem::take(&mut onnx.graph));
    Adapter {
        onnx,
        from,
        to,
        shapes,
    }
    .adapt_graph(&mut proto)?;
    onnx.graph = proto;
    onnx.model
        .opsets
        .iter_mut()
        .filter(|opset| is_standard(&opset.domain))
        .for_each(|opset| opset.version = to);
    let min_ir_version = match to {
        ..=14 => 7,
        15..=18 => 8,
        19..=20 => 9,
        _ => 10,
    };
    onnx.model.ir_version = onnx.model.ir_version.max(min_ir_version);
    Ok(())
}

impl Adapter<'_> {
    fn crosses(&self, version: i64) -> bool {
        self.from < version && version <= self.to
    }

    fn adapt_graph(&mut self, graph: &mut GraphProto) -> Result<()> {
        for mut node in std::mem::take(&mut graph.nodes) {
            node.subgraphs_mut()
                .try_for_each(|subgraph| self.adapt_graph(subgraph))?;
            if !is_standard(&node.domain) || node.inputs.is_empty() || node.outputs.is_empty() {
                graph.nodes.push(node);
            } else if matches!(&*node.op_type, "Softmax" | "LogSoftmax" | "Hardmax")
                && self.crosses(13)
            {
                graph.nodes.extend(self.over_trailing_axes(node));
            } else if node.op_type == "ImageScaler" && self.crosses(10) {
                graph.nodes.extend(self.scaled_and_shifted(&node)?);
            } else {
                self.adapt(&mut node).map_err(|error| {
                    error.within(format_args!("{} \"{}\"", node.op_type, node.outputs[0]))
                })?;
                graph.nodes.push(node);
            }
        }
        Ok(())
    }

    /// Turns attributes into the inputs from the second on. The constants serve subgraphs from outside.
    fn move_to_inputs(&mut self, node: &mut NodeProto, names: &[&str]) {
        for (index, name) in names.iter().enumerate() {
            let Some(attribute) = node.take_attribute(name) else {
                continue;
            };
            let tensor = match attribute.kind {
                attribute_kind::FLOAT => Tensor::scalar(DType::F32, attribute.float().into()),
                attribute_kind::INT => Tensor::integers(&[attribute.int()]),
                _ => Tensor::integers(&attribute.ints),
            };
            let constant = self
                .onnx
                .add_constant(&format!("{}_{name}", node.outputs[0]), tensor);
            node.set_input(index + 1, constant);
        }
    }

    fn adapt(&mut self, node: &mut NodeProto) -> Result<()> {
        let (version, moved): (i64, &[&str]) = match &*node.op_type {
            "Slice" => (10, &["starts", "ends", "axes"]),
            "TopK" => (10, &["k"]),
            "Clip" => (11, &["min", "max"]),
            "Pad" => (11, &["pads", "value"]),
            "Dropout" => (12, &["ratio"]),
            "Squeeze" | "Unsqueeze" | "ReduceSum" => (13, &["axes"]),
            "Split" => (13, &["split"]),
            op if op.starts_with("Reduce") => (18, &["axes"]),
            _ => (0, &[]),
        };
        if self.crosses(version) {
            self.move_to_inputs(node, moved);
        }
        let text = |node: &NodeProto, name: &str| {
            node.attribute(name)
                .map(|found| String::from_utf8_lossy(found.text()).into_owned())
        };
        match &*node.op_type {
            "BatchNormalization" if self.crosses(9) => {
                let is_spatial = node
                    .take_attribute("spatial")
                    .is_none_or(|spatial| spatial.int() != 0);
                supported!(
                    is_spatial,
                    "opset 9 has no spatial=0. Export the model with a newer opset."
                );
            }
            "Affine" | "Crop" | "DynamicSlice" | "ParametricSoftplus" | "Scale" | "ScaledTanh"
                if self.crosses(10) =>
            {
                return Err(unsupported!(
                    "opset 10 has no such operator. Export the model with a newer opset."
                ));
            }
            "MeanVarianceNormalization" if self.crosses(9) => {
                return Err(unsupported!(
                    "its meaning changes in opset 9. Export the model with a newer opset."
                ));
            }
            "DFT" if self.crosses(20) => {
                let axis = Tensor::scalar(
                    DType::I64,
                    node.take_attribute("axis").map_or(1, |axis| axis.int()) as f64,
                );
                node.set_input(2, self.onnx.add_constant("axis", axis));
            }
            "Scatter" => node.op_type = "ScatterElements".into(),
            "Upsample" | "Resize" if self.crosses(11) => {
                node.op_type = "Resize".into();
                if let Some(scales) = node.take_attribute("scales") {
                    let scales =
                        Tensor::new(DType::F32, &[scales.floats.len()], scales.floats.clone())?;
                    node.set_input(1, self.onnx.add_constant("scales", scales));
                }
                if text(node, "mode").is_some_and(|mode| mode == "bilinear") {
                    node.set_text("mode", "linear");
                }
                let region = self
                    .onnx
                    .add_constant("no_region", Tensor::collect::<f32>(DType::F32, &[0], &[])?);
                node.inputs.insert(1, region);
                node.set_text("coordinate_transformation_mode", "asymmetric");
                node.set_text("nearest_mode", "floor");
            }
            "Resize" if self.crosses(13) => {
                supported!(
                    text(node, "coordinate_transformation_mode")
                        .is_none_or(|mode| mode != "tf_half_pixel_for_nn"),
                    "opset 13 has no tf_half_pixel_for_nn. Export the model with opset 13 or newer, or use 8-bit weights per tensor."
                );
                if node.inputs.get(3).is_some_and(|sizes| !sizes.is_empty()) {
                    node.inputs[2].clear();
                }
            }
            "RoiAlign" if self.crosses(16) => {
                node.set_text("coordinate_transformation_mode", "output_half_pixel")
            }
            "Split" if self.crosses(18) && node.inputs.get(1).is_none_or(String::is_empty) => {
                node.set_int("num_outputs", node.outputs.len() as i64);
            }
            "GridSample" if self.crosses(20) => {
                let mode = text(node, "mode").unwrap_or("linear".into());
                node.set_text("mode", mode.trim_start_matches("bi"));
            }
            "GroupNormalization" if self.crosses(21) => self.spread_over_channels(node)?,
            _ => {}
        }
        Ok(())
    }

    fn scaled_and_shifted(&mut self, node: &NodeProto) -> Result<[NodeProto; 2]> {
        let scale = Tensor::scalar(
            DType::F32,
            node.attribute("scale")
                .map_or(1.0, |scale| scale.float().into()),
        );
        let bias = node
            .attribute("bias")
            .map_or(vec![0.0], |bias| bias.floats.clone());
        let (output, bias) = (
            &node.outputs[0],
            Tensor::new(DType::F32, &[bias.len(), 1, 1], bias)?,
        );
        let [scale, bias] = [("scale", scale), ("bias", bias)]
            .map(|(name, tensor)| self.onnx.add_constant(&format!("{output}_{name}"), tensor));
        let scaled = self.onnx.fresh_name(&format!("{output}_scaled"));
        Ok([
            NodeProto::new("Mul", &[&node.inputs[0], &scale], &scaled),
            NodeProto::new("Add", &[&scaled, &bias], output),
        ])
    }

    /// A scale and a bias per group become one per channel.
    fn spread_over_channels(&mut self, node: &mut NodeProto) -> Result<()> {
        let channels = self
            .shapes
            .get(&*node.inputs[0])
            .and_then(|shape| shape.get(1).copied());
        for input in &mut node.inputs[1..] {
            let Some((per_group, channels)) = self.onnx.constant(input).zip(channels) else {
                return Err(unsupported!(
                    "its form changes in opset 21. Export the model with that opset."
                ));
            };
            let groups = per_group.count().max(1);
            let spread = per_group
                .clone()
                .reshape(&[groups, 1])?
                .broadcast_to(&[groups, channels / groups])?;
            *input = self.onnx.add_constant(input, spread.reshape(&[channels])?);
        }
        Ok(())
    }

    /// These used to work on all axes from `axis` on, and now work on that one alone.
    fn over_trailing_axes(&mut self, mut node: NodeProto) -> Vec<NodeProto> {
        let (input, output) = (node.inputs[0].clone(), node.outputs[0].clone());
        let axis = node.attribute("axis").map_or(1, |axis| axis.int());
        node.set_int("axis", -1);
        if axis == -1
            || self
                .shapes
                .get(&*input)
                .is_some_and(|shape| shape.len() as i64 == axis + 1)
        {
            return vec![node];
        }
        let [shape, rows, result] = ["shape", "rows", "of_rows"]
            .map(|part| self.onnx.fresh_name(&format!("{output}_{part}")));
        let mut flatten = NodeProto::new("Flatten", &[&input], &rows);
        flatten.set_int("axis", axis);
        let restore = NodeProto::new("Reshape", &[&result, &shape], &output);
        (node.inputs, node.outputs) = (vec![rows], vec![result]);
        vec![
            NodeProto::new("Shape", &[&input], &shape),
            flatten,
            node,
            restore,
        ]
    }
}
