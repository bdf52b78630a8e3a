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

/// A share of 1. It is never rounded to none, nor to all unless it is all but exact.
pub fn percent(share: f64) -> String {
    match 100.0 * share {
        0.0 => "0%".into(),
        ..0.05 => "<0.1%".into(),
        percent if percent < 0.95 || (99.5..99.95).contains(&percent) => format!("{percent:.1}%"),
        percent => format!("{percent:.0}%"),
    }
}
