//! A report under the user's choices: all that does not change as they move about in it.

use super::depth::Depth;
use super::tables::{self, Cell, Column, Row, Sort, TableKind};
use quantscope_report::names::shorten_all;
use quantscope_report::paint::Theme;
use quantscope_report::view::{Against, LegendEntry, Reading, Scale, View};
use quantscope_report::visq::Visq;
use quantscope_report::{Layer, Report};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashSet};
use tsify::Tsify;

#[derive(Clone, PartialEq, Deserialize, Tsify)]
pub struct Choices {
    #[tsify(optional)]
    view: Option<View>,
    table: TableKind,
    #[tsify(optional)]
    sort: Option<Sort>,
    search: String,
    pub is_dark: bool,
    /// Which of visq's files, if one is shown.
    #[tsify(optional)]
    visq: Option<usize>,
    /// How many characters of a name fit in the table.
    name_width: usize,
}

pub struct Shown {
    pub choices: Choices,
    pub scale: Scale,
    pub legend: Vec<LegendEntry>,
    /// For each node.
    pub readings: Vec<Option<Reading>>,
    /// The nodes that have a score, worst first.
    pub ranking: Vec<usize>,
    /// The nodes that a search finds.
    pub found: Option<BTreeSet<usize>>,
    pub failing: usize,
    pub columns: Vec<Column>,
    pub sort: Sort,
    pub rows: Vec<Row>,
    pub depth: Depth,
    pub leaders: Vec<Leader>,
}

#[derive(Serialize, Tsify)]
pub struct Leader {
    tensor: String,
    name: String,
    label: String,
    reading: Reading,
}

fn leaders(report: &Report, theme: &'static Theme) -> Vec<Leader> {
    const COUNT: usize = 5;
    const WIDTH: usize = 28;
    let view = View {
        comparison: Against::Harm,
        ..View::default()
    };
    let scale = Scale::new(report, view).in_theme(theme);
    let shared = report
        .layers
        .iter()
        .filter_map(|layer| Some((layer.harm_share?.0, layer)));
    let mut shared = Vec::from_iter(shared.filter(|(share, _)| *share > 0.0));
    tiny_sort::stable::sort_by(&mut shared, |a, b| b.0.total_cmp(&a.0));
    shared.truncate(COUNT);
    let labels = shorten_all(
        &Vec::from_iter(shared.iter().map(|(_, layer)| &*layer.name)),
        WIDTH,
    );
    let leader = |((_, layer), label): ((f64, &Layer), String)| Leader {
        tensor: layer.tensor.clone(),
        name: layer.name.clone(),
        label,
        reading: scale.read_layer(layer),
    };
    shared.into_iter().zip(labels).map(leader).collect()
}

/// The tensors of the graph whose layers have this in any of their names, or in a weight's.
fn search<'a>(report: &'a Report, matches: &dyn Fn(&str) -> bool) -> HashSet<&'a str> {
    let nodes = report.graph.iter().filter(|node| {
        [&node.name, &node.tensor, &node.op, &node.module]
            .iter()
            .any(|text| matches(text))
    });
    let layers = report.layers.iter().filter(|layer| {
        matches(&layer.node) || layer.fused.iter().any(|part| matches(&part.tensor))
    });
    let weights = report
        .weights
        .iter()
        .filter(|weight| matches(&weight.tensor));
    (nodes.map(|node| &*node.tensor))
        .chain(layers.map(|layer| &*layer.tensor))
        .chain(weights.map(|weight| &*weight.layer))
        .collect()
}

/// Under a sound backend, harm shows where a finding is better than the device's error does.
pub fn first_view(report: &Report) -> View {
    let has_finding = report
        .findings
        .as_ref()
        .is_some_and(|findings| !findings.is_empty());
    let comparison = match Against::first_for(report) {
        Against::Device if has_finding => Against::Harm,
        comparison => comparison,
    };
    View {
        comparison,
        ..View::default()
    }
}

impl Shown {
    pub fn new(report: &Report, visq: &[Visq], choices: Choices) -> Shown {
        let scale = Scale::new(report, choices.view.unwrap_or_else(|| first_view(report)))
            .in_theme(Theme::of(choices.is_dark));
        let visq = choices.visq.and_then(|index| visq.get(index));
        let readings = visq.map_or_else(
            || scale.read_graph(report),
            |visq| visq.readings(&report.graph),
        );
        let tables::Table {
            columns,
            default_sort,
            mut rows,
        } = match visq {
            Some(visq) => tables::of_visq(report, visq, &readings),
            None => tables::of_report(report, &scale, choices.table),
        };

        tables::shorten_names(&mut rows, choices.name_width);

        let needle = choices.search.trim().to_lowercase();
        let matches = |text: &str| text.to_lowercase().contains(&needle);
        let found = (!needle.is_empty()).then(|| {
            let inside = search(report, &matches);
            let has_match = |cell: &Cell| match cell {
                Cell::Text(text) | Cell::Name { name: text, .. } => matches(text),
                _ => false,
            };
            rows.retain(|row| inside.contains(&*row.target) || row.cells.iter().any(has_match));
            let nodes = report.graph.iter().enumerate();
            nodes
                .filter(|(_, node)| inside.contains(&*node.tensor))
                .map(|(id, _)| id)
                .collect()
        });
        let sort = choices
            .sort
            .filter(|sort| sort.column < columns.len())
            .unwrap_or(default_sort);
        tiny_sort::stable::sort_by(&mut rows, |a, b| sort.order(a, b));

        let rank = |node: usize| {
            readings[node]
                .as_ref()
                .map_or(f64::MAX, |reading| reading.rank)
        };
        let mut ranking = Vec::from_iter((0..readings.len()).filter(|&node| {
            readings[node]
                .as_ref()
                .is_some_and(|reading| reading.paint != scale.theme.unscored)
        }));
        tiny_sort::stable::sort_by(&mut ranking, |&a, &b| rank(a).total_cmp(&rank(b)));
        Shown {
            legend: visq.map_or_else(|| scale.legend(report), |visq| visq.bins.legend(1.0)),
            failing: report
                .layers
                .iter()
                .filter(|layer| scale.read_layer(layer).passes == Some(false))
                .count(),
            leaders: leaders(report, scale.theme),
            depth: Depth::new(report, &scale, &readings, visq),
            choices,
            scale,
            readings,
            ranking,
            found,
            columns,
            sort,
            rows,
        }
    }

    pub fn standing(&self, node: Option<usize>) -> Option<usize> {
        self.ranking.iter().position(|&ranked| Some(ranked) == node)
    }

    /// The row that was chosen, if it still leads to this tensor, or else the first that does.
    pub fn row_of(&self, tensor: Option<&str>, chosen: Option<usize>) -> Option<usize> {
        let leads = |&row: &usize| {
            self.rows
                .get(row)
                .is_some_and(|row| Some(&*row.target) == tensor)
        };
        chosen.into_iter().chain(0..self.rows.len()).find(leads)
    }
}
