//! The edges that are drawn inside each group. An edge costs the layout as much as a node for each rank
//! that it crosses, so long ones become labelled stubs.

use super::groups::{Groups, Item};
use crate::GraphNode;
use std::collections::{BTreeSet, HashMap};

const LONGEST_EDGE: usize = 32;
/// The most ranks that all of a group's edges may cross.
const MAX_CROSSED: usize = 3000;
/// What is read at so many ranks, like a mask, is drawn only to its nearest readers.
const SHARED_READERS: usize = 5;
const LONGEST_SHARED_EDGE: usize = 2;

/// Places among one group's children.
#[derive(Clone, Debug, Default)]
pub struct Links {
    pub inner: BTreeSet<(usize, usize)>,
    /// Those that read from outside the group, and those that are read there.
    pub entries: BTreeSet<usize>,
    pub exits: BTreeSet<usize>,
}

#[derive(Debug)]
pub struct Wiring {
    /// For each group.
    pub links: Vec<Links>,
    /// The nodes that an item reads, but has no edge from.
    pub stubs: HashMap<Item, BTreeSet<usize>>,
}

/// Depths from the inputs. A short side branch, such as a mask's, is moved down to its first reader.
fn ranks(count: usize, edges: &BTreeSet<(usize, usize)>) -> Vec<usize> {
    let mut ranks = vec![0; count];
    edges
        .iter()
        .for_each(|&(from, to)| ranks[to] = ranks[to].max(ranks[from] + 1));
    for from in (0..count).rev() {
        let first_reader = edges
            .range((from, 0)..(from + 1, 0))
            .map(|&(_, to)| ranks[to])
            .min();
        ranks[from] = first_reader.map_or(ranks[from], |rank| rank - 1);
    }
    ranks
}

fn short_ones(edges: &BTreeSet<(usize, usize)>, ranks: &[usize]) -> BTreeSet<(usize, usize)> {
    let mut read_at = vec![BTreeSet::new(); ranks.len()];
    edges
        .iter()
        .for_each(|&(from, to)| _ = read_at[from].insert(ranks[to]));
    let span = |&(from, to): &(usize, usize)| ranks[to] - ranks[from];
    let mut kept = edges.clone();
    kept.retain(|edge| read_at[edge.0].len() < SHARED_READERS || span(edge) <= LONGEST_SHARED_EDGE);
    let mut longest = LONGEST_EDGE;
    loop {
        kept.retain(|edge| span(edge) <= longest);
        if kept.iter().map(span).sum::<usize>() <= MAX_CROSSED {
            return kept;
        }
        longest /= 2;
    }
}

impl Wiring {
    pub fn new(nodes: &[GraphNode], groups: &Groups) -> Wiring {
        // For each end of an edge: its way down from the innermost group that has both.
        let ways = |from: usize, to: usize| {
            let mut ways = [from, to].map(|node| Vec::from_iter(groups.around(Item::Node(node))));
            while ways[0].last() == ways[1].last() && ways.iter_mut().all(|way| way.pop().is_some())
            {
            }
            ways.iter_mut().for_each(|way| way.reverse());
            ways
        };
        let edges = || {
            nodes
                .iter()
                .enumerate()
                .flat_map(|(to, node)| node.inputs.iter().map(move |&from| (from, to)))
        };
        let mut links = vec![Links::default(); groups.all.len()];
        // For a group and a node outside it: the children that read that.
        let mut entering = HashMap::<[usize; 2], BTreeSet<usize>>::new();
        for (from, to) in edges() {
            let [source, target] = ways(from, to);
            target[1..].iter().for_each(|&(group, child)| {
                _ = entering.entry([group, from]).or_default().insert(child)
            });
            links[source[0].0].inner.insert((source[0].1, target[0].1));
        }
        let ranks = Vec::from_iter(
            links
                .iter()
                .zip(&groups.all)
                .map(|(group_links, group)| ranks(group.children.len(), &group_links.inner)),
        );
        let depths = Vec::from_iter(
            ranks
                .iter()
                .map(|ranks| ranks.iter().copied().max().unwrap_or(0)),
        );
        links
            .iter_mut()
            .zip(&ranks)
            .for_each(|(group_links, ranks)| {
                group_links.inner = short_ones(&group_links.inner, ranks)
            });

        let mut stubs = HashMap::<Item, BTreeSet<usize>>::new();
        for (from, to) in edges() {
            let [source, target] = ways(from, to);
            let is_linked = links[source[0].0]
                .inner
                .contains(&(source[0].1, target[0].1));
            let mut is_drawn = is_linked;
            for (level, &(group, child)) in target.iter().enumerate() {
                let is_shared = entering
                    .get(&[group, from])
                    .is_some_and(|readers| readers.len() >= SHARED_READERS);
                is_drawn &= level == 0
                    || ranks[group][child]
                        < if is_shared {
                            LONGEST_SHARED_EDGE
                        } else {
                            LONGEST_EDGE
                        };
                if !is_drawn {
                    stubs
                        .entry(groups.all[group].children[child])
                        .or_default()
                        .insert(from);
                } else if level > 0 {
                    links[group].entries.insert(child);
                }
            }
            let is_near_end = |&&(group, child): &&(usize, usize)| {
                is_linked && depths[group] - ranks[group][child] < LONGEST_EDGE
            };
            source[1..]
                .iter()
                .take_while(is_near_end)
                .for_each(|&(group, child)| _ = links[group].exits.insert(child));
        }
        Wiring { links, stubs }
    }
}
