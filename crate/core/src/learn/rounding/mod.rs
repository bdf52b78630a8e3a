//! Optimized rounding. It goes through the layers in order, and fits each to what the rounded ones before it really give.

mod layer;
mod streams;
mod text;

use super::{Learned, Subject};
use crate::compare::{noise_of, on_sample, output_sqnr_db};
use crate::data::Dataset;
use crate::engine::Scheduler;
use crate::error::Result;
use crate::exec::{Schedule, Tape};
use crate::graph::Graph;
use crate::report::{QuantizerKind, Real};
use crate::simulate::{Trial, perturbations};
use crate::spec::{FakeQuant, Target};
use crate::tensor::Tensor;
use layer::{Layer, Siblings};
use quantscope_solver::{Setting, Sums};
use std::sync::{Arc, Mutex};
use streams::{Model, Streams};

/// What the samples' activations may take between two layers, in both models.
const MAX_KEPT_BYTES: usize = 1 << 30;
const MAX_SAMPLES: usize = 256;
/// Samples take turns in so many folds, of which the last is held out.
const FOLDS: usize = 4;
const DAMPINGS: [f32; 3] = [0.01, 0.04, 0.16];
/// Damping grows where a layer has fewer rows than this for each input.
const ROWS_PER_INPUT: f32 = 4.0;
const CHECKED_SAMPLES: usize = 4;

struct Work {
    model: Model,
    samples: Vec<Mutex<Streams>>,
}

fn sole<T>(shared: &mut Arc<T>) -> Result<&mut T> {
    Arc::get_mut(shared).ok_or_else(|| invalid!("a pass is still running"))
}

async fn samples(scheduler: &Scheduler, model: &Model, dataset: &Dataset) -> Result<Vec<Streams>> {
    let first = dataset.sample(0)?;
    let most = (MAX_KEPT_BYTES
        / Streams::peak_bytes(model, first)
            .map_err(|error| on_sample(error, &dataset.label(0)))?
            .max(1))
    .clamp(2, MAX_SAMPLES);
    let own = if dataset.is_random() {
        0
    } else {
        dataset.count.min(most)
    };
    let mut samples = (0..own)
        .map(|index| Streams::new(model, dataset.sample(index * dataset.count / own)?))
        .collect::<Result<Vec<_>>>()?;
    if let Some(writer) = text::Writer::of(&model.graph) {
        let texts = writer.write(scheduler, own > 0).await?;
        samples.extend(
            texts
                .into_iter()
                .map(|inputs| Streams::new(model, inputs))
                .collect::<Result<Vec<_>>>()?,
        );
    }
    ensure!(
        !samples.is_empty(),
        "optimized rounding needs data, unless it is a language model that can write its own. Give some real inputs."
    );
    Ok(samples)
}

/// The sums of the folds that are fitted to, and of the one that is held out.
async fn sum(
    scheduler: &Scheduler,
    doing: &str,
    work: &Arc<Work>,
    siblings: &Arc<Siblings>,
) -> Result<[Vec<Sums>; 2]> {
    let (work, siblings, folds) = (
        work.clone(),
        siblings.clone(),
        FOLDS.min(work.samples.len()),
    );
    let mut sums = scheduler
        .share(doing, folds, move |fold| {
            siblings.sum(
                &work.model,
                &work.samples,
                (fold..work.samples.len()).step_by(folds),
            )
        })
        .await?;
    let held_out = sums.pop().unwrap_or_default();
    Ok([
        sums.into_iter()
            .reduce(|all, other| merged(all, &other))
            .unwrap_or_default(),
        held_out,
    ])
}

fn merged(mut sums: Vec<Sums>, others: &[Sums]) -> Vec<Sums> {
    sums.iter_mut()
        .zip(others)
        .for_each(|(sums, other)| sums.merge(other));
    sums
}

/// For each sibling, the best that beats its present codes on the held-out fold.
async fn choose(
    scheduler: &Scheduler,
    doing: &str,
    siblings: &Arc<Siblings>,
    sums: &Arc<[Vec<Sums>; 2]>,
) -> Result<Vec<Option<Setting>>> {
    let scarcity = (ROWS_PER_INPUT * siblings.layers[0].width() as f32
        / sums[0][0].rows.max(1) as f32)
        .max(1.0);
    let (siblings, sums) = (siblings.clone(), sums.clone());
    let count = siblings.layers.len() * DAMPINGS.len();
    let trials = scheduler.share(doing, count, move |index| {
        siblings.solving(index / DAMPINGS.len(), |layer| {
            layer.try_out(
                &sums[0],
                &sums[1],
                scarcity * DAMPINGS[index % DAMPINGS.len()],
            )
        })
    });
    let best = |trials: &[Option<quantscope_solver::Trial>]| {
        let gaining = trials
            .iter()
            .flatten()
            .filter(|trial| trial.error < trial.held_error);
        gaining
            .min_by(|a, b| a.error.total_cmp(&b.error))
            .map(|trial| trial.setting)
    };
    Ok(trials.await?.chunks(DAMPINGS.len()).map(best).collect())
}

async fn round_siblings(
    scheduler: &Scheduler,
    doing: &str,
    work: &mut Arc<Work>,
    siblings: Siblings,
    learned: &mut Learned,
) -> Result<()> {
    let (first, siblings, shared) = (
        siblings.layers[0].weight.node,
        Arc::new(siblings),
        work.clone(),
    );
    scheduler
        .share(doing, work.samples.len(), move |sample| {
            streams::lock(&shared.samples[sample]).advance(&shared.model, first)
        })
        .await?;
    sole(work)?.model.forget_before(first);
    let mut sums = Arc::new(sum(scheduler, doing, work, &siblings).await?);
    let settings = choose(scheduler, doing, &siblings, &sums).await?;
    let [fitted, held_out] = std::mem::take(sole(&mut sums)?);
    let (all, shared) = (merged(fitted, &held_out), siblings.clone());
    drop(held_out);
    let results = scheduler
        .share(doing, settings.len(), move |index| {
            settings[index].map_or(Ok(None), |setting| shared.round(index, &all, setting))
        })
        .await?;
    for (Layer { weight, .. }, codes) in siblings.layers.iter().zip(results) {
        sole(work)?
            .model
            .learn(weight, codes.as_ref().unwrap_or(&weight.held))?;
        learned
            .operands
            .extend(codes.map(|codes| ((weight.node, 1), codes)));
    }
    Ok(())
}

/// Of the outputs, on a few of the samples.
async fn noises(
    scheduler: &Scheduler,
    graph: Arc<Graph>,
    trials: [Trial; 2],
    samples: Vec<Vec<Tensor>>,
) -> Result<[f64; 2]> {
    let each = scheduler.share("Checking the rounding", samples.len(), move |sample| {
        let (schedule, tape) = (
            Schedule::new(&graph, &graph.outputs),
            Tape::new(&graph, samples[sample].clone()),
        );
        let run = |trial: &Trial| trial.run(&graph, (&schedule, 0), &tape, &graph.outputs);
        let reference = run(&Trial::default())?;
        let noise = |trial: &Trial| {
            output_sqnr_db(&reference, &run(trial)?).map(|sqnr_db| noise_of(Real(sqnr_db)))
        };
        Ok([noise(&trials[0])?, noise(&trials[1])?])
    });
    Ok(each
        .await?
        .into_iter()
        .fold([0.0; 2], |sums, own| [sums[0] + own[0], sums[1] + own[1]]))
}

/// It learns nothing if the model as a whole would not gain.
pub async fn optimize_rounding(
    scheduler: &Scheduler,
    subject: Subject<'_>,
    dataset: &Dataset,
) -> Result<Learned> {
    let Subject {
        graph,
        quantizers,
        stored_weights,
        weights,
    } = subject;
    let mut layers = Vec::from_iter(
        weights
            .into_iter()
            .filter_map(|weight| Layer::of(graph, weight)),
    );
    tiny_sort::stable::sort_by_key(&mut layers, |layer| layer.weight.node);
    // A learned layer starts again from the float bias, whose rounding to 32 bits is next to nothing.
    let stays = |fake_quant: &&FakeQuant| {
        fake_quant.kind != QuantizerKind::Bias
            && layers
                .iter()
                .all(|layer| fake_quant.first_target() != Target::Operand(layer.weight.node, 1))
    };
    let others = Trial::new(
        graph,
        stored_weights,
        perturbations(quantizers.iter().filter(stays)),
    )?;
    let (model, mut learned) = (Model::new(graph, others.clone()), Learned::default());
    if layers.is_empty() {
        return Ok(learned);
    }
    let samples = samples(scheduler, &model, dataset).await?;
    if samples.len() < 2 {
        return Ok(learned);
    }
    let checked = Vec::from_iter(
        samples
            .iter()
            .rev()
            .step_by(samples.len().div_ceil(CHECKED_SAMPLES))
            .map(|streams| streams.inputs(graph)),
    );
    let mut work = Arc::new(Work {
        model,
        samples: samples.into_iter().map(Mutex::new).collect(),
    });
    let (mut left, count) = (layers.clone(), layers.len());
    while !left.is_empty() {
        let doing = format!("Rounding layer {} of {count}", count - left.len() + 1);
        let siblings = Siblings::take_first(&work.model, &mut left)?;
        round_siblings(scheduler, &doing, &mut work, siblings, &mut learned).await?;
    }
    let (shared, mut rounded) = (work.model.graph.clone(), others);
    drop(work);
    for Layer { weight, .. } in &layers {
        let codes = learned
            .operands
            .get(&(weight.node, 1))
            .unwrap_or(&weight.held);
        rounded.replace(
            (weight.node, 1),
            weight.in_float_scale(graph, codes.clone())?,
        );
    }
    let [before, after] = noises(
        scheduler,
        shared,
        [
            Trial::new(graph, stored_weights, perturbations(quantizers))?,
            rounded,
        ],
        checked,
    )
    .await?;
    Ok(if after < before {
        learned
    } else {
        Learned::default()
    })
}
