//! Parsers for the values of flags.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use quantscope_exec::choice::Choice;

pub fn one_of<T: Choice>() -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(T::VALUES.iter().map(|value| value.key()))
        .map(|text| T::from_key(&text).unwrap_or_default())
}

pub fn finite(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|value: &f64| value.is_finite())
        .ok_or("it is not a number")
}

/// One number of a list, which may have been pasted from Python with its brackets.
pub fn listed(text: &str) -> Result<f64, &'static str> {
    finite(
        text.trim()
            .trim_start_matches(['[', '('])
            .trim_end_matches([']', ')']),
    )
}
