//! The parts that an output was joined from. Boxes up to 640 would hide ruined scores up to 1, and so would padding.

use crate::align::{Class, Skeleton};
use crate::error::Result;
use crate::exec::{Run, run_node};
use crate::graph::{Graph, Node, NodeId, Primitive, Role, ValueId};
use crate::tensor::{DType, Tensor};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// Parts are traced as numbers from here on, which no operator fills in by itself.
const FIRST_TRACER: f32 = 4097.0;

#[derive(Clone, Copy)]
pub struct Leaf {
    pub value: ValueId,
    /// It holds classes or indices that were cast to floats.
    pub is_discrete: bool,
}

#[derive(Default)]
pub struct Parts {
    pub leaves: Vec<Leaf>,
    /// The constants that are joined with them.
    padding: Vec<ValueId>,
    /// The nodes that carry them to the output.
    route: BTreeMap<NodeId, Step>,
    /// Shapes, indices and conditions that those nodes read.
    settings: Vec<ValueId>,
}

/// How a node passes values on to its result.
struct Step {
    carried: Vec<ValueId>,
    /// It changes each value where it is, and so is not run.
    is_in_place: bool,
    /// It puts values of several origins together.
    joins: bool,
    /// It only moves values, to places that are the same on every sample.
    is_fixed_move: bool,
}

fn step_of(float: &Skeleton, node: &Node) -> Option<Step> {
    let is_data = |value: &ValueId| float.classes[*value] == Class::Data;
    let (first, reals) = (
        Vec::from_iter(node.operand(0)),
        Vec::from_iter(node.reads().filter(|&value| float.is_real(value))),
    );
    let step = |carried: Vec<ValueId>, joins: bool| Step {
        carried,
        is_in_place: false,
        joins,
        is_fixed_move: false,
    };
    let is_where = matches!(Vec::from_iter(node.primitives())[..], [Primitive::Where]);
    let step = match node.role {
        _ if node.inputs != node.operands => return None,
        Role::Concat => Step {
            is_fixed_move: true,
            ..step(node.reads().collect(), true)
        },
        Role::Cast => Step {
            is_in_place: true,
            is_fixed_move: true,
            ..step(first, false)
        },
        role if role.only_moves() => Step {
            is_fixed_move: !node.reads().skip(1).any(|value| is_data(&value)),
            ..step(first, false)
        },
        Role::Pad => step(reals.clone(), reals.len() > 1),
        Role::Add | Role::Sub | Role::Mul | Role::Div | Role::Clamp
            if node.reads().filter(is_data).count() == 1 =>
        {
            let shape =
                |value: ValueId| float.probe.facts[value].as_ref().map(|facts| &facts.shape);
            let input = node
                .reads()
                .find(is_data)
                .filter(|&input| shape(input) == node.output().and_then(shape))?;
            Step {
                is_in_place: true,
                ..step(vec![input], false)
            }
        }
        _ if node.scatters() => step(reals, true),
        _ if is_where => step(reals.clone(), !reals.iter().all(is_data)),
        _ => return None,
    };
    Some(step).filter(|step| !step.carried.is_empty())
}

/// Whether each value is joined from parts: as a Concat's result that was only moved, and in any way.
pub fn joined_values(float: &Skeleton) -> Vec<[bool; 2]> {
    let mut joined = vec![[false; 2]; float.graph.values.len()];
    for node in &float.graph.nodes {
        let Some(step) = step_of(float, node) else {
            continue;
        };
        let follows =
            |how: usize| step.joins || step.carried.iter().any(|&value| joined[value][how]);
        let found = [step.is_fixed_move && follows(0), follows(1)];
        node.writes()
            .filter(|&value| float.graph.constant(value).is_none())
            .for_each(|value| joined[value] = found);
    }
    joined
}

fn is_discrete(float: &Skeleton, mut value: ValueId) -> bool {
    while let Some(source) = float
        .graph
        .producer(value)
        .filter(|node| {
            node.role == Role::Cast || node.role.only_moves() && node.role != Role::Concat
        })
        .and_then(|node| node.operand(0))
        .filter(|_| float.is_real(value))
    {
        value = source;
    }
    !float.is_real(value)
}

impl Parts {
    pub fn find(float: &Skeleton, joined: &[[bool; 2]], output: ValueId) -> Parts {
        let (mut ends, mut route, mut settings) =
            (BTreeSet::new(), BTreeMap::new(), BTreeSet::new());
        // Past a Concat only moves are followed, or a detector's scores would fall apart into its strides.
        let mut stack = Vec::from_iter(joined[output][1].then_some((output, false)));
        while let Some((value, is_past_concat)) = stack.pop() {
            let producer = float.graph.values[value]
                .producer
                .filter(|_| joined[value][usize::from(!is_past_concat)]);
            match producer.and_then(|id| Some((id, step_of(float, &float.graph.nodes[id])?))) {
                Some((id, _)) if route.contains_key(&id) => {}
                Some((id, step)) => {
                    let node = &float.graph.nodes[id];
                    stack.extend(
                        step.carried
                            .iter()
                            .map(|&carried| (carried, is_past_concat || node.role == Role::Concat)),
                    );
                    settings.extend(
                        node.reads()
                            .filter(|value| !step.is_in_place && !step.carried.contains(value)),
                    );
                    route.insert(id, step);
                }
                None => _ = ends.insert(value),
            }
        }
        let (leaves, padding): (Vec<_>, _) = ends
            .into_iter()
            .partition(|&value| float.classes[value] == Class::Data);
        let leaves = leaves
            .into_iter()
            .map(|value| Leaf {
                value,
                is_discrete: is_discrete(float, value),
            })
            .collect();
        Parts {
            leaves,
            padding,
            route,
            settings: Vec::from_iter(settings),
        }
    }

    pub fn taps(&self) -> impl Iterator<Item = ValueId> + '_ {
        self.leaves
            .iter()
            .map(|leaf| leaf.value)
            .chain(self.padding.iter().chain(&self.settings).copied())
    }

    /// The part that each value of the output is from, or `None` for padding. It is empty if there are no parts.
    pub fn numbers(
        &self,
        graph: &Graph,
        run: &mut Run,
        output: ValueId,
    ) -> Result<Vec<Option<u32>>> {
        // A value may be both a part and a setting.
        let (mut tracers, mut settings) = (HashMap::new(), HashMap::new());
        for (number, value) in self.taps().enumerate() {
            let tensor = run.take(value)?;
            if number < self.leaves.len() + self.padding.len() {
                let tracer = Tensor::scalar(DType::F32, f64::from(FIRST_TRACER) + number as f64);
                tracers.insert(value, tracer.broadcast_to(tensor.shape())?);
            } else {
                settings.insert(value, tensor);
            }
        }
        for (&id, step) in &self.route {
            let node = &graph.nodes[id];
            let read = |value: ValueId| {
                if step.carried.contains(&value) {
                    &tracers
                } else {
                    &settings
                }
                .get(&value)
                .cloned()
            };
            let outputs = if step.is_in_place {
                Vec::from_iter(read(step.carried[0]))
            } else {
                run_node(
                    node,
                    node.inputs.iter().map(|&input| read(input?)).collect(),
                )?
            };
            tracers.extend(
                node.outputs
                    .iter()
                    .zip(outputs)
                    .filter_map(|(value, tensor)| Some(((*value)?, tensor))),
            );
        }
        let traced = tracers.remove(&output).filter(|_| !self.leaves.is_empty());
        let parts = FIRST_TRACER..FIRST_TRACER + self.leaves.len() as f32;
        let number = |tracer: f32| {
            parts
                .contains(&tracer)
                .then_some((tracer - FIRST_TRACER) as u32)
        };
        Ok(traced
            .map_or(Ok(Vec::new()), Tensor::into_vec)?
            .into_iter()
            .map(number)
            .collect())
    }
}
