//! Compares two models on a dataset. Samples are measured independently, by any number of threads
//! or workers, and their scores are merged in the order of the samples.

mod backend;
mod describe;
mod device;
mod durations;
mod feeds;
mod inspect;
mod measure;
mod objective;
mod open;
mod output_reports;
mod outputs;
mod parts;
mod plan;
mod reference;
mod replay;
mod score;
mod selection;
mod sums;
mod tap;
mod task;
mod totals;
mod written;

pub use backend::affected_nodes;
pub use describe::quantizer as describe_quantizer;
pub use feeds::Feeds;
pub use inspect::Spot;
pub use measure::{on_sample, store, take_real};
pub use objective::Term;
pub use reference::{Energy, Loss, Reference, SampleScore, ScoreSums, decibels, noise_of};
pub use replay::Replay;
pub use score::Score;
pub use tap::Tap;
pub use task::{Judge, Label, reach_of, student};
pub use totals::{LayerScores, Totals};
pub use written::{Deviation, WrittenFile, WrittenModel};

use crate::align::{Alignment, Probe, Sides, Skeleton};
use crate::data::Dataset;
use crate::dump::{Dump, Taps};
use crate::error::{Error, Result};
use crate::graph::ValueId;
use crate::model::Model;
use crate::report::{self, Report};
use crate::source::last_part;
use crate::spec::{LiftedSpec, Lifter};
use crate::tensor::Tensor;
use device::Device;
use plan::Plan;
use score::Scoring;
use std::sync::Arc;
use task::Tally;
use totals::Sum;

pub struct Comparison {
    /// The float model, then the quantized one.
    models: Arc<[Model; 2]>,
    dataset: Dataset,
    feeds: Arc<Feeds>,
    plan: Arc<Plan>,
    probes: Arc<[Probe; 2]>,
    lifted: Option<Arc<LiftedSpec>>,
    judge: Option<Judge>,
    /// In both models.
    durations: Vec<[ValueId; 2]>,
    device: Option<Device>,
    /// The dump has an inference for each row of the data, used or not, and not one for each sample.
    dump_has_all_rows: bool,
    /// What keeps some layers from being compared.
    problems: Vec<Error>,
    /// The place among those of one that is the dump's.
    dump_problem: Option<usize>,
    quantization: Option<report::Quantization>,
}

/// Lifting the quantized model's spec takes memory, and only a diagnosis or a repair needs it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifting {
    Wanted,
    NotNeeded,
}

/// From the first sample. Also gives the durations of both.
fn sides_of<'a>(
    models: &'a [Model; 2],
    feeds: &Feeds,
    dataset: &Dataset,
) -> Result<(Sides<'a>, Vec<[ValueId; 2]>)> {
    let skeleton = |model: &'a Model, inputs: Vec<Tensor>, held| {
        let probe = Probe::holding(&model.graph, inputs, held)
            .map_err(|error| on_sample(error.within(&model.path), &dataset.label(0)));
        Ok::<_, Error>(Skeleton::new(&model.graph, probe?))
    };
    let inputs = dataset.sample(0)?;
    let fed = feeds.convert(models.each_ref(), &inputs)?;
    let durations = durations::find(models.each_ref().map(|model| &model.graph), [&inputs, &fed])?;
    let held = durations
        .iter()
        .map(|(values, tensor)| (values[1], tensor.clone()))
        .collect();
    let sides = [
        skeleton(&models[0], inputs, Vec::new())?,
        skeleton(&models[1], fed, held)?,
    ];
    Ok((
        sides,
        durations.into_iter().map(|(values, _)| values).collect(),
    ))
}

/// The lowest SQNR among outputs.
pub fn output_sqnr_db(reference: &[Tensor], other: &[Tensor]) -> Result<f64> {
    let mut lowest = f64::INFINITY;
    for (reference, other) in reference
        .iter()
        .zip(other)
        .filter(|(reference, other)| reference != other)
    {
        let sqnr = Score::of(reference, other, Scoring::NUMBERS)?.sqnr_db().0;
        lowest = if sqnr.is_nan() || sqnr < lowest {
            sqnr
        } else {
            lowest
        };
    }
    Ok(lowest)
}

impl Comparison {
    /// `dataset` holds inputs for the float model. Its first sample is run to learn the shapes.
    pub fn new(
        models: [Model; 2],
        dataset: Dataset,
        dump: Option<Dump>,
        lifting: Lifting,
    ) -> Result<Comparison> {
        let feeds = Feeds::new(models.each_ref())?;
        let (sides, durations) = sides_of(&models, &feeds, &dataset)?;
        let refusal = |(model, side): (&Model, &Skeleton)| {
            model.refusal().or(side
                .probe
                .refusal
                .clone()
                .map(|error| error.within(&model.path)))
        };
        let mut problems = Vec::from_iter(models.iter().zip(&sides).filter_map(refusal));
        let has_float_weights = !models[0].is_unrounded;
        let mut lifter =
            (lifting == Lifting::Wanted && problems.is_empty()).then(|| Lifter::new(&sides));
        let mut lifted_weights = Ok(());
        let mut plan = Plan::new(&sides, &feeds.sources, &dataset.options.outputs, |pair| {
            if let Some(lifter) = lifter
                .as_mut()
                .filter(|_| has_float_weights && lifted_weights.is_ok())
            {
                lifted_weights = lifter.add_weight(pair);
            }
        })?;
        let lifted = lifted_weights.and_then(|()| {
            lifter
                .map(|lifter| lifter.finish(&plan.alignment, has_float_weights))
                .transpose()
        });
        let lifted = lifted.map_err(|error| error.within(&models[1].path))?;
        let matched = dump.as_ref().and_then(|dump| dump.inputs_matched);
        // Where samples are batches or windows, the dump must have exactly those.
        let dump_has_all_rows = matched.is_none() && dataset.has_plain_rows();
        let inferences = match dump_has_all_rows {
            true => (dataset.place_of(0), dataset.readable),
            false => (0, matched.unwrap_or(dataset.count)),
        };
        let taps = dump
            .map(|dump| {
                Taps::new(
                    dump,
                    &sides,
                    &plan.alignment.pairs,
                    inferences,
                    models[0].is_unrounded,
                )
            })
            .transpose()?;
        let dump_problem = taps
            .as_ref()
            .is_some_and(|taps| taps.starts_wrong)
            .then_some(problems.len());
        problems.extend(taps.as_ref().filter(|taps| taps.starts_wrong).map(|taps| {
            let name = last_part(&taps.dump().path);
            invalid!("{name}: it disagrees with the model from its first layer on, so the device most likely ran another input, unless that layer or one before it is wrong. Give the inputs that it was fed, in the same order.")
        }));
        let device = taps.map(|taps| Device::new(taps, &sides, &plan.alignment.pairs));
        let judge = Judge::new(
            &sides[0],
            &plan.judged_outputs(),
            device.as_ref().map_or(&[], |device| &device.output_taps),
            &dataset,
        )?;
        if let Some((judge, axis)) = judge
            .as_ref()
            .and_then(|judge| Some((judge, judge.class_axis()?)))
        {
            plan.mark_logits(&judge.outputs, axis);
        }
        if problems.is_empty() && plan.outputs.iter().all(|output| output.own.is_none()) {
            let [float, quantized] = &models;
            problems.push(invalid!(
                "{}: none of its outputs has the shape of an output of {}. Give two forms of the same model.",
                quantized.path,
                float.name()
            ));
        }

        let probes = Arc::new(sides.map(|side| side.probe));
        Ok(Comparison {
            durations,
            probes,
            models: Arc::new(models),
            dataset,
            feeds: Arc::new(feeds),
            plan: Arc::new(plan),
            lifted: lifted.map(Arc::new),
            judge,
            device,
            dump_has_all_rows,
            problems,
            dump_problem,
            quantization: None,
        })
    }

    pub fn samples(&self) -> usize {
        self.dataset.count
    }

    pub fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    pub fn float(&self) -> &Model {
        &self.models[0]
    }

    pub fn quantized(&self) -> &Model {
        &self.models[1]
    }

    pub(crate) fn sides(&self) -> Sides<'_> {
        [0, 1].map(|side| Skeleton::new(&self.models[side].graph, self.probes[side].clone()))
    }

    pub(crate) fn activations(&self) -> crate::engine::Activations {
        crate::engine::Activations::of(&self.float().graph, &self.probes[0])
    }

    pub(crate) fn alignment(&self) -> &Alignment {
        &self.plan.alignment
    }

    /// One for each pair of the alignment.
    pub(crate) fn layer_taps(&self) -> &[Tap] {
        &self.plan.layers
    }

    /// The float model's inputs, as the quantized model or a form of it takes them.
    pub(crate) fn feed(&self, quantized: &Model, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.feeds.convert([self.float(), quantized], inputs)
    }

    /// The same models as they are aligned, on other data and with no dump.
    pub fn with_dataset(&self, dataset: Dataset) -> Result<Comparison> {
        let float = Skeleton::new(&self.float().graph, self.probes[0].clone());
        Ok(Comparison {
            models: self.models.clone(),
            feeds: self.feeds.clone(),
            plan: self.plan.clone(),
            probes: self.probes.clone(),
            lifted: self.lifted.clone(),
            judge: Judge::new(&float, &self.plan.judged_outputs(), &[], &dataset)?,
            dataset,
            // A repair is judged as it really runs.
            durations: Vec::new(),
            device: None,
            dump_has_all_rows: false,
            problems: self.problems[..self.dump_problem.unwrap_or(self.problems.len())].to_vec(),
            dump_problem: None,
            quantization: None,
        })
    }

    pub fn lifted(&self) -> Result<&LiftedSpec> {
        self.check_whole()?;
        self.lifted
            .as_deref()
            .ok_or_else(|| invalid!("the models were opened only to be compared"))
    }

    /// Fails if some layers cannot be compared.
    pub fn check_whole(&self) -> Result<()> {
        self.problems.first().cloned().map_or(Ok(()), Err)
    }

    /// The graph, which is known before any sample is measured.
    pub fn outline(&self) -> Report {
        Report::of_graph(
            self.models.each_ref().map(Model::name),
            self.plan.graph.clone(),
        )
    }

    /// The name of each layer, as a [`Watcher`] numbers them.
    pub fn layer_names(&self) -> impl Iterator<Item = &str> {
        self.plan.layer_reports.iter().map(|layer| &*layer.tensor)
    }

    pub fn report(&self, totals: &Totals) -> Report {
        let bad_sample = |&(sample, layer): &(usize, usize)| report::BadSample {
            sample,
            name: self.dataset.name(sample),
            tensor: self.layer_names().nth(layer).unwrap_or_default().into(),
        };
        let (bad_samples, totals) = (
            totals.bad_samples.iter().map(bad_sample).collect(),
            totals.scored(),
        );
        let (plan, mut sums) = (&self.plan, totals.layers.iter());
        let unscored = Sum::unscored();
        let mut next = || sums.next().unwrap_or(&unscored);
        let layer = |(tap, layer): (&tap::Tap, &report::Layer)| {
            let (total, own) = (next(), next());
            report::Layer {
                total: total.score.metrics(tap.scoring),
                own: own.score.metrics(tap.scoring),
                worst_samples: report::WorstSamples {
                    total: total.worst(tap.scoring),
                    own: own.worst(tap.scoring),
                    ..Default::default()
                },
                sample_mse: total.score.all.mse_range.map(report::Real),
                sample_tae: total.score.all.tae_range.map(report::Real),
                range: tap
                    .scoring
                    .is_numbers()
                    .then(|| total.score.all.extremes.map(report::Real)),
                stray_sample: total.stray_sample().filter(|_| tap.scoring.is_numbers()),
                ..layer.clone()
            }
        };
        let layers = plan
            .layers
            .iter()
            .zip(&plan.layer_reports)
            .map(layer)
            .collect();
        let mut report = Report {
            samples: self.samples(),
            bad_samples,
            random_inputs: self.dataset.is_random(),
            data: self.dataset.reading.clone(),
            arithmetic: self.models[1].lite.as_ref().map(|(_, note)| note.clone()),
            signature: self
                .models
                .iter()
                .rev()
                .find_map(|model| model.signature.clone()),
            unused: self
                .dataset
                .unused(self.judge.as_ref().is_some_and(Judge::reads_labels)),
            problems: self
                .problems
                .iter()
                .map(|problem| self.without_folders(&problem.message))
                .collect(),
            outputs: self.output_reports(totals),
            layers,
            weights: if self.models[0].is_unrounded {
                Vec::new()
            } else {
                plan.weights.clone()
            },
            weights_unseen: self.models[0].is_unrounded,
            device: None,
            // A model that is its own reference has nothing to pair but its switched-off quantizers.
            unmatched: if self.models[0].is_unrounded && self.problems.is_empty() {
                Vec::new()
            } else {
                plan.unmatched[0].clone()
            },
            unmatched_quantized: plan.unmatched[1].clone(),
            task: self.judge.as_ref().map(|judge| totals.tally.report(judge)),
            quantization: self.quantization.clone(),
            ..self.outline()
        };
        self.device
            .iter()
            .for_each(|device| self.add_device(device, &totals.device, &mut report));
        report.concluded()
    }

    fn without_folders(&self, message: &str) -> String {
        let shortened = self.models.iter().find_map(|model| {
            Some(format!(
                "{}{}",
                model.name(),
                message.strip_prefix(&model.path)?
            ))
        });
        shortened.unwrap_or_else(|| message.into())
    }
}
