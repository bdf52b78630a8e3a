//! What a host asks for, and what it gets.

use super::Inputs;
use crate::data::DataOptions;
use crate::fix::{Export, Goal};
use crate::quantize::GeneratedModel;
use crate::recipe::Recipe;
use crate::report::{Fix, Quantization, Report};
use serde::Deserialize;
use std::num::NonZeroUsize;

pub struct Request {
    pub inputs: Inputs,
    pub operation: Operation,
    pub settings: Settings,
}

#[derive(Clone, Deserialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Operation {
    Compare {},
    /// Compares first.
    Diagnose {
        /// Harm is measured on no more than so many.
        #[serde(default)]
        samples: Option<NonZeroUsize>,
    },
    Quantize {
        recipe: Box<Recipe>,
    },
    Fix {
        goal: Goal,
    },
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
#[serde(default, deny_unknown_fields, rename = "RequestSettings")]
pub struct Settings {
    pub options: DataOptions,
    /// How the quantized model was generated, if that was by an earlier request.
    pub generated: Option<Quantization>,
    /// Where a generated model will be. Weights that are too large for it go beside it, with `.data` added to its name.
    pub output_path: String,
}

/// Comparing and diagnosing give a report, and quantizing a model. A repair gives `fix`, and a model or an export.
#[derive(Default)]
pub struct Outcome {
    pub report: Option<Report>,
    pub model: Option<GeneratedModel>,
    pub export: Option<Export>,
    pub fix: Option<Fix>,
}

impl Outcome {
    pub(super) fn of_report(report: Report) -> Outcome {
        Outcome { report: Some(report), ..Outcome::default() }
    }
}
