//! Folds nodes into nested groups, by their modules. No path leaves a group and comes back into it.

use crate::GraphNode;
use crate::names::dotted;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Range;

/// A smaller module is not worth a frame, unless it is a block of other modules.
const FEWEST_MEMBERS: usize = 4;
/// A group is laid out in one piece, so a larger one is cut into stretches.
const MAX_CHILDREN: usize = 300;
const SHORTEST_STRETCH: usize = 40;
const MAX_LEVELS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Item {
    Node(usize),
    Group(usize),
}

#[derive(Debug)]
pub struct Group {
    pub name: String,
    /// Each comes after those that it reads.
    pub children: Vec<Item>,
    /// A range of [`Groups::order`].
    members: Range<usize>,
}

#[derive(Debug, Default)]
pub struct Groups {
    /// Each comes after its children, so the last is the whole graph.
    pub all: Vec<Group>,
    /// The nodes, with each group's side by side.
    order: Vec<usize>,
    /// Each item's group, and its place among the children.
    homes: HashMap<Item, (usize, usize)>,
}

fn shared<'a, 'b>(a: &'b [&'a str], b: &[&str]) -> &'b [&'a str] {
    &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]
}

/// A node with no module takes that of its one reader, if it is that one's only input, or else what its neighbours share.
fn paths_of<'a>(nodes: &'a [GraphNode], readers: &[Vec<usize>]) -> Vec<Vec<&'a str>> {
    let split = |node: &'a GraphNode| {
        node.module
            .split('/')
            .filter(|part| !part.is_empty())
            .take(MAX_LEVELS)
    };
    let mut paths: Vec<Vec<&str>> = nodes.iter().map(|node| split(node).collect()).collect();
    for id in 0..nodes.len() {
        if let [reader] = readers[id][..]
            && paths[id].is_empty()
            && nodes[reader].inputs.len() == 1
            && nodes[id].inputs.len() == 1
        {
            paths[id] = paths[reader].clone();
        }
    }
    let named = Vec::from_iter((0..nodes.len()).filter(|&id| !paths[id].is_empty()));
    for &[before, after] in named.array_windows() {
        let between = shared(&paths[before], &paths[after]).to_vec();
        paths[before + 1..after].fill(between);
    }
    paths
}

struct Folder<'a> {
    nodes: &'a [GraphNode],
    readers: Vec<Vec<usize>>,
    paths: Vec<Vec<&'a str>>,
    /// Where each node is in the order.
    places: Vec<usize>,
    groups: Groups,
}

impl Folder<'_> {
    /// The nodes by their path's part at `level`, in an order that can be run. A module that waits for
    /// a reader of its own is given in several runs.
    fn runs(&self, members: &[usize], level: usize) -> Vec<Vec<usize>> {
        let (mut by_name, mut modules) = (HashMap::new(), Vec::<VecDeque<usize>>::new());
        let mut pending = HashMap::new();
        for &id in members {
            let new = modules.len();
            let module = self.paths[id]
                .get(level)
                .map_or(new, |&name| *by_name.entry(name).or_insert(new));
            modules.resize_with(new.max(module + 1), VecDeque::new);
            modules[module].push_back(id);
            pending.insert(id, module);
        }
        let mut awaited = vec![0; modules.len()];
        for &id in members {
            let inputs = self.nodes[id]
                .inputs
                .iter()
                .filter_map(|input| pending.get(input));
            awaited[pending[&id]] += inputs.filter(|&&module| module != pending[&id]).count();
        }
        let mut ready =
            BTreeSet::from_iter((0..modules.len()).filter(|&module| awaited[module] == 0));
        let (mut runs, mut earliest) = (Vec::new(), members.iter());
        while let Some(module) = ready
            .pop_first()
            .or_else(|| earliest.find_map(|id| pending.get(id).copied()))
        {
            let mut run = Vec::new();
            while let Some(id) = modules[module].pop_front_if(|id| {
                self.nodes[*id]
                    .inputs
                    .iter()
                    .all(|input| !pending.contains_key(input))
            }) {
                pending.remove(&id);
                run.push(id);
                for &other in self.readers[id]
                    .iter()
                    .filter_map(|reader| pending.get(reader))
                {
                    awaited[other] -= usize::from(other != module);
                    ready.extend((other != module && awaited[other] == 0).then_some(other));
                }
            }
            runs.push(run);
        }
        runs
    }

    fn span(&self, item: Item) -> Range<usize> {
        match item {
            Item::Node(id) => self.places[id]..self.places[id] + 1,
            Item::Group(id) => self.groups.all[id].members.clone(),
        }
    }

    fn group(&mut self, children: Vec<Item>, is_stretch: bool) -> Item {
        let id = self.groups.all.len();
        let ends = children.first().zip(children.last());
        let members = ends.map_or(0..0, |(&first, &last)| {
            self.span(first).start..self.span(last).end
        });
        let nodes = &self.groups.order[members.clone()];
        let name = match nodes.first() {
            Some(&first) if is_stretch => format!("from {}", self.nodes[first].name),
            _ => {
                let paths = nodes.iter().map(|&node| &self.paths[node][..]);
                dotted(
                    &paths
                        .reduce(|a, b| shared(a, b))
                        .unwrap_or_default()
                        .join("/"),
                )
            }
        };
        self.groups.homes.extend(
            children
                .iter()
                .enumerate()
                .map(|(place, &child)| (child, (id, place))),
        );
        self.groups.all.push(Group {
            name,
            children,
            members,
        });
        Item::Group(id)
    }

    /// Each cut falls where the fewest edges cross, within the last third of a stretch.
    fn stretches(&mut self, mut rest: &[Item]) -> Vec<Item> {
        let (length, mut stretches) = (
            (rest.len().isqrt() * 5 / 4).clamp(SHORTEST_STRETCH, MAX_CHILDREN),
            Vec::new(),
        );
        while rest.len() > length {
            let crossing = |&cut: &usize| {
                let (start, place) = (self.span(rest[0]).start, self.span(rest[cut]).start);
                let is_read_later = |&&node: &&usize| {
                    self.readers[node]
                        .iter()
                        .any(|&reader| self.places[reader] >= place)
                };
                self.groups.order[start..place]
                    .iter()
                    .rev()
                    .take(length)
                    .filter(is_read_later)
                    .count()
            };
            let cut = (length * 2 / 3..length)
                .rev()
                .min_by_key(crossing)
                .unwrap_or(length);
            stretches.push(self.group(rest[..cut].to_vec(), true));
            rest = &rest[cut..];
        }
        stretches.push(if let [only] = rest {
            *only
        } else {
            self.group(rest.to_vec(), true)
        });
        stretches
    }

    fn children(&mut self, members: &[usize], level: usize) -> Vec<Item> {
        let mut children = Vec::new();
        for run in self.runs(members, level) {
            let path = |id: usize| &self.paths[id];
            let is_block = run.iter().any(|&id| path(id) != path(run[0]));
            if run.len() < FEWEST_MEMBERS && !is_block {
                for id in run {
                    self.places[id] = self.groups.order.len();
                    self.groups.order.push(id);
                    children.push(Item::Node(id));
                }
                continue;
            }
            let inner = self.children(&run, level + 1);
            if run.len() == members.len() {
                return inner;
            }
            children.push(self.group(inner, false));
        }
        while children.len() > MAX_CHILDREN {
            children = self.stretches(&children);
        }
        children
    }
}

impl Groups {
    /// Every node must come after its inputs.
    pub fn new(nodes: &[GraphNode]) -> Groups {
        let mut readers = vec![Vec::new(); nodes.len()];
        nodes.iter().enumerate().for_each(|(id, node)| {
            node.inputs
                .iter()
                .for_each(|&input| readers[input].push(id))
        });
        let (paths, places) = (paths_of(nodes, &readers), vec![usize::MAX; nodes.len()]);
        let mut folder = Folder {
            nodes,
            readers,
            paths,
            places,
            groups: Groups::default(),
        };
        let children = folder.children(&Vec::from_iter(0..nodes.len()), 0);
        folder.group(children, false);
        folder.groups
    }

    pub fn root(&self) -> usize {
        self.all.len() - 1
    }

    pub fn members(&self, group: usize) -> &[usize] {
        &self.order[self.all[group].members.clone()]
    }

    /// The groups around an item, from the innermost, each with the place of the child that holds it.
    pub fn around(&self, item: Item) -> impl Iterator<Item = (usize, usize)> {
        std::iter::successors(self.homes.get(&item), |&&(group, _)| {
            self.homes.get(&Item::Group(group))
        })
        .copied()
    }

    /// Whole levels of groups, for as long as no more than `most` boxes then show.
    pub fn open_levels(&self, most: usize) -> BTreeSet<usize> {
        let (mut open, mut level) = (BTreeSet::new(), vec![self.root()]);
        let mut boxes = self.all[self.root()].children.len();
        while !level.is_empty() {
            let children = level.iter().flat_map(|&group| &self.all[group].children);
            level = children
                .filter_map(|&child| {
                    if let Item::Group(id) = child {
                        Some(id)
                    } else {
                        None
                    }
                })
                .collect();
            boxes += level
                .iter()
                .map(|&group| self.all[group].children.len() - 1)
                .sum::<usize>();
            open.extend(level.iter().filter(|_| boxes <= most));
        }
        open
    }
}
