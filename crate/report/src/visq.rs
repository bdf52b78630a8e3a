//! The files of Samsung's visq: its JSON, which ONE-vscode also reads, its dot graph, and its palette.

use crate::choice::Choice;
use crate::error::Result;
use crate::graph::Graph;
use crate::graph::Modules;
use crate::limits::MAX_TABLE_BYTES;
use crate::number::short;
use crate::paint::{DARK, LIGHT, Paint, paint};
use crate::printable;
use crate::reading::{LegendEntry, Reading};
use crate::source::File;
use crate::{GraphNode, Layer, Report};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};

/// ColorBrewer's YlOrRd.
const PALETTE: [Paint; 9] = [
    paint("#ffffcc", DARK),
    paint("#ffeda0", DARK),
    paint("#fed976", DARK),
    paint("#feb24c", DARK),
    paint("#fd8d3c", DARK),
    paint("#fc4e2a", DARK),
    paint("#e31a1c", LIGHT),
    paint("#bd0026", LIGHT),
    paint("#800026", LIGHT),
];

/// visq does not round their results, and so never reports them.
const PASSED_THROUGH: &str = "Input ARG_MAX CAST CONCATENATION DEPTH_TO_SPACE GATHER PACK RESHAPE SLICE SPACE_TO_DEPTH SPLIT SPLIT_V STRIDED_SLICE TRANSPOSE UNPACK";

choices! {
    pub enum VisqMetric {
        #[default]
        Mpeir = "MPEIR",
        Mse = "MSE",
        Tae = "TAE",
        Srmse = "SRMSE",
    }
}

/// The ranges of the palette's colours, from low to high.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
pub struct Bins(Vec<[f64; 2]>);

impl Bins {
    /// An empty range is widened, so that no error at all is still a result.
    pub fn even([low, high]: [f64; 2]) -> Bins {
        let [low, high] = match () {
            _ if low < high => [low, high],
            _ if high > 0.0 => [0.0, high],
            _ => [0.0, 1.0],
        };
        let width = (high - low) / PALETTE.len() as f64;
        Bins(
            (0..PALETTE.len())
                .map(|bin| [bin, bin + 1].map(|edge| low + edge as f64 * width))
                .collect(),
        )
    }

    fn colour(&self, bin: usize) -> Paint {
        PALETTE[bin * (PALETTE.len() - 1) / (self.0.len().max(2) - 1)]
    }

    pub fn paint(&self, value: f64) -> Paint {
        let holding = self
            .0
            .iter()
            .position(|[_, end]| value <= end + 1e-9 * end.abs());
        self.colour(holding.unwrap_or(self.0.len().saturating_sub(1)))
    }

    /// `sign` turns the bounds back into the metric's own.
    pub fn legend(&self, sign: f64) -> Vec<LegendEntry> {
        let entry = |(bin, [start, end]): (usize, &[f64; 2])| LegendEntry {
            label: format!("{} to {}", short(sign * start), short(sign * end)),
            paint: self.colour(bin),
        };
        self.0.iter().enumerate().map(entry).collect()
    }
}

/// One metric of each layer.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
pub struct Visq {
    pub model: String,
    pub metric: String,
    pub bins: Bins,
    pub errors: Vec<(String, f64)>,
}

/// As NumPy rounds to four places, and as Python prints that.
fn rounded(value: f64) -> String {
    format!("{:?}", (value * 1e4).round_ties_even() / 1e4)
}

fn json_text(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn dot_text(text: &str) -> String {
    format!(
        "\"{}\"",
        printable(text).replace('\\', "\\\\").replace('"', "\\\"")
    )
}

impl Visq {
    pub fn of(report: &Report, metric: VisqMetric) -> Result<Visq> {
        let is_reported = |layer: &&Layer| {
            !PASSED_THROUGH.split(' ').any(|op| op == layer.op) && layer.total.agreement.is_none()
        };
        let layers = report
            .layers
            .iter()
            .filter(is_reported)
            .filter_map(|layer| Some((layer, layer.quantizers.first()?.scale?.0)));
        let (mut errors, mut range) = (Vec::new(), [f64::INFINITY, 0.0f64]);
        for (layer, scale) in layers {
            let (value, [least, most]) = match metric {
                VisqMetric::Mpeir => (layer.total.mpeir.0, [0.0, 1.0]),
                VisqMetric::Mse => (layer.total.mse.0, layer.sample_mse.map(|end| end.0)),
                VisqMetric::Tae => (layer.total.tae.0, layer.sample_tae.map(|end| end.0)),
                VisqMetric::Srmse => (
                    layer.total.mse.0.sqrt() / scale,
                    [0.0, layer.total.mse.0.sqrt() / scale],
                ),
            };
            ensure!(
                value.is_finite(),
                "the {} of \"{}\" is not finite, which visq's files cannot hold",
                metric.key(),
                layer.tensor
            );
            range = [range[0].min(least), range[1].max(most)];
            errors.push((layer.tensor.clone(), value));
        }
        Ok(Visq {
            model: report.float_model.clone(),
            metric: metric.key().into(),
            bins: Bins::even(range),
            errors,
        })
    }

    pub fn looks_like(file: &File) -> bool {
        file.has_extension("json")
            && (file.name().to_lowercase().ends_with(".visq.json")
                || file.head().contains("\"colorscheme\""))
    }

    pub fn read(file: &File) -> Result<Visq> {
        #[derive(Deserialize)]
        struct Stored {
            meta: Meta,
            error: [IndexMap<String, f64>; 1],
        }
        #[derive(Deserialize)]
        struct Meta {
            model: String,
            metric: String,
            colorscheme: Vec<Bin>,
        }
        #[derive(Deserialize)]
        struct Bin {
            b: f64,
            e: f64,
        }
        let text = file
            .read_text(MAX_TABLE_BYTES)
            .map_err(|error| error.within(&file.path))?;
        let Stored {
            meta,
            error: [errors],
        } = serde_json::from_str(&text)
            .map_err(|error| invalid!("{}: it is not a result of visq ({error})", file.path))?;
        ensure!(
            (1..=256).contains(&meta.colorscheme.len()),
            "{}: it must have 1 to 256 colours",
            file.path
        );
        let bins = Bins(meta.colorscheme.iter().map(|bin| [bin.b, bin.e]).collect());
        Ok(Visq {
            model: meta.model,
            metric: meta.metric,
            bins,
            errors: errors.into_iter().collect(),
        })
    }

    pub fn to_json(&self) -> String {
        let bin = |(bin, [start, end]): (usize, &[f64; 2])| {
            format!(
                r#"{{"b": {}, "e": {}, "c": "{}"}}"#,
                rounded(*start),
                rounded(*end),
                self.bins.colour(bin).fill
            )
        };
        let bins = Vec::from_iter(self.bins.0.iter().enumerate().map(bin)).join(", ");
        let errors = Vec::from_iter(
            self.errors
                .iter()
                .map(|(name, value)| format!("{}: {}", json_text(name), rounded(*value))),
        )
        .join(", ");
        let (model, metric) = (json_text(&self.model), json_text(&self.metric));
        format!(
            r#"{{"meta": {{"model": {model}, "metric": {metric}, "colorscheme": [{bins}]}}, "error": [{{{errors}}}]}}"#
        )
    }

    /// One for each node; `None` where there is no value.
    pub fn readings(&self, nodes: &[GraphNode]) -> Vec<Option<Reading>> {
        let values: HashMap<&str, f64> = self
            .errors
            .iter()
            .map(|(name, value)| (&**name, *value))
            .collect();
        let reading = |&value: &f64| Reading {
            text: format!("{value:.4}"),
            rank: -value,
            paint: self.bins.paint(value),
            passes: None,
            share: None,
        };
        nodes
            .iter()
            .map(|node| values.get(&*node.tensor).map(reading))
            .collect()
    }

    pub fn to_dot(&self, nodes: &[GraphNode]) -> String {
        let metric = &self.metric;
        let row = |(bin, [start, end]): (usize, &[f64; 2])| {
            format!(
                r#"<tr><td bgcolor="{}">{metric}: {start:.4} ~ {end:.4}</td></tr>"#,
                self.bins.colour(bin).fill
            )
        };
        let table = String::from_iter(self.bins.0.iter().enumerate().map(row));
        let mut lines = vec![
            format!("digraph {} {{", dot_text(&self.model)),
            format!("color_table [label=<<table>{table}</table>>, shape=none];"),
        ];
        for (node, reading) in nodes.iter().zip(self.readings(nodes)) {
            let style = match reading {
                _ if node.op == "Input" => String::new(),
                Some(Reading { text, paint, .. }) => {
                    format!(
                        r#" [style=filled, fillcolor="{}", xlabel="{metric}: {text}"]"#,
                        paint.fill
                    )
                }
                None => " [style=filled, fillcolor=gray]".into(),
            };
            let name = dot_text(&node.tensor);
            lines.push(format!("{name}{style};"));
            lines.extend(
                node.inputs
                    .iter()
                    .map(|&input| format!("{} -> {name};", dot_text(&nodes[input].tensor))),
            );
        }
        lines.join("\n") + "\n}\n"
    }
}

/// The inputs and every operator, each by its first output, as visq draws a model.
pub fn outline(graph: &Graph) -> Vec<GraphNode> {
    let input = |&value: &usize| GraphNode {
        tensor: graph.name(value).into(),
        op: "Input".into(),
        ..GraphNode::default()
    };
    let (mut nodes, mut drawn_as) = (
        Vec::from_iter(graph.inputs.iter().map(input)),
        HashMap::<usize, usize>::from_iter(graph.inputs.iter().copied().zip(0..)),
    );
    let (modules, mut roles) = (Modules::new(graph), vec![None; nodes.len()]);
    for node in &graph.nodes {
        let Some(output) = node
            .output()
            .filter(|&output| graph.constant(output).is_none())
        else {
            continue;
        };
        let inputs = BTreeSet::from_iter(
            node.reads()
                .filter_map(|value| drawn_as.get(&value).copied()),
        );
        drawn_as.extend(node.writes().map(|value| (value, nodes.len())));
        nodes.push(GraphNode {
            tensor: graph.name(output).into(),
            op: node.op.clone(),
            module: modules.of(node),
            inputs: Vec::from_iter(inputs),
            ..GraphNode::default()
        });
        roles.push(Some(node.role));
    }
    crate::names::assign(&mut nodes, &roles);
    nodes
}
