//! Groups of nodes that a runtime computes as one, and that therefore have no quantizers inside.

use super::changes::Changes;
use super::select::{Rule, Selection};
use crate::align::{Class, Skeleton};
use crate::graph::{Graph, Node, NodeId, OpKind, Role, ValueId};
use crate::recipe::{Fusion, Scheme};
use std::collections::{BTreeSet, HashMap, HashSet};

/// The longest decomposition of a norm or an activation.
const MAX_DECOMPOSED_NODES: usize = 24;
const ARITHMETIC: &[OpKind] = &[
    OpKind::Add,
    OpKind::Sub,
    OpKind::Mul,
    OpKind::Div,
    OpKind::Neg,
    OpKind::Pow,
    OpKind::Cast,
    OpKind::Expand,
    OpKind::Abs,
    OpKind::Max,
    OpKind::Min,
];
const REDUCTIONS: &[OpKind] = &[
    OpKind::ReduceMean,
    OpKind::ReduceSum,
    OpKind::ReduceMax,
    OpKind::ReduceL2,
];
/// Each with the operator that it is taken to be part of when there is no reduction, if that has a name.
const CURVES: &[(OpKind, Option<OpKind>)] = &[
    (OpKind::Erf, Some(OpKind::Gelu)),
    (OpKind::Softplus, Some(OpKind::Mish)),
    (OpKind::Tanh, Some(OpKind::Gelu)),
    (OpKind::Sigmoid, Some(OpKind::Swish)),
    (OpKind::HardSigmoid, Some(OpKind::HardSwish)),
    (OpKind::Clip, Some(OpKind::HardSwish)),
    (OpKind::Exp, None),
    (OpKind::Sqrt, None),
    (OpKind::Reciprocal, None),
    (OpKind::ReduceL2, None),
];
const ACTIVATIONS: &[OpKind] = &[
    OpKind::LeakyRelu,
    OpKind::PRelu,
    OpKind::HardSwish,
    OpKind::HardSigmoid,
    OpKind::Sigmoid,
    OpKind::Tanh,
    OpKind::Gelu,
    OpKind::FastGelu,
    OpKind::QuickGelu,
    OpKind::Swish,
    OpKind::Mish,
    OpKind::Elu,
    OpKind::Selu,
    OpKind::Celu,
    OpKind::Softplus,
];

/// One operator as users think of it: a node, a MatMul with its bias, or a decomposed norm or activation.
pub struct Part {
    pub kind: OpKind,
    pub nodes: Vec<NodeId>,
    pub scheme: Scheme,
    /// The override that gave it that.
    pub rule: Rule,
    /// The scheme whose activations its result is like.
    pub result: Scheme,
    /// The first part of its layer.
    pub head: usize,
}

pub struct FusionGroups {
    /// In graph order.
    pub parts: Vec<Part>,
    /// For each node.
    pub part_of: Vec<usize>,
    /// For each value: whether it stays inside a fusion group.
    pub inner: Vec<bool>,
}

struct Finder<'a> {
    skeleton: &'a Skeleton<'a>,
    /// Without those that read a shape alone.
    readers: Vec<Vec<NodeId>>,
    outputs: HashSet<ValueId>,
}

impl Part {
    pub fn is_decomposed_norm(&self) -> bool {
        self.nodes.len() > 1
            && matches!(
                self.kind,
                OpKind::LayerNormalization
                    | OpKind::RMSNormalization
                    | OpKind::LpNormalization
                    | OpKind::Softmax
            )
    }
}

impl<'a> Finder<'a> {
    fn node(&self, id: NodeId) -> &'a Node {
        &self.skeleton.graph.nodes[id]
    }

    fn data_reads(&self, id: NodeId) -> BTreeSet<ValueId> {
        self.node(id)
            .reads()
            .filter(|&value| self.skeleton.classes[value] == Class::Data)
            .collect()
    }

    /// All readers of a node's result, unless that is also an output of the model.
    fn followers(&self, id: NodeId) -> Option<&[NodeId]> {
        let output = self
            .node(id)
            .output()
            .filter(|output| !self.outputs.contains(output))?;
        Some(&self.readers[output])
    }

    /// The only reader of a node's result, if it has one of these roles and its other operand is a constant that `fits`.
    fn constant_step(
        &self,
        id: NodeId,
        roles: &[Role],
        fits: impl Fn(&[usize]) -> bool,
    ) -> Option<NodeId> {
        let &[next] = self.followers(id)? else {
            return None;
        };
        let constant = self
            .node(next)
            .reads()
            .find_map(|value| self.skeleton.graph.constant(value))?;
        (roles.contains(&self.node(next).role)
            && self.node(next).inputs.len() == 2
            && fits(constant.shape()))
        .then_some(next)
    }

    /// Paths that fork at `source`, read nothing else, and have all met again after a curve.
    fn closed_region(&self, source: ValueId) -> Option<BTreeSet<NodeId>> {
        let graph = self.skeleton.graph;
        let is_curve = |id: &NodeId| CURVES.iter().any(|(kind, _)| *kind == self.node(*id).kind);
        let (mut made, mut queue) = (
            BTreeSet::from([source]),
            BTreeSet::from_iter(self.readers[source].iter().copied()),
        );
        while let Some(id) = queue
            .pop_first()
            .filter(|_| made.len() <= MAX_DECOMPOSED_NODES)
        {
            let (op, reads) = (&self.node(id).kind, self.data_reads(id));
            if !(ARITHMETIC.contains(op) || REDUCTIONS.contains(op) || is_curve(&id))
                || !reads.is_subset(&made)
            {
                continue;
            }
            made.extend(self.node(id).output());
            queue.extend(self.followers(id).unwrap_or_default());
            let (mut region, mut stack) = (BTreeSet::new(), vec![id]);
            while let Some(member) = stack.pop() {
                if region.insert(member) {
                    let inner = self
                        .data_reads(member)
                        .into_iter()
                        .filter(|&value| value != source);
                    stack.extend(inner.filter_map(|value| graph.values[value].producer));
                }
            }
            let stays_inside = |&member: &NodeId| {
                member == id
                    || self
                        .followers(member)
                        .is_some_and(|next| next.iter().all(|next| region.contains(next)))
            };
            let forks = self.readers[source]
                .iter()
                .filter(|reader| region.contains(reader))
                .count()
                > 1;
            if reads.len() > 1
                && forks
                && region.iter().any(is_curve)
                && region.iter().all(stays_inside)
            {
                return Some(region);
            }
        }
        None
    }

    fn decomposed_from(&self, source: ValueId) -> Option<(OpKind, Vec<NodeId>)> {
        let mut nodes = Vec::from_iter(self.closed_region(source)?);
        let has = |kind: &OpKind| nodes.iter().any(|&id| self.node(id).kind == *kind);
        let is_norm = REDUCTIONS.iter().any(has);
        let kind = match () {
            _ if !is_norm => CURVES
                .iter()
                .find(|(op, _)| has(op))?
                .1
                .clone()
                .unwrap_or(OpKind::from_name("Activation")),
            _ if has(&OpKind::Exp) => OpKind::Softmax,
            _ if has(&OpKind::Sub) => OpKind::LayerNormalization,
            _ if has(&OpKind::ReduceMean) => OpKind::RMSNormalization,
            _ => OpKind::LpNormalization,
        };
        let tail: &[&[Role]] = if is_norm {
            &[&[Role::Mul], &[Role::Add]]
        } else {
            &[&[Role::Mul, Role::Div]]
        };
        for roles in tail {
            let fits = |shape: &[usize]| {
                shape.iter().filter(|&&size| size > 1).count() <= usize::from(is_norm)
            };
            nodes.extend(self.constant_step(nodes[nodes.len() - 1], roles, fits));
        }
        Some((kind, nodes))
    }

    /// The Add that gives a MatMul its bias.
    fn bias_of(&self, id: NodeId) -> Option<NodeId> {
        let weight = self.skeleton.graph.constant(
            self.node(id)
                .operand(1)
                .filter(|_| self.node(id).is(OpKind::MatMul))?,
        )?;
        let columns = weight.shape().last().filter(|_| weight.rank() > 1)?;
        self.constant_step(id, &[Role::Add], |shape| {
            shape.last() == Some(columns) && shape.iter().product::<usize>() == *columns
        })
    }

    fn parts(&self) -> Vec<Part> {
        let graph = self.skeleton.graph;
        let (mut parts, mut taken) = (Vec::new(), vec![false; graph.nodes.len()]);
        let mut by_source = HashMap::new();
        for (id, node) in graph.nodes.iter().enumerate() {
            if taken[id] {
                continue;
            }
            let is_free = |nodes: &[NodeId]| {
                nodes.contains(&id) && nodes.iter().all(|&member| !taken[member])
            };
            let decomposed = self.data_reads(id).first().and_then(|&source| {
                by_source
                    .entry(source)
                    .or_insert_with(|| self.decomposed_from(source))
                    .clone()
            });
            let (kind, nodes) = decomposed
                .filter(|(_, nodes)| is_free(nodes))
                .unwrap_or_else(|| {
                    (
                        OpKind::from_name(&node.op),
                        [id].into_iter().chain(self.bias_of(id)).collect(),
                    )
                });
            nodes.iter().for_each(|&member| taken[member] = true);
            parts.push(Part {
                kind,
                nodes,
                scheme: Scheme::Float,
                rule: None,
                result: Scheme::Float,
                head: parts.len(),
            });
        }
        parts
    }

    /// A layer, and then its batch norm and its activation.
    fn chain(&self, head: usize, groups: &FusionGroups, fusion: Fusion) -> Vec<usize> {
        let first = self.node(groups.parts[head].nodes[0]);
        let mut chain = vec![head];
        let is_layer = first.role.is_linear()
            || groups.parts[head].nodes.len() == 1
                && matches!(first.role, Role::Add | Role::BatchNorm { .. });
        let next = |chain: &[usize]| {
            let followers = self
                .followers(*groups.parts[*chain.last()?].nodes.last()?)
                .filter(|_| is_layer)?;
            let part = groups.part_of[*followers.first()?];
            let is_whole = followers.iter().all(|&id| groups.part_of[id] == part);
            (is_whole && self.data_reads(followers[0]).len() == 1).then_some(part)
        };
        chain.extend(next(&chain).filter(|&part| {
            first.role.is_linear() && groups.parts[part].kind == OpKind::BatchNormalization
        }));
        chain.extend(next(&chain).filter(|&part| {
            let kind = &groups.parts[part].kind;
            matches!(kind, OpKind::Relu | OpKind::Clip)
                || fusion == Fusion::Activations && ACTIVATIONS.contains(kind)
        }));
        chain
    }
}

impl FusionGroups {
    pub fn find(
        skeleton: &Skeleton,
        selection: &Selection,
        fusion: Fusion,
        changes: &mut Changes,
    ) -> FusionGroups {
        let graph = skeleton.graph;
        let mut readers = graph.readers();
        readers
            .iter_mut()
            .for_each(|readers| readers.retain(|&id| graph.nodes[id].role != Role::Shape));
        let finder = Finder {
            skeleton,
            readers,
            outputs: graph.outputs.iter().copied().collect(),
        };
        let mut groups = FusionGroups {
            parts: finder.parts(),
            part_of: vec![0; graph.nodes.len()],
            inner: vec![false; graph.values.len()],
        };
        for (index, part) in groups.parts.iter().enumerate() {
            part.nodes.iter().for_each(|&id| groups.part_of[id] = index);
        }
        let mut is_tail = vec![false; groups.parts.len()];
        for head in 0..groups.parts.len() {
            if !is_tail[head] {
                let chain = finder.chain(head, &groups, fusion);
                chain.iter().for_each(|&part| is_tail[part] = true);
                groups.assign_schemes(&finder, &chain, selection);
                groups.close(&finder, &chain, changes);
            }
        }
        groups
    }

    /// A name selects its whole fusion group. An operator selects its own part, and what follows a layer goes with it.
    fn assign_schemes(&mut self, finder: &Finder, chain: &[usize], selection: &Selection) {
        let graph = finder.skeleton.graph;
        let members = chain.iter().flat_map(|&part| &self.parts[part].nodes);
        let choice = selection.layer_choice(graph, members.clone().map(|&id| finder.node(id)));
        let mut inherited = members
            .map(|&id| selection.by_name(graph, finder.node(id)))
            .max()
            .flatten();
        for &index in chain {
            let part = &mut self.parts[index];
            let ops = part
                .nodes
                .iter()
                .map(|&id| finder.node(id))
                .filter(|node| !node.is_any(ARITHMETIC))
                .map(|node| &*node.op);
            let rule = ops
                .chain([part.kind.name()])
                .map(|op| selection.by_operator(op))
                .max()
                .flatten()
                .max(inherited);
            part.scheme = choice
                .and_then(|choice| choice.scheme)
                .unwrap_or(selection.scheme(graph, finder.node(part.nodes[0]), rule));
            (part.rule, part.result, part.head) = (
                rule,
                choice
                    .and_then(|choice| choice.result)
                    .unwrap_or(part.scheme),
                chain[0],
            );
            inherited = if index == chain[0] { rule } else { inherited };
        }
    }

    fn close(&mut self, finder: &Finder, chain: &[usize], changes: &mut Changes) {
        let parts: Vec<&Part> = chain.iter().map(|&part| &self.parts[part]).collect();
        for group in parts.chunk_by(|a, b| a.scheme == b.scheme) {
            let members = group.iter().flat_map(|part| &part.nodes);
            let results: Vec<ValueId> =
                members.filter_map(|&id| finder.node(id).output()).collect();
            let Some((&last, inner @ [_, ..])) = results.split_last() else {
                continue;
            };
            inner.iter().for_each(|&value| self.inner[value] = true);
            let name = |part: &&Part| match part.nodes.len() {
                1 => part.kind.name().into(),
                _ if part.kind == OpKind::MatMul => "MatMul+Add".into(),
                _ => format!("decomposed {}", part.kind.name()),
            };
            let kinds: Vec<String> = group.iter().map(name).collect();
            changes.note(
                &format!("Treated {} as one operator", kinds.join("+")),
                finder.skeleton.graph.name(last),
            );
        }
    }

    /// The node and input that hold a layer's bias.
    pub fn bias_place(&self, graph: &Graph, layer: NodeId) -> (NodeId, usize) {
        match self.part(layer).nodes[..] {
            [_, add] => (
                add,
                usize::from(graph.nodes[add].inputs[0] == graph.nodes[layer].output()),
            ),
            _ => (layer, 2),
        }
    }

    pub fn part(&self, node: NodeId) -> &Part {
        &self.parts[self.part_of[node]]
    }
}
