//! Files made from the report, as it was last looked at.

use super::ReportStore;
use super::shown::first_view;
use quantscope_report::choice::Choice;
use quantscope_report::render::html::{self, Page};
use quantscope_report::render::{csv, explorer, svg};
use quantscope_report::view::Scale;
use quantscope_report::visq::{Visq, VisqMetric};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
impl ReportStore {
    /// Always in the light theme.
    fn scale(&self) -> Scale {
        Scale::new(
            &self.report,
            self.shown
                .as_ref()
                .map_or_else(|| first_view(&self.report), |shown| shown.scale.view),
        )
    }

    pub fn csv(&self) -> Result<String, JsError> {
        Ok(csv::render(&self.report, &self.scale())?)
    }

    pub fn svg(&self) -> Option<String> {
        let drawing = self.drawing.as_ref()?;
        Some(svg::render(
            &self.report,
            (&drawing.outline, &drawing.laid.as_ref()?.1),
            &self.scale(),
        ))
    }

    pub fn explorer(&self) -> String {
        explorer::render(&self.report, &self.scale())
    }

    pub fn visq(&self, metric: &str) -> Result<String, JsError> {
        Ok(Visq::of(
            &self.report,
            VisqMetric::from_key(metric).unwrap_or_default(),
        )?
        .to_json())
    }

    pub fn html(&self, script: &str, style: &str, viewer: &[u8]) -> Result<String, JsError> {
        Ok(html::render(
            &self.report,
            self.scale().view,
            Page {
                script,
                style,
                viewer,
            },
        )?)
    }
}
