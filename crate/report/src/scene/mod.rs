//! The graph laid out. The canvas and the SVG export both draw a [`Scene`], and colour it afterwards.

mod groups;
mod layout;
mod links;
#[cfg(test)]
mod tests;

pub use groups::{Groups, Item};

use super::GraphNode;
use crate::error::Result;
use crate::names::{shorten, shorten_all};
use crate::reading::Reading;
use crate::view::Scale;
use layout::Block;
use links::Wiring;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Labels are in a monospaced font and cut to fit, so nothing depends on measuring text.
pub const FONT: &str = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace";
pub const FONT_SIZE: f64 = 11.0;
pub const NODE_WIDTH: f64 = 224.0;
pub const NODE_HEIGHT: f64 = 36.0;
/// Of the bar that names an open group.
pub const HEADER_HEIGHT: f64 = 22.0;
pub const PADDING: f64 = 8.0;
/// The baselines of a node's two lines.
pub const BASELINES: [f64; 2] = [15.0, 29.0];

const LINE_CHARACTERS: usize = 31;
/// A group leaves room for its sign, and for a value on the same line.
const GROUP_CHARACTERS: usize = 24;
const STUB_CHARACTERS: usize = 14;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scene {
    pub size: [f64; 2],
    /// An open group comes before what it holds.
    pub boxes: Vec<Placed>,
    pub edges: Vec<Edge>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placed {
    pub item: Item,
    /// The group that it is in, unless that is the whole graph.
    pub home: Option<usize>,
    pub is_open: bool,
    /// Left, top, width and height.
    pub frame: [f64; 4],
    /// The operator, or how many layers a group has.
    pub title: String,
    pub name: String,
    /// The name, cut to fit.
    pub label: String,
    /// Names the inputs that come from too far away to draw.
    pub stub: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edge {
    pub ends: [Item; 2],
    /// From top to bottom.
    pub points: Vec<[f64; 2]>,
}

impl Placed {
    /// The first line.
    pub fn heading(&self) -> String {
        match self.item {
            Item::Node(_) => self.label.clone(),
            Item::Group(_) => format!("{} {}", if self.is_open { '−' } else { '+' }, self.label),
        }
    }

    /// The second line, cut to leave room for a value beside it. An open group has none.
    pub fn caption(&self, value: &str) -> Option<String> {
        let room = LINE_CHARACTERS.saturating_sub(value.chars().count() + 1);
        let title = self.title.replace("Normalization", "Norm");
        (!self.is_open).then(|| title.chars().take(room).collect())
    }

    pub fn value_baseline(&self) -> f64 {
        BASELINES[usize::from(!self.is_open)]
    }

    /// The part that is coloured, and that a click falls on.
    pub fn face(&self) -> [f64; 4] {
        let [left, top, width, height] = self.frame;
        [
            left,
            top,
            width,
            if self.is_open { HEADER_HEIGHT } else { height },
        ]
    }
}

/// A graph with its groups, which can be laid out with any of them open.
pub struct Outline {
    pub nodes: Vec<GraphNode>,
    pub groups: Groups,
    wiring: Wiring,
    node_labels: Vec<String>,
    group_labels: Vec<String>,
}

impl Outline {
    pub fn new(nodes: &[GraphNode]) -> Result<Outline> {
        ensure!(
            nodes
                .iter()
                .enumerate()
                .all(|(id, node)| node.inputs.iter().all(|&input| input < id)),
            "the graph is out of order"
        );
        let groups = Groups::new(nodes);
        let node_names = Vec::from_iter(nodes.iter().map(|node| &*node.name));
        let group_names = Vec::from_iter(groups.all.iter().map(|group| &*group.name));
        Ok(Outline {
            node_labels: shorten_all(&node_names, LINE_CHARACTERS),
            group_labels: shorten_all(&group_names, GROUP_CHARACTERS),
            nodes: nodes.to_vec(),
            wiring: Wiring::new(nodes, &groups),
            groups,
        })
    }

    pub fn every_group(&self) -> BTreeSet<usize> {
        (0..self.groups.root()).collect()
    }

    /// The nodes that a box stands for.
    pub fn members<'a>(&'a self, item: &'a Item) -> &'a [usize] {
        match item {
            Item::Node(id) => std::slice::from_ref(id),
            Item::Group(id) => self.groups.members(*id),
        }
    }

    /// What a box shows, from its nodes' readings. An open group leaves the colours to what it holds.
    pub fn reading(
        &self,
        placed: &Placed,
        scale: &Scale,
        readings: &[Option<Reading>],
    ) -> Option<Reading> {
        let members = self.members(&placed.item).iter();
        let reading =
            scale.read_together(members.filter_map(|&node| readings.get(node)?.as_ref()))?;
        let paint = if placed.is_open {
            scale.theme.unscored
        } else {
            reading.paint
        };
        Some(Reading { paint, ..reading })
    }

    pub fn lay_out(&self, open: &BTreeSet<usize>) -> Result<Scene> {
        Ok(self.lay_out_group(self.groups.root(), open)?.0)
    }

    fn describe(&self, item: Item, home: Option<usize>, is_open: bool, frame: [f64; 4]) -> Placed {
        let (title, name, label) = match item {
            Item::Node(id) => (
                self.nodes[id].op.clone(),
                &self.nodes[id].name,
                &self.node_labels[id],
            ),
            Item::Group(id) => (
                format!("{} layers", self.groups.members(id).len()),
                &self.groups.all[id].name,
                &self.group_labels[id],
            ),
        };
        let stub = self
            .wiring
            .stubs
            .get(&item)
            .filter(|_| !is_open)
            .map(|sources| {
                let more = if sources.len() > 1 {
                    format!(" +{}", sources.len() - 1)
                } else {
                    String::new()
                };
                let first = sources
                    .first()
                    .map_or("", |&source| &self.nodes[source].name);
                format!(
                    "↓{}{more}",
                    shorten(first, STUB_CHARACTERS.saturating_sub(more.len()))
                )
            });
        Placed {
            item,
            home,
            is_open,
            frame,
            title,
            name: name.clone(),
            label: label.clone(),
            stub,
        }
    }

    fn lay_out_group(&self, group: usize, open: &BTreeSet<usize>) -> Result<(Scene, Block)> {
        let (children, home) = (
            &self.groups.all[group].children,
            (group != self.groups.root()).then_some(group),
        );
        let inside = |child: &Item| match child {
            Item::Group(id) if open.contains(id) => self.lay_out_group(*id, open).map(Some),
            _ => Ok(None),
        };
        let insides = children.iter().map(inside).collect::<Result<Vec<_>>>()?;
        let closed = Block {
            size: [NODE_WIDTH, NODE_HEIGHT],
            ports: [None; 2],
        };
        let blocks = Vec::from_iter(
            insides
                .iter()
                .map(|inside| inside.as_ref().map_or(closed, |inside| inside.1)),
        );
        let (top, margin) = if home.is_some() {
            (HEADER_HEIGHT, 16.0)
        } else {
            (0.0, 24.0)
        };
        let laid = layout::lay_out(&blocks, &self.wiring.links[group], top, margin)?;

        let edges = laid.routes.into_iter().map(|schedule| Edge {
            ends: schedule
                .ends
                .map(|end| end.map_or(Item::Group(group), |child| children[child])),
            points: schedule.points,
        });
        let mut scene = Scene {
            size: laid.whole.size,
            boxes: Vec::new(),
            edges: edges.collect(),
        };
        for (((&item, inside), block), [x, y]) in
            children.iter().zip(insides).zip(blocks).zip(laid.corners)
        {
            scene.boxes.push(self.describe(
                item,
                home,
                inside.is_some(),
                [x, y, block.size[0], block.size[1]],
            ));
            let Some((
                Scene {
                    mut boxes,
                    mut edges,
                    ..
                },
                _,
            )) = inside
            else {
                continue;
            };
            let points = edges
                .iter_mut()
                .flat_map(|edge| &mut edge.points)
                .map(|point| &mut point[..]);
            for point in points.chain(boxes.iter_mut().map(|placed| &mut placed.frame[..])) {
                (point[0], point[1]) = (point[0] + x, point[1] + y);
            }
            scene.boxes.extend(boxes);
            scene.edges.extend(edges);
        }
        Ok((scene, laid.whole))
    }
}
