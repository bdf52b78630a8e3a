//! Numbers as they are shown.

use crate::Real;

/// Three significant digits.
pub fn short(value: f64) -> String {
    match value.abs() {
        _ if !value.is_finite() => Real(value).to_string(),
        0.0 => "0".into(),
        0.001..1000.0 => format!("{value:.*}", (2.0 - value.abs().log10().floor()) as usize),
        _ => format!("{value:.2e}"),
    }
}

pub fn in_decibels(sqnr: f64) -> String {
    match sqnr {
        f64::INFINITY => "exact".into(),
        _ if !sqnr.is_finite() => Real(sqnr).to_string(),
        -0.05..0.05 => "0.0 dB".into(),
        _ => format!("{sqnr:.1} dB"),
    }
}
