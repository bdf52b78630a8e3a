//! What a call returns.

use crate::error::raised;
use pyo3::prelude::*;
use quantscope::library::{InputPaths, Rendering, check_whole, read_report};
use quantscope_core::api::GeneratedModel;
use quantscope_exec::invalid;
use std::ffi::OsString;
use std::path::PathBuf;

#[pyclass(frozen, module = "quantscope._native")]
pub struct Report {
    pub report: quantscope_report::Report,
    pub inputs: InputPaths,
}

impl Report {
    fn read(report: anyhow::Result<quantscope_report::Report>) -> PyResult<Report> {
        Ok(Report {
            report: report.map_err(raised)?,
            inputs: InputPaths::default(),
        })
    }

    fn render<T: Send>(
        &self,
        py: Python,
        flags: &[OsString],
        render: impl FnOnce(Rendering) -> anyhow::Result<T> + Send,
    ) -> PyResult<T> {
        py.detach(|| render(Rendering::parse(flags)?))
            .map_err(raised)
    }
}

#[pymethods]
impl Report {
    #[new]
    fn from_json(json: &str) -> PyResult<Report> {
        Report::read(quantscope_report::Report::from_json(json).map_err(Into::into))
    }

    #[staticmethod]
    fn load(path: PathBuf) -> PyResult<Report> {
        Report::read(read_report(&path))
    }

    fn __getnewargs__(&self) -> PyResult<(String,)> {
        Ok((self.json()?,))
    }

    /// Raises if some layers could not be compared.
    fn check(&self) -> PyResult<()> {
        check_whole(&self.report).map_err(|error| raised(quantscope_exec::unsupported!("{error}")))
    }

    fn json(&self) -> PyResult<String> {
        self.report.to_json().map_err(raised)
    }

    fn text(&self, py: Python, flags: Vec<OsString>) -> PyResult<String> {
        self.render(py, &flags, |rendering| rendering.text(&self.report))
    }

    fn html(&self, py: Python, flags: Vec<OsString>) -> PyResult<Option<String>> {
        self.render(py, &flags, |rendering| rendering.html(&self.report))
    }

    fn save(&self, py: Python, flags: Vec<OsString>) -> PyResult<()> {
        self.render(py, &flags, |rendering| {
            rendering.save(&self.report, &self.inputs)
        })
    }
}

/// A model, or the file for another quantizer.
#[pyclass(frozen, module = "quantscope._native")]
pub struct Made {
    pub model: Option<GeneratedModel>,
    #[pyo3(get)]
    pub export: Option<String>,
    pub inputs: InputPaths,
}

impl Made {
    fn generated(&self) -> PyResult<&GeneratedModel> {
        let none = || {
            raised(invalid!(
                "this repair is a file for another quantizer, with no model or recipe."
            ))
        };
        self.model.as_ref().ok_or_else(none)
    }
}

#[pymethods]
impl Made {
    fn model(&self) -> PyResult<&[u8]> {
        let encoded = &self.generated()?.encoded;
        let too_large = || {
            raised(quantscope_exec::error!(
                TooLarge,
                "the model is past 2 GiB, so it is two files. Save it, and use its path."
            ))
        };
        encoded
            .external
            .is_none()
            .then_some(&encoded.model[..])
            .ok_or_else(too_large)
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        let saved = match &self.export {
            Some(json) => self.inputs.save_export(json, &path),
            None => {
                let model = self.generated()?;
                py.detach(|| self.inputs.save_model(model, &path))
            }
        };
        saved.map_err(raised)
    }

    fn save_recipe(&self, path: PathBuf) -> PyResult<()> {
        let json = self.generated()?.summary.recipe.to_json().map_err(raised)?;
        self.inputs.save_recipe(&json, &path).map_err(raised)
    }
}
