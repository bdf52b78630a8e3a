//! The graph laid out. The canvas and the SVG export both draw a [`Scene`], and colour it afterwards.

mod groups;
mod layout;
mod links;
#[cfg(test)]
mod tests;

pub use groups::{Groups, Item};

use super::GraphNode;
use crate::error::Result;
use crate::reading::Reading;
use layout::Block;
use links::Wiring;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Labels are in a monospaced font and cut to fit, so nothing depends on measuring text.
pub const FONT: &str = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace";
pub const FONT_SIZE: f64 = 11.0;
pub const NODE_WIDTH: f64 = 184.0;
pub const NODE_HEIGHT: f64 = 38.0;
/// Of the bar that names an open group.
pub const HEADER_HEIGHT: f64 = 22.0;
pub const PADDING: f64 = 8.0;
/// The baselines of a node's two lines.
pub const BASELINES: [f64; 2] = [15.5, 30.5];

const LINE_CHARACTERS: usize = 25;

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
    /// Names the inputs that come from too far away to draw.
    pub stub: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edge {
    pub ends: [Item; 2],
    /// From top to bottom.
    pub points: Vec<[f64; 2]>,
}

/// Keeps the end, which is what tells the layers of one model apart.
pub fn shorten(text: &str, most: usize) -> String {
    match text.chars().count().checked_sub(most) {
        Some(extra @ 1..) => format!("…{}", String::from_iter(text.chars().skip(extra + 1))),
        _ => text.into(),
    }
}

/// PyTorch ends every name this way.
fn plain_name(name: &str) -> &str {
    name.trim_end_matches("_output_0")
}

impl Placed {
    /// The first line, cut to leave room for a value beside it.
    pub fn heading(&self, value: &str) -> String {
        let room = LINE_CHARACTERS.saturating_sub(value.chars().count() + 1);
        match self.item {
            Item::Group(_) if self.is_open => {
                let more = (self.frame[2] - NODE_WIDTH) / (0.61 * FONT_SIZE);
                format!(
                    "− {}",
                    shorten(
                        plain_name(&self.name),
                        (room + more as usize).saturating_sub(2)
                    )
                )
            }
            Item::Group(_) => format!("+ {}", self.title).chars().take(room).collect(),
            Item::Node(_) => self
                .title
                .replace("Normalization", "Norm")
                .chars()
                .take(room)
                .collect(),
        }
    }

    /// The second line, which an open group has no room for.
    pub fn caption(&self) -> Option<String> {
        (!self.is_open).then(|| shorten(plain_name(&self.name), LINE_CHARACTERS))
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
        Ok(Outline {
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

    /// Of the nodes' readings, the worst that a box stands for.
    pub fn worst<'a>(&self, item: Item, readings: &'a [Option<Reading>]) -> Option<&'a Reading> {
        let own = self
            .members(&item)
            .iter()
            .filter_map(|&node| readings.get(node)?.as_ref());
        own.min_by(|a, b| a.rank.total_cmp(&b.rank))
    }

    pub fn lay_out(&self, open: &BTreeSet<usize>) -> Result<Scene> {
        Ok(self.lay_out_group(self.groups.root(), open)?.0)
    }

    fn describe(&self, item: Item, home: Option<usize>, is_open: bool, frame: [f64; 4]) -> Placed {
        let (title, name) = match item {
            Item::Node(id) => (self.nodes[id].op.clone(), &self.nodes[id].tensor),
            Item::Group(id) => (
                format!("{} layers", self.groups.members(id).len()),
                &self.groups.all[id].name,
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
                    .map_or("", |&source| plain_name(&self.nodes[source].tensor));
                format!(
                    "↓{}{more}",
                    shorten(first, (LINE_CHARACTERS / 2 + 1).saturating_sub(more.len()))
                )
            });
        Placed {
            item,
            home,
            is_open,
            frame,
            title,
            name: name.clone(),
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
            (HEADER_HEIGHT, 14.0)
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
