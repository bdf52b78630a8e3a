//! Where quantizers go, as far as that is known before calibration.

use super::changes::Changes;
use super::flow::{self, factors};
use super::fusion::{FusionGroups, Part};
use super::select::Selection;
use crate::align::Skeleton;
use crate::graph::{Graph, Node, OpKind, ValueId};
use crate::recipe::{Override, Placement, Recipe, Scheme};

pub struct Layout {
    pub groups: FusionGroups,
    pub placement: Placement,
    pub is_activation: Vec<bool>,
}

impl Layout {
    pub fn new(
        skeleton: &Skeleton,
        selection: &Selection,
        recipe: &Recipe,
        changes: &mut Changes,
    ) -> Layout {
        let placement = match recipe.placement {
            Placement::Auto if flow::has_attention(skeleton) => Placement::Inputs,
            Placement::Auto => Placement::EveryTensor,
            chosen => chosen,
        };
        let groups = FusionGroups::find(skeleton, selection, recipe.fuse, changes);
        let layout = Layout {
            groups,
            placement,
            is_activation: flow::activations(skeleton),
        };
        for rule in layout.idle_overrides(skeleton.graph, recipe) {
            changes.note(
                "Had no effect, as its nodes have no quantizers here",
                &rule.nodes,
            );
        }
        layout
    }

    /// Those that select only nodes with no quantizers, under their scheme or the recipe's.
    fn idle_overrides<'a>(&self, graph: &Graph, recipe: &'a Recipe) -> Vec<&'a Override> {
        let reaches_all = |scheme: Scheme| {
            scheme == Scheme::Fp16
                || scheme.needs_calibration() && self.placement == Placement::EveryTensor
        };
        let has_effect = |part: &&Part| {
            let first = &graph.nodes[part.nodes[0]];
            factors(first) > 0
                || graph.is_lookup(first)
                || reaches_all(part.scheme)
                || reaches_all(recipe.scheme)
        };
        let is_idle = |index: &usize| {
            let selected = || {
                self.groups
                    .parts
                    .iter()
                    .filter(|part| part.rule == Some(*index))
            };
            selected().count() > 0 && !selected().any(|part| has_effect(&part))
        };
        (0..recipe.overrides.len())
            .filter(is_idle)
            .map(|index| &recipe.overrides[index])
            .collect()
    }

    /// The values whose ranges a plan may ask for, in graph order.
    pub fn to_observe(&self, skeleton: &Skeleton) -> Vec<ValueId> {
        let graph = skeleton.graph;
        let mut values = Vec::new();
        for (id, node) in graph.nodes.iter().enumerate() {
            let (scheme, all) = (
                self.groups.part(id).scheme,
                node.reads().chain(node.writes()),
            );
            match self.placement {
                _ if scheme == Scheme::Fp16 => values.extend(all),
                _ if !scheme.needs_calibration() => {}
                Placement::Inputs => {
                    values.extend((0..factors(node)).filter_map(|slot| node.operand(slot)))
                }
                _ => values.extend(all.filter(|&value| !self.groups.inner[value])),
            }
        }
        if !values.is_empty() {
            values.extend(&graph.inputs);
            values.extend(
                graph
                    .nodes
                    .iter()
                    .filter(|node| node.is(OpKind::ConstantOfShape))
                    .filter_map(Node::output),
            );
        }
        values.retain(|&value| skeleton.is_float32(value) && graph.constant(value).is_none());
        tiny_sort::stable::sort(&mut values);
        values.dedup();
        values
    }
}
