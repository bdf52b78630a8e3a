//! ONNX models.

mod control_flow;
mod edit;
mod encode;
mod excerpt;
mod functions;
mod model;
mod op;
mod ops;
mod order;
mod ort;
mod outline;
pub mod proto;
mod tensor;
mod unknown_fields;
mod unsigned;

pub use control_flow::TakenBranch;
pub use encode::Encoded;
pub use excerpt::Port;
pub use model::OnnxModel;
pub use outline::StoredTensor;
pub use tensor::{Neighbours, type_code};

use crate::error::Result;
use crate::graph::{
    BodyBuilder, Declared, Dim, Graph, Node, OpKind, ParameterSlots, Value, ValueId, Variant,
};
use crate::limits::MAX_NESTING;
use crate::source::File;
use crate::tensor::{DType, Tensor, shape};
use crate::{Summary, spread_encodings};
use op::Op;
use outline::Outline;
use proto::{GraphProto, NodeProto, ValueProto};
use std::collections::HashMap;

/// Newer opsets may change what an operator means.
const NEWEST_OPSET: i64 = 29;

pub fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// Whether a file starts as a model does: with a small IR version, and then not a tensor's type.
pub fn looks_like_model(file: &File) -> bool {
    let mut head = [0; 3];
    ort::is_one(file)
        || file.read_at(0, &mut head).is_ok()
            && matches!(
                head,
                [0x08, 1..=31, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42]
            )
}

fn read_outline(file: &File) -> Result<Outline> {
    Outline::read(file).map_err(|error| error.advise("Export or download the model again."))
}

fn quantized_nodes(graph: &GraphProto) -> usize {
    let count = |node: &NodeProto| {
        usize::from(ops::is_quantized(&node.op_type))
            + node.subgraphs().map(quantized_nodes).sum::<usize>()
    };
    graph.nodes.iter().map(count).sum()
}

pub fn summarize(file: &File) -> Result<Summary> {
    let Outline {
        graph,
        initializers,
        ..
    } = read_outline(file).map_err(|error| error.within(&file.path))?;
    let typed = || {
        initializers
            .iter()
            .filter_map(|stored| Some((stored.dtype().ok()?, &stored.proto.dims)))
    };
    let count = |dims: &[i64]| {
        dims.iter()
            .fold(1u64, |count, &size| {
                count.saturating_mul(size.max(0) as u64)
            })
            .min(1 << 48)
    };
    let entries = initializers
        .iter()
        .flat_map(|stored| &stored.proto.external);
    let locations: std::collections::BTreeSet<_> = entries
        .filter(|entry| entry.key == "location")
        .map(|entry| entry.value.clone())
        .collect();
    let quantized = quantized_nodes(&graph);
    let halves = typed().filter(|(dtype, _)| dtype.is_narrow_float()).count();
    Ok(Summary {
        kind: crate::ModelKind::Onnx,
        nodes: graph.nodes.len(),
        precision: crate::Precision::of(quantized > 0, halves > 0),
        reduced_count: quantized + halves,
        inputs: graph
            .inputs
            .iter()
            .map(|input| input.name.clone())
            .collect(),
        results: graph
            .nodes
            .iter()
            .flat_map(|node| node.outputs.clone())
            .collect(),
        weight_bytes: typed()
            .map(|(dtype, dims)| with_element!(dtype, |T| size_of::<T>() as u64) * count(dims))
            .fold(0, u64::saturating_add),
        external_files: locations.into_iter().collect(),
    })
}

#[derive(Clone, Copy)]
struct Context {
    opset: i64,
    depth: usize,
}

impl Context {
    /// Its inputs are its own, and then `captures`.
    fn subgraph(self, proto: &GraphProto, captures: &[&str]) -> Result<Graph> {
        if self.depth == MAX_NESTING {
            return Err(error!(
                TooLarge,
                "its subgraphs nest past the limit of {MAX_NESTING}"
            ));
        }
        let graph = Importer::new(Context {
            depth: self.depth + 1,
            ..self
        })
        .finish(proto, captures)?;
        let refusal = graph
            .nodes
            .iter()
            .find_map(|node| Some(node.body.as_ref().err()?.clone().within(&node.op)));
        refusal.map_or(Ok(graph), Err)
    }
}

struct Importer {
    context: Context,
    graph: Graph,
    ids: HashMap<String, ValueId>,
}

impl Importer {
    fn new(context: Context) -> Self {
        Importer {
            context,
            graph: Graph::default(),
            ids: HashMap::new(),
        }
    }

    fn define(&mut self, name: &str, value: Value) -> Result<ValueId> {
        let id = self.graph.values.len();
        ensure!(
            self.ids.insert(name.into(), id).is_none(),
            "two tensors are named \"{name}\""
        );
        self.graph.values.push(Value {
            name: name.into(),
            ..value
        });
        Ok(id)
    }

    fn find(&self, name: &str) -> Result<ValueId> {
        self.ids
            .get(name)
            .copied()
            .ok_or_else(|| invalid!("\"{name}\" is used, but nothing defines it"))
    }

    fn add_constant(&mut self, name: &str, tensor: Tensor) -> Result<()> {
        self.define(
            name,
            Value {
                constant: Some(tensor),
                ..Value::default()
            },
        )
        .map(|_| ())
    }

    fn finish(mut self, proto: &GraphProto, captures: &[&str]) -> Result<Graph> {
        supported!(
            proto.sparse_initializers.is_empty(),
            "sparse weights are not supported. Save them as dense tensors."
        );
        for stored in &proto.initializers {
            let tensor = stored
                .values()
                .map_err(|error| error.within(format_args!("tensor \"{}\"", stored.name)))?;
            self.add_constant(&stored.name, tensor)?;
        }
        for input in &proto.inputs {
            // Old exporters list every weight as an input too.
            if self
                .ids
                .get(&input.name)
                .is_some_and(|&id| self.graph.constant(id).is_some())
            {
                continue;
            }
            let declared = match declared(input) {
                // A subgraph may be given a sequence.
                Err(_) if self.context.depth > 0 => None,
                found => {
                    found.map_err(|error| error.within(format_args!("input \"{}\"", input.name)))?
                }
            };
            ensure!(
                declared.is_some() || self.context.depth > 0,
                "input \"{}\" has no type",
                input.name
            );
            let id = self.define(
                &input.name,
                Value {
                    declared,
                    ..Value::default()
                },
            )?;
            self.graph.inputs.push(id);
        }
        for name in captures {
            let id = self.define(name, Value::default())?;
            self.graph.inputs.push(id);
        }
        order::sorted(&proto.nodes)?
            .into_iter()
            .try_for_each(|node| self.add_node(node))?;
        for output in &proto.outputs {
            let id = self.find(&output.name)?;
            let value = &mut self.graph.values[id];
            value.declared = value.declared.take().or(declared(output).ok().flatten());
            self.graph.outputs.push(id);
        }
        spread_encodings(&mut self.graph);
        self.graph.seed_random_nodes();
        self.graph.channels_last = proto.nodes.iter().any(|node| {
            node.attribute("channels_last")
                .is_some_and(|flag| flag.int() != 0)
        });
        Ok(self.graph)
    }

    fn add_node(&mut self, proto: &NodeProto) -> Result<()> {
        let names: Vec<&str> = proto
            .inputs
            .iter()
            .map(String::as_str)
            .chain(proto.subgraphs().flat_map(order::captures))
            .collect();
        let inputs = names
            .iter()
            .map(|name| (!name.is_empty()).then(|| self.find(name)).transpose());
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let given = inputs
            .iter()
            .map(|input| Some(&self.graph.values[(*input)?]))
            .collect();

        let builder = BodyBuilder::new(inputs.len());
        let mut op = Op::new(proto, &names, given, &builder, self.context);
        if let (true, "Constant", [name]) = (
            is_standard(&proto.domain),
            &*proto.op_type,
            &proto.outputs[..],
        ) {
            let tensor = ops::constant(&op)
                .map_err(|error| error.within(format_args!("constant \"{name}\"")))?;
            return self.add_constant(name, tensor);
        }
        let body = ops::lower(&mut op).and_then(|results| op.finish(&results));
        if let Some(error) = body.as_ref().err().filter(|error| error.is_too_large()) {
            return Err(error.clone());
        }
        let (role, kind, operands, encoded, rounds_input) = (
            op.role.get(),
            OpKind::from_name(op.kind),
            op.operands(),
            op.encoded.take(),
            op.rounds_input,
        );

        let producer = Some(self.graph.nodes.len());
        let mut define = |name: &String| {
            (!name.is_empty()).then(|| {
                self.define(
                    name,
                    Value {
                        producer,
                        ..Value::default()
                    },
                )
            })
        };
        let outputs = proto
            .outputs
            .iter()
            .map(|name| define(name).transpose())
            .collect::<Result<Vec<_>>>()?;
        let variant = match &*proto.op_type {
            "FusedConv" | "FusedGemm" | "FusedMatMul" => Variant::Fused,
            op_type if ops::is_quantized(op_type) => Variant::Quantized,
            _ => Variant::Plain,
        };
        let mut node = Node {
            parameter_slots: Vec::new(),
            variant,
            name: proto.name.clone(),
            module: module_of(proto).unwrap_or_default(),
            op: if is_standard(&proto.domain) || body.is_ok() {
                proto.op_type.clone()
            } else {
                format!("{}.{}", proto.domain, proto.op_type)
            },
            kind,
            role,
            rounds_input,
            activated: variant == Variant::Fused && proto.attribute("activation").is_some(),
            attributes: op::describe_attributes(proto),
            operands: operands.into_iter().map(|index| inputs[index?]).collect(),
            inputs,
            outputs,
            body,
        };
        for slots in &encoded {
            let Some((codes, encoding)) = slots.resolve(&node) else {
                continue;
            };
            self.graph.values[codes].encoding.get_or_insert(encoding);
            if slots.scale < node.inputs.len() {
                node.parameter_slots.push(ParameterSlots {
                    codes,
                    scale: slots.scale,
                    zero: slots.zero,
                });
            }
        }
        self.graph.nodes.push(node);
        Ok(())
    }
}

fn declared(proto: &ValueProto) -> Result<Option<Declared>> {
    let Some(kind) = &proto.kind else {
        return Ok(None);
    };
    let tensor = kind
        .tensor
        .as_ref()
        .ok_or_else(|| unsupported!("data cannot be given for a sequence, a map or an optional"))?;
    if tensor.data_type == 0 {
        return Ok(None);
    }
    let dtype: DType = tensor::data_type(tensor.data_type.into())?;
    let dim = |dim: &proto::DimProto| match dim.size {
        Some(size @ 0..) => shape::size(size).map(Dim::Fixed),
        _ => Ok(Dim::Dynamic(dim.name.clone())),
    };
    Ok(Some(Declared {
        dtype,
        shape: tensor
            .shape
            .as_ref()
            .map(|shape| shape.dims.iter().map(dim).collect())
            .transpose()?,
    }))
}

/// PyTorch's exporter lists the modules around a node, and then the node: `['', 'layer1', 'layer1.0', 'add']`.
fn module_of(node: &NodeProto) -> Option<String> {
    let notes = node.others::<proto::NodeNotes>()?.entries;
    let scopes = &notes
        .iter()
        .find(|entry| entry.key == "pkg.torch.onnx.name_scopes")?
        .value;
    Some(scopes.rsplit('\'').nth(3)?.into())
}
