//! The user's files, each with its role.

use super::RequestSettings;
use super::detect::{self, FileRole};
use crate::data::{CustomMetric, DataFile, DataOptions, Dataset, Decoders};
use crate::device::{Program, Workload};
use crate::error::Result;
use crate::fix::Goal;
use crate::formats::onnx::OnnxModel;
use crate::formats::{Format, format_of};
use crate::limits::MAX_REPORT_BYTES;
use crate::model::Model;
use crate::quantize::{SourceModel, with_encodings};
use crate::recipe::Recipe;
use crate::report::Report;
use crate::report::render::html;
use crate::report::visq::{Visq, outline};
use crate::source::File;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

/// Opens a file that another one names.
pub type FileFinder = Rc<dyn Fn(&str) -> Result<File>>;

#[derive(Clone)]
pub struct ModelFile {
    pub file: File,
    /// For its external data.
    pub neighbours: FileFinder,
}

#[derive(Clone)]
pub struct Inputs {
    pub float: Option<ModelFile>,
    pub quantized: Option<ModelFile>,
    /// AIMET's, for the float model. They serve if there is no quantized one.
    pub encodings: Option<File>,
    /// What a device runs in place of the model.
    pub program: Option<ModelFile>,
    /// The decoders that go with a speech encoder, or the reverse: a float one, and perhaps a quantized one.
    pub other_half: Vec<ModelFile>,
    pub dump: Vec<File>,
    /// With its labels, tokenizer and the like.
    pub data: Vec<DataFile>,
    /// To score a generated model on, in place of a part of `data`.
    pub test_data: Vec<DataFile>,
    /// The user's own, for `data` and for `test_data`, since each has labels of its own.
    pub metrics: Option<[Arc<dyn CustomMetric>; 2]>,
    pub recipe: Option<File>,
    /// To resume a training from.
    pub checkpoint: Option<File>,
    pub saved_report: Option<File>,
    pub visq_results: Vec<File>,
    /// For the files that an input list names.
    pub find_listed: FileFinder,
    pub decoders: Arc<dyn Decoders>,
}

/// The two sides of a comparison.
pub(super) struct LoadedModels {
    pub models: [Model; 2],
    /// Each as its file has it, if that is ONNX.
    pub files: [Option<OnnxModel>; 2],
}

impl ModelFile {
    fn load(&self, options: &DataOptions) -> Result<Model> {
        Model::load_as(&self.file, &*self.neighbours, options.loading())
    }

    pub(super) fn source(&self, recipe: &Recipe) -> Result<SourceModel> {
        SourceModel::open(&self.file, &*self.neighbours, recipe)
    }

    fn load_with_file(
        &self,
        options: &DataOptions,
        recipe: &Recipe,
    ) -> Result<(Model, Option<OnnxModel>)> {
        if format_of(&self.file).is_some_and(|format| format != Format::Onnx) {
            return Ok((self.load(options)?, None));
        }
        self.source(recipe)
            .map(|SourceModel { model, onnx }| (model, Some(onnx)))
    }

    /// A generated model is compared with the float one as its recipe has pinned that.
    fn load_as_float(&self, settings: &RequestSettings) -> Result<(Model, Option<OnnxModel>)> {
        let unpinned = Recipe::default();
        self.load_with_file(
            &settings.options,
            settings
                .generated
                .as_ref()
                .map_or(&unpinned, |generated| &generated.recipe),
        )
    }
}

impl Inputs {
    /// With no files yet.
    pub fn new(find_listed: FileFinder, decoders: Arc<dyn Decoders>) -> Inputs {
        Inputs {
            float: None,
            quantized: None,
            encodings: None,
            program: None,
            other_half: Vec::new(),
            dump: Vec::new(),
            data: Vec::new(),
            test_data: Vec::new(),
            metrics: None,
            recipe: None,
            checkpoint: None,
            saved_report: None,
            visq_results: Vec::new(),
            find_listed,
            decoders,
        }
    }

    /// Whether a repair of the float model can have this goal. It loads nothing.
    pub fn check_goal(&self, goal: &Goal) -> Result<()> {
        self.float
            .iter()
            .try_for_each(|float| goal.check(&float.file.path, &detect::tools_for(&float.file)))
    }

    /// For dropped files, which can name only one another.
    pub fn from_roles(files: Vec<File>, roles: &[FileRole], decoders: Arc<dyn Decoders>) -> Inputs {
        let files = Rc::new(files);
        let all = |wanted: FileRole| {
            files
                .iter()
                .zip(roles)
                .filter(move |(_, role)| **role == wanted)
                .map(|(file, _)| file.clone())
        };
        let with_weights = |file: File| {
            let (model, files) = (file.clone(), files.clone());
            let find = move |location: &str| {
                detect::find_neighbour(&model, location, &files)
                    .cloned()
                    .ok_or_else(|| missing!("it is missing"))
            };
            ModelFile {
                file,
                neighbours: Rc::new(find),
            }
        };
        let model = |role: FileRole| all(role).next().map(with_weights);
        let by_path: HashMap<String, File> = files
            .iter()
            .map(|file| (file.path.clone(), file.clone()))
            .collect();
        let find_listed = move |path: &str| {
            by_path
                .get(path)
                .cloned()
                .ok_or_else(|| missing!("it is missing"))
        };
        Inputs {
            float: model(FileRole::Float),
            quantized: model(FileRole::Quantized),
            encodings: all(FileRole::Encodings).next(),
            program: model(FileRole::Program),
            other_half: all(FileRole::OtherHalf).map(with_weights).collect(),
            dump: all(FileRole::Dump).collect(),
            data: files
                .iter()
                .zip(roles)
                .filter_map(|(file, &role)| detect::as_data(file, role))
                .collect(),
            recipe: all(FileRole::Recipe).next(),
            checkpoint: all(FileRole::Checkpoint).next(),
            saved_report: all(FileRole::Report).next(),
            visq_results: all(FileRole::Visq).collect(),
            ..Inputs::new(Rc::new(find_listed), decoders)
        }
    }

    pub(super) fn float_file(&self) -> Result<&ModelFile> {
        self.float
            .as_ref()
            .ok_or_else(|| missing!("The float model is missing."))
    }

    /// The float one, or else the quantized one.
    pub(super) fn first_model(&self) -> Result<&ModelFile> {
        self.float
            .as_ref()
            .or(self.quantized.as_ref())
            .ok_or_else(|| missing!("None of the files is a model."))
    }

    pub(super) fn load_first_model(&self, options: &DataOptions) -> Result<Model> {
        self.first_model()?.load(options)
    }

    /// Either side may have to be made from the other.
    pub(super) fn load_models(&self, settings: &RequestSettings) -> Result<LoadedModels> {
        let (models, files) = match (&self.float, &self.quantized, &self.encodings) {
            (Some(float), Some(quantized), _) => {
                let (float, float_file) = float.load_as_float(settings)?;
                let (quantized, quantized_file) =
                    quantized.load_with_file(&settings.options, &Recipe::default())?;
                ([float, quantized], [float_file, quantized_file])
            }
            (Some(float), None, Some(encodings)) => {
                let [plain, quantized] =
                    with_encodings(&float.file, &*float.neighbours, encodings)?;
                (
                    [
                        Model::from_onnx(&float.file.path, &plain)?,
                        Model::from_onnx(&encodings.path, &quantized)?,
                    ],
                    [Some(plain), Some(quantized)],
                )
            }
            _ => {
                let only = self.load_first_model(&settings.options)?;
                ensure!(
                    only.rounds_activations() || !self.dump.is_empty(),
                    "{}: it rounds no activations, so there is nothing to compare it with. Give a second model, or a dump.",
                    only.path
                );
                ([only.unrounded()?, only], [None, None])
            }
        };
        Ok(LoadedModels { models, files })
    }

    pub(super) fn read_data(
        &self,
        model: &Model,
        files: &[DataFile],
        options: &DataOptions,
    ) -> Result<Dataset> {
        let mut other_half = self
            .other_half
            .iter()
            .map(|half| half.load(&DataOptions::default()))
            .collect::<Result<Vec<_>>>()?;
        if let Some(third) = other_half.get(2) {
            return Err(invalid!(
                "{}: the other half of a speech model is a float one, and perhaps a quantized one. Give no more.",
                third.path
            ));
        }
        tiny_sort::stable::sort_by_key(&mut other_half, Model::precision);
        let mut dataset = Dataset::open(
            (model, other_half),
            files,
            options,
            &|path| (self.find_listed)(path).ok(),
            self.decoders.clone(),
        )
        .map_err(|error| model.refusal().unwrap_or(error))?;
        dataset.metric = self.metrics.as_ref().map(|[metric, _]| metric.clone());
        Ok(dataset)
    }

    /// Checked, and with every field filled in.
    pub fn read_recipe(&self) -> Result<Recipe> {
        Recipe::read(
            self.recipe
                .as_ref()
                .ok_or_else(|| missing!("The recipe is missing."))?,
        )
    }

    /// Its JSON.
    pub fn read_saved_report(&self) -> Result<String> {
        let file = self
            .saved_report
            .as_ref()
            .ok_or_else(|| missing!("The report is missing."))?;
        let json = |text: String| match html::is_report(&file.head()) {
            true => html::json_in(&text).map(String::from),
            false => Ok(text),
        };
        file.read_text(MAX_REPORT_BYTES)
            .and_then(json)
            .map_err(|error| error.within(&file.path))
    }

    /// A report with nothing but the model's graph, and visq's results for that.
    pub fn read_visq_results(&self, options: &DataOptions) -> Result<(Report, Vec<Visq>)> {
        let model = self.load_first_model(options)?;
        let (name, graph) = (model.name(), outline(&model.graph));
        let read = |file: &File| {
            let visq = Visq::read(file)?;
            let is_of_model = visq.readings(&graph).iter().any(Option::is_some);
            ensure!(
                is_of_model,
                "{}: none of its tensors is in {name}. It was made for {}.",
                file.path,
                visq.model
            );
            Ok(visq)
        };
        let results = self.visq_results.iter().map(read).collect::<Result<_>>()?;
        Ok((Report::of_graph([name; 2], graph), results))
    }

    /// A device runs the program if there is one, else the quantized model, else the float one.
    pub fn workload(&self, settings: &RequestSettings) -> Result<Workload> {
        ensure!(
            self.encodings.is_none() || self.quantized.is_some() || self.program.is_some(),
            "A device cannot run AIMET's encodings. Give the quantized model that was exported from them."
        );
        let (run, options) = (
            self.quantized
                .as_ref()
                .map_or_else(|| self.first_model(), Ok)?,
            &settings.options,
        );
        let float = self.float.as_ref().filter(|_| self.quantized.is_some());
        let float = float
            .map(|float| float.load_as_float(settings))
            .transpose()?
            .map(|(model, _)| model);
        let (program, model) = match &self.program {
            Some(program) => (
                Program::open(&program.file, &*program.neighbours)?,
                run.load(options)?,
            ),
            None => Program::with_model(&run.file, &*run.neighbours, options.loading())?,
        };
        let dataset = self.read_data(float.as_ref().unwrap_or(&model), &self.data, options)?;
        let seen = settings
            .generated
            .as_ref()
            .map_or(&[][..], |generated| &generated.fingerprints);
        Workload::new(program, model, float, dataset.held_out(seen)?.dataset)
    }
}
