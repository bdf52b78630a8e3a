//! The user's file, and its bytes after edits.

use super::{Edited, Editor};
use crate::error::Result;
use crate::formats::onnx::{Encoded, OnnxModel};
use crate::formats::summarize;
use crate::quantize::{GeneratedModel, Statistics};
use crate::recipe::Recipe;
use crate::report::{Quantization, Real};
use crate::source::File;
use crate::write::{update_lite, update_onnx};
use std::collections::HashMap;

/// What edits are made to.
#[derive(Clone)]
pub struct SourceFile {
    /// AIMET's encodings have none.
    pub file: Option<File>,
    /// As they were read, for those that are ONNX: the float model and the quantized one.
    pub onnx: [Option<OnnxModel>; 2],
    /// Where the result is to refer to weights that are too large for it.
    pub external_location: String,
}

pub struct EditedFile {
    pub encoded: Encoded,
    /// The tensors that now go by another name.
    pub renamed: HashMap<String, String>,
    pub uses_contrib_ops: bool,
}

pub struct EditedNames {
    pub renamed: HashMap<String, String>,
    /// The inputs and outputs of the model whose codes now stand for other values.
    pub changed_interface: Vec<String>,
}

impl SourceFile {
    /// The shapes of inner tensors can be inferred, so they make way for new scales where that keeps the file from growing.
    fn encode(&self, mut model: OnnxModel) -> Result<Encoded> {
        let (encoded, size) = (
            model.encode(&self.external_location)?,
            self.file.as_ref().map_or(0, File::size),
        );
        if encoded.size() <= size || encoded.size() - size > model.graph.inner_values_size() {
            return Ok(encoded);
        }
        model.graph.inner_values.clear();
        model.encode(&self.external_location)
    }

    /// Byte for byte, unless its weights lie in other files.
    pub fn unchanged(&self) -> Result<Encoded> {
        let is_whole = |file: &&File| {
            summarize(file).is_some_and(|summary| {
                summary.is_ok_and(|summary| summary.external_files.is_empty())
            })
        };
        match (self.file.as_ref().filter(is_whole), &self.onnx[1]) {
            (Some(file), _) => Ok(Encoded {
                model: file.read_all()?,
                ..Encoded::default()
            }),
            (None, Some(onnx)) => onnx.encode(&self.external_location),
            (None, None) => Err(unsupported!("only ONNX and TFLite models can be written")),
        }
    }
}

impl Editor<'_> {
    pub fn write(&self, source: &SourceFile, edited: &Edited) -> Result<EditedFile> {
        let plain = |encoded: Encoded| EditedFile {
            encoded,
            renamed: HashMap::new(),
            uses_contrib_ops: false,
        };
        match (&source.onnx, &source.file) {
            ([float, Some(onnx)], _) if !edited.file.is_empty() => {
                let updated = update_onnx(onnx.clone(), float.as_ref(), &self.sides, &edited.file)?;
                let encoded = source.encode(updated.model)?;
                Ok(EditedFile {
                    encoded,
                    renamed: updated.renamed,
                    uses_contrib_ops: updated.uses_contrib_ops,
                })
            }
            (_, Some(file)) if !edited.file.is_empty() => {
                let signature = self.comparison.dataset().options.loading().signature;
                Ok(plain(Encoded {
                    model: update_lite(file, signature, self.quantized(), &edited.file)?,
                    ..Encoded::default()
                }))
            }
            _ => source.unchanged().map(plain),
        }
    }

    /// `statistics` are of all of the comparison's samples.
    pub fn generate(
        &self,
        source: &SourceFile,
        recipe: &Recipe,
        statistics: &Statistics,
    ) -> Result<(GeneratedModel, EditedNames)> {
        let make = || {
            let mut edited = self.apply(recipe, statistics)?;
            let EditedFile {
                encoded,
                uses_contrib_ops,
                renamed,
            } = self.write(source, &edited)?;
            let graph = self.quantized();
            let ends = graph
                .inputs
                .iter()
                .chain(&graph.outputs)
                .filter(|value| edited.file.params.contains_key(value));
            let names = EditedNames {
                renamed,
                changed_interface: ends.map(|&value| graph.public_name(value).into()).collect(),
            };
            if uses_contrib_ops {
                edited
                    .changes
                    .note("Used onnxruntime's own operators", "com.microsoft");
            }
            let dataset = self.comparison.dataset();
            let summary = Quantization {
                recipe: recipe.clone(),
                calibration_samples: dataset.count,
                calibration_data: dataset.reading.clone(),
                calibration_classes: dataset.labelled_classes(),
                fingerprints: dataset.fingerprints()?,
                prepared_sqnr_db: Real(f64::INFINITY),
                changes: edited.changes.listed(),
                bytes: encoded.size(),
                cost: Some(edited.spec.cost(self.float())),
                ..Quantization::default()
            };
            let model = GeneratedModel { encoded, summary };
            let location = &source.external_location;
            Ok((model.in_types_of(recipe, location)?, names))
        };
        make().map_err(|error: crate::error::Error| error.within(&self.comparison.quantized().path))
    }
}
