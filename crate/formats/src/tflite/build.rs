//! A subgraph as a graph. An activation holds its codes, and each operator decodes what it reads.

use super::op::{Op, Operand, param_tensors};
use super::schema::{Operator, Schema, TensorInfo, damaged, field};
use super::signature::Signature;
use super::{Arithmetic, integer, ops};
use crate::error::Result;
use crate::flatbuffers::tflite::{IfOptions, SubGraphRef, WhileOptions};
use crate::graph::{BodyBuilder, Declared, Encoding, Graph, Node, OpKind, Role, Value, ValueId};
use crate::limits::MAX_NESTING;
use crate::tensor::{DType, Tensor};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

pub struct Importer<'a> {
    schema: &'a Schema<'a>,
    arithmetic: Option<Arithmetic>,
    called: HashMap<usize, Result<Arc<Graph>>>,
    depth: usize,
    /// Quantized operators that have no integer kernel here.
    pub simulated: BTreeSet<&'a str>,
    pub rounds_activations: bool,
    /// For the subgraph that was imported last, by each value's name.
    pub tensor_indices: HashMap<String, usize>,
}

struct Known {
    info: TensorInfo,
    value: ValueId,
    stored: Option<Tensor>,
}

struct Builder<'a, 'b> {
    importer: &'b mut Importer<'a>,
    table: SubGraphRef<'a>,
    graph: Graph,
    known: HashMap<usize, Known>,
    names: HashSet<String>,
    transposed: HashMap<(ValueId, [i64; 4]), ValueId>,
}

impl<'a> Importer<'a> {
    pub fn new(schema: &'a Schema<'a>, arithmetic: Option<Arithmetic>) -> Importer<'a> {
        Importer {
            schema,
            arithmetic,
            called: HashMap::new(),
            depth: 0,
            simulated: BTreeSet::new(),
            rounds_activations: false,
            tensor_indices: HashMap::new(),
        }
    }

    pub fn subgraph(&mut self, signature: &Signature) -> Result<Graph> {
        let (schema, table) = (self.schema, self.schema.subgraph(signature.subgraph)?);
        let graph = Graph {
            channels_last: true,
            ..Graph::default()
        };
        let mut builder = Builder {
            importer: self,
            table,
            graph,
            known: HashMap::new(),
            names: HashSet::new(),
            transposed: HashMap::new(),
        };
        for index in schema.indices(table.inputs())? {
            let value = builder.define(index as usize, None)?;
            builder.graph.inputs.push(value);
        }
        for operator in field(table.operators())?.into_iter().flatten() {
            builder.add(schema.operator(field(operator)?)?)?;
        }
        builder.graph.outputs = schema
            .indices(table.outputs())?
            .into_iter()
            .map(|index| builder.read(index as usize))
            .collect::<Result<_>>()?;
        ensure!(!builder.graph.outputs.is_empty(), "it has no outputs");
        // An input that is also an output keeps the name that its data goes by.
        for (name, index) in signature.outputs.iter().chain(&signature.inputs) {
            let value = builder.known.get(index).ok_or_else(damaged)?.value;
            builder.graph.values[value].signature_name = Some(name.to_string());
        }
        let indices = builder
            .known
            .iter()
            .map(|(&index, known)| (builder.graph.name(known.value).to_string(), index));
        builder.importer.tensor_indices = indices.collect();
        Ok(builder.graph)
    }

    /// The branch of an IF, a part of a WHILE, or a composite's decomposition.
    fn called(&mut self, index: usize) -> Result<Arc<Graph>> {
        if let Some(graph) = self.called.get(&index) {
            return graph.clone();
        }
        if self.depth == MAX_NESTING {
            return Err(error!(
                TooLarge,
                "its subgraphs nest past the limit of {MAX_NESTING}"
            ));
        }
        self.depth += 1;
        let graph = self
            .subgraph(&Signature {
                subgraph: index,
                ..Signature::default()
            })
            .and_then(|graph| {
                let refusal = graph
                    .nodes
                    .iter()
                    .find_map(|node| Some(node.body.as_ref().err()?.clone().within(&node.op)));
                refusal.map_or(Ok(Arc::new(graph)), Err)
            });
        self.depth -= 1;
        self.called.entry(index).or_insert(graph).clone()
    }
}

/// A constant in real numbers. The codes of a 64-bit bias may be too large to keep.
fn decoded(stored: Tensor, info: &TensorInfo) -> Result<Tensor> {
    let Some(params) = &info.params else {
        return Ok(stored);
    };
    let Some(codes) = stored
        .values::<i64>()
        .ok()
        .filter(|codes| codes.iter().any(|&code| i32::try_from(code).is_err()))
    else {
        return Ok(stored.with_params(params.clone(), DType::F32));
    };
    let mut reals = Vec::new();
    params.for_each_run(stored.shape(), |run, index| {
        reals.extend(
            codes[run]
                .iter()
                .map(|&code| code as f64 * f64::from(params.scales[index])),
        )
    });
    Tensor::collect(DType::F32, stored.shape(), &reals)
}

/// The inputs in the order of the ONNX operator of the same kind, and how a weight's axes get into its order.
fn rearranged(operator: &Operator) -> (Vec<Option<usize>>, Option<[i64; 4]>) {
    let picked = |order: &[usize]| {
        order
            .iter()
            .map(|&index| *operator.inputs.get(index)?)
            .collect()
    };
    match operator.name {
        "CONV_2D" => (picked(&[0, 1, 2]), Some([0, 3, 1, 2])),
        "DEPTHWISE_CONV_2D" => (picked(&[0, 1, 2]), Some([3, 0, 1, 2])),
        "TRANSPOSE_CONV" => (picked(&[2, 1, 3]), Some([3, 0, 1, 2])),
        "custom operator Convolution2DTransposeBias" => (picked(&[0, 1, 2]), Some([3, 0, 1, 2])),
        "SPLIT" | "EMBEDDING_LOOKUP" => (picked(&[1, 0]), None),
        _ => (operator.inputs.clone(), None),
    }
}

impl<'a> Builder<'a, '_> {
    fn push(&mut self, name: &str, value: Value) -> ValueId {
        let id = self.graph.values.len();
        // Names need not be unique in these files.
        let name = if self.names.insert(name.into()) {
            name.into()
        } else {
            format!("{name}#{id}")
        };
        self.graph.values.push(Value { name, ..value });
        id
    }

    fn define(&mut self, index: usize, producer: Option<usize>) -> Result<ValueId> {
        let mut info = self.importer.schema.tensor(self.table, index)?;
        ensure!(
            !self.known.contains_key(&index),
            "two operators write \"{}\"",
            info.name
        );
        info.bytes = None;
        let mut value = Value {
            producer,
            declared: Some(info.declared.clone()),
            ..Value::default()
        };
        match (&info.params, self.importer.arithmetic) {
            (Some(params), Some(_)) => {
                let [scale, zero] = param_tensors(params)?.map(|constant| Value {
                    constant: Some(constant),
                    ..Value::default()
                });
                let (scale, zero) = (
                    self.push(&format!("{}.scale", info.name), scale),
                    self.push(&format!("{}.zero", info.name), zero),
                );
                value.encoding = Some(Encoding {
                    scale,
                    zero: Some(zero),
                    layout: info.layout(),
                });
                self.importer.rounds_activations = true;
            }
            (Some(_), None) => {
                value.declared = Some(Declared {
                    dtype: DType::F32,
                    ..info.declared.clone()
                })
            }
            _ => {}
        }
        let value = self.push(&info.name, value);
        self.known.insert(
            index,
            Known {
                info,
                value,
                stored: None,
            },
        );
        Ok(value)
    }

    fn read(&mut self, index: usize) -> Result<ValueId> {
        if let Some(known) = self.known.get(&index) {
            return Ok(known.value);
        }
        let info = self.importer.schema.tensor(self.table, index)?;
        let stored = match info.read()? {
            Some(stored) => stored,
            // A recurrent layer's state, which starts at zero for each sample.
            None if info.is_variable => {
                Tensor::scalar(info.dtype, 0.0).broadcast_to(&info.shape)?
            }
            None => {
                return Err(invalid!(
                    "\"{}\" is used, but nothing defines it",
                    info.name
                ));
            }
        };
        let value = self.push(
            &info.name,
            Value {
                constant: Some(decoded(stored.clone(), &info)?),
                ..Value::default()
            },
        );
        self.known.insert(
            index,
            Known {
                info,
                value,
                stored: Some(stored),
            },
        );
        Ok(value)
    }

    /// By a node that is folded like any other, so that the weight looks as every format's does.
    fn channels_first(&mut self, weight: ValueId, order: [i64; 4]) -> ValueId {
        if let Some(&value) = self.transposed.get(&(weight, order)) {
            return value;
        }
        let (name, producer) = (
            format!("{}.channels_first", self.graph.name(weight)),
            Some(self.graph.nodes.len()),
        );
        let (value, body) = (
            self.push(
                &name,
                Value {
                    producer,
                    ..Value::default()
                },
            ),
            BodyBuilder::new(1),
        );
        let body = body.finish(&[Some(body.input(0))], &[body.input(0).transpose(&order)]);
        self.graph.nodes.push(Node {
            role: Role::Move,
            ..Node::new("Transpose", vec![Some(weight)], vec![Some(value)], Ok(body))
        });
        self.transposed.insert((weight, order), value);
        value
    }

    fn add(&mut self, operator: Operator<'a>) -> Result<()> {
        let (indices, weight_order) = rearranged(&operator);
        let mut inputs = indices
            .iter()
            .map(|index| index.map(|index| self.read(index)).transpose())
            .collect::<Result<Vec<_>>>()?;
        if let (Some(order), Some(Some(weight))) = (weight_order, inputs.get_mut(1)) {
            *weight = self.channels_first(*weight, order);
        }
        let producer = Some(self.graph.nodes.len());
        let outputs = operator
            .outputs
            .iter()
            .map(|&index| self.define(index, producer).map(Some))
            .collect::<Result<Vec<_>>>()?;
        if outputs.is_empty() {
            return if operator.name.contains("VARIABLE") || operator.name == "CALL_ONCE" {
                Err(unsupported!("variables are not supported"))
            } else {
                Err(damaged())
            };
        }
        let branches = match operator.name {
            "IF" => operator.options().map(|options: IfOptions| {
                vec![options.then_subgraph_index, options.else_subgraph_index]
            }),
            "WHILE" => operator.options().map(|options: WhileOptions| {
                vec![options.cond_subgraph_index, options.body_subgraph_index]
            }),
            _ => Ok(Vec::from_iter(
                operator.composite.as_ref().map(|(_, subgraph)| *subgraph),
            )),
        };
        let called: Result<Vec<_>> = branches.and_then(|branches| {
            branches
                .into_iter()
                .map(|index| self.importer.called(index as usize))
                .collect()
        });

        let (builder, arithmetic) = (BodyBuilder::new(inputs.len()), self.importer.arithmetic);
        let operand = |(slot, index): (usize, &Option<usize>)| {
            let Known { info, stored, .. } = &self.known[&(*index)?];
            Some(Operand::new(
                builder.input(slot),
                info,
                stored.as_ref(),
                arithmetic.is_some(),
                &builder,
            ))
        };
        let operands = indices
            .iter()
            .enumerate()
            .map(|entry| operand(entry).transpose())
            .collect::<Result<_>>()?;
        let results = operator
            .outputs
            .iter()
            .map(|index| &self.known[index].info)
            .collect();
        let op = Op::new(&operator, &builder, operands, results, arithmetic);
        let mut is_simulated = false;
        let body = called
            .and_then(|called| ops::lower(&op, &called))
            .and_then(|results| {
                let exact = (arithmetic == Some(Arithmetic::Integer))
                    .then(|| integer::lower(&op))
                    .flatten();
                is_simulated = exact.is_none() && op.rounds();
                op.finish(results, exact)
            });
        if let Some(error) = body.as_ref().err().filter(|error| error.is_too_large()) {
            return Err(error.clone());
        }
        let is_state =
            |index: &Option<usize>| index.is_some_and(|index| self.known[&index].info.is_variable);
        let node = Node {
            operands: inputs
                .iter()
                .zip(&indices)
                .map(|(input, index)| input.filter(|_| !is_state(index)))
                .collect(),
            kind: OpKind::from_name(op.kind()),
            role: op.role.get(),
            attributes: op.attributes(),
            activated: op.activation.get().is_some(),
            rounds_input: op.rounds_input.get(),
            ..Node::new(operator.name, inputs, outputs, body)
        };
        self.importer
            .simulated
            .extend(is_simulated.then_some(operator.name));
        self.graph.nodes.push(node);
        Ok(())
    }
}
