//! One report, and the answer to each look at it. The page keeps all state, so a new report store can take over at any time.

mod depth;
mod details;
mod export;
mod shown;
mod summary;
mod tables;

use crate::picture::{Action, Colouring, Tint};
use depth::Depth;
use details::{Details, OutputLine};
use quantscope_report::Report;
use quantscope_report::scene::{Item, Outline, Placed, Scene};
use quantscope_report::view::{LegendEntry, View};
use quantscope_report::visq::Visq;
use serde::{Deserialize, Serialize};
use serde_wasm_bindgen::to_value;
use shown::{Choices, Leader, Shown};
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use tables::{Column, Row, Sort};
use tsify::Tsify;
use wasm_bindgen::prelude::*;

/// Groups are open at first as far as so many boxes allow.
const FIRST_BOXES: usize = 130;

/// Where the user is. What they have not chosen follows the report, which gains harm after a while.
#[derive(Clone, Default, Serialize, Deserialize, Tsify)]
struct Place {
    selected: Option<String>,
    /// Several rows may lead to one layer.
    row: Option<usize>,
    open: Option<Vec<usize>>,
    visits: u32,
}

#[derive(Deserialize, Tsify)]
struct Look {
    choices: Choices,
    place: Option<Place>,
    actions: Vec<Action>,
    /// Of the table.
    rows: Range<usize>,
}

#[derive(Serialize, Tsify)]
struct Screen<'a> {
    place: Place,
    view: View,
    selected: Option<&'a str>,
    /// The selected layer's place from the worst, and how many are ranked.
    standing: (Option<usize>, usize),
    failing: usize,
    layer_count: usize,
    has_groups: bool,
    legend: &'a [LegendEntry],
    outputs: Vec<OutputLine<'a>>,
    /// The layers with the largest shares of the loss.
    leaders: &'a [Leader],
    columns: &'a [Column],
    sort: Sort,
    row_count: usize,
    first_row: usize,
    rows: &'a [Row],
    selected_row: Option<usize>,
    details: Option<Details<'a>>,
    depth: &'a Depth,
    /// The bar that has the selected layer.
    depth_bar: Option<usize>,
    /// These two are for the canvas.
    #[serde(with = "serde_wasm_bindgen::preserve")]
    #[tsify(type = "Uint8Array")]
    scene: JsValue,
    #[serde(with = "serde_wasm_bindgen::preserve")]
    #[tsify(type = "Uint8Array")]
    colouring: JsValue,
}

/// All that stays the same from one report of a graph to the next.
struct Drawing {
    outline: Outline,
    nodes: HashMap<String, usize>,
    /// The last layout, with the groups that are open in it.
    laid: Option<(BTreeSet<usize>, Scene)>,
}

#[wasm_bindgen]
#[derive(Default)]
pub struct ReportStore {
    report: Report,
    /// If the graph is to show visq's figures.
    visq: Vec<Visq>,
    drawing: Option<Drawing>,
    first_layer: Option<String>,
    shown: Option<Shown>,
}

fn bytes(value: &impl Serialize) -> Result<JsValue, JsError> {
    Ok(js_sys::Uint8Array::from(&postcard::to_stdvec(value)?[..]).into())
}

impl Drawing {
    fn around(&self, tensor: Option<&str>) -> impl Iterator<Item = usize> {
        let node = tensor.and_then(|tensor| self.nodes.get(tensor));
        node.into_iter()
            .flat_map(|&node| self.outline.groups.around(Item::Node(node)))
            .map(|(group, _)| group)
    }

    fn open(&self, place: &Place, selected: Option<&str>) -> BTreeSet<usize> {
        match &place.open {
            Some(open) => open.iter().copied().collect(),
            None => self
                .outline
                .groups
                .open_levels(FIRST_BOXES)
                .into_iter()
                .chain(self.around(selected))
                .collect(),
        }
    }

    fn lay_out(&mut self, mut open: BTreeSet<usize>) -> Result<(), JsError> {
        open.remove(&self.outline.groups.root());
        if self.laid.as_ref().is_none_or(|(before, _)| *before != open) {
            self.laid = Some((open.clone(), self.outline.lay_out(&open)?));
        }
        Ok(())
    }

    fn colouring(
        &self,
        scene: &Scene,
        shown: &Shown,
        node: Option<usize>,
        visits: u32,
    ) -> Colouring {
        let tint = |placed @ Placed { item, .. }: &Placed| {
            let reading = self.outline.reading(placed, &shown.scale, &shown.readings);
            let worst = reading.as_ref();
            let paint = worst.map_or(shown.scale.theme.unscored, |reading| reading.paint);
            let is_missed = |found: &BTreeSet<usize>| {
                !self
                    .outline
                    .members(item)
                    .iter()
                    .any(|node| found.contains(node))
            };
            Tint {
                fill: paint.fill.into(),
                ink: paint.ink.into(),
                text: worst.map_or(String::new(), |reading| reading.text.clone()),
                rank: worst.map_or(f64::MAX, |reading| reading.rank),
                is_faded: shown.found.as_ref().is_some_and(is_missed),
            }
        };
        let holds = |placed: &Placed, node: usize| {
            !placed.is_open && self.outline.members(&placed.item).contains(&node)
        };
        Colouring {
            is_dark: shown.choices.is_dark,
            tints: scene.boxes.iter().map(tint).collect(),
            selected: node
                .and_then(|node| scene.boxes.iter().position(|placed| holds(placed, node))),
            visit: (node, visits),
        }
    }
}

impl Place {
    fn after(
        self,
        action: Action,
        drawing: &Drawing,
        shown: &Shown,
        first_layer: Option<&str>,
    ) -> Place {
        let selected = self.selected.as_deref().or(first_layer);
        let (node, mut open) = (
            selected.and_then(|tensor| drawing.nodes.get(tensor).copied()),
            drawing.open(&self, selected),
        );
        let name = |&node: &usize| (drawing.outline.nodes[node].tensor.clone(), None);
        let in_row = |row: usize| {
            let row = row.min(shown.rows.len().checked_sub(1)?);
            Some((shown.rows[row].target.clone(), Some(row)))
        };
        let step =
            |from: Option<usize>, by: isize| from.map_or(0, |from| from.saturating_add_signed(by));
        let chosen = match action {
            Action::Select(tensor) => Some((tensor, None)),
            Action::SelectNode(node) => (node < drawing.outline.nodes.len()).then(|| name(&node)),
            Action::Row(row) => in_row(row),
            Action::RowBy(by) => in_row(step(shown.row_of(selected, self.row), by)),
            Action::WorstBy(by) => shown.ranking.get(step(shown.standing(node), by)).map(name),
            Action::NextMatch => shown.found.as_ref().and_then(|found| {
                found
                    .range(node.map_or(0, |node| node + 1)..)
                    .next()
                    .or(found.first())
                    .map(name)
            }),
            Action::Toggle(group) => {
                _ = open.remove(&group) || open.insert(group);
                return Place {
                    open: Some(Vec::from_iter(open)),
                    ..self
                };
            }
            Action::OpenAll(is_open) => {
                let open = drawing
                    .outline
                    .every_group()
                    .into_iter()
                    .filter(|_| is_open);
                return Place {
                    open: Some(open.collect()),
                    visits: self.visits + 1,
                    ..self
                };
            }
        };
        let Some((tensor, row)) = chosen else {
            return self;
        };
        open.extend(drawing.around(Some(&tensor)));
        Place {
            selected: Some(tensor),
            row,
            open: Some(Vec::from_iter(open)),
            visits: self.visits + 1,
        }
    }
}

#[wasm_bindgen]
impl ReportStore {
    #[wasm_bindgen(constructor)]
    pub fn new() -> ReportStore {
        ReportStore::default()
    }

    /// Takes another report. If it has the same graph, the layout stays.
    pub fn open(&mut self, report: &str, visq: &str) -> Result<(), JsError> {
        let (report, visq) = (Report::from_json(report)?, serde_json::from_str(visq)?);
        if self
            .drawing
            .as_ref()
            .is_none_or(|drawing| drawing.outline.nodes != report.graph)
        {
            let nodes = report
                .graph
                .iter()
                .enumerate()
                .map(|(id, node)| (node.tensor.clone(), id))
                .collect();
            self.drawing = Some(Drawing {
                outline: Outline::new(&report.graph)?,
                nodes,
                laid: None,
            });
        }
        (self.first_layer, self.shown) = (summary::first_layer(&report), None);
        (self.report, self.visq) = (report, visq);
        Ok(())
    }

    #[wasm_bindgen(unchecked_return_type = "Summary")]
    pub fn summary(&self) -> Result<JsValue, JsError> {
        Ok(to_value(&summary::Summary::of(&self.report))?)
    }

    /// Takes a `Look` as JSON.
    #[wasm_bindgen(unchecked_return_type = "Screen")]
    pub fn look(&mut self, look: &str) -> Result<JsValue, JsError> {
        let Look {
            choices,
            place,
            actions,
            rows,
        } = serde_json::from_str(look)?;
        let ReportStore {
            report,
            visq,
            drawing,
            first_layer,
            shown,
        } = self;
        let drawing = drawing
            .as_mut()
            .ok_or_else(|| JsError::new("No report is open."))?;
        shown.take_if(|shown| shown.choices != choices);
        let shown = &*shown.get_or_insert_with(|| Shown::new(report, visq, choices));
        let act =
            |place: Place, action| place.after(action, drawing, shown, first_layer.as_deref());
        let place = actions.into_iter().fold(place.unwrap_or_default(), act);
        let selected = place.selected.as_deref().or(first_layer.as_deref());
        drawing.lay_out(drawing.open(&place, selected))?;

        let (node, empty) = (
            selected.and_then(|tensor| drawing.nodes.get(tensor).copied()),
            Scene::default(),
        );
        let scene = drawing.laid.as_ref().map_or(&empty, |(_, scene)| scene);
        let last_row = rows.end.min(shown.rows.len());
        Ok(to_value(&Screen {
            place: place.clone(),
            view: shown.scale.view,
            selected,
            standing: (shown.standing(node), shown.ranking.len()),
            failing: shown.failing,
            layer_count: report.layers.len(),
            has_groups: drawing.outline.groups.root() > 0,
            legend: &shown.legend,
            outputs: details::outputs(report, shown.scale.theme),
            leaders: &shown.leaders,
            columns: &shown.columns,
            sort: shown.sort,
            row_count: shown.rows.len(),
            first_row: rows.start.min(last_row),
            rows: &shown.rows[rows.start.min(last_row)..last_row],
            selected_row: shown.row_of(selected, place.row),
            details: selected.map(|tensor| Details::of(report, tensor, shown.scale.theme)),
            depth: &shown.depth,
            depth_bar: node.map(|node| node / shown.depth.nodes_per_bar),
            scene: bytes(scene)?,
            colouring: bytes(&drawing.colouring(scene, shown, node, place.visits))?,
        })?)
    }
}
