//! Stores a model's int8 codes as uint8. Codes and zero points both rise by 128, so every value stays as it is.

use super::model::OnnxModel;
use super::proto::{GraphProto, NodeProto, TensorProto};
use super::{ops, type_code};
use crate::error::Result;
use crate::tensor::{DType, Tensor};
use std::collections::HashSet;

const OFFSET: u8 = 128;
/// Their results are values of their operands, so they keep any offset.
const MOVING: &[&str] = &[
    "Clip",
    "Concat",
    "DepthToSpace",
    "Expand",
    "Flatten",
    "Gather",
    "Identity",
    "Max",
    "MaxPool",
    "Min",
    "Reshape",
    "Resize",
    "Slice",
    "SpaceToDepth",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
    "Where",
];

fn shifted(tensor: &Tensor) -> Result<Tensor> {
    let codes = tensor.values::<i8>()?.iter();
    let codes = codes.map(|&code| OFFSET.wrapping_add_signed(code));
    Tensor::new(DType::U8, tensor.shape(), codes.collect())
}

/// Says whether it was int8.
fn shift(proto: &mut TensorProto) -> Result<bool> {
    let is_int8 = proto.data_type == type_code(DType::I8);
    if is_int8 {
        proto.fill(&shifted(&proto.values()?)?)?;
    }
    Ok(is_int8)
}

impl OnnxModel {
    /// It fails if an int8 tensor is anything but codes with a zero point, or leaves its graph.
    pub fn int8_to_uint8(&mut self) -> Result<()> {
        self.sort()?;
        let mut changed = HashSet::new();
        for (name, (tensor, _)) in &mut self.initializers {
            if tensor.dtype() == DType::I8 {
                *tensor = shifted(tensor)?;
                changed.insert(name.clone());
            }
        }
        let mut graph = std::mem::take(&mut self.graph);
        self.shift_graph(&mut graph, changed)?;
        self.graph = graph;
        Ok(())
    }

    /// `changed` are the tensors around it that have become uint8.
    fn shift_graph(&mut self, graph: &mut GraphProto, mut changed: HashSet<String>) -> Result<()> {
        for proto in &mut graph.initializers {
            if shift(proto)? {
                changed.insert(proto.name.clone());
            }
        }
        for node in &mut graph.nodes {
            for subgraph in node.subgraphs_mut() {
                self.shift_graph(subgraph, changed.clone())?;
            }
            if self.shift_node(node, &changed)? {
                changed.extend(node.outputs.iter().filter(|name| !name.is_empty()).cloned());
            }
        }
        let graph = &mut **graph;
        for output in &graph.outputs {
            let name = &output.name;
            supported!(!changed.contains(name), "its output \"{name}\" is int8");
        }
        let declared = graph.inputs.iter_mut().chain(&mut graph.inner_values);
        for value in declared {
            let name = value.name.clone();
            let is_int8 = |data_type: i32| data_type == type_code(DType::I8);
            if let Some(tensor) = value.tensor_type_mut().filter(|own| is_int8(own.data_type)) {
                supported!(
                    changed.contains(&name),
                    "\"{name}\" is int8, but no quantizer makes it"
                );
                tensor.data_type = type_code(DType::U8);
            }
        }
        Ok(())
    }

    /// Says whether its results have become uint8.
    fn shift_node(&mut self, node: &mut NodeProto, changed: &HashSet<String>) -> Result<bool> {
        let is_changed = |name: &String| changed.contains(name);
        let count = node.inputs.iter().filter(|name| is_changed(name)).count();
        let op_type = node.op_type.clone();
        Ok(match &*op_type {
            "Constant" => match node.attributes.first_mut() {
                Some(attribute) => attribute.tensor.as_mut().map_or(Ok(false), shift)?,
                None => false,
            },
            _ if count == 0 => false,
            "Shape" | "Size" => false,
            "QuantizeLinear" => {
                node.take_attribute("output_dtype");
                true
            }
            "DequantizeLinear" if node.inputs.get(2).is_none_or(String::is_empty) => {
                let scale = node.inputs.get(1).and_then(|scale| self.constant(scale));
                let scale = scale.ok_or_else(|| unsupported!("int8 codes have no stored scale"))?;
                let zeros = Tensor::new(DType::U8, scale.shape(), vec![OFFSET; scale.count()])?;
                let name = format!("{}_zero_point", node.inputs[0]);
                node.set_input(2, self.add_constant(&name, zeros));
                false
            }
            _ if ops::is_quantized(&op_type) => {
                supported!(count > 1, "a {op_type} has int8 codes with no zero point");
                match &*op_type {
                    "QGemm" => node.inputs.get(8).is_some_and(is_changed),
                    "QLinearConv" | "QLinearMatMul" => node.inputs.get(7).is_some_and(is_changed),
                    _ => op_type.starts_with("QLinear"),
                }
            }
            _ if MOVING.contains(&&*op_type) => true,
            _ => return Err(unsupported!("a {op_type} computes with int8 values")),
        })
    }
}
