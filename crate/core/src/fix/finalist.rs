//! A written model that may be the result.

use super::Context;
use super::aim::sqnr_db;
use super::limits::Usage;
use super::verify::Verified;
use crate::compare::WrittenFile;
use crate::edit::Form;
use crate::engine::Measured;
use crate::error::Result;
use crate::exec::Emulation;
use crate::quantize::GeneratedModel;
use crate::report::{FixStep, Remedy};
use std::collections::HashMap;

/// The kernels of two types may round a tie differently.
const SAME_DB: f64 = 0.5;

pub struct Finalist {
    pub model: GeneratedModel,
    pub remedy: Remedy,
    /// As in [`WrittenFile`].
    pub renamed: Option<HashMap<String, String>>,
    pub form: Form,
    /// If its verdict must allow for that.
    pub saturation: Option<Emulation>,
    pub usage: Usage,
    /// The limits that it breaks, in words.
    pub breaches: Vec<String>,
    /// As in [`crate::spec::QuantSpec::work`].
    pub work: f64,
    /// On the search's samples.
    pub measured: Measured,
    pub steps: Vec<FixStep>,
    pub notes: Vec<String>,
}

impl Finalist {
    pub fn file(&self) -> WrittenFile {
        WrittenFile {
            encoded: self.model.encoded.clone(),
            renamed: self.renamed.clone(),
        }
    }

    /// With its int8 codes as uint8, if the file can say that within `most_bytes` and then gives the same figure.
    pub(super) async fn unsigned(
        &self,
        context: &Context<'_>,
        signed: &Verified,
        most_bytes: u64,
    ) -> Result<Option<(Finalist, Verified)>> {
        let fits =
            |model: &GeneratedModel| model.encoded.size() <= most_bytes.max(self.usage.bytes);
        let model = self
            .model
            .with_uint8_codes(&context.request.external_location);
        let Some((model, saturated)) = model.ok().filter(fits).zip(signed.saturated.as_ref())
        else {
            return Ok(None);
        };
        let step = FixStep {
            what: "Stored int8 codes as uint8".into(),
            ..self.steps.last().cloned().unwrap_or(context.their_step()?)
        };
        let mut usage = self.usage;
        usage.bytes = model.encoded.size();
        let unsigned = Finalist {
            model,
            remedy: match self.remedy {
                Remedy::Unchanged => Remedy::Edited,
                remedy => remedy,
            },
            renamed: self.renamed.clone(),
            saturation: None,
            usage,
            breaches: self.breaches.clone(),
            measured: self.measured.clone(),
            steps: [self.steps.clone(), vec![step]].concat(),
            notes: [self.notes.clone(), vec![context.uint8_note(saturated)]].concat(),
            ..*self
        };
        let verified = match context.verify(unsigned.file(), None).await {
            Err(error) if !error.is_too_large() => return Ok(None),
            verified => verified?,
        };
        let is_same = sqnr_db(verified.exact()) >= sqnr_db(signed.exact()) - SAME_DB;
        Ok(is_same.then_some((unsigned, verified)))
    }
}
