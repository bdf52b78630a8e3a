//! Chooses the data for a comparison, where a dump may bring its own.

use super::Comparison;
use super::feeds::Feeds;
use crate::data::{DataFile, DataOptions, Dataset};
use crate::dump::{Dump, Inputs};
use crate::error::Result;
use crate::model::Model;
use crate::source::File;

/// Whether the quantized model gets the same from `data` as from the first samples of `recorded`.
fn leads(models: [&Model; 2], data: &Dataset, recorded: &Dataset) -> bool {
    let Ok(feeds) = Feeds::new(models) else { return false };
    let fed = |dataset: &Dataset, sample| feeds.convert(models, &dataset.sample(sample).ok()?).ok();
    (0..data.count).all(|sample| fed(data, sample).is_some_and(|own| Some(own) == fed(recorded, sample)))
}

impl Comparison {
    /// `read` opens files as data for a model.
    pub fn open(
        [float, quantized]: [Model; 2],
        dumped: &[File],
        mut given: Vec<DataFile>,
        options: &DataOptions,
        read: impl Fn(&Model, &[DataFile], &DataOptions) -> Result<Dataset>,
    ) -> Result<Comparison> {
        let (mut dump, are_given) =
            (Dump::open(dumped, &quantized)?, given.iter().any(DataFile::holds_samples));
        let inputs = dump.as_ref().map(|dump| dump.inputs([&float, &quantized], are_given)).transpose()?;
        let dataset = match dump.as_mut().zip(inputs.flatten()) {
            None => read(&float, &given, options)?,
            Some((dump, Inputs { files, are_whole: whole })) => {
                let all = DataOptions { whole, samples: None, skip: 0, ..options.clone() };
                let recorded = read(&float, &files, &all)?;
                // The user's own files are better if they hold the same, since labels and names come with them.
                let same = [options.samples, Some(recorded.count)].into_iter().find_map(|samples| {
                    let data = read(&float, &given, &DataOptions { samples, ..options.clone() }).ok()?;
                    (data.count <= recorded.count && leads([&float, &quantized], &data, &recorded))
                        .then_some(data)
                });
                dump.inputs_matched = same.as_ref().map(|_| recorded.count);
                if same.is_none() && are_given {
                    dump.notes
                        .push("The dump records other inputs than those given, so its own were used.".into());
                }
                given.retain(|data| !data.holds_samples());
                let own =
                    || read(&float, &[files, given].concat(), &DataOptions { whole, ..options.clone() });
                same.map_or_else(own, Ok)?
            }
        };
        Comparison::new(float, quantized, dataset, dump)
    }
}
