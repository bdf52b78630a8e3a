//! What was done to the model, for the user to read.

use crate::report::Change;

#[derive(Default)]
pub struct Changes(pub Vec<Change>);

impl Changes {
    /// Like changes are listed together.
    pub fn note(&mut self, what: &str, name: &str) {
        match self.0.iter_mut().find(|change| change.what == what) {
            Some(change) if change.names.iter().any(|known| known == name) => {}
            Some(change) => change.names.push(name.into()),
            None => self.0.push(Change { what: what.into(), names: vec![name.into()] }),
        }
    }
}
