//! What was done to the model, for the user to read.

use crate::report::Change;
use indexmap::{IndexMap, IndexSet};

pub const LEFT_IN_FLOAT: &str = "Left in float";

/// Like changes are listed together.
#[derive(Clone, Default)]
pub struct Changes(IndexMap<String, IndexSet<String>>);

impl Changes {
    pub fn note(&mut self, what: &str, name: &str) {
        self.0.entry(what.into()).or_default().insert(name.into());
    }

    pub fn leaves_floats(&self) -> bool {
        self.0.keys().any(|what| what.starts_with(LEFT_IN_FLOAT))
    }

    pub fn listed(self) -> Vec<Change> {
        self.0.into_iter().map(|(what, names)| Change { what, names: Vec::from_iter(names) }).collect()
    }
}
