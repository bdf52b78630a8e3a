//! A report under the user's choices: all that does not change as they move about in it.

use super::depth::Depth;
use super::tables::{self, Cell, Column, Row, Sort, TableKind};
use quantscope_report::Report;
use quantscope_report::paint::Theme;
use quantscope_report::view::{Against, LegendEntry, Reading, Scale, View};
use quantscope_report::visq::Visq;
use serde::Deserialize;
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
    /// Which of visq's files, if there are any.
    visq: usize,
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
}

pub fn first_view(report: &Report) -> View {
    View {
        comparison: Against::first_for(report),
        ..View::default()
    }
}

impl Shown {
    pub fn new(report: &Report, visq: &[Visq], choices: Choices) -> Shown {
        let scale = Scale::new(report, choices.view.unwrap_or_else(|| first_view(report)))
            .in_theme(Theme::of(choices.is_dark));
        let visq = visq.get(choices.visq);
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

        let needle = choices.search.trim().to_lowercase();
        let matches = |text: &str| text.to_lowercase().contains(&needle);
        let found = (!needle.is_empty()).then(|| {
            let by_part = report.layers.iter().filter(|layer| {
                matches(&layer.node) || layer.fused.iter().any(|part| matches(&part.tensor))
            });
            let by_part = HashSet::<&str>::from_iter(by_part.map(|layer| &*layer.tensor));
            let by_module = report
                .graph
                .iter()
                .filter(|node| matches(&node.module))
                .map(|node| &*node.tensor);
            let inside = HashSet::<&str>::from_iter(by_part.into_iter().chain(by_module));
            rows.retain(|row| {
                inside.contains(&*row.target)
                    || row
                        .cells
                        .iter()
                        .any(|cell| matches!(cell, Cell::Text(text) if matches(text)))
            });
            let nodes = report.graph.iter().enumerate();
            nodes
                .filter(|(_, node)| {
                    inside.contains(&*node.tensor) || matches(&node.tensor) || matches(&node.op)
                })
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
