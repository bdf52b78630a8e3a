//! A heap of files, each with the role that the user has confirmed on the page. The tab and the bridge both work from this.

use crate::compare::Comparison;
use crate::data::{DataFile, DataOptions, Dataset, Decoders};
use crate::device::{Program, Workload};
use crate::error::Result;
use crate::fix::{self, Goal, Original};
use crate::formats::onnx::Neighbours;
use crate::intake::{self, FileRole};
use crate::lab::Lab;
use crate::limits::MAX_REPORT_BYTES;
use crate::model::Model;
use crate::quantize::{Quantizer, Source, with_encodings};
use crate::recipe::Recipe;
use crate::report::visq::{Visq, outline};
use crate::report::{Quantization, Report};
use crate::source::File;
use std::collections::HashMap;
use std::sync::Arc;

pub struct Given {
    pub files: Vec<File>,
    pub roles: Vec<FileRole>,
    pub options: DataOptions,
    pub decoders: Arc<dyn Decoders>,
}

impl Given {
    fn with_role(&self, wanted: FileRole) -> impl Iterator<Item = &File> {
        self.files.iter().zip(&self.roles).filter(move |(_, role)| **role == wanted).map(|(file, _)| file)
    }

    fn has(&self, role: FileRole) -> bool {
        self.roles.contains(&role)
    }

    pub fn read<T>(&self, role: FileRole, read: impl FnOnce(&File, Neighbours) -> Result<T>) -> Result<T> {
        let file = self.with_role(role).next().ok_or_else(|| missing!("a file is missing"))?;
        read(file, &|location| {
            intake::find_neighbour(file, location, &self.files)
                .cloned()
                .ok_or_else(|| missing!("it is missing"))
        })
    }

    fn model(&self, role: FileRole) -> Result<Model> {
        self.read(role, |file, neighbours| Model::load_as(file, neighbours, self.options.loading()))
    }

    fn source(&self, recipe: &Recipe) -> Result<Source> {
        self.read(FileRole::Float, |file, neighbours| Source::open(file, neighbours, recipe))
    }

    /// The float model, if there is one. `made` says how the quantized model was made, if that was on the page.
    fn float(&self, made: Option<&Quantization>) -> Result<Option<Model>> {
        let load = || match made {
            Some(made) => Ok(self.source(&made.recipe)?.model),
            None => self.model(FileRole::Float),
        };
        self.has(FileRole::Float).then(load).transpose()
    }

    /// The float model and the quantized one, of which either may have to be made from the other.
    pub fn models(&self, made: Option<&Quantization>) -> Result<[Model; 2]> {
        let encodings = self.with_role(FileRole::Encodings).next();
        if let Some(encodings) =
            encodings.filter(|_| self.has(FileRole::Float) && !self.has(FileRole::Quantized))
        {
            return self
                .read(FileRole::Float, |file, neighbours| with_encodings(file, neighbours, encodings));
        }
        let quantized = || self.model(FileRole::Quantized);
        let only = match self.float(made)? {
            Some(float) if self.has(FileRole::Quantized) => return Ok([float, quantized()?]),
            Some(float) => float,
            None => quantized()?,
        };
        Ok([only.unrounded()?, only])
    }

    fn data(&self) -> Vec<DataFile> {
        self.files.iter().zip(&self.roles).filter_map(|(file, &role)| intake::as_data(file, role)).collect()
    }

    fn open_data(&self, model: &Model, data: &[DataFile], options: &DataOptions) -> Result<Dataset> {
        let by_path: HashMap<&str, &File> = self.files.iter().map(|file| (&*file.path, file)).collect();
        Dataset::open(
            model,
            data,
            options,
            &|path| by_path.get(path).copied().cloned(),
            self.decoders.clone(),
        )
    }

    pub fn dataset(&self, model: &Model) -> Result<Dataset> {
        self.open_data(model, &self.data(), &self.options)
    }

    /// Of those [`Given::models`].
    pub fn comparison(&self, models: [Model; 2], made: Option<Quantization>) -> Result<Comparison> {
        let dumped = Vec::from_iter(self.with_role(FileRole::Dump).cloned());
        let read =
            |model: &Model, data: &[DataFile], options: &DataOptions| self.open_data(model, data, options);
        Comparison::open(models, &dumped, self.data(), (&self.options, made), read)
    }

    pub fn quantizer(&self, recipe: &Recipe) -> Result<Quantizer> {
        let source = self.source(recipe)?;
        let data = self.open_data(&source.model, &self.data(), &self.options.clone().with_recipe(recipe))?;
        Quantizer::new(&source, recipe, data.calibration_set(&recipe, false))
    }

    /// For [`fix::fix`].
    pub fn to_fix(&self, goal: &Goal, made: Option<&Quantization>) -> Result<(Arc<Lab>, Recipe)> {
        let DataOptions { images, text, task, .. } = self.options.clone();
        let recipe =
            Recipe { images, text, task, ..made.map_or_else(Recipe::default, |made| made.recipe.clone()) };
        self.with_role(FileRole::Float)
            .try_for_each(|float| goal.check(&float.path, &intake::tools_for(float)))?;
        let [float, quantized] = self.models(made)?;
        let original = Original::new(float, goal.tool, || self.source(&recipe))?;
        fix::open((original, quantized), recipe, |model| self.dataset(model), None)
    }

    /// A report with nothing but the model's graph, and visq's files for that.
    pub fn visq(&self) -> Result<(Report, Vec<Visq>)> {
        let model =
            self.model(if self.has(FileRole::Float) { FileRole::Float } else { FileRole::Quantized })?;
        let (name, graph) = (model.name().to_string(), outline(&model.graph));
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
        let files = self.with_role(FileRole::Visq).map(read).collect::<Result<_>>()?;
        Ok((Report::of_graph([&name; 2].map(String::as_str), graph), files))
    }

    /// The text of a saved report.
    pub fn saved_report(&self) -> Result<String> {
        self.read(FileRole::Report, |file, _| {
            file.read_text(MAX_REPORT_BYTES).map_err(|error| error.within(&file.path))
        })
    }

    /// A device runs the program if there is one, else the quantized model, else the float one.
    pub fn workload(&self, made: Option<&Quantization>) -> Result<Workload> {
        let is_simulated = self.has(FileRole::Encodings) && !self.has(FileRole::Quantized);
        ensure!(
            !is_simulated || self.has(FileRole::Program),
            "A device cannot run AIMET's encodings. Give the quantized model that was exported from them."
        );
        let role = if self.has(FileRole::Quantized) { FileRole::Quantized } else { FileRole::Float };
        let float = if role == FileRole::Quantized { self.float(made)? } else { None };
        let (program, model) = if self.has(FileRole::Program) {
            (self.read(FileRole::Program, Program::open)?, self.model(role)?)
        } else {
            self.read(role, |file, neighbours| Program::with_model(file, neighbours, self.options.loading()))?
        };
        let dataset = self.dataset(float.as_ref().unwrap_or(&model))?;
        let seen = made.map_or(&[][..], |made| &made.fingerprints);
        Workload::new(program, model, float, dataset.held_out(seen)?.dataset)
    }
}
