//! A request's files once they are loaded. A comparison, its diagnosis and its repair share one.

use super::inputs::LoadedModels;
use super::{Inputs, RequestSettings};
use crate::compare::{Comparison, Feeds, Lifting};
use crate::data::{DataFile, DataOptions, Dataset, Purpose};
use crate::edit::SourceFile;
use crate::engine::Engine;
use crate::error::Result;
use crate::fix::{self, FixRequest, Goal};
use crate::formats::Format;
use crate::formats::onnx::OnnxModel;
use crate::model::Model;
use crate::quantize::{ModelQuantizer, SourceModel};
use crate::recipe::Recipe;
use crate::report::Tool;
use crate::source::last_part;
use crate::subgraphs::{self, Opening};
use std::sync::Arc;

pub struct Session {
    pub inputs: Inputs,
    pub settings: RequestSettings,
    comparison: Option<Arc<Comparison>>,
    /// Kept for a repair, which writes a model from them.
    files: [Option<OnnxModel>; 2],
    has_unrolled_loops: bool,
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
            files: [None, None],
            has_unrolled_loops: false,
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
        (self.comparison, self.files) = (None, [None, None]);
    }

    /// Opens a model's subgraphs, as far as the request's data allows. Returns whether a Loop was unrolled.
    fn open_subgraphs(
        &self,
        (model, onnx): (&mut Model, &mut OnnxModel),
        float: &Model,
        options: &DataOptions,
        opening: Opening,
    ) -> Result<bool> {
        // A dump has none of their tensors, and may bring other inputs.
        if !subgraphs::has_any(model, opening) || !self.inputs.dump.is_empty() {
            return Ok(false);
        }
        let read = |files: &[DataFile]| self.inputs.read_data(float, files, options);
        let test_data = Some(&self.inputs.test_data).filter(|files| !files.is_empty());
        let (data, test_data) = (
            read(&self.inputs.data)?,
            test_data.map(|files| read(files)).transpose()?,
        );
        let feeds = Feeds::new([float, model])?;
        let sample = |model: &Model, index: usize| {
            let own = match &test_data {
                Some(test_data) if index >= data.count => test_data.sample(index - data.count),
                _ => data.sample(index),
            };
            feeds.convert([float, model], &own?)
        };
        let count = data.count + test_data.as_ref().map_or(0, |test_data| test_data.count);
        subgraphs::open(model, onnx, opening, count, &sample)
            .map_err(|error| error.within(&model.path))
    }

    /// For an operation that writes a model.
    pub fn align(&mut self, on_loaded: &dyn Fn()) -> Result<Arc<Comparison>> {
        if self.has_unrolled_loops {
            self.unload();
        }
        self.align_opening(Lifting::Wanted, Opening::Branches, on_loaded)
    }

    /// Loads and aligns the models, unless that has been done. `on_loaded` is called between the two.
    pub fn align_opening(
        &mut self,
        lifting: Lifting,
        opening: Opening,
        on_loaded: &dyn Fn(),
    ) -> Result<Arc<Comparison>> {
        if let Some(comparison) = &self.comparison {
            return Ok(comparison.clone());
        }
        let LoadedModels {
            mut models,
            mut files,
        } = self.inputs.load_models(&self.settings)?;
        self.has_unrolled_loops = false;
        if models
            .iter()
            .any(|model| subgraphs::has_any(model, opening))
        {
            let float = models[0].clone();
            for (model, onnx) in models
                .iter_mut()
                .zip(&mut files)
                .filter_map(|(model, onnx)| Some((model, onnx.as_mut()?)))
            {
                self.has_unrolled_loops |=
                    self.open_subgraphs((model, onnx), &float, &self.settings.options, opening)?;
            }
        }
        let (
            inputs,
            RequestSettings {
                options, generated, ..
            },
        ) = (&self.inputs, &self.settings);

        self.files = files.map(|file| file.filter(|_| lifting == Lifting::Wanted));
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
    pub(super) fn test_data(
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
        test_data.metric = self
            .inputs
            .metrics
            .as_ref()
            .map(|[_, metric]| metric.clone());
        test_data.add_unused(data.unused(true));
        Ok(Some(test_data))
    }

    pub(super) fn source_to_quantize(
        &self,
        recipe: &Recipe,
        options: &DataOptions,
    ) -> Result<SourceModel> {
        let SourceModel {
            mut model,
            mut onnx,
        } = self.inputs.float_file()?.source(recipe)?;
        let float = model.clone();
        self.open_subgraphs((&mut model, &mut onnx), &float, options, Opening::Branches)?;
        Ok(SourceModel { model, onnx })
    }

    /// The recipe is told how it rounds.
    pub fn engine_to_quantize(&self, recipe: &mut Recipe) -> Result<(Engine, Scoring)> {
        let options = self.settings.options.clone().with_recipe(recipe);
        let SourceModel { model, onnx } = self.source_to_quantize(recipe, &options)?;
        let (data, labels) = (
            self.inputs.read_data(&model, &self.inputs.data, &options)?,
            stated_labels(&self.inputs.data),
        );
        *recipe = recipe.clone().settled(!data.is_random());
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

    /// The samples for a change to the quantized model. The models must be aligned.
    fn data_to_repair(&self, options: &DataOptions) -> Result<(Dataset, Option<Dataset>)> {
        let (float, path) = (
            self.comparison()?.float(),
            &self.comparison()?.quantized().path,
        );
        ensure!(
            !float.is_unrounded,
            "{path}: a repair needs the float model that it was made from. Give that too."
        );
        let data = self.inputs.read_data(float, &self.inputs.data, options)?;
        ensure!(
            !data.is_random(),
            "{path}: it cannot be repaired on random inputs. Give some real ones."
        );
        let test_data = self.test_data(float, options, &data, None)?;
        Ok((data, test_data))
    }

    /// The quantized model, if the result is to be in its format. A name that ends in `.onnx` or `.tflite` says which that is.
    fn source_file(&self) -> Result<Option<SourceFile>> {
        let (quantized, output) = (self.comparison()?.quantized(), &self.settings.output_path);
        let wanted = [(".onnx", Format::Onnx), (".tflite", Format::Lite)]
            .into_iter()
            .find(|(ending, _)| output.to_lowercase().ends_with(ending));
        let format = wanted.map_or(quantized.format, |(_, format)| format);
        let can_be_written = match format {
            Format::Onnx => quantized.format == format || self.files[0].is_some(),
            Format::Lite => {
                quantized.format == format
                    && self
                        .inputs
                        .quantized
                        .as_ref()
                        .is_some_and(|model| !model.file.head().contains("CIR0"))
            }
            Format::Torch => false,
        };
        supported!(
            can_be_written,
            "{output}: a model of that format cannot be made from {}.",
            quantized.name()
        );
        let file = self
            .inputs
            .quantized
            .as_ref()
            .map(|model| model.file.clone());
        Ok((quantized.format == format).then(|| SourceFile {
            file,
            onnx: self.files.clone(),
            external_location: self.weights_location(),
        }))
    }

    pub(super) fn source_to_edit(&self) -> Result<SourceFile> {
        let (output, name) = (
            &self.settings.output_path,
            self.comparison()?.quantized().name(),
        );
        self.source_file()?
            .ok_or_else(|| invalid!("{output}: the result keeps the format of {name}. Name it so."))
    }

    pub fn engine_to_edit(&self, recipe: &Recipe) -> Result<(Engine, Scoring, SourceFile)> {
        let comparison = self.comparison()?;
        let (data, test_data) = self.data_to_repair(&self.settings.options)?;
        let source = self.source_to_edit()?;
        let calibrating =
            comparison.with_dataset(data.calibration_set(recipe, test_data.is_some()))?;
        let scoring = Scoring {
            float: comparison.float().clone(),
            data: test_data.unwrap_or(data),
        };
        Ok((
            Engine::new(Some(Arc::new(calibrating)), None, None),
            scoring,
            source,
        ))
    }

    pub fn engine_to_fix(&self, goal: Goal) -> Result<(Engine, FixRequest)> {
        let (
            comparison,
            RequestSettings {
                options, generated, ..
            },
        ) = (self.comparison()?, &self.settings);
        let mut recipe = options.saved_in(
            generated
                .as_ref()
                .map_or_else(Recipe::default, |generated| generated.recipe.clone()),
        );
        let (data, test_data) = self.data_to_repair(options)?;
        let (searched, held_out) = fix::split(&data, test_data.as_ref(), &mut recipe)?;
        let (source, quantizer) = match goal.tool {
            Tool::Quantscope => {
                let source = self.source_file()?;
                let float_file = self.files[0]
                    .clone()
                    .filter(|_| source.is_none() || comparison.quantized().format == Format::Onnx);
                match float_file.map(|onnx| {
                    ModelQuantizer::new(comparison.float(), onnx, &recipe, searched.clone())
                }) {
                    Some(Err(error)) if source.is_none() => return Err(error),
                    quantizer => (source, quantizer.and_then(Result::ok)),
                }
            }
            Tool::Onnxruntime => (self.source_file().ok().flatten(), None),
            _ => (None, None),
        };
        let searching = comparison.with_dataset(searched)?;
        searching.check_whole()?;
        let request = FixRequest {
            goal,
            recipe,
            source,
            external_location: self.weights_location(),
        };
        Ok((
            Engine::new(Some(Arc::new(searching)), quantizer, Some(held_out)),
            request,
        ))
    }
}
