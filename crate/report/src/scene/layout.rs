//! Places one group's children in rows, and routes its edges. This is the only user of dugong.

use super::links::Links;
use crate::error::Result;
use dugong::graphlib::{Graph, GraphOptions};
use dugong::{EdgeLabel, GraphLabel, NodeLabel};

/// A child's size. An open group also has the places, from its left, where edges enter and leave it.
#[derive(Clone, Copy, Default)]
pub struct Block {
    pub size: [f64; 2],
    pub ports: [Option<f64>; 2],
}

pub struct Schedule {
    /// Children, or `None` for the group's own frame.
    pub ends: [Option<usize>; 2],
    pub points: Vec<[f64; 2]>,
}

pub struct Layout {
    pub whole: Block,
    /// Each child's top left corner.
    pub corners: Vec<[f64; 2]>,
    pub routes: Vec<Schedule>,
}

/// `top` is the room above the first row, and `margin` that on the other sides.
pub fn lay_out(children: &[Block], links: &Links, top: f64, margin: f64) -> Result<Layout> {
    let mut graph: Graph<NodeLabel, EdgeLabel, GraphLabel> = Graph::new(GraphOptions {
        multigraph: true,
        compound: true,
        ..Default::default()
    });
    graph.set_graph(GraphLabel {
        nodesep: 22.0,
        ranksep: 18.0,
        edgesep: 14.0,
        ..Default::default()
    });
    // The default weight is 0, with which crossings are not counted.
    graph.set_default_edge_label(|| EdgeLabel {
        weight: 1.0,
        ..Default::default()
    });
    // The two ports are nodes of no size.
    let (entry, exit) = (children.len(), children.len() + 1);
    let blocks = [children, &[Block::default(); 2]].concat();
    let used = (0..entry)
        .chain(links.entries.first().map(|_| entry))
        .chain(links.exits.first().map(|_| exit));
    for id in used {
        let [width, height] = blocks[id].size;
        graph.set_node(
            id.to_string(),
            NodeLabel {
                width,
                height,
                ..Default::default()
            },
        );
    }
    let outer = links
        .entries
        .iter()
        .map(|&to| (entry, to))
        .chain(links.exits.iter().map(|&from| (from, exit)));
    let edges = Vec::from_iter(links.inner.iter().copied().chain(outer));
    edges
        .iter()
        .for_each(|(from, to)| _ = graph.set_edge(from.to_string(), to.to_string()));
    dugong::layout(&mut graph)
        .map_err(|error| unsupported!("the graph cannot be laid out: {error}"))?;

    let centre_of = |id: usize| {
        graph
            .node(&id.to_string())
            .and_then(|label| Some([label.x?, label.y?]))
    };
    let centres = Vec::from_iter((0..blocks.len()).map(centre_of));
    let placed = || {
        centres
            .iter()
            .zip(&blocks)
            .filter_map(|(centre, block)| Some(((*centre)?, block.size)))
    };
    // The middle of each row, and its top and bottom.
    let mut rows: Vec<(f64, [f64; 2])> = Vec::new();
    let is_row = |row: &(f64, [f64; 2]), y: f64| (row.0 - y).abs() < 0.5;
    for ([_, y], [_, height]) in placed() {
        let bounds = [y - height / 2.0, y + height / 2.0];
        match rows.iter_mut().find(|row| is_row(row, y)) {
            Some(row) => row.1 = [row.1[0].min(bounds[0]), row.1[1].max(bounds[1])],
            None => rows.push((y, bounds)),
        }
    }
    let row_at = |y: f64| rows.iter().find(|row| is_row(row, y)).map(|row| row.1);

    let schedule = |&(from, to): &(usize, usize)| {
        let bends = graph
            .edge(&from.to_string(), &to.to_string(), None)
            .map_or(&[][..], |label| &label.points);
        // Straight down past each row between. The bends between rows would only hold labels.
        let inner = bends
            .get(1..bends.len().saturating_sub(1))
            .unwrap_or_default();
        let passing = Vec::from_iter(
            inner
                .iter()
                .filter_map(|bend| Some(row_at(bend.y)?.map(|y| [bend.x, y])))
                .flatten(),
        );
        let end = |member: usize, side: usize, next: Option<&[f64; 2]>, other: usize| {
            let (
                Block {
                    size: [width, height],
                    ports,
                },
                [x, y],
            ) = (blocks[member], centres[member].unwrap_or_default());
            let towards = next.copied().or(centres[other]).unwrap_or_default()[0];
            let leaning = x + ((towards - x) / 2.0).clamp(-0.4 * width, 0.4 * width);
            let x = ports[side].map_or(leaning, |port| x - width / 2.0 + port);
            [
                [x, y + (side as f64 - 0.5) * height],
                [x, row_at(y).map_or(y, |row| row[side])],
            ]
        };
        let ([start, below], [stop, above]) = (
            end(from, 1, passing.first(), to),
            end(to, 0, passing.last(), from),
        );
        let mut points = [&[start, below], &passing[..], &[above, stop]].concat();
        points.dedup();
        Schedule {
            ends: [from, to].map(|id| (id < entry).then_some(id)),
            points,
        }
    };
    let mut routes = Vec::from_iter(edges.iter().map(schedule));

    let corners = placed().flat_map(|(centre, size)| {
        [-0.5, 0.5].map(|side| [0, 1].map(|axis| centre[axis] + side * size[axis]))
    });
    let all = Vec::from_iter(
        corners.chain(
            routes
                .iter()
                .flat_map(|schedule| schedule.points.iter().copied()),
        ),
    );
    let extreme = |pick: fn(f64, f64) -> f64| {
        [0, 1].map(|axis| {
            all.iter()
                .map(|point| point[axis])
                .reduce(pick)
                .unwrap_or(0.0)
        })
    };
    let (low, high) = (extreme(f64::min), extreme(f64::max));
    // A port's own row is margin enough.
    let [above, below] =
        [entry, exit].map(|port| if centres[port].is_some() { 0.0 } else { margin });
    let moved = |[x, y]: [f64; 2]| [x - low[0] + margin, y - low[1] + top + above];
    let [right, bottom] = moved(high);
    let size = [right + margin, bottom + below];
    routes
        .iter_mut()
        .flat_map(|schedule| &mut schedule.points)
        .for_each(|point| *point = moved(*point));
    let ports = [entry, exit].map(|port| centres[port].map(moved));
    for (port, edge) in ports.iter().zip([0.0, size[1]]) {
        routes.extend(port.map(|[x, y]| Schedule {
            ends: [None; 2],
            points: vec![[x, y.min(edge)], [x, y.max(edge)]],
        }));
    }
    let corner = |(centre, size): ([f64; 2], [f64; 2])| {
        moved([0, 1].map(|axis| centre[axis] - size[axis] / 2.0))
    };
    Ok(Layout {
        whole: Block {
            size,
            ports: ports.map(|port| port.map(|[x, _]| x)),
        },
        corners: placed().take(entry).map(corner).collect(),
        routes,
    })
}
