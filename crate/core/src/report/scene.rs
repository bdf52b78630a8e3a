//! The graph laid out, once. The canvas and the SVG export both draw this, and colour it afterwards.

use super::GraphNode;
use crate::error::Result;
use dugong::graphlib::{Graph, GraphOptions};
use dugong::{EdgeLabel, GraphLabel, NodeLabel, Point};
use serde::{Deserialize, Serialize};

/// Labels are in a monospaced font and cut to fit, so nothing depends on measuring text.
pub const FONT: &str = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace";
pub const FONT_SIZE: f64 = 11.0;
pub const NODE_WIDTH: f64 = 184.0;
pub const NODE_HEIGHT: f64 = 38.0;
pub const PADDING: f64 = 8.0;
/// The baselines of a node's two lines.
pub const BASELINES: [f64; 2] = [15.5, 30.5];
pub const EDGE_COLOUR: &str = "#8b93a1";
const LINE_CHARACTERS: usize = 25;
/// Each rank that an edge crosses costs as much as a node, so longer edges become labelled stubs.
const LONGEST_EDGE: usize = 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scene {
    pub width: f64,
    pub height: f64,
    /// In the order of the report's graph.
    pub nodes: Vec<Placed>,
    pub edges: Vec<Edge>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placed {
    /// The top left corner.
    pub x: f64,
    pub y: f64,
    pub op: String,
    pub name: String,
    /// Names the inputs that come from too far away to draw.
    pub stub: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub points: Vec<[f64; 2]>,
}

/// Keeps the end, which is what tells the layers of one model apart.
pub fn shorten(text: &str, most: usize) -> String {
    match text.chars().count().checked_sub(most) {
        Some(extra @ 1..) => format!("…{}", String::from_iter(text.chars().skip(extra + 1))),
        _ => text.into(),
    }
}

impl Placed {
    /// The operator, cut to leave room for a value on the same line.
    pub fn heading(&self, value: &str) -> String {
        self.op
            .replace("Normalization", "Norm")
            .chars()
            .take(LINE_CHARACTERS.saturating_sub(value.chars().count() + 1))
            .collect()
    }
}

/// Depths from the inputs. A short side branch, such as a mask's, is moved down to its first reader.
fn ranks(nodes: &[GraphNode]) -> Vec<usize> {
    let mut ranks = vec![0; nodes.len()];
    for (id, node) in nodes.iter().enumerate() {
        ranks[id] = node.inputs.iter().map(|&input| ranks[input] + 1).max().unwrap_or(0);
    }
    let mut first_reader: Vec<Option<usize>> = vec![None; nodes.len()];
    for (id, node) in nodes.iter().enumerate().rev() {
        let rank = first_reader[id].map_or(ranks[id], |reader| reader - 1);
        ranks[id] = rank;
        node.inputs.iter().for_each(|&input| {
            first_reader[input] = Some(first_reader[input].map_or(rank, |other| other.min(rank)))
        });
    }
    ranks
}

/// From the bottom of one node, straight down past each row between, to the top of the other. The layout
/// also has a bend between every two rows, to hold a label; those are left out.
fn route(from: &Placed, to: &Placed, bends: &[Point]) -> Vec<[f64; 2]> {
    let rows = bends.iter().skip(2).step_by(2).filter(|bend| bend.y < to.y - NODE_HEIGHT / 2.0);
    let passing: Vec<[f64; 2]> =
        rows.flat_map(|bend| [-0.5, 0.5].map(|side| [bend.x, bend.y + side * NODE_HEIGHT])).collect();
    let towards = |node: &Placed, next: Option<&[f64; 2]>, other: &Placed| {
        let (centre, target) =
            (node.x + NODE_WIDTH / 2.0, next.map_or(other.x + NODE_WIDTH / 2.0, |point| point[0]));
        centre + ((target - centre) / 2.0).clamp(-0.4 * NODE_WIDTH, 0.4 * NODE_WIDTH)
    };
    let (start, end) = (
        [towards(from, passing.first(), to), from.y + NODE_HEIGHT],
        [towards(to, passing.last(), from), to.y],
    );
    [vec![start], passing, vec![end]].concat()
}

impl Scene {
    pub fn lay_out(nodes: &[GraphNode]) -> Result<Scene> {
        ensure!(
            nodes.iter().enumerate().all(|(id, node)| node.inputs.iter().all(|&input| input < id)),
            "the graph is out of order"
        );
        let mut graph: Graph<NodeLabel, EdgeLabel, GraphLabel> =
            Graph::new(GraphOptions { multigraph: true, compound: true, ..Default::default() });
        graph.set_graph(GraphLabel {
            nodesep: 22.0,
            ranksep: 26.0,
            edgesep: 14.0,
            marginx: 24.0,
            marginy: 24.0,
            ..Default::default()
        });
        // The default weight is 0, with which crossings are not counted.
        graph.set_default_edge_label(|| EdgeLabel { weight: 1.0, ..Default::default() });
        let ranks = ranks(nodes);
        let is_short = |from: usize, to: usize| ranks[to] - ranks[from] <= LONGEST_EDGE;
        let links = || {
            nodes
                .iter()
                .enumerate()
                .flat_map(|(to, node)| node.inputs.iter().map(move |&from| (from, to)))
                .filter(|&(from, to)| is_short(from, to))
        };
        for id in 0..nodes.len() {
            graph.set_node(
                id.to_string(),
                NodeLabel { width: NODE_WIDTH, height: NODE_HEIGHT, ..Default::default() },
            );
        }
        links().for_each(|(from, to)| _ = graph.set_edge(from.to_string(), to.to_string()));
        dugong::layout(&mut graph).map_err(|error| unsupported!("the graph cannot be laid out: {error}"))?;

        let place = |(id, node): (usize, &GraphNode)| {
            let (x, y) =
                graph.node(&id.to_string()).and_then(|label| label.x.zip(label.y)).unwrap_or_default();
            let far: Vec<&str> = node
                .inputs
                .iter()
                .filter(|&&from| !is_short(from, id))
                .map(|&from| &*nodes[from].tensor)
                .collect();
            let stub =
                (!far.is_empty()).then(|| format!("↓ {}", shorten(&far.join(", "), LINE_CHARACTERS - 2)));
            Placed {
                x: x - NODE_WIDTH / 2.0,
                y: y - NODE_HEIGHT / 2.0,
                op: node.op.clone(),
                // PyTorch ends every name this way.
                name: shorten(node.tensor.trim_end_matches("_output_0"), LINE_CHARACTERS),
                stub,
            }
        };
        let nodes: Vec<Placed> = nodes.iter().enumerate().map(place).collect();
        let edge = |(from, to): (usize, usize)| {
            let bends =
                graph.edge(&from.to_string(), &to.to_string(), None).map_or(&[][..], |label| &label.points);
            Edge { from, to, points: route(&nodes[from], &nodes[to], bends) }
        };
        let edges: Vec<Edge> = links().map(edge).collect();
        let corners = nodes
            .iter()
            .map(|node| [node.x + NODE_WIDTH, node.y + NODE_HEIGHT])
            .chain(edges.iter().flat_map(|edge| edge.points.clone()));
        let [width, height] = corners
            .fold([0.0; 2], |[width, height], [x, y]| [x.max(width), y.max(height)])
            .map(|extent| extent + 24.0);
        Ok(Scene { width, height, nodes, edges })
    }
}
