//! What a colour scale makes of one score.

use crate::paint::Paint;
use serde::Serialize;

/// One metric of one tensor, ready to show.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
pub struct Reading {
    pub text: String,
    /// Sorts worst first. It is finite, so that it survives JSON.
    pub rank: f64,
    pub paint: Paint,
    pub passes: Option<bool>,
    /// Of the loss, if that is what it shows.
    pub share: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
pub struct LegendEntry {
    pub label: String,
    pub paint: Paint,
}
