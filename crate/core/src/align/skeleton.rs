//! A model with its quantizers, casts, constants and shape arithmetic taken out, so that a float
//! model and its quantized version look alike.

use super::probe::{Facts, Probe};
use crate::graph::{Dynamic, Graph, Node, NodeId, Role, ValueId};
use crate::tensor::{DType, QuantParams};

pub type SignalId = usize;
pub type OpId = usize;

/// What a value depends on. Each class includes dependence on those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Constant,
    /// The inputs' shapes.
    Shape,
    /// A scale or zero point that is chosen for each sample.
    Parameter,
    Data,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Quantizer {
    Static(QuantParams),
    Dynamic(Dynamic),
    /// Rounding to a narrower float.
    Cast(DType),
}

impl Quantizer {
    pub fn dtype(&self) -> DType {
        match self {
            Quantizer::Static(params) => params.code,
            Quantizer::Dynamic(dynamic) if dynamic.symmetric => DType::I8,
            Quantizer::Dynamic(_) => DType::U8,
            Quantizer::Cast(dtype) => *dtype,
        }
    }
}

/// A tensor, together with its copies, casts and quantized forms.
pub struct Signal {
    /// In graph order, from the operator's own output on.
    pub values: Vec<ValueId>,
    /// The form that all of its readers see, which is the one compared.
    pub seen: ValueId,
    pub producer: Option<OpId>,
    pub consumers: Vec<OpId>,
    pub is_output: bool,
    /// It comes after a selection by value, so its order and size may differ between the models.
    pub reordered: bool,
}

pub struct Op {
    pub node: NodeId,
    /// The operands that are signals of this op's own class.
    pub ports: Vec<SignalId>,
    pub outputs: Vec<SignalId>,
}

pub struct Skeleton<'a> {
    pub graph: &'a Graph,
    pub probe: Probe,
    pub classes: Vec<Class>,
    pub signal_of: Vec<Option<SignalId>>,
    /// In graph order, like `ops`.
    pub signals: Vec<Signal>,
    pub ops: Vec<Op>,
}

pub fn classify(graph: &Graph) -> Vec<Class> {
    let mut classes: Vec<Class> = graph
        .values
        .iter()
        .map(|value| {
            if value.constant.is_some() {
                Class::Constant
            } else {
                Class::Data
            }
        })
        .collect();
    for node in &graph.nodes {
        // An operator that cannot run may compute anything, even from constants.
        let strongest = node
            .reads()
            .map(|value| classes[value])
            .max()
            .filter(|&class| class > Class::Constant);
        for (index, value) in node
            .writes()
            .enumerate()
            .filter(|&(_, value)| graph.constant(value).is_none())
        {
            classes[value] = match node.role {
                Role::Shape => Class::Shape,
                Role::DynamicQuantize if index > 0 => Class::Parameter,
                _ => strongest.unwrap_or(Class::Data),
            };
        }
    }
    classes
}

impl<'a> Skeleton<'a> {
    pub fn new(graph: &'a Graph, probe: Probe) -> Skeleton<'a> {
        let (classes, signal_of) = (classify(graph), vec![None; graph.values.len()]);
        let mut skeleton = Skeleton {
            graph,
            probe,
            classes,
            signal_of,
            signals: Vec::new(),
            ops: Vec::new(),
        };
        graph
            .inputs
            .iter()
            .for_each(|&input| _ = skeleton.add_signal(input, None, false));
        for (id, node) in graph.nodes.iter().enumerate() {
            match (skeleton.passes_on(node), node.output()) {
                (Some(signal), Some(output)) => {
                    skeleton.signal_of[output] = Some(signal);
                    skeleton.signals[signal].values.push(output);
                }
                _ => skeleton.add_op(id, node),
            }
        }
        for signal in graph
            .outputs
            .iter()
            .filter_map(|&output| skeleton.signal_of[output])
        {
            skeleton.signals[signal].is_output = true;
        }
        let readers = graph.readers();
        for signal in 0..skeleton.signals.len() {
            skeleton.signals[signal].seen = skeleton.form_seen(signal, &readers);
        }
        skeleton
    }

    fn add_signal(&mut self, value: ValueId, producer: Option<OpId>, reordered: bool) -> SignalId {
        self.signal_of[value] = Some(self.signals.len());
        self.signals.push(Signal {
            values: vec![value],
            seen: value,
            producer,
            consumers: Vec::new(),
            is_output: false,
            reordered,
        });
        self.signals.len() - 1
    }

    fn add_op(&mut self, id: NodeId, node: &Node) {
        // Position embeddings depend on shapes alone, and are still worth comparing.
        let is_table = |value: ValueId, facts: &Facts| {
            (facts.dtype.is_float() || self.graph.values[value].encoding.is_some())
                && facts.shape.iter().product::<usize>() > 4
        };
        let shown = |&value: &ValueId| match self.classes[value] {
            Class::Shape => self.probe.facts[value]
                .as_ref()
                .is_some_and(|facts| is_table(value, facts)),
            class => class == Class::Data,
        };
        let outputs: Vec<ValueId> = node.writes().filter(shown).collect();
        let Some(&first) = outputs.first() else {
            return;
        };
        let (op, mut ports) = (self.ops.len(), Vec::new());
        for (operand, signal) in node
            .operands
            .iter()
            .flatten()
            .filter_map(|&operand| Some((operand, self.signal_of[operand]?)))
        {
            if self.signals[signal].consumers.last() != Some(&op) {
                self.signals[signal].consumers.push(op);
            }
            ports.extend((self.classes[operand] == self.classes[first]).then_some(signal));
        }
        // Selecting by a mask that comes from the inputs alone gives the same order in both models.
        let selects = matches!(node.role, Role::Select)
            && ports.iter().any(|&port| self.follows_floats(port));
        let reordered = selects || ports.iter().any(|&port| self.signals[port].reordered);
        let outputs = outputs
            .into_iter()
            .map(|value| self.add_signal(value, Some(op), reordered))
            .collect();
        self.ops.push(Op {
            node: id,
            ports,
            outputs,
        });
    }

    fn follows_floats(&self, signal: SignalId) -> bool {
        let mut stack = vec![signal];
        let mut visited = std::collections::HashSet::new();
        while let Some(signal) = stack.pop() {
            if self.is_real(self.signals[signal].values[0]) {
                return true;
            }
            let ports = self.signals[signal]
                .producer
                .iter()
                .flat_map(|&op| &self.ops[op].ports);
            stack.extend(ports.filter(|&&port| visited.insert(port)));
        }
        false
    }

    /// The signal that a node hands on with no change but rounding.
    fn passes_on(&self, node: &Node) -> Option<SignalId> {
        let dtype = |value: ValueId| self.probe.facts[value].as_ref().map(|facts| facts.dtype);
        let mut operands = node.operands.iter().flatten().copied();
        let input = if matches!(node.role, Role::Mul | Role::Add) {
            operands.find(|&value| self.classes[value] == Class::Data)?
        } else {
            node.operand(0)?
        };
        let passes = match node.role {
            Role::Quantize | Role::Dequantize | Role::DynamicQuantize | Role::Copy => true,
            Role::Cast => {
                let (from, to) = (dtype(input)?, dtype(node.output()?)?);
                from == to || to.is_float() && (from.is_float() || self.awaits_scale(input))
            }
            Role::Mul => self.awaits_scale(input) && self.setting_of(node).is_some(),
            Role::Add => {
                self.awaits_scale(input)
                    && self.setting_of(node).is_some()
                    && !dtype(input)?.is_float()
            }
            _ => false,
        };
        self.signal_of[input].filter(|_| passes)
    }

    /// Follows a signal for as long as all of its readers take it through the same next form. A
    /// dynamic quantizer, or one from codes to other codes, counts as part of the operator that reads it.
    fn form_seen(&self, signal: SignalId, readers: &[Vec<NodeId>]) -> ValueId {
        let mut seen = self.signals[signal].values[0];
        let mut forms = vec![seen];
        while !forms.iter().any(|form| self.graph.outputs.contains(form)) {
            let nodes = forms
                .iter()
                .flat_map(|&form| &readers[form])
                .map(|&node| &self.graph.nodes[node]);
            let next = nodes.filter(|node| node.role != Role::Shape).map(|node| {
                node.output().filter(|&output| {
                    let requantizes =
                        node.role == Role::Quantize && self.params(forms[0]).is_some();
                    self.signal_of[output] == Some(signal)
                        && node.role != Role::DynamicQuantize
                        && !requantizes
                })
            });
            let Some(next) = next
                .collect::<Option<Vec<_>>>()
                .filter(|next| !next.is_empty())
            else {
                break;
            };
            let alike = |&form: &ValueId| {
                (&self.probe.facts[form], self.params(form))
                    == (&self.probe.facts[next[0]], self.params(next[0]))
            };
            if !next.iter().all(alike) {
                break;
            }
            forms = next;
            if self.is_real(forms[0]) || !self.is_real(seen) {
                seen = forms[0];
            }
        }
        seen
    }

    pub fn params(&self, value: ValueId) -> Option<QuantParams> {
        let facts = self.probe.facts[value].as_ref()?;
        self.graph.static_params(value, &facts.shape, facts.dtype)
    }

    /// Whether a value holds real numbers, as floats or as codes.
    pub fn is_real(&self, value: ValueId) -> bool {
        self.probe.facts[value]
            .as_ref()
            .is_some_and(|facts| facts.dtype.is_float())
            || self.params(value).is_some()
    }

    pub fn is_float32(&self, value: ValueId) -> bool {
        self.probe.facts[value]
            .as_ref()
            .is_some_and(|facts| facts.dtype == DType::F32)
    }

    pub fn node(&self, op: OpId) -> &'a Node {
        &self.graph.nodes[self.ops[op].node]
    }

    pub fn facts(&self, signal: SignalId) -> Option<&Facts> {
        self.probe.facts[self.signals[signal].seen].as_ref()
    }

    pub fn shape(&self, signal: SignalId) -> Option<&[usize]> {
        self.facts(signal).map(|facts| &facts.shape[..])
    }

    /// The value whose name users know the signal by.
    pub fn named_value(&self, signal: SignalId) -> ValueId {
        let Signal {
            values, producer, ..
        } = &self.signals[signal];
        values
            .iter()
            .copied()
            .find(|value| producer.is_some() && self.graph.outputs.contains(value))
            .unwrap_or(values[0])
    }

    pub fn name(&self, signal: SignalId) -> &'a str {
        self.graph.name(self.named_value(signal))
    }

    pub fn sole_consumer(&self, signal: SignalId) -> Option<OpId> {
        let Signal {
            consumers,
            is_output,
            ..
        } = &self.signals[signal];
        (consumers.len() == 1 && !is_output).then(|| consumers[0])
    }

    /// Whether an op is a Conv or MatMul with a constant weight.
    pub fn is_weighted(&self, op: OpId) -> bool {
        let node = self.node(op);
        node.role.is_linear()
            && node
                .operand(1)
                .is_some_and(|weight| self.classes[weight] == Class::Constant)
    }

    /// What a value has been rounded by, if it shows that.
    pub fn quantizer(&self, value: ValueId) -> Option<Quantizer> {
        let chosen = self.graph.values[value]
            .encoding
            .filter(|encoding| self.graph.constant(encoding.scale).is_none());
        let narrow = self.probe.facts[value]
            .as_ref()
            .map(|facts| facts.dtype)
            .filter(|dtype| dtype.is_narrow_float());
        let stated = self
            .graph
            .producer(value)
            .filter(|node| node.role == Role::Quantize)
            .and_then(|node| node.rounds_input);
        let dynamic = stated
            .or(chosen.map(|_| Dynamic::default()))
            .map(Quantizer::Dynamic);
        self.params(value)
            .map(Quantizer::Static)
            .or(narrow.map(Quantizer::Cast))
            .or(dynamic)
    }

    pub fn quantizers(&self, signal: SignalId) -> Vec<Quantizer> {
        let mut quantizers: Vec<Quantizer> = Vec::new();
        for &value in &self.signals[signal].values {
            quantizers.extend(
                self.quantizer(value)
                    .filter(|found| !quantizers.contains(found)),
            );
        }
        quantizers
    }
}
