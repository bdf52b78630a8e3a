//! From a program's JSON to the graph.

use super::op::{Op, number};
use super::schema::{Module, NodeJson, content, data_type, names_in};
use super::{Weights, ops};
use crate::error::Result;
use crate::graph::{BodyBuilder, Declared, Dim, Graph, Node, OpKind, Value, ValueId, Variant};
use crate::spread_encodings;
use crate::tensor::{DType, Tensor, shape};
use std::collections::{HashMap, HashSet};

/// Arguments that are tensors in one overload and numbers in another. Numbers become constants, so that both look alike.
const NUMBER_OPERANDS: &[(&str, DType)] = &[
    ("other", DType::F64),
    ("scale", DType::F32),
    ("zero_point", DType::I32),
];
/// Their results may share memory with their first argument.
const VIEWS: &[&str] = &[
    "view",
    "_unsafe_view",
    "reshape",
    "flatten",
    "unflatten",
    "squeeze",
    "unsqueeze",
    "permute",
    "transpose",
    "t",
    "mT",
    "slice",
    "narrow",
    "select",
    "expand",
    "split",
    "split_with_sizes",
    "chunk",
    "unbind",
    "alias",
    "detach",
    "contiguous",
    "dropout",
    "to",
    "type_as",
];

const INNER_TENSOR: &str = "access_subclass_inner_tensor";

struct Builder<'a> {
    module: &'a Module,
    graph: Graph,
    ids: HashMap<String, ValueId>,
    /// Every name that an output depends on.
    needed: HashSet<String>,
    /// For each name: the tensor whose memory it may share, and how often that had been changed in place by then.
    memory: HashMap<String, (String, usize)>,
    writes: HashMap<String, usize>,
    subclasses: HashSet<String>,
    /// For each of those that is stored: its key, and the attributes that lead into a tensor subclass.
    stored: HashMap<String, (String, Vec<String>)>,
    weights: &'a Weights,
}

fn is_in_place(node: &NodeJson) -> bool {
    node.op().ends_with('_') && (!node.op().ends_with("__") || node.op().starts_with("__i"))
}

pub fn build(module: &Module, weights: &Weights) -> Result<Graph> {
    let specs = module
        .signature
        .output_specs
        .iter()
        .filter_map(|spec| spec.get("user_output"));
    let outputs: Vec<String> = specs.flat_map(names_in).collect();
    ensure!(!outputs.is_empty(), "its program has no outputs");
    // Assertions, and the sizes that only they read, are left out.
    let mut needed: HashSet<String> = outputs.iter().cloned().collect();
    for node in module.graph.nodes.iter().rev() {
        if node.writes().iter().any(|name| needed.contains(name)) {
            needed.extend(node.reads());
        }
    }
    let mut builder = Builder {
        module,
        graph: Graph::default(),
        ids: HashMap::new(),
        needed,
        memory: HashMap::new(),
        writes: HashMap::new(),
        subclasses: module
            .graph
            .nodes
            .iter()
            .filter(|node| node.op() == INNER_TENSOR)
            .flat_map(NodeJson::reads)
            .collect(),
        stored: HashMap::new(),
        weights,
    };
    for (kind, spec) in module.signature.input_specs.iter().flatten() {
        builder.add_input(kind, spec)?;
    }
    module
        .graph
        .nodes
        .iter()
        .try_for_each(|node| builder.add_node(node))?;
    for name in &outputs {
        builder.check_unchanged(name)?;
        let id = builder.find(name)?;
        builder.graph.values[id].declared = builder.declared(name).ok();
        builder.graph.outputs.push(id);
    }
    spread_encodings(&mut builder.graph);
    Ok(builder.graph)
}

impl Builder<'_> {
    fn add_value(&mut self, value: Value) -> ValueId {
        self.graph.values.push(value);
        self.graph.values.len() - 1
    }

    fn define(&mut self, name: &str, value: Value) -> Result<ValueId> {
        let id = self.add_value(value);
        ensure!(
            self.ids.insert(name.into(), id).is_none(),
            "two tensors are named \"{name}\""
        );
        Ok(id)
    }

    fn find(&self, name: &str) -> Result<ValueId> {
        self.ids
            .get(name)
            .copied()
            .ok_or_else(|| invalid!("\"{name}\" is used, but nothing defines it"))
    }

    fn declared(&self, name: &str) -> Result<Declared> {
        let meta = self
            .module
            .graph
            .tensor_values
            .get(name)
            .ok_or_else(|| unsupported!("\"{name}\" is not a tensor"))?;
        let dim = |size: &serde_json::Value| {
            content(size)
                .as_i64()
                .map_or(Ok(Dim::Dynamic(String::new())), |size| {
                    shape::size(size).map(Dim::Fixed)
                })
        };
        Ok(Declared {
            dtype: data_type(meta.dtype)?,
            shape: Some(meta.sizes.iter().map(dim).collect::<Result<_>>()?),
        })
    }

    fn add_input(&mut self, kind: &str, spec: &serde_json::Value) -> Result<()> {
        let Some(name) = names_in(&spec["arg"]).pop() else {
            return Ok(());
        };
        if kind == "user_input" {
            let id = self.define(
                &name,
                Value {
                    name: name.clone(),
                    declared: Some(self.declared(&name)?),
                    ..Value::default()
                },
            )?;
            self.graph.inputs.push(id);
        } else if self.needed.contains(&name) {
            let key = spec[format!("{kind}_name")].as_str().unwrap_or(&name);
            self.add_weight(&name, key, Vec::new())?;
        }
        Ok(())
    }

    /// A tensor subclass is not read, but only the tensors inside it that the graph asks for.
    fn add_weight(&mut self, name: &str, key: &str, path: Vec<String>) -> Result<()> {
        if self.subclasses.contains(name) {
            self.stored.insert(name.into(), (key.into(), path));
            return Ok(());
        }
        let read = self
            .weights
            .get(key)
            .ok_or_else(|| invalid!("its weight \"{key}\" is not in it"))?;
        let constant =
            Some(read(&path).map_err(|error| error.within(format_args!("weight \"{key}\"")))?);
        let full_name = [&[key.into()], &path[..]].concat().join(".");
        self.define(
            name,
            Value {
                name: full_name,
                constant,
                ..Value::default()
            },
        )
        .map(drop)
    }

    fn memory_of(&self, name: &str) -> (String, usize) {
        self.memory.get(name).cloned().unwrap_or((name.into(), 0))
    }

    /// Our tensors never change, so a read must not follow a write through another name.
    fn check_unchanged(&self, name: &str) -> Result<()> {
        let (root, seen) = self.memory_of(name);
        supported!(
            self.writes.get(&root).is_none_or(|&writes| writes == seen),
            "\"{name}\" is changed in place through a view. Call run_decompositions() before saving the program."
        );
        Ok(())
    }

    fn track_memory(&mut self, node: &NodeJson) {
        let Some((root, _)) = node
            .reads()
            .first()
            .filter(|_| is_in_place(node) || VIEWS.contains(&node.op()))
            .map(|name| self.memory_of(name))
        else {
            return;
        };
        let writes = self.writes.entry(root.clone()).or_default();
        *writes += usize::from(is_in_place(node) && !matches!(node.op(), "detach_" | "dropout_"));
        let state = (root, *writes);
        self.memory
            .extend(node.writes().into_iter().map(|name| (name, state.clone())));
    }

    fn add_node(&mut self, json: &NodeJson) -> Result<()> {
        let (mut names, written) = (json.reads(), json.writes());
        let is_needed = written.iter().any(|name| self.needed.contains(name));
        names
            .iter()
            .filter(|_| is_needed)
            .try_for_each(|name| self.check_unchanged(name))?;
        self.track_memory(json);
        if !is_needed {
            return Ok(());
        }
        if let Some((key, mut path)) = names
            .first()
            .and_then(|name| self.stored.get(name))
            .cloned()
        {
            supported!(
                json.op() == INNER_TENSOR,
                "{} reads the tensor subclass \"{key}\" whole, which is not supported",
                json.op()
            );
            path.extend(
                json.argument("attr")
                    .and_then(|name| content(name).as_str())
                    .map(String::from),
            );
            return self.add_weight(&written[0], &key, path);
        }
        let mut inputs = names
            .iter()
            .map(|name| self.find(name).map(Some))
            .collect::<Result<Vec<_>>>()?;
        let type_of = |name: &str| self.declared(name).ok().map(|declared| declared.dtype);
        let mut numbers = Vec::new();
        for &(argument, dtype) in NUMBER_OPERANDS
            .iter()
            .filter(|(argument, _)| *argument == "other" || json.is_quantizer())
        {
            let own = names
                .first()
                .and_then(|name| type_of(name))
                .filter(|scalar| argument == "other" && scalar.is_float());
            let value = json
                .argument(argument)
                .and_then(|value| number(content(value)));
            numbers
                .extend(value.map(|value| (argument, Tensor::scalar(own.unwrap_or(dtype), value))));
        }
        for (argument, tensor) in numbers {
            inputs.push(Some(self.add_value(Value {
                name: format!("{}:{argument}", written[0]),
                constant: Some(tensor),
                ..Value::default()
            })));
            names.push(format!(":{argument}"));
        }

        let wanted = written
            .iter()
            .rposition(|name| self.needed.contains(name))
            .map_or(0, |last| last + 1);
        let body = BodyBuilder::new(inputs.len());
        let op = Op::new(json, &names, &self.module.graph.tensor_values, &body);
        let lowered = ops::lower(&op).and_then(|results| op.finish(&results, wanted));
        let (role, kind, operands, encoded) = op.described();
        let producer = Some(self.graph.nodes.len());
        let outputs = written[..wanted].iter().map(|name| {
            self.define(
                name,
                Value {
                    name: name.clone(),
                    producer,
                    ..Value::default()
                },
            )
            .map(Some)
        });
        let settings = json
            .inputs
            .iter()
            .filter(|input| names_in(&input.arg).is_empty() && input.arg.get("as_none").is_none());
        let node = Node {
            parameter_slots: Vec::new(),
            activated: false,
            rounds_input: op.rounds_input.get(),
            outputs: outputs.collect::<Result<_>>()?,
            name: json.name.clone().unwrap_or_default(),
            module: json.metadata.module().unwrap_or_default().into(),
            op: json.op().into(),
            kind: OpKind::from_name(&kind),
            variant: if json.is_quantizer() {
                Variant::Quantized
            } else {
                Variant::Plain
            },
            role,
            attributes: settings
                .map(|input| format!("{}={}", input.name, content(&input.arg)))
                .collect::<Vec<_>>()
                .join(", "),
            operands: operands.into_iter().map(|slot| inputs[slot?]).collect(),
            inputs,
            body: lowered,
        };
        if let Some((value, encoding)) = encoded.and_then(|encoded| encoded.resolve(&node)) {
            self.graph.values[value].encoding.get_or_insert(encoding);
        }
        self.graph.nodes.push(node);
        Ok(())
    }
}
