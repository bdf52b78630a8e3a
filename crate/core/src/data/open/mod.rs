//! Sorts the user's files into samples, and what goes with them.

mod media;
mod text;

use super::assign::{Assigned, Reader};
use super::input::{self, Input};
use super::labels::LABEL_COLUMNS;
use super::random::{DEFAULT_SAMPLES, Random};
use super::stored::Stored;
use super::{
    Annotations, Classes, Companion, DataFile, DataKind, DataOptions, Dataset, Decoders, Finder,
    Labels, Purpose, TaskKind, Tokenizer, roles,
};
use crate::error::Result;
use crate::model::Model;
use crate::report::Unused;
use crate::source::{File, last_part};
use std::sync::Arc;

/// The files of a dataset, by purpose.
struct Opener<'a> {
    model: &'a Model,
    other_half: &'a [Model],
    inputs: Vec<Input>,
    files: &'a [DataFile],
    options: &'a DataOptions,
    decoders: Arc<dyn Decoders>,
}

fn found<T>(read: Result<T>) -> Companion<T> {
    Companion {
        read,
        stated: false,
        file: None,
    }
}

/// `rules` are each like `NAME=PATH`, where the path is the end of a file's or of its folder's.
fn with_inputs(files: &[DataFile], rules: &[String]) -> Result<Vec<DataFile>> {
    let mut files = files.to_vec();
    for rule in rules {
        let (input, path) = rule.split_once('=').ok_or_else(|| {
            invalid!(
                "\"{rule}\" does not say which file feeds which input. Write it like NAME=FILE."
            )
        })?;
        let wanted = format!("/{}/", path.trim().trim_matches('/'));
        let is_named = |data: &&mut DataFile| format!("/{}/", data.file.path).contains(&wanted);
        let named = files
            .iter_mut()
            .filter(is_named)
            .map(|data| data.input = Some(input.trim().into()));
        ensure!(
            named.count() > 0,
            "{}: the data has no such file or folder",
            path.trim()
        );
    }
    Ok(files)
}

impl<'a> Opener<'a> {
    fn all(&self, purpose: Purpose) -> impl Iterator<Item = &'a DataFile> + use<'a> {
        self.files
            .iter()
            .filter(move |data| data.purpose == purpose)
    }

    /// Whether the user has named another file for the same purpose, which wins over one that came with a folder.
    fn is_overruled(&self, data: &DataFile) -> bool {
        let is_vocabulary = |data: &DataFile| data.file.name() == "vocab.json";
        let mut others = self.all(data.purpose);
        !data.stated
            && others.any(|other| other.stated || is_vocabulary(data) && !is_vocabulary(other))
    }

    fn one(&self, purpose: Purpose, what: &str) -> Result<Option<&'a DataFile>> {
        let mut best = self.all(purpose).filter(|data| !self.is_overruled(data));
        let first = best.next();
        match first.zip(best.next()) {
            Some((a, b)) => Err(invalid!(
                "{} and {} may both be {what}. Give only one.",
                a.file.name(),
                b.file.name()
            )),
            None => Ok(first),
        }
    }

    fn companion<T>(
        &self,
        purpose: Purpose,
        what: &str,
        read: impl Fn(&File) -> Result<T>,
    ) -> Option<Companion<T>> {
        let chosen = self.one(purpose, what).transpose()?;
        Some(Companion {
            stated: self.all(purpose).any(|data| data.stated),
            file: chosen.as_ref().ok().map(|data| data.file.name().into()),
            read: chosen.and_then(|data| read(&data.file)),
        })
    }

    fn reader(&self) -> Reader<'_> {
        Reader {
            inputs: &self.inputs,
            options: self.options,
            decoders: &*self.decoders,
        }
    }

    /// `paths` are those of the samples' files. A bare list of text serves if the data has an order of its own.
    fn labels(
        &self,
        purpose: Purpose,
        (paths, usual_columns): (&[&str], &[&str]),
        is_ordered: bool,
    ) -> Option<Companion<Labels>> {
        self.companion(purpose, "the labels", |file| {
            match self.reader().labels(file) {
                Some(array) if is_ordered => Labels::of_arrays([array], file.name()),
                Some(array) => Labels::of_arrays([array], file.name()).map(|labels| Labels {
                    source: format!("{}, for the files in natural order", labels.source),
                    ..labels
                }),
                None => Labels::read(
                    file,
                    paths,
                    (self.options.text.label_column.as_deref(), usual_columns),
                    is_ordered,
                ),
            }
        })
    }

    /// Labels that have a class for each pixel.
    fn mask_array(&self) -> Option<Companion<Annotations>> {
        let file = &self.one(Purpose::Labels, "the labels").ok()??.file;
        let array = self.reader().labels(file)?.ok()?;
        let &[.., height @ (2..), width @ (2..)] = array.shape.get(1..)? else {
            return None;
        };
        self.companion(Purpose::Labels, "the labels", |file| {
            let masks = array.read(None)?;
            let rows = masks.count() / (height * width);
            Ok(Annotations::MaskArray(
                masks.reshape(&[rows, height, width])?,
                file.name().into(),
            ))
        })
    }

    fn tokenizer(&self) -> Result<Option<Arc<Tokenizer>>> {
        let file = self.one(Purpose::Tokenizer, "the tokenizer")?;
        file.map(|data| Tokenizer::read(&data.file, &*self.decoders).map(Arc::new))
            .transpose()
    }

    fn first_rows(&self, total: usize) -> Result<Vec<usize>> {
        Ok(Vec::from_iter(0..self.options.row_count(total)?))
    }

    fn arrays(&self, find: Finder) -> Result<Dataset> {
        let files = Vec::from_iter(self.all(Purpose::Arrays).cloned());
        let Assigned {
            rows,
            labels,
            unused,
        } = self.reader().assign(&files, find)?;
        let (row_count, stored) = (
            rows.len(),
            Stored::new(rows, &self.model.graph, &self.inputs, self.options.whole)?,
        );
        let (paths, total) = (stored.paths(), stored.total);
        let source = last_part(paths.first().unwrap_or(&""));
        let labels = self
            .labels(Purpose::Labels, (&paths, LABEL_COLUMNS), true)
            .or_else(|| match labels.len() {
                0 => None,
                count if count < row_count => Some(found(Err(invalid!(
                    "only {count} of the {row_count} files have labels"
                )))),
                _ => Some(found(Labels::of_arrays(labels, source))),
            });
        let rows = self
            .first_rows(total)
            .map_err(|error| error.within(source))?;
        let mut dataset = Dataset::new(stored, DataKind::Arrays, rows, total, true);
        dataset.annotations = self.mask_array().map(Arc::new);
        dataset.labels = labels
            .filter(|_| dataset.annotations.is_none())
            .map(Arc::new);
        dataset.unused = unused;
        if matches!(
            self.options.task,
            TaskKind::Speech | TaskKind::LanguageModel
        ) || !self.other_half.is_empty()
        {
            dataset.tokenizer = self.tokenizer()?;
        }
        Ok(dataset)
    }

    fn random(&self) -> Result<Dataset> {
        if let Some(data) = self.files.iter().find(|data| data.stated) {
            return Err(invalid!(
                "{}: the inputs that it goes with are missing. Give those too.",
                data.file.path
            ));
        }
        let random = Random::new(&self.model.graph, &self.inputs)
            .map_err(|error| error.within(&self.model.path))?;
        let total = self.options.samples.unwrap_or(DEFAULT_SAMPLES);
        Ok(Dataset::new(
            random,
            DataKind::Random,
            self.first_rows(total)?,
            total,
            true,
        ))
    }

    /// Arrays come before images, since a folder may hold previews. But more images win over one array, such as their mean.
    fn arrays_or_images(&self, find: Finder) -> Result<Dataset> {
        if let Some(data) = self.files.iter().find(|data| {
            data.stated
                && matches!(
                    data.purpose,
                    Purpose::Image | Purpose::Clip | Purpose::Table
                )
        }) {
            return Err(invalid!(
                "{}: it cannot be mixed with arrays. Give one kind of input.",
                data.file.path
            ));
        }
        let has_more_images = self.all(Purpose::Image).count() > self.all(Purpose::Arrays).count();
        match self.arrays(find) {
            Ok(dataset) if has_more_images && dataset.total == 1 => self.images(),
            Err(_) if has_more_images && !self.all(Purpose::Arrays).any(|data| data.stated) => {
                self.images()
            }
            opened => opened,
        }
    }

    /// Why a file has no part in this dataset.
    fn idle_because(&self, data: &DataFile, dataset: &Dataset) -> Option<&'static str> {
        let labels_file = [
            dataset.labels.as_ref().map(|labels| &labels.file),
            dataset.annotations.as_ref().map(|all| &all.file),
        ];
        let are_labels = labels_file
            .iter()
            .flatten()
            .any(|file| match file.as_deref() {
                Some(media::SEVERAL_FILES) => matches!(data.purpose, Purpose::Text | Purpose::Mask),
                file => file == Some(data.file.name()),
            });
        let is_read_as_text =
            dataset.origin == DataKind::Texts && self.all(Purpose::Table).next().is_none();
        match (data.purpose, dataset.origin) {
            (Purpose::Tokenizer, _) if self.is_overruled(data) => {
                Some("another file was named in its place")
            }
            (Purpose::Tokenizer, _) if dataset.tokenizer.is_some() => None,
            (Purpose::Text, _) if is_read_as_text && !self.is_overruled(data) => None,
            (Purpose::Text | Purpose::Mask, _) if !are_labels => {
                Some("it is not taken for input data")
            }
            (Purpose::Clip | Purpose::Preprocessor, origin) if origin != DataKind::Clips => {
                Some("the samples are not sound")
            }
            (Purpose::Table, DataKind::Clips) if !are_labels => {
                Some("the samples are clips, which do not mix with texts")
            }
            (Purpose::Other, _) => Some("it is not taken for input data"),
            (Purpose::Arrays, DataKind::Arrays) | (Purpose::Image, DataKind::Images) => None,
            (Purpose::Image | Purpose::Table | Purpose::Tokenizer, DataKind::Arrays) => {
                Some("the samples are arrays, which do not mix with images or texts")
            }
            (Purpose::Arrays | Purpose::Table | Purpose::Tokenizer, DataKind::Images)
                if !are_labels =>
            {
                Some("the samples are images, which do not mix with arrays or texts")
            }
            (Purpose::Labels | Purpose::Tokenizer, DataKind::Random) => {
                Some("the inputs that it goes with are missing")
            }
            _ => self
                .is_overruled(data)
                .then_some("another file was named in its place"),
        }
    }
}

impl Dataset {
    /// With no arrays, images, clips or texts, the inputs are random.
    pub fn open(
        (model, other_half): (&Model, Vec<Model>),
        files: &[DataFile],
        options: &DataOptions,
        find: Finder,
        decoders: Arc<dyn Decoders>,
    ) -> Result<Dataset> {
        ensure!(
            options.samples != Some(0),
            "the number of samples must be at least 1"
        );
        let mut files = with_inputs(files, &options.inputs)?;
        roles::settle(&mut files);
        let files = &files;
        let opener = Opener {
            model,
            other_half: &other_half,
            inputs: input::inputs_of(&model.graph, options)?,
            files,
            options,
            decoders,
        };
        let kind = Purpose::SAMPLES
            .into_iter()
            .find(|&kind| opener.all(kind).next().is_some());
        ensure!(
            kind.is_none() || !opener.inputs.is_empty(),
            "{}: it has no inputs, so it takes no data",
            model.path
        );
        let mut dataset = match kind {
            Some(Purpose::Arrays) => opener
                .arrays_or_images(find)
                .map_err(|error| opener.lacks_tokenizer().unwrap_or(error)),
            Some(Purpose::Image) => opener.images(),
            Some(Purpose::Clip) => opener.clips(),
            Some(_) => opener.table(),
            None if opener.has_plain_text() => opener.plain_text(),
            None => opener.random(),
        }?;
        let idle = files.iter().filter_map(|data| {
            Some(Unused::new(
                &data.file.path,
                opener.idle_because(data, &dataset)?,
            ))
        });
        dataset.add_unused(Vec::from_iter(idle));
        dataset.classes = opener
            .companion(Purpose::Classes, "the classes' names", Classes::read)
            .map(Arc::new);
        (dataset.options, dataset.other_half) = (Arc::new(options.clone()), other_half.into());
        Ok(dataset)
    }
}
