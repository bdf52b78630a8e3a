//! From opset 21, onnxruntime's optimizer carries an int8 DequantizeLinear through an operator that only moves values, even a
//! Reshape that it made for a MatMul and its bias. It then turns the zero point into uint8, and rejects its own graph.

use super::{MICROSOFT, Updater};
use crate::formats::onnx::proto::NodeProto;
use crate::tensor::DType;
use std::collections::HashSet;

const FIRST_OPSET: i64 = 21;
const CARRIED_THROUGH: [&str; 6] = [
    "MaxPool",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
];

impl Updater<'_> {
    /// It does so where no quantizer follows, as after a promotion. It spares its own operator, and one with no zero point.
    pub(super) fn stop_int8_propagation(&mut self) {
        if self.opset < FIRST_OPSET || self.floats.is_empty() {
            return;
        }
        let nodes = &self.model.graph.nodes;
        let read_by = |test: &dyn Fn(&NodeProto) -> bool| {
            let readers = nodes.iter().filter(|node| test(node));
            HashSet::<String>::from_iter(readers.flat_map(|node| node.inputs.clone()))
        };
        let [quantized, added] =
            ["QuantizeLinear", "Add"].map(|op_type| read_by(&|node| node.op_type == op_type));
        let carried = read_by(&|node| match &*node.op_type {
            "MatMul" => added.contains(&node.outputs[0]),
            op_type => CARRIED_THROUGH.contains(&op_type) && !quantized.contains(&node.outputs[0]),
        });
        for place in 0..nodes.len() {
            let node = &self.model.graph.nodes[place];
            let is_carried = node.op_type == "DequantizeLinear"
                && node.domain != MICROSOFT
                && carried.contains(&node.outputs[0])
                && self.model.constant(&node.inputs[0]).is_none();
            let zero = node.inputs.get(2).filter(|_| is_carried);
            let zero = zero.and_then(|zero| self.model.constant(zero));
            match zero
                .filter(|zero| zero.dtype() == DType::I8)
                .map(|zero| zero.item::<i32>())
            {
                Some(Ok(0)) => self.model.graph.nodes[place].inputs.truncate(2),
                Some(Ok(_)) => {
                    self.model.graph.nodes[place].domain = MICROSOFT.into();
                    self.uses_contrib_ops = true;
                }
                _ => {}
            }
        }
    }
}
