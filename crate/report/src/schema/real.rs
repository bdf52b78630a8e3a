use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::fmt;

/// A number that JSON holds as `"inf"`, `"-inf"` or `"nan"` when it is not finite.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(
    feature = "typescript",
    derive(tsify::Tsify),
    tsify(type = r#"number | "inf" | "-inf" | "nan""#)
)]
pub struct Real(pub f64);

impl Real {
    /// For ordering values of which higher is better.
    pub fn nan_lowest(self) -> f64 {
        if self.0.is_nan() {
            f64::NEG_INFINITY
        } else {
            self.0
        }
    }
}

/// Every digit, in a form that reads back the same.
impl fmt::Display for Real {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.0.is_nan() {
            formatter.write_str("nan")
        } else {
            write!(formatter, "{:?}", self.0)
        }
    }
}

impl Serialize for Real {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_finite() {
            serializer.serialize_f64(self.0)
        } else {
            serializer.collect_str(self)
        }
    }
}

impl<'de> Deserialize<'de> for Real {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Real, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Number(f64),
            Text(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Number(number) => Ok(Real(number)),
            Written::Text(text) => text.parse().map(Real).map_err(serde::de::Error::custom),
        }
    }
}
