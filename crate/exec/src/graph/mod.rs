//! One graph for every format, at two levels: the file's own operators, which users see, and the
//! primitives in each operator's [`Body`], which the executor runs.

mod body;
mod channels;
mod kind;
mod modules;
mod primitive;
mod role;

pub use body::{Body, BodyBuilder, Expr, Step, Term};
pub use channels::Channels;
pub use kind::{OpKind, Variant};
pub use modules::Modules;
pub use primitive::*;
pub use role::{Linear, Role, WeightLayout};

use crate::error::Result;
use crate::tensor::{DType, QuantParams, Tensor};
use std::fmt;

/// Index into [`Graph::values`].
pub type ValueId = usize;
/// Index into [`Graph::nodes`].
pub type NodeId = usize;

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub values: Vec<Value>,
    /// Each after the nodes that it reads from.
    pub nodes: Vec<Node>,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    /// Its convolutions and pooling take their channels on the last axis.
    pub channels_last: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Value {
    pub name: String,
    /// What the signature of a TFLite model calls this input or output.
    pub signature_name: Option<String>,
    pub producer: Option<NodeId>,
    /// What the file says of a graph's input or output.
    pub declared: Option<Declared>,
    pub constant: Option<Tensor>,
    /// Set if this integer tensor stands for real numbers.
    pub encoding: Option<Encoding>,
}

#[derive(Clone, Debug)]
pub struct Declared {
    pub dtype: DType,
    /// `None` if even the rank is unknown.
    pub shape: Option<Vec<Dim>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    Fixed(usize),
    /// With its name, which may be empty.
    Dynamic(String),
}

/// Where an integer tensor's scale and zero point are. They may be computed for each sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    pub scale: ValueId,
    pub zero: Option<ValueId>,
    pub layout: QuantLayout,
}

/// Which inputs of a node hold the scale and the zero point of some codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParameterSlots {
    pub codes: ValueId,
    pub scale: usize,
    pub zero: Option<usize>,
}

/// 8-bit parameters that are chosen from the values themselves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Dynamic {
    /// Values share a scale if they differ only on the axes from this one on.
    pub first_axis: i64,
    pub symmetric: bool,
    /// Each run of so many of those values has a scale of its own.
    pub block: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    /// Like `layer1.0.conv1`, if the file says.
    pub module: String,
    /// The operator, as the file names it.
    pub op: String,
    /// The float operator that it stands for: `Conv` for `QLinearConv`.
    pub kind: OpKind,
    pub variant: Variant,
    pub role: Role,
    /// An activation is applied to the result.
    pub activated: bool,
    /// It quantizes its first operand itself.
    pub rounds_input: Option<Dynamic>,
    /// The attributes, for people to read.
    pub attributes: String,
    /// Everything that the body reads, including what its subgraphs capture.
    pub inputs: Vec<Option<ValueId>>,
    /// The inputs that `kind` would have: no scales or zero points.
    pub operands: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    /// For the codes that it reads or writes.
    pub parameter_slots: Vec<ParameterSlots>,
    /// An operator that cannot be run stays in the graph, with the reason.
    pub body: Result<Body>,
}

impl Dim {
    pub fn fixed(&self) -> Option<usize> {
        if let Dim::Fixed(size) = self {
            Some(*size)
        } else {
            None
        }
    }
}

impl Node {
    /// With no name or role, and with its inputs as its operands.
    pub fn new(
        op: &str,
        inputs: Vec<Option<ValueId>>,
        outputs: Vec<Option<ValueId>>,
        body: Result<Body>,
    ) -> Node {
        let (name, attributes, operands) = (String::new(), String::new(), inputs.clone());
        Node {
            name,
            module: String::new(),
            op: op.into(),
            kind: OpKind::from_name(op),
            variant: Variant::Plain,
            role: Role::Other,
            activated: false,
            rounds_input: None,
            attributes,
            inputs,
            operands,
            outputs,
            parameter_slots: Vec::new(),
            body,
        }
    }

    /// Whether it is the plain float operator of this kind.
    pub fn is(&self, kind: OpKind) -> bool {
        self.variant == Variant::Plain && self.kind == kind
    }

    pub fn is_any(&self, kinds: &[OpKind]) -> bool {
        self.variant == Variant::Plain && kinds.contains(&self.kind)
    }

    pub fn is_quantized(&self) -> bool {
        self.variant == Variant::Quantized
    }

    pub fn reads(&self) -> impl Iterator<Item = ValueId> + '_ {
        self.inputs.iter().flatten().copied()
    }

    pub fn writes(&self) -> impl Iterator<Item = ValueId> + '_ {
        self.outputs.iter().flatten().copied()
    }

    pub fn operand(&self, index: usize) -> Option<ValueId> {
        self.operands.get(index).copied().flatten()
    }

    pub fn primitives(&self) -> impl Iterator<Item = &Primitive> {
        self.body
            .iter()
            .flat_map(|body| &body.steps)
            .map(|step| &step.primitive)
    }

    /// Whether it is a Gather along the first axis.
    pub fn picks_rows(&self) -> bool {
        self.is(OpKind::Gather)
            && self
                .primitives()
                .any(|step| matches!(step, Primitive::Gather(Indexing::Slices { axis: 0 })))
    }

    pub fn has_subgraphs(&self) -> bool {
        self.primitives()
            .any(|step| matches!(step, Primitive::If { .. } | Primitive::Loop { .. }))
    }

    pub fn is_random(&self) -> bool {
        self.primitives()
            .any(|step| matches!(step, Primitive::Random { .. }))
    }

    /// Whether it writes values into its first operand, at places that indices give.
    pub fn scatters(&self) -> bool {
        matches!(self.primitives().last(), Some(Primitive::Scatter { .. }))
    }

    /// The order of axes, if it is a Transpose that states one.
    pub fn transposition(&self) -> Option<&[i64]> {
        self.body
            .iter()
            .filter(|_| self.kind == OpKind::Transpose)
            .flat_map(|body| &body.steps)
            .find_map(|step| match &step.primitive {
                Primitive::Transpose(order) => order.as_deref(),
                _ => None,
            })
    }

    /// The first output.
    pub fn output(&self) -> Option<ValueId> {
        self.writes().next()
    }
}

impl Graph {
    /// A graph of one node, for a loop or a branch that is part of another operator's body.
    pub fn of_formula(
        op: &str,
        inputs: usize,
        formula: impl for<'a> FnOnce(&'a BodyBuilder, &[Expr<'a>]) -> Result<Vec<Expr<'a>>>,
    ) -> Result<Graph> {
        let builder = BodyBuilder::new(inputs);
        let results = formula(
            &builder,
            &Vec::from_iter((0..inputs).map(|slot| builder.input(slot))),
        )?;
        let (inputs, outputs) = (0..inputs, inputs..inputs + results.len());
        let value = |id: ValueId| Value {
            producer: outputs.contains(&id).then_some(0),
            ..Value::default()
        };
        let [reads, writes] = [&inputs, &outputs].map(|values| values.clone().map(Some).collect());
        Ok(Graph {
            values: (0..outputs.end).map(value).collect(),
            nodes: vec![Node::new(
                op,
                reads,
                writes,
                Ok(builder.finish(&[], &results)),
            )],
            inputs: inputs.collect(),
            outputs: outputs.collect(),
            channels_last: false,
        })
    }

    /// Gives each random node a seed of its own, which the same node has in a quantized version of the graph.
    pub fn seed_random_nodes(&mut self) {
        let mut nodes = Vec::from_iter(self.nodes.iter_mut().filter(|node| node.is_random()));
        tiny_sort::stable::sort_by(&mut nodes, |a, b| (&a.op, &a.name).cmp(&(&b.op, &b.name)));
        let steps = nodes
            .into_iter()
            .flat_map(|node| &mut node.body)
            .flat_map(|body| &mut body.steps);
        let seeds = steps.filter_map(|step| match &mut step.primitive {
            Primitive::Random { seed, .. } => Some(seed),
            _ => None,
        });
        seeds.zip(0..).for_each(|(seed, number)| *seed = number);
    }

    pub fn name(&self, value: ValueId) -> &str {
        &self.values[value].name
    }

    /// The name that callers of the model use.
    pub fn public_name(&self, value: ValueId) -> &str {
        self.values[value]
            .signature_name
            .as_deref()
            .unwrap_or(self.name(value))
    }

    pub fn producer(&self, value: ValueId) -> Option<&Node> {
        self.values[value].producer.map(|node| &self.nodes[node])
    }

    pub fn constant(&self, value: ValueId) -> Option<&Tensor> {
        self.values[value].constant.as_ref()
    }

    /// Names a node in a message. Many have no name of their own.
    pub fn describe(&self, node: &Node) -> String {
        match node.output() {
            Some(output) if node.name.is_empty() => {
                format!("the {} that makes \"{}\"", node.op, self.name(output))
            }
            _ => format!("{} node \"{}\"", node.op, node.name),
        }
    }

    /// Whether a node is a Gather from a table of floats.
    pub fn is_lookup(&self, node: &Node) -> bool {
        let table = node.operand(0).and_then(|table| self.constant(table));
        node.picks_rows()
            && table.is_some_and(|table| table.dtype().is_float() && table.rank() == 2)
    }

    /// The nodes that read each value.
    pub fn readers(&self) -> Vec<Vec<NodeId>> {
        let mut readers = vec![Vec::new(); self.values.len()];
        for (id, node) in self.nodes.iter().enumerate() {
            for value in node.reads() {
                if readers[value].last() != Some(&id) {
                    readers[value].push(id);
                }
            }
        }
        readers
    }

    /// The parameters of an integer value of this shape and type, if its scale and zero point are constant.
    pub fn static_params(
        &self,
        value: ValueId,
        shape: &[usize],
        code: DType,
    ) -> Option<QuantParams> {
        let Encoding {
            scale,
            zero,
            layout,
        } = self.values[value].encoding?;
        let zero = match zero {
            Some(zero) => Some(self.constant(zero)?),
            None => None,
        };
        layout.params(shape, code, self.constant(scale)?, zero).ok()
    }

    /// Reads integer codes as the real numbers that they stand for. Other tensors pass through.
    pub fn decoded(&self, value: ValueId, tensor: Tensor) -> Tensor {
        match self.static_params(value, tensor.shape(), tensor.dtype()) {
            Some(params) => tensor.with_params(params, DType::F32),
            None => tensor,
        }
    }
}

impl fmt::Display for Declared {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Some(shape) = &self.shape else {
            return write!(formatter, "{} of any shape", self.dtype);
        };
        let dims = shape.iter().map(|dim| match dim {
            Dim::Fixed(size) => size.to_string(),
            Dim::Dynamic(name) if name.is_empty() => "?".into(),
            Dim::Dynamic(name) => name.clone(),
        });
        write!(
            formatter,
            "{} [{}]",
            self.dtype,
            dims.collect::<Vec<_>>().join(", ")
        )
    }
}
