//! The last step of writing a model, whether it was edited or quantized afresh.

use super::GeneratedModel;
use crate::error::Result;
use crate::formats::onnx::{Encoded, OnnxModel};
use crate::formats::{Format, format_of};
use crate::recipe::Recipe;
use crate::report::Change;
use crate::source::File;

impl GeneratedModel {
    /// With the same values.
    pub fn with_uint8_codes(&self, external_location: &str) -> Result<GeneratedModel> {
        let Encoded {
            model,
            external,
            hoisted,
        } = self.encoded.clone();
        let [file, external] =
            [model, external.unwrap_or_default()].map(|bytes| File::from_bytes("", bytes));
        supported!(
            format_of(&file) == Some(Format::Onnx),
            "only an ONNX model's int8 codes can be stored as uint8"
        );
        let mut onnx = OnnxModel::read(&file, &|_| Ok(external.clone()))?;
        onnx.int8_to_uint8()
            .map_err(|error| error.within("its int8 codes cannot be stored as uint8"))?;
        let encoded = Encoded {
            hoisted,
            ..onnx.encode(external_location)?
        };
        let mut summary = self.summary.clone();
        (summary.recipe.int8_to_uint8, summary.bytes) = (true, encoded.size());
        summary.changes.push(Change {
            what: "Stored as uint8".into(),
            names: vec!["all int8 codes".into()],
        });
        Ok(GeneratedModel { encoded, summary })
    }

    pub(crate) fn in_types_of(
        self,
        recipe: &Recipe,
        external_location: &str,
    ) -> Result<GeneratedModel> {
        match recipe.int8_to_uint8 {
            true => self.with_uint8_codes(external_location),
            false => Ok(self),
        }
    }
}
