//! On x86 without VNNI, onnxruntime saturates on int8 weights, and more so with a scale for each channel. The same values as
//! uint8 are exact everywhere, but not all hardware takes them, so an emulation decides.

use super::search::Search;
use super::verify::Verified;
use super::{Context, Technique};
use crate::compare::WrittenFile;
use crate::edit::Editor;
use crate::engine::Measured;
use crate::error::Result;
use crate::exec::Emulation;
use crate::formats::Format;
use crate::model::Model;
use crate::recipe::Recipe;
use crate::report::Tool;
use crate::report::goal::Backend;
use crate::tensor::DType;

const NOTABLE_LOSS_DB: f64 = 0.5;

impl Context<'_> {
    /// `None` if it has no int8 weights, or is for hardware that needs them.
    pub(super) fn saturation_of(&self, Model { format, graph, .. }: &Model) -> Option<Emulation> {
        let mut stored = graph.values.iter().flat_map(|value| &value.constant);
        let can_saturate =
            *format == Format::Onnx && stored.any(|tensor| tensor.dtype() == DType::I8);
        (can_saturate && self.goal.allows(Technique::Int8ToUint8))
            .then(|| Emulation::pair_saturation(graph))
    }

    pub(super) fn loses_to_saturation(&self, verified: &Verified) -> bool {
        let loses = |saturated| self.aim.gain_db(saturated, verified.exact()) > NOTABLE_LOSS_DB;
        verified.saturated.as_ref().is_some_and(loses)
    }

    pub(super) fn misses_by_saturation(&self, verified: &Verified) -> bool {
        self.supports_target(verified.runs.iter()) && !self.supports_target(verified.all())
    }

    pub(super) fn notable_saturation<'v>(&self, verified: &'v Verified) -> Option<&'v Measured> {
        let is_notable = self.loses_to_saturation(verified) || self.misses_by_saturation(verified);
        verified.saturated.as_ref().filter(|_| is_notable)
    }

    fn saturation_words(&self, saturated: &Measured) -> String {
        format!(
            "onnxruntime on x86 without VNNI may saturate, and emulating that gives {}",
            self.aim.quality(saturated).words(self.goal.metric)
        )
    }

    /// `saturated` is of the same model with int8 codes.
    pub(super) fn uint8_note(&self, saturated: &Measured) -> String {
        format!(
            "Its int8 codes are stored as uint8, with the same values. With int8, {}. For hardware that needs int8, name its backend or rule out int8-to-uint8.",
            self.saturation_words(saturated)
        )
    }

    /// For a result that keeps its int8.
    pub(super) fn saturation_note(&self, verified: &Verified) -> Option<String> {
        let is_wanted =
            self.goal.backend == Backend::OnnxruntimeCpu || self.misses_by_saturation(verified);
        let advice = match is_wanted {
            _ if self.out_of_reach().is_some() => "Set",
            true => "This file cannot have uint8 in their place, so set",
            false => "Repair it for the backend onnxruntime-cpu, or set",
        };
        Some(format!(
            "On its int8 weights, {}, which the interval covers. {advice} session.x64quantprecision to 1 there. For other hardware, name its backend or rule out int8-to-uint8.",
            self.saturation_words(self.notable_saturation(verified)?)
        ))
    }

    /// Whether the model that onnxruntime's quantizer makes of this recipe needs uint8, with a note if so.
    /// The same edits to the user's file stand in for it.
    pub(super) async fn uint8_for_export(
        &self,
        search: &mut Search<'_>,
        recipe: &Recipe,
    ) -> Result<Option<String>> {
        let comparison = self.scheduler.engine.comparison()?;
        let Some((source, saturation)) = self
            .request
            .source
            .as_ref()
            .zip(self.saturation_of(comparison.quantized()))
        else {
            return Ok(None);
        };
        let statistics = search.builder.statistics(recipe).await?;
        let verify = async {
            let editor = Editor::new(comparison, Tool::Quantscope)?;
            let written = editor.write(source, &editor.apply(recipe, &statistics)?)?;
            let file = WrittenFile {
                encoded: written.encoded,
                renamed: Some(written.renamed),
            };
            self.verify(file, Some(saturation)).await
        };
        Ok(match verify.await {
            Ok(verified) => self
                .notable_saturation(&verified)
                .map(|saturated| self.uint8_note(saturated)),
            Err(_) => Some(
                "Its int8 codes are stored as uint8, since x86 without VNNI may saturate on them."
                    .into(),
            ),
        })
    }
}
