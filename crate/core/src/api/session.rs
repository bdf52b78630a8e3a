//! A request's files once they are loaded. A comparison, its diagnosis and its repair share one.

use super::inputs::LoadedModels;
use super::{Inputs, RequestSettings};
use crate::compare::{Comparison, Lifting};
use crate::data::{DataFile, DataOptions, Dataset, Purpose};
use crate::engine::Engine;
use crate::error::Result;
use crate::fix::{self, Goal};
use crate::formats::onnx::{Encoded, OnnxModel};
use crate::model::Model;
use crate::quantize::{ModelQuantizer, SourceModel};
use crate::recipe::Recipe;
use crate::report::Tool;
use crate::source::last_part;
use crate::spec::QuantSpec;
use crate::write::update_quantizers;
use std::sync::Arc;

pub struct Session {
    pub inputs: Inputs,
    pub settings: RequestSettings,
    comparison: Option<Arc<Comparison>>,
    /// Kept for a repair, which writes a model from it.
    float_file: Option<OnnxModel>,
}

/// What the result of quantizing or repairing is held against.
pub struct Scoring {
    pub float: Model,
    pub data: Dataset,
}

fn stated_labels(files: &[DataFile]) -> Option<&DataFile> {
    files
        .iter()
        .find(|data| data.stated && data.purpose == Purpose::Labels)
}

impl Session {
    pub fn new(inputs: Inputs, settings: RequestSettings) -> Session {
        Session {
            inputs,
            settings,
            comparison: None,
            float_file: None,
        }
    }

    /// The name by which a generated model refers to weights that are too large for it.
    pub fn weights_location(&self) -> String {
        format!("{}.data", last_part(&self.settings.output_path))
    }

    pub fn comparison(&self) -> Result<&Arc<Comparison>> {
        self.comparison
            .as_ref()
            .ok_or_else(|| invalid!("there is nothing to compare"))
    }

    pub fn unload(&mut self) {
        (self.comparison, self.float_file) = (None, None);
    }

    /// Loads and aligns the models, unless that has been done. `on_loaded` is called between the two.
    pub fn align(&mut self, lifting: Lifting, on_loaded: &dyn Fn()) -> Result<Arc<Comparison>> {
        if let Some(comparison) = &self.comparison {
            return Ok(comparison.clone());
        }
        let (
            inputs,
            RequestSettings {
                options, generated, ..
            },
        ) = (&self.inputs, &self.settings);
        let LoadedModels { models, float_file } = inputs.load_models(&self.settings)?;
        self.float_file = float_file.filter(|_| lifting == Lifting::Wanted);
        on_loaded();
        let read = |model: &Model, files: &[DataFile], options: &DataOptions| {
            inputs.read_data(model, files, options)
        };
        // No change to the data would help a model that cannot be run.
        let refusal = models.iter().find_map(Model::refusal);
        let comparison = Comparison::open(
            models,
            &inputs.dump,
            inputs.data.clone(),
            options,
            generated.clone(),
            lifting,
            read,
        )
        .map_err(|error| refusal.unwrap_or(error))?;
        Ok(self.comparison.insert(Arc::new(comparison)).clone())
    }

    /// `labels` serve if the test data has none of its own.
    fn test_data(
        &self,
        model: &Model,
        options: &DataOptions,
        data: &Dataset,
        labels: Option<&DataFile>,
    ) -> Result<Option<Dataset>> {
        let mut files = self.inputs.test_data.clone();
        if files.is_empty() {
            return Ok(None);
        }
        files.extend(
            labels
                .filter(|_| stated_labels(&self.inputs.test_data).is_none())
                .cloned(),
        );
        let mut test_data = self.inputs.read_data(model, &files, options)?;
        test_data.add_unused(data.unused(true));
        Ok(Some(test_data))
    }

    pub fn engine_to_quantize(&self, recipe: &Recipe) -> Result<(Engine, Scoring)> {
        let SourceModel { model, onnx } = self.inputs.float_file()?.source(recipe)?;
        let options = self.settings.options.clone().with_recipe(recipe);
        let (data, labels) = (
            self.inputs.read_data(&model, &self.inputs.data, &options)?,
            stated_labels(&self.inputs.data),
        );
        // Only the scores need labels, so those that cannot be of the calibration data are meant for the test data.
        let test_data = self.test_data(
            &model,
            &options,
            &data,
            labels.filter(|_| !data.has_fitting_labels()),
        )?;
        if let Some((labels, _)) = labels
            .zip(test_data.as_ref())
            .filter(|(_, test_data)| test_data.labels.is_none())
        {
            return Err(invalid!(
                "{}: these are the labels of --data, and the scores are of --test-data. Give its own with --test-labels.",
                labels.file.path
            ));
        }
        let quantizer = ModelQuantizer::new(
            &model,
            onnx,
            recipe,
            data.calibration_set(recipe, test_data.is_some()),
        )?;
        Ok((
            Engine::new(None, Some(quantizer), None),
            Scoring {
                float: model,
                data: test_data.unwrap_or(data),
            },
        ))
    }

    /// Also returns the recipe that the search adds to. The models must be aligned.
    pub fn engine_to_fix(&self, goal: &Goal) -> Result<(Engine, Recipe)> {
        let (
            comparison,
            RequestSettings {
                options, generated, ..
            },
        ) = (self.comparison()?, &self.settings);
        let float = comparison.float();
        ensure!(
            !float.is_unrounded,
            "{}: a repair needs the float model that it was made from. Give that too.",
            comparison.quantized().path
        );
        let earlier = generated
            .as_ref()
            .map_or_else(Recipe::default, |generated| generated.recipe.clone());
        let mut recipe = options.saved_in(earlier);
        let data = self.inputs.read_data(float, &self.inputs.data, options)?;
        ensure!(
            !data.is_random(),
            "{}: it cannot be repaired on random inputs. Give some real ones.",
            comparison.quantized().path
        );
        let (searched, held_out) = fix::split(
            &data,
            self.test_data(float, options, &data, None)?.as_ref(),
            &mut recipe,
        )?;
        let quantizer = || {
            let read = || Ok(self.inputs.float_file()?.source(&recipe)?.onnx);
            ModelQuantizer::new(
                float,
                self.float_file.clone().map_or_else(read, Ok)?,
                &recipe,
                searched.clone(),
            )
        };
        let quantizer = (goal.tool == Tool::Quantscope)
            .then(quantizer)
            .transpose()?;
        let searching = comparison.with_dataset(searched)?;
        searching.check_whole()?;
        Ok((
            Engine::new(Some(Arc::new(searching)), quantizer, Some(held_out)),
            recipe,
        ))
    }

    pub fn write_back(&self, edited: &QuantSpec) -> Result<Encoded> {
        let comparison = self.comparison()?;
        let file = self
            .inputs
            .quantized
            .as_ref()
            .ok_or_else(|| missing!("The quantized model is missing."))?;
        let (model, graphs) = (
            file.source(&Recipe::default())?.onnx,
            [&comparison.float().graph, &comparison.quantized().graph],
        );
        update_quantizers(model, graphs, &comparison.lifted()?.spec, edited)
            .and_then(|model| model.encode(&self.weights_location()))
            .map_err(|error| error.within(&file.file.path))
    }
}
