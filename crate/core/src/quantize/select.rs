//! Which of a recipe's overrides applies to a node.

use crate::error::Result;
use crate::graph::{Graph, Node};
use crate::recipe::{LayerChoice, Recipe, Scheme};
use crate::report::visq::outline;
use std::cell::Cell;
use std::collections::HashMap;
use wildmatch::WildMatch;

enum Selector {
    Operator(String),
    Names(WildMatch),
}

/// An override's place in the recipe. The highest wins, and `None` is the recipe's own scheme.
pub type Rule = Option<usize>;

/// By tensor: the names of the nodes and tensors that preparation merged into its producer.
pub type FormerNames = HashMap<String, Vec<String>>;

pub struct Selection<'a> {
    recipe: &'a Recipe,
    selectors: Vec<Selector>,
    matched: Vec<Cell<bool>>,
    /// The place of each choice for a single layer, and whether it has been asked for.
    layers: HashMap<&'a str, (usize, Cell<bool>)>,
    pub former_names: FormerNames,
}

fn names<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = &'a str> {
    let own = node
        .writes()
        .map(|value| graph.name(value))
        .chain([&*node.name]);
    own.filter(|name| !name.is_empty())
}

/// The names that a report gives to layers, where an override matches one of those and nothing in the file.
pub fn shown_names(recipe: &Recipe, graph: &Graph) -> FormerNames {
    let in_file = || graph.nodes.iter().flat_map(|node| names(graph, node));
    let patterns = recipe
        .overrides
        .iter()
        .map(|rule| WildMatch::new(&rule.nodes));
    let patterns =
        Vec::from_iter(patterns.filter(|pattern| !in_file().any(|name| pattern.matches(name))));
    if patterns.is_empty() {
        return FormerNames::new();
    }
    let layers = outline(graph).into_iter();
    let named = layers.filter(|layer| patterns.iter().any(|pattern| pattern.matches(&layer.name)));
    named
        .map(|layer| (layer.tensor, vec![layer.name]))
        .collect()
}

impl<'a> Selection<'a> {
    pub fn new(recipe: &'a Recipe, former_names: FormerNames) -> Selection<'a> {
        let selectors = recipe
            .overrides
            .iter()
            .map(|rule| match rule.nodes.strip_prefix("op:") {
                Some(op) => Selector::Operator(op.trim().into()),
                None => Selector::Names(WildMatch::new(&rule.nodes)),
            });
        let matched = vec![Cell::new(false); recipe.overrides.len()];
        let layers = recipe
            .layers
            .iter()
            .enumerate()
            .map(|(place, choice)| (&*choice.tensor, (place, Cell::new(false))))
            .collect();
        Selection {
            recipe,
            selectors: selectors.collect(),
            matched,
            layers,
            former_names,
        }
    }

    /// The last that names a result of these nodes.
    pub fn layer_choice<'b>(
        &self,
        graph: &Graph,
        nodes: impl Iterator<Item = &'b Node>,
    ) -> Option<&'a LayerChoice> {
        let named = nodes
            .flat_map(Node::writes)
            .filter_map(|value| self.layers.get(graph.name(value)));
        named
            .inspect(|(_, is_matched)| is_matched.set(true))
            .map(|(place, _)| *place)
            .max()
            .map(|place| &self.recipe.layers[place])
    }

    fn last(&self, matches: impl Fn(&Selector) -> bool) -> Rule {
        let found = (0..self.selectors.len()).filter(|&index| matches(&self.selectors[index]));
        found.inspect(|&index| self.matched[index].set(true)).max()
    }

    pub fn by_operator(&self, op: &str) -> Rule {
        self.last(
            |selector| matches!(selector, Selector::Operator(wanted) if wanted.eq_ignore_ascii_case(op)),
        )
    }

    pub fn by_name(&self, graph: &Graph, node: &Node) -> Rule {
        let former = node
            .output()
            .and_then(|output| self.former_names.get(graph.name(output)));
        let all = || names(graph, node).chain(former.into_iter().flatten().map(String::as_str));
        self.last(|selector| matches!(selector, Selector::Names(pattern) if all().any(|name| pattern.matches(name))))
    }

    pub fn scheme(&self, graph: &Graph, node: &Node, rule: Rule) -> Scheme {
        match rule {
            Some(index) => self.recipe.overrides[index].scheme,
            None if self.recipe.float_embeddings && graph.is_lookup(node) => Scheme::Float,
            None => self.recipe.scheme,
        }
    }

    /// Whether the user asked for this node in float, so that preparation must leave it alone too.
    pub fn excludes(&self, graph: &Graph, node: &Node) -> bool {
        let rule = self.by_name(graph, node).max(self.by_operator(&node.op));
        rule.map_or(
            self.recipe.float_embeddings && graph.is_lookup(node),
            |index| self.recipe.overrides[index].scheme == Scheme::Float,
        )
    }

    /// Lets the names of `merged` nodes select the one node that now makes `output`.
    pub fn merge(&mut self, graph: &Graph, merged: &[&Node], output: &str) {
        let own = || merged.iter().flat_map(|node| names(graph, node));
        let earlier = own()
            .filter_map(|name| self.former_names.get(name))
            .flatten();
        let former = own().map(String::from).chain(earlier.cloned()).collect();
        self.former_names.insert(output.into(), former);
    }

    /// Fails for an override that has matched no node so far.
    pub fn check_all_matched(&self, graph: &Graph) -> Result<()> {
        if let Some(choice) = self
            .recipe
            .layers
            .iter()
            .find(|choice| !self.layers[&*choice.tensor].1.get())
        {
            return Err(invalid!(
                "no layer makes \"{}\" once the model is prepared. Name the last tensor of a layer.",
                choice.tensor
            ));
        }
        let Some(index) = self.matched.iter().position(|matched| !matched.get()) else {
            return Ok(());
        };
        let text = &self.recipe.overrides[index].nodes;
        let mut ops: Vec<&str> = graph.nodes.iter().map(|node| &*node.op).collect();
        tiny_sort::stable::sort(&mut ops);
        ops.dedup();
        let part = text.trim_matches('*');
        let near = graph
            .nodes
            .iter()
            .flat_map(|node| names(graph, node))
            .find(|name| name.contains(part));
        let advice = match (&self.selectors[index], near) {
            (Selector::Operator(_), _) => format!("Its operators are {}", ops.join(", ")),
            _ if ops.contains(&&**text) => format!("For an operator, write op:{text}"),
            (_, Some(name)) => format!("A pattern must match a whole name: *{part}* would match \"{name}\""),
            _ => "Give the name of a layer, a node or its output, a pattern with * and ?, or op: and an operator"
                .into(),
        };
        Err(invalid!("\"{text}\" matches no node. {advice}."))
    }
}
