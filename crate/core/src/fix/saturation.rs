//! What a repair is worth on x86 processors without VNNI. Weights with a scale for each channel have larger codes, and so saturate more there.

use super::Context;
use super::aim::sqnr_db;
use crate::compare::{Deviation, WrittenFile};
use crate::edit::Form;
use crate::error::Result;
use crate::exec::Emulation;
use crate::report::goal::Backend;

/// The emulation is slow.
const SAMPLES: usize = 4;
const NOTABLE_LOSS_DB: f64 = 1.0;

impl Context<'_> {
    pub(super) async fn saturation_note(
        &self,
        file: WrittenFile,
        form: Form,
    ) -> Result<Option<String>> {
        let has_integer_products = matches!(form, Form::Qdq | Form::QOperator | Form::Dynamic);
        if !has_integer_products
            || !matches!(self.goal.backend, Backend::Any | Backend::OnnxruntimeCpu)
        {
            return Ok(None);
        }
        // onnxruntime's ConvInteger keeps its channels first.
        let emulation = Emulation::PairSaturation {
            channels_last: form != Form::Dynamic,
        };
        let (scheduler, samples) = (self.scheduler, self.held_out.thinned(SAMPLES));
        let deviations = [Deviation::Backend(emulation)];
        let runs = scheduler
            .measure_written("Emulating backends", &samples, file, &deviations)
            .await?;
        let [Ok(exact), Ok(saturated)] = &runs[..] else {
            return Ok(None);
        };
        let [exact, saturated] = [exact, saturated].map(sqnr_db);
        if exact < saturated + NOTABLE_LOSS_DB || exact == saturated {
            return Ok(None);
        }
        let theirs = scheduler
            .emulate(&samples, &[emulation])
            .await?
            .pop()
            .and_then(Result::ok);
        let theirs = theirs.map_or(String::new(), |theirs| {
            format!(", where your model has {:.1}", sqnr_db(&theirs))
        });
        Ok(Some(format!(
            "On x86 processors without VNNI, onnxruntime may saturate on int8 weights. Emulated in every layer on {} samples, that takes the result from {exact:.1} dB to {saturated:.1}{theirs}. Set session.x64quantprecision to 1 there.",
            samples.samples
        )))
    }
}
