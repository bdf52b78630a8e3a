//! Edits to a quantized ONNX model. Only the nodes that an edit is about are touched.

mod n_bits;
mod parameters;
mod propagation;
mod restore;
mod unround;

use super::{FileEdits, MICROSOFT, import_contrib_ops, is_n_bits};
use crate::align::{OpId, Sides, Skeleton};
use crate::error::Result;
use crate::formats::onnx::OnnxModel;
use crate::formats::onnx::proto::NodeProto;
use crate::graph::{Graph, Node, NodeId, ValueId};
use crate::quantize::raise_opset;
use crate::tensor::{DType, Tensor};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

pub struct Updated {
    pub model: OnnxModel,
    /// The tensors that now go by another name.
    pub renamed: HashMap<String, String>,
    /// Some quantizers are onnxruntime's own, and not standard ONNX.
    pub uses_contrib_ops: bool,
}

struct Updater<'a> {
    model: OnnxModel,
    skeleton: &'a Skeleton<'a>,
    graph: &'a Graph,
    edits: &'a FileEdits,
    readers: Vec<Vec<NodeId>>,
    op_of: HashMap<NodeId, OpId>,
    /// The model's nodes by their first output, since the graph's are sorted and lack the Constant ones.
    places: HashMap<String, usize>,
    /// The places of those that others have replaced.
    replaced: HashSet<usize>,
    /// The values that are no longer rounded.
    floats: BTreeSet<ValueId>,
    /// The name of each of those in float32.
    unrounded: HashMap<ValueId, String>,
    /// The same for values that are still rounded.
    decoded: HashMap<ValueId, String>,
    /// The results of quantizers that are gone, each with what its readers take instead.
    aliases: HashMap<String, String>,
    /// For the name of a scale or the like, the constants that take its place in some nodes.
    successors: BTreeMap<String, Vec<String>>,
    opset: i64,
    uses_contrib_ops: bool,
}

/// `model` is the file that the second side was imported from, and `float` that of the first, if it is ONNX too.
pub fn update_onnx(
    mut model: OnnxModel,
    float: Option<&OnnxModel>,
    sides: &Sides,
    edits: &FileEdits,
) -> Result<Updated> {
    model.normalize()?;
    let (skeleton, graph) = (&sides[1], sides[1].graph);
    let nodes = model.graph.nodes.iter().zip(0..);
    let mut updater = Updater {
        places: nodes
            .filter_map(|(node, place)| Some((node.outputs.first()?.clone(), place)))
            .collect(),
        opset: model.opset(),
        model,
        skeleton,
        graph,
        edits,
        readers: graph.readers(),
        op_of: skeleton.ops.iter().map(|op| op.node).zip(0..).collect(),
        replaced: HashSet::new(),
        floats: edits.floats.clone(),
        unrounded: HashMap::new(),
        decoded: HashMap::new(),
        aliases: HashMap::new(),
        successors: BTreeMap::new(),
        uses_contrib_ops: false,
    };
    let float_file = || {
        Ok::<_, crate::error::Error>((
            float.ok_or_else(|| unsupported!("the float model is not ONNX"))?,
            sides[0].graph,
        ))
    };
    for &(node, source) in &edits.attributes {
        updater.copy_attributes(node, float_file()?, source)?;
    }
    for (&codes, params) in &edits.params {
        updater
            .set_params(codes, params, &HashMap::new())
            .map_err(|error| error.within(format_args!("\"{}\"", graph.name(codes))))?;
    }
    for (&operand, tensor) in &edits.operands {
        updater
            .set_operand(operand, tensor)
            .map_err(|error| error.within(graph.describe(&graph.nodes[operand.0])))?;
    }
    updater.unround()?;
    updater.drop_replaced();
    for restoration in &edits.restorations {
        updater.restore(restoration, float_file()?)?;
    }
    updater.finish()
}

impl Updater<'_> {
    fn place(&self, node: &Node) -> Result<usize> {
        let place = node
            .output()
            .and_then(|output| self.places.get(self.graph.name(output)));
        place
            .copied()
            .ok_or_else(|| unsupported!("{} is not in the file", self.graph.describe(node)))
    }

    fn proto(&mut self, node: &Node) -> Result<&mut NodeProto> {
        let place = self.place(node)?;
        Ok(&mut self.model.graph.nodes[place])
    }

    /// Nodes that shared a constant share the new one too, if they are given the same. Runtimes look for that.
    fn set_input(&mut self, node: &Node, slot: usize, wanted: &str, tensor: Tensor) -> Result<()> {
        let wanted = node
            .inputs
            .get(slot)
            .copied()
            .flatten()
            .map_or(wanted, |old| self.graph.name(old));
        let successors = self.successors.entry(wanted.into()).or_default();
        let known = successors
            .iter()
            .find(|name| self.model.constant(name) == Some(&tensor))
            .cloned();
        let name = known.unwrap_or_else(|| {
            successors
                .push_mut(self.model.add_constant(wanted, tensor))
                .clone()
        });
        self.proto(node)?.set_input(slot, name);
        Ok(())
    }

    /// A constant that nothing reads any more leaves its name to its successor.
    fn pass_on_names(&mut self) {
        let (in_use, mut names) = (self.model.names_in_use(), HashMap::new());
        for (old, successors) in self
            .successors
            .iter()
            .filter(|(old, _)| !in_use.contains(*old))
        {
            if let Some((name, tensor)) = successors
                .iter()
                .find_map(|name| Some((name, self.model.constant(name)?.clone())))
            {
                self.model.set_constant(old, tensor);
                names.insert(name.clone(), old.clone());
            }
        }
        self.model.graph.rename(&names);
        self.model.prune();
    }

    fn set_constant(&mut self, value: ValueId, tensor: Tensor) {
        self.model.set_constant(self.graph.name(value), tensor);
        self.undeclare(value);
    }

    /// Its type or shape may have changed.
    fn undeclare(&mut self, value: ValueId) {
        let name = self.graph.name(value);
        self.model
            .graph
            .inner_values
            .retain(|declared| declared.name != name);
    }

    fn dtype(&self, value: ValueId) -> Option<DType> {
        let probed = || Some(self.skeleton.probe.facts[value].as_ref()?.dtype);
        self.graph
            .constant(value)
            .map(Tensor::dtype)
            .or_else(probed)
    }

    fn drop_replaced(&mut self) {
        let nodes = std::mem::take(&mut self.model.graph.nodes)
            .into_iter()
            .zip(0..);
        self.model.graph.nodes = nodes
            .filter(|(_, place)| !self.replaced.contains(place))
            .map(|(node, _)| node)
            .collect();
    }

    fn finish(mut self) -> Result<Updated> {
        let model = &mut self.model;
        model
            .graph
            .inner_values
            .retain(|declared| !self.aliases.contains_key(&declared.name));
        model.graph.rename(&self.aliases);
        self.stop_int8_propagation();
        let model = &mut self.model;
        if self.opset > model.opset() {
            raise_opset(model, self.graph, &self.skeleton.probe, self.opset)?;
        }
        if self.uses_contrib_ops {
            import_contrib_ops(model);
        }
        model.sort()?;
        model.prune();
        self.pass_on_names();
        let mut renamed = self.aliases;
        renamed.extend(
            self.unrounded
                .into_iter()
                .map(|(value, name)| (self.graph.name(value).into(), name)),
        );
        Ok(Updated {
            model: self.model,
            renamed,
            uses_contrib_ops: self.uses_contrib_ops,
        })
    }
}
