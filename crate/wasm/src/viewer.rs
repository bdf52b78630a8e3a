//! A finished report on the page: its readings for the tables, its graph, and its exports.

use crate::canvas::GraphCanvas;
use crate::{from_js, to_js};
use quantscope_core::report::scene::Scene;
use quantscope_core::report::view::{Against, LegendEntry, Metric, Reading, Scale, View};
use quantscope_core::report::visq::{Visq, VisqMetric};
use quantscope_core::report::{self, Finding, Fix, FixStep, Harm, Metrics, Report};
use serde::Serialize;
use std::rc::Rc;
use tsify::Tsify;
use wasm_bindgen::prelude::*;
use web_sys::HtmlCanvasElement;

/// The report under one view. Each list follows the report's list of the same name.
#[derive(Serialize, Tsify)]
struct Readings {
    legend: Vec<LegendEntry>,
    layers: Vec<LayerReadings>,
    weights: Vec<Reading>,
    /// Of the worst part of the outputs.
    harm: Vec<Reading>,
}

#[derive(Serialize, Tsify)]
struct LayerReadings {
    total: Reading,
    own: Reading,
    device: Reading,
    device_own: Reading,
    harm: Reading,
}

/// For each node of the graph.
#[derive(Serialize, Tsify)]
struct VisqReadings {
    legend: Vec<LegendEntry>,
    readings: Vec<Option<Reading>>,
}

#[derive(Serialize, Tsify)]
struct MetricInfo {
    key: Metric,
    label: &'static str,
    offered_threshold: Option<f64>,
}

#[wasm_bindgen(js_name = metricInfo, unchecked_return_type = "MetricInfo[]")]
pub fn metric_info() -> Result<JsValue, JsError> {
    to_js(&Metric::ALL.map(|key| MetricInfo {
        key,
        label: key.label(),
        offered_threshold: key.offered_threshold(),
    }))
}

#[wasm_bindgen]
pub struct Viewer {
    report: Report,
    scene: Rc<Scene>,
    scale: Scale,
    /// For each node.
    colours: Vec<Option<Reading>>,
    canvas: Option<GraphCanvas>,
}

#[wasm_bindgen]
impl Viewer {
    #[wasm_bindgen(constructor)]
    pub fn new(
        report: &str,
        #[wasm_bindgen(unchecked_param_type = "unknown")] scene: JsValue,
    ) -> Result<Viewer, JsError> {
        let report = Report::from_json(report)?;
        Ok(Viewer {
            scale: Scale::new(&report, View::default()),
            report,
            scene: Rc::new(from_js(scene)?),
            colours: Vec::new(),
            canvas: None,
        })
    }

    /// For a later report of the same graph.
    #[wasm_bindgen(js_name = setReport)]
    pub fn set_report(&mut self, report: &str) -> Result<(), JsError> {
        self.report = Report::from_json(report)?;
        Ok(())
    }

    /// Draws on `canvas` from now on. A click calls `on_select` with the node's index in the report's graph.
    pub fn attach(
        &mut self,
        canvas: HtmlCanvasElement,
        #[wasm_bindgen(unchecked_param_type = "(node: number) => void")] on_select: js_sys::Function,
    ) -> Result<(), JsError> {
        self.canvas = Some(GraphCanvas::new(canvas, self.scene.clone(), on_select)?);
        self.recolour();
        Ok(())
    }

    #[wasm_bindgen(js_name = setView, unchecked_return_type = "Readings")]
    pub fn set_view(
        &mut self,
        #[wasm_bindgen(unchecked_param_type = "View")] view: JsValue,
    ) -> Result<JsValue, JsError> {
        let (view, report) = (from_js::<View>(view)?, &self.report);
        self.scale = Scale::new(report, view);
        self.colours = self.scale.read_graph(report);
        self.recolour();
        let scales = Against::ALL.map(|comparison| Scale::new(report, View { comparison, ..view }));
        let read_harm = |harm: &Harm| {
            let reading = scales[Against::Harm as usize].read(&Metrics::of_sqnr(harm.worst_sqnr_db));
            Reading { text: format!("{}{}", if harm.exact { "" } else { "~" }, reading.text), ..reading }
        };
        to_js(&Readings {
            harm: report.harm.iter().flatten().map(read_harm).collect(),
            legend: self.scale.legend(report),
            layers: report
                .layers
                .iter()
                .map(|layer| {
                    let [total, own, device, device_own, harm] =
                        scales.each_ref().map(|scale| scale.read_layer(layer));
                    LayerReadings { total, own, device, device_own, harm }
                })
                .collect(),
            weights: report.weights.iter().map(|weight| self.scale.read(&weight.total)).collect(),
        })
    }

    /// Colours the graph by a file of visq's, in place of the report.
    #[wasm_bindgen(js_name = showVisq, unchecked_return_type = "VisqReadings")]
    pub fn show_visq(
        &mut self,
        #[wasm_bindgen(unchecked_param_type = "Visq")] file: JsValue,
    ) -> Result<JsValue, JsError> {
        let file: Visq = from_js(file)?;
        self.colours = file.readings(&self.report.graph);
        self.recolour();
        to_js(&VisqReadings { legend: file.bins.legend(1.0), readings: self.colours.clone() })
    }

    #[wasm_bindgen(js_name = visqJson)]
    pub fn visq_json(
        &self,
        #[wasm_bindgen(unchecked_param_type = "VisqMetric")] metric: JsValue,
    ) -> Result<String, JsError> {
        Ok(Visq::of(&self.report, from_js::<VisqMetric>(metric)?)?.to_json())
    }

    /// One reading for each metric, with no threshold.
    #[wasm_bindgen(unchecked_return_type = "Reading[]")]
    pub fn read(
        &self,
        #[wasm_bindgen(unchecked_param_type = "Metrics")] metrics: JsValue,
    ) -> Result<JsValue, JsError> {
        let metrics: Metrics = from_js(metrics)?;
        let comparison =
            Some(self.scale.view.comparison).filter(|&own| own != Against::Harm).unwrap_or_default();
        to_js(&Metric::ALL.map(|metric| {
            Scale::new(&self.report, View { metric, comparison, ..View::default() }).read(&metrics)
        }))
    }

    /// The task's scores, classes and changed samples, if it has a task.
    #[wasm_bindgen(js_name = taskTables, unchecked_return_type = "TextTable[]")]
    pub fn task_tables(&self) -> Result<JsValue, JsError> {
        to_js(&Vec::from_iter(self.report.task.iter().flat_map(report::task::Task::tables)))
    }

    /// What a dump says of the backend, and how it was read.
    #[wasm_bindgen(js_name = deviceSentences)]
    pub fn device_sentences(&self) -> Vec<String> {
        self.report.device_sentences()
    }

    /// How the harm is shared out.
    #[wasm_bindgen(js_name = harmSentences)]
    pub fn harm_sentences(&self) -> Vec<String> {
        self.report.harm_sentences()
    }

    #[wasm_bindgen(js_name = findingSentences)]
    pub fn finding_sentences(&self, index: usize) -> Vec<String> {
        self.report.findings.iter().flatten().nth(index).map_or(Vec::new(), Finding::sentences)
    }

    /// Whether the target was met, and what else there is to know.
    #[wasm_bindgen(js_name = fixSentences)]
    pub fn fix_sentences(&self) -> Vec<String> {
        self.report.fix.iter().flat_map(Fix::sentences).collect()
    }

    #[wasm_bindgen(js_name = stepTable, unchecked_return_type = "TextTable")]
    pub fn step_table(
        &self,
        title: String,
        #[wasm_bindgen(unchecked_param_type = "FixStep[]")] steps: JsValue,
    ) -> Result<JsValue, JsError> {
        to_js(&FixStep::table(title, &from_js::<Vec<FixStep>>(steps)?))
    }

    #[wasm_bindgen(unchecked_return_type = "Quality")]
    pub fn quality(
        &self,
        #[wasm_bindgen(unchecked_param_type = "TaskMetric | undefined")] metric: JsValue,
    ) -> Result<JsValue, JsError> {
        to_js(&self.report.quality(from_js(metric)?))
    }

    #[wasm_bindgen(js_name = firstComparison, unchecked_return_type = "Against")]
    pub fn first_comparison(&self) -> Result<JsValue, JsError> {
        to_js(&Against::first_for(&self.report))
    }

    /// How the quantized model was made, if that was here.
    pub fn sentences(&self) -> Vec<String> {
        self.report.quantization.iter().flat_map(report::Quantization::sentences).collect()
    }

    /// Outlines a node, and brings it into view.
    pub fn select(&self, node: Option<usize>) {
        self.canvas.iter().for_each(|canvas| canvas.select(node));
    }

    /// Fades every node but these, or none if there is no list.
    pub fn highlight(&self, nodes: Option<Vec<usize>>) {
        self.canvas.iter().for_each(|canvas| canvas.highlight(nodes.as_deref()));
    }

    /// A factor of 1 just draws again, as is needed after the canvas is resized.
    pub fn zoom(&self, factor: f64) {
        self.canvas.iter().for_each(|canvas| canvas.zoom(factor));
    }

    pub fn fit(&self) {
        self.canvas.iter().for_each(GraphCanvas::fit);
    }

    pub fn csv(&self) -> Result<String, JsError> {
        Ok(report::csv::render(&self.report, &self.scale)?)
    }

    pub fn svg(&self) -> String {
        report::svg::render(&self.report, &self.scene, &self.scale)
    }

    fn recolour(&self) {
        self.canvas.iter().for_each(|canvas| canvas.recolour(self.colours.clone()));
    }
}
