//! What is said of a tensor, in a comparison and a diagnosis alike.

use super::real::Real;
use serde::{Deserialize, Serialize};

plain_data! {
    pub struct QuantizerInfo {
        pub dtype: String,
        pub granularity: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub scale: Option<Real>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub zero_point: Option<i32>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub range: Option<[Real; 2]>,
    }

    pub struct Unmatched {
        pub tensor: String,
        pub reason: String,
    }
}
