//! The models and the data of a training.

use super::session::{Scoring, Session};
use crate::data::Dataset;
use crate::edit::SourceFile;
use crate::engine::Engine;
use crate::error::Result;
use crate::formats::Format;
use crate::learn::tune::Trainer;
use crate::model::Model;
use crate::quantize::{ModelQuantizer, SourceModel};
use crate::recipe::{Edits, Recipe, Scheme};
use crate::report::tuning::Teacher;
use std::sync::Arc;

/// Of those that are trained on.
const MAX_CALIBRATION_SAMPLES: usize = 128;
/// With test data, only the best epoch is chosen on held-out samples, and one in so many will do.
const HELD_OUT_ONE_IN: usize = 10;

pub struct Lessons {
    pub engine: Engine,
    pub scoring: Scoring,
    pub recipe: Recipe,
    /// The user's model, if that is trained.
    pub source: Option<SourceFile>,
    /// The samples that must not be scored.
    pub seen: Vec<u64>,
}

fn split(
    float: &Model,
    data: &Dataset,
    recipe: &Recipe,
    has_test_data: bool,
) -> Result<[Dataset; 2]> {
    ensure!(
        !data.is_random(),
        "{}: it cannot be trained on random inputs. Give some real ones.",
        float.path
    );
    let most = data.default_subset_size().max(if has_test_data {
        data.rows.len() - data.rows.len().div_ceil(HELD_OUT_ONE_IN)
    } else {
        0
    });
    let trained = data.subset(recipe.calibration_samples.unwrap_or(most), recipe.split);
    let held_out = data.held_out(&trained.fingerprints()?)?;
    ensure!(
        held_out.is_unseen,
        "{}: no sample is left to choose the best epoch on. Give more data, or train on fewer samples.",
        float.path
    );
    Ok([trained, held_out.dataset])
}

impl Session {
    pub fn lessons(
        &mut self,
        recipe: Recipe,
        teacher: Teacher,
        on_loaded: &dyn Fn(),
    ) -> Result<Lessons> {
        ensure!(
            recipe.edits.is_none(),
            "a recipe with edits cannot be trained by. Give the repaired model."
        );
        self.settings.options = self.settings.options.clone().with_recipe(&recipe);
        let comparison = (self.inputs.quantized.is_some() || self.inputs.encodings.is_some())
            .then(|| self.align(on_loaded))
            .transpose()?;
        let (float, onnx) = match &comparison {
            Some(comparison) => (comparison.float().clone(), None),
            None => self
                .source_to_quantize(&recipe, &self.settings.options)
                .map(|SourceModel { model, onnx }| (model, Some(onnx)))?,
        };
        supported!(
            float.format == Format::Onnx && !float.is_unrounded,
            "{}: training needs the float model in ONNX.",
            float.path
        );
        let data = self
            .inputs
            .read_data(&float, &self.inputs.data, &self.settings.options)?;
        let test_data = self.test_data(&float, &self.settings.options, &data, None)?;
        let sets = split(&float, &data, &recipe, test_data.is_some())?;
        let seen = if test_data.is_some() { &data } else { &sets[0] }.fingerprints()?;
        let calibrating = sets[0].subset(MAX_CALIBRATION_SAMPLES, recipe.split);
        let trainer = Trainer::new(float.clone(), sets, teacher)?;
        let (engine, recipe, source) = match (comparison, onnx) {
            (Some(comparison), _) => {
                comparison.check_whole()?;
                let (name, source) = (comparison.quantized().name(), self.source_to_edit()?);
                let recipe = Recipe {
                    edits: Some(Edits {
                        model: name.into(),
                        ..Edits::default()
                    }),
                    ..self.settings.options.saved_in(Recipe::default())
                };
                (
                    Engine::new(
                        Some(Arc::new(comparison.with_dataset(calibrating)?)),
                        None,
                        None,
                    ),
                    recipe.settled(true),
                    Some(source),
                )
            }
            (None, onnx) => {
                let is_plain = recipe.scheme == Scheme::Float
                    && recipe.overrides.is_empty()
                    && recipe.layers.is_empty();
                ensure!(
                    !is_plain || trainer.teacher == Teacher::Labels,
                    "{}: with no scheme and no labels, it has nothing to learn. Give either.",
                    float.path
                );
                // Training moves the biases itself.
                let recipe = Recipe {
                    correct_bias: false,
                    ..recipe
                }
                .settled(true);
                let quantizer = onnx
                    .map(|onnx| ModelQuantizer::new(&float, onnx, &recipe, calibrating))
                    .transpose()?;
                (Engine::new(None, quantizer, None), recipe, None)
            }
        };
        Ok(Lessons {
            engine: engine.with_trainer(trainer),
            scoring: Scoring {
                float,
                data: test_data.unwrap_or(data),
            },
            recipe,
            source,
            seen,
        })
    }
}
