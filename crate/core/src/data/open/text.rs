//! Datasets of text: a table's rows, or plain text.

use super::{Opener, found};
use crate::data::labels::LABEL_COLUMNS;
use crate::data::passages::Passages;
use crate::data::records::Records;
use crate::data::texts::Texts;
use crate::data::{
    DataKind, Dataset, Purpose, TaskKind, TokenInputs, Tokenizer, is_cache, predicts_tokens,
};
use crate::error::{Error, Result};
use crate::source::File;
use std::sync::Arc;

fn no_tokenizer(text: &File) -> Error {
    missing!(
        "{}: the model's tokenizer.json is missing, and text needs it. Give that too.",
        text.path
    )
}

impl Opener<'_> {
    /// As far as the file declares.
    fn is_language_model(&self) -> bool {
        let graph = &self.model.graph;
        let predicts = |&output: &usize| {
            let shape = graph.values[output]
                .declared
                .as_ref()
                .and_then(|declared| declared.shape.as_deref())
                .unwrap_or_default();
            let width = shape.get(2).and_then(|dim| dim.fixed());
            is_cache(graph.name(output), shape.len())
                || width.is_some_and(|width| predicts_tokens(graph, output, width))
        };
        match self.options.task {
            TaskKind::Auto | TaskKind::None => graph.outputs.iter().any(predicts),
            task => task == TaskKind::LanguageModel,
        }
    }

    /// With no tokenizer, a language model's plain text is taken for an input list.
    pub(super) fn lacks_tokenizer(&self) -> Option<Error> {
        let file = &self.one(Purpose::Arrays, "the text").ok()??.file;
        let names_arrays = [".raw", ".bin", ".npy", ".pb"]
            .iter()
            .any(|ending| file.head().contains(ending));
        (file.has_extension("txt") && !names_arrays && self.is_language_model())
            .then(|| no_tokenizer(file))
    }

    fn reading_tools(&self, file: &File) -> Result<(Arc<Tokenizer>, TokenInputs)> {
        let tokenizer = self.tokenizer()?.ok_or_else(|| no_tokenizer(file))?;
        let mut inputs =
            TokenInputs::new(&self.inputs, false).map_err(|error| error.within(&file.path))?;
        inputs.learn_cache_sizes(&self.model.graph);
        Ok((tokenizer, inputs))
    }

    fn records(&self, file: &File, read: impl Fn() -> Result<Records>) -> Result<Dataset> {
        let (tokenizer, inputs) = self.reading_tools(file)?;
        let open = |records| {
            Texts::open(
                (file, records),
                tokenizer.clone(),
                inputs,
                self.is_language_model(),
                self.options,
            )
        };
        let texts = read()
            .and_then(open)
            .map_err(|error| error.within(&file.path))?;
        let labels = self
            .labels(Purpose::Labels, (&[], LABEL_COLUMNS), true)
            .or_else(|| texts.labels().map(|labels| found(Ok(labels))));
        let (origin, total) = (
            if texts.are_questions() {
                DataKind::Questions
            } else {
                DataKind::Texts
            },
            texts.total(),
        );
        let mut dataset = Dataset::new(texts, origin, self.first_rows(total)?, total, true);
        (dataset.labels, dataset.tokenizer) = (labels.map(Arc::new), Some(tokenizer));
        Ok(dataset)
    }

    pub(super) fn table(&self) -> Result<Dataset> {
        let table = &self
            .one(Purpose::Table, "the texts")?
            .ok_or_else(|| missing!("The texts are missing."))?
            .file;
        self.records(table, || Records::read(table, self.options))
    }

    pub(super) fn has_plain_text(&self) -> bool {
        self.all(Purpose::Text).next().is_some()
            && (self.all(Purpose::Tokenizer).next().is_some() || self.is_language_model())
    }

    /// A language model reads it as running text, and any other model a line at a time.
    pub(super) fn plain_text(&self) -> Result<Dataset> {
        if !self.is_language_model() {
            let file = &self
                .one(Purpose::Text, "the texts")?
                .ok_or_else(|| missing!("The texts are missing."))?
                .file;
            return self.records(file, || Records::of_lines(file));
        }
        let mut files = Vec::from_iter(
            self.all(Purpose::Text)
                .filter(|data| !self.is_overruled(data))
                .map(|data| &data.file),
        );
        tiny_sort::stable::sort_by(&mut files, |a, b| natord::compare(&a.path, &b.path));
        let (tokenizer, inputs) = self.reading_tools(files[0])?;
        let passages = Passages::open(&files, &tokenizer, inputs, self.options)?;
        let total = passages.total();
        let mut dataset = Dataset::new(
            passages,
            DataKind::Texts,
            self.first_rows(total)?,
            total,
            true,
        );
        dataset.tokenizer = Some(tokenizer);
        Ok(dataset)
    }
}
