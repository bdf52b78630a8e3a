//! Runs a written model on the held-out samples, in each of the ways that a runtime might.

use super::Context;
use crate::compare::{Deviation, WrittenFile};
use crate::engine::Measured;
use crate::error::Result;
use crate::exec::Emulation;

const JITTERS: [Deviation; 2] = [Deviation::Jitter(1), Deviation::Jitter(2)];

pub struct Verified {
    /// As it is, and then perhaps with its ties jittered.
    pub runs: Vec<Measured>,
    /// As x86 without VNNI would run it.
    pub saturated: Option<Measured>,
}

impl Verified {
    pub fn exact(&self) -> &Measured {
        &self.runs[0]
    }

    pub fn all(&self) -> impl Iterator<Item = &Measured> {
        self.runs.iter().chain(&self.saturated)
    }
}

impl Context<'_> {
    pub(super) async fn verify(
        &self,
        file: WrittenFile,
        saturation: Option<Emulation>,
    ) -> Result<Verified> {
        let backend = saturation.map(Deviation::Backend);
        let deviations = Vec::from_iter(JITTERS.into_iter().chain(backend));
        let mut runs = self
            .scheduler
            .measure_written("Verifying", &self.held_out, file, &deviations)
            .await?
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        Ok(Verified {
            saturated: saturation.and_then(|_| runs.pop()),
            runs,
        })
    }
}
