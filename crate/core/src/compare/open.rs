//! Chooses the data for a comparison, where a dump may bring its own, and a model that was made here has seen some.

use super::feeds::Feeds;
use super::{Comparison, Lifting};
use crate::data::{DataFile, DataOptions, Dataset, HeldOut, ImageOptions, Sampling};
use crate::dump::{Dump, Inputs};
use crate::error::Result;
use crate::model::Model;
use crate::report::Quantization;
use crate::source::File;

/// Whether the quantized model gets the same from `data` as from the first samples of `recorded`.
fn leads(models: [&Model; 2], feeds: &Feeds, data: &Dataset, recorded: &Dataset) -> bool {
    let fed = |dataset: &Dataset, sample| feeds.convert(models, &dataset.sample(sample).ok()?).ok();
    data.count <= recorded.count
        && (0..data.count).all(|sample| {
            fed(data, sample).is_some_and(|given| Some(given) == fed(recorded, sample))
        })
}

/// A dump's own inputs, or the user's files if they hold the same, since labels and names come with those.
fn data_of_dump(
    (models, feeds): ([&Model; 2], &Feeds),
    (
        dump,
        Inputs {
            files,
            are_whole: whole,
        },
    ): (&mut Dump, Inputs),
    (mut given, options): (Vec<DataFile>, &DataOptions),
    seen: &[u64],
    read: impl Fn(&[DataFile], &DataOptions) -> Result<Dataset>,
) -> Result<Dataset> {
    // What a run has recorded is already as the model takes it.
    let images = if whole {
        ImageOptions::default()
    } else {
        options.images.clone()
    };
    let as_recorded = DataOptions {
        whole,
        images,
        inputs: Vec::new(),
        ..options.clone()
    };
    let recorded = read(
        &files,
        &DataOptions {
            samples: None,
            ..as_recorded.clone()
        },
    )?;
    let are_given = given.iter().any(DataFile::holds_samples);
    // With no data these are random inputs, of which the run may have had any number.
    let samples = options.samples.or((!are_given).then_some(recorded.count));
    let candidates = read(
        &given,
        &DataOptions {
            samples,
            ..options.clone()
        },
    )
    .into_iter()
    .flat_map(|data| {
        let unseen = data.held_out(seen).map(|held_out| held_out.dataset);
        unseen
            .into_iter()
            .chain([data.subset(recorded.count, Sampling::First)])
    });
    if let Some(same) = candidates
        .into_iter()
        .find(|data| leads(models, feeds, data, &recorded))
    {
        dump.inputs_matched = Some(recorded.count);
        return Ok(same);
    } else if are_given {
        dump.notes
            .push("The dump records other inputs than those given, so its own were used.".into());
    }
    dump.are_inputs_used = true;
    given.retain(|data| !data.holds_samples());
    read(&[files, given].concat(), &as_recorded)
}

impl Comparison {
    /// `read` opens files as data for a model. `made` says how the quantized model was made, if that was here.
    pub fn open(
        [float, quantized]: [Model; 2],
        dumped: &[File],
        given: Vec<DataFile>,
        options: &DataOptions,
        made: Option<Quantization>,
        lifting: Lifting,
        read: impl Fn(&Model, &[DataFile], &DataOptions) -> Result<Dataset>,
    ) -> Result<Comparison> {
        let models = [&float, &quantized];
        if made.is_none() {
            float.check_is_reference_for(&quantized)?;
        }
        let (mut dump, feeds) = (Dump::open(dumped, &quantized)?, Feeds::new(models)?);
        let are_given = given.iter().any(DataFile::holds_samples);
        let inputs = dump
            .as_ref()
            .map(|dump| dump.inputs(models, &feeds.sources, are_given))
            .transpose()?;
        let seen = made.as_ref().map_or(&[][..], |made| &made.fingerprints);
        let (mut held_out, read) = (None, |files: &[DataFile], options: &DataOptions| {
            read(&float, files, options)
        });
        let mut dataset = match dump.as_mut().zip(inputs.flatten()) {
            Some(recorded) => {
                data_of_dump((models, &feeds), recorded, (given, options), seen, read)?
            }
            None => held_out
                .insert(read(&given, options)?.held_out(seen)?)
                .dataset
                .clone(),
        };
        // A run that was recorded is compared whole, so any seen sample in it counts.
        let held_out = held_out.map_or_else(
            || {
                dataset.held_out(seen).map(|held_out| HeldOut {
                    is_unseen: held_out.seen == 0,
                    ..held_out
                })
            },
            Ok,
        )?;
        dataset.add_unused(dump.iter().flat_map(|dump| dump.unused.clone()));
        Ok(
            Comparison::new([float, quantized], dataset, dump, lifting)?
                .describing(made, &held_out),
        )
    }

    /// Of a model that was just made, on those rows of the data that it was not made from.
    pub fn of_generated(
        models: [Model; 2],
        data: &Dataset,
        made: Quantization,
    ) -> Result<Comparison> {
        let held_out = data.held_out(&made.fingerprints)?;
        Ok(
            Comparison::new(models, held_out.dataset.clone(), None, Lifting::NotNeeded)?
                .describing(Some(made), &held_out),
        )
    }

    fn describing(self, made: Option<Quantization>, held_out: &HeldOut) -> Comparison {
        let described = |made| Quantization {
            held_out: held_out.is_unseen && !self.dataset.is_random(),
            seen_samples: held_out.seen,
            fingerprints: Vec::new(),
            ..made
        };
        Comparison {
            quantization: made.map(described),
            ..self
        }
    }
}
