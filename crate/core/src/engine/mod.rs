//! Work on samples. Every thread or worker has the same [`Engine`], and is told all else by the [`PassRequest`] of a pass.

mod memory;
mod passes;
mod quantizing;
mod task;

pub use memory::Activations;
pub use passes::{Measured, SampleSet};
pub use quantizing::Calibrated;
pub use task::{Next, Notice, Scheduler, Task};

use crate::compare::{
    Comparison, Deviation, Energy, LayerScores, Reference, Replay, SampleScore, Score, WrittenFile,
    WrittenModel, affected_nodes, on_sample,
};
use crate::data::{Dataset, HeldOut};
use crate::error::{Error, Result};
use crate::exec::{Emulation, run_node};
use crate::graph::{Graph, ValueId};
use crate::learn::Network;
use crate::learn::tune::{StepRequest, StepResult, Trainer};
use crate::model::Model;
use crate::quantize::{ModelQuantizer, Observation, ObservationRequest, Prepared, masks, observe};
use crate::report::view::Against;
use crate::simulate::{Estimate, HutchinsonProbes, Lockstep, Trial, Variant, estimate, run_trials};
use crate::spec::LiftedSpec;
use crate::tensor::Tensor;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// The float model's outputs are kept for further passes, up to so many values in all.
const MAX_KEPT_VALUES: usize = 1 << 24;

pub struct Engine {
    comparison: Option<Arc<Comparison>>,
    quantizer: Option<ModelQuantizer>,
    trainer: Option<Trainer>,
    /// Samples that a search is verified on.
    pub(crate) held_out: Option<HeldOut>,
    /// The same models on those, since they may have labels of their own.
    held_out_comparison: OnceLock<Result<Comparison>>,
    references: Mutex<HashMap<(bool, usize), Arc<Reference>>>,
    local_work: Mutex<Option<LocalWork>>,
    activations: OnceLock<Activations>,
}

type LocalWork = Arc<dyn Fn(usize) + Send + Sync>;

#[derive(Clone, Debug, Serialize, Deserialize)]
enum PassKind {
    Compare,
    Observe(ObservationRequest),
    /// The quantized model's own outputs, with each of these backends emulated or with none.
    Quantized(Vec<Option<Emulation>>),
    /// Those of a model that was written: as it is, and with each deviation. The file is taken out once it is loaded.
    Written(Option<Box<WrittenFile>>, Vec<Deviation>),
    /// Each of its layers against the one variant. It may be run with its activations unrounded.
    Residuals {
        is_unrounded: bool,
    },
    Replay(Vec<Replay>),
    Estimate(HutchinsonProbes),
    Try,
    /// A loss and its gradients, with the one variant.
    Train(Box<StepRequest>),
    /// See [`Scheduler::share`].
    Local,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PassRequest {
    /// For the user, like "Calibrating".
    pub doing: String,
    pub sample_set: SampleSet,
    kind: PassKind,
    variants: Vec<Variant>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SampleResult {
    Done,
    Trained(StepResult),
    Scores(LayerScores),
    Observed(Observation),
    /// One for each layer that was asked for.
    Residuals(Vec<Score>),
    /// Each with the float outputs' own energy.
    Estimates(Energy, Vec<Estimate>),
    /// A variant that cannot be run has the executor's message.
    VariantScores(Energy, Vec<Result<SampleScore, String>>),
}

impl PassRequest {
    /// Whether only the engine of the job that asked for it can measure it, on any number of threads.
    pub fn is_local(&self) -> bool {
        matches!(self.kind, PassKind::Local)
    }

    /// Otherwise its items are parts of some other work.
    pub fn is_of_samples(&self) -> bool {
        !matches!(self.kind, PassKind::Local | PassKind::Train(_))
    }

    /// Whether it scores the layers, as a comparison's one pass does.
    pub fn compares_layers(&self) -> bool {
        matches!(self.kind, PassKind::Compare)
    }
}

/// A request, with all that its samples share.
pub struct PreparedPass {
    request: PassRequest,
    prepared: Option<Arc<Prepared>>,
    trials: Vec<Trial>,
    unrounded: Option<Model>,
    written: Option<Result<WrittenModel>>,
    network: Option<Network>,
    /// The float model with smaller masks.
    masked: Option<Graph>,
    outputs: Vec<ValueId>,
}

impl Engine {
    pub(crate) fn new(
        comparison: Option<Arc<Comparison>>,
        quantizer: Option<ModelQuantizer>,
        held_out: Option<HeldOut>,
    ) -> Engine {
        Engine {
            comparison,
            quantizer,
            held_out,
            held_out_comparison: OnceLock::new(),
            references: Mutex::default(),
            local_work: Mutex::default(),
            activations: OnceLock::new(),
            trainer: None,
        }
    }

    pub(crate) fn comparison(&self) -> Result<&Comparison> {
        self.comparison
            .as_deref()
            .ok_or_else(|| invalid!("there is nothing to compare"))
    }

    pub(crate) fn quantizer(&self) -> Result<&ModelQuantizer> {
        self.quantizer
            .as_ref()
            .ok_or_else(|| invalid!("there is nothing to quantize"))
    }

    pub(crate) fn with_trainer(self, trainer: Trainer) -> Engine {
        Engine {
            trainer: Some(trainer),
            ..self
        }
    }

    pub(crate) fn trainer(&self) -> Result<&Trainer> {
        self.trainer
            .as_ref()
            .ok_or_else(|| invalid!("there is nothing to train"))
    }

    /// The user's, unless the graph is a prepared one.
    fn stored_weights(&self, prepared: Option<&Prepared>) -> Result<&[Tensor]> {
        prepared.map_or_else(|| Ok(&*self.lifted()?.spec.stored_weights), |_| Ok(&[]))
    }

    fn local_work(&self) -> MutexGuard<'_, Option<LocalWork>> {
        self.local_work
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn lifted(&self) -> Result<&LiftedSpec> {
        self.comparison()?.lifted()
    }

    pub(crate) fn dataset(&self, is_held_out: bool) -> Result<&Dataset> {
        let held_out = self.held_out.as_ref().filter(|_| is_held_out);
        held_out.map_or_else(
            || Ok(self.comparison()?.dataset()),
            |held_out| Ok(&held_out.dataset),
        )
    }

    fn comparison_on(&self, is_held_out: bool) -> Result<&Comparison> {
        let (comparison, held_out) = (
            self.comparison()?,
            self.held_out.as_ref().filter(|_| is_held_out),
        );
        held_out.map_or(Ok(comparison), |held_out| {
            self.held_out_comparison
                .get_or_init(|| comparison.with_dataset(held_out.dataset.clone()))
                .as_ref()
                .map_err(Clone::clone)
        })
    }

    fn reference(&self, is_held_out: bool, sample: usize) -> Result<Arc<Reference>> {
        let kept = || {
            self.references
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        if let Some(known) = kept().get(&(is_held_out, sample)) {
            return Ok(known.clone());
        }
        let reference = Arc::new(self.comparison_on(is_held_out)?.reference(sample)?);
        let mut kept = kept();
        if (kept.len() + 1)
            .saturating_mul(reference.tensors.iter().map(|tensor| tensor.count()).sum())
            <= MAX_KEPT_VALUES
        {
            kept.insert((is_held_out, sample), reference.clone());
        }
        Ok(reference)
    }

    pub(crate) fn graph<'a>(&'a self, prepared: Option<&'a Prepared>) -> Result<&'a Graph> {
        prepared.map_or_else(
            || Ok(&self.comparison()?.float().graph),
            |prepared| Ok(prepared.graph()),
        )
    }

    pub fn begin(&self, mut request: PassRequest) -> Result<PreparedPass> {
        let prepared = request
            .sample_set
            .preparation
            .as_ref()
            .map(|preparation| self.quantizer()?.prepare(preparation))
            .transpose()?;
        let masked = match request.sample_set.mask_size.filter(|_| prepared.is_none()) {
            Some(size) => Some(masks::with_smaller_masks(
                &self.comparison()?.float().graph,
                size,
            )),
            None => None,
        };
        let written = match &mut request.kind {
            PassKind::Written(file, _) => file
                .take()
                .map(|file| self.comparison()?.open_written(*file)),
            _ => None,
        };
        let network = match (&mut request.kind, &mut request.variants[..]) {
            (PassKind::Train(step), [variant]) => {
                let graph = self.graph(prepared.as_deref())?;
                let trial = Trial::new(
                    graph,
                    self.stored_weights(prepared.as_deref())?,
                    std::mem::take(&mut variant.perturbations),
                )?;
                Some(self.trainer()?.network(graph, trial, step)?)
            }
            _ => None,
        };
        if !matches!(
            request.kind,
            PassKind::Estimate(_) | PassKind::Try | PassKind::Residuals { .. }
        ) {
            return Ok(PreparedPass {
                request,
                prepared,
                trials: Vec::new(),
                unrounded: None,
                network,
                written,
                masked,
                outputs: Vec::new(),
            });
        }
        let (graph, float) = (
            self.graph(prepared.as_deref())?,
            &self.comparison()?.float().graph,
        );
        let (mut outputs, scored) = self.comparison()?.watched();
        outputs.truncate(if request.sample_set.judges_task {
            usize::MAX
        } else {
            scored
        });
        for output in outputs.iter_mut().filter(|_| prepared.is_some()) {
            let name = float.name(*output);
            let namesake = graph.values.iter().position(|value| value.name == name);
            *output = namesake.ok_or_else(|| {
                unsupported!("\"{name}\" is judged, but is gone once the model is prepared")
            })?;
        }
        let stored_weights = self.stored_weights(prepared.as_deref())?;
        let trials = request
            .variants
            .iter_mut()
            .map(|variant| {
                Trial::new(
                    graph,
                    stored_weights,
                    std::mem::take(&mut variant.perturbations),
                )
            })
            .collect::<Result<_>>()?;
        let is_unrounded = matches!(request.kind, PassKind::Residuals { is_unrounded: true });
        Ok(PreparedPass {
            unrounded: is_unrounded
                .then(|| self.comparison()?.quantized().unrounded())
                .transpose()?,
            request,
            prepared,
            trials,
            network,
            written,
            masked,
            outputs,
        })
    }

    /// `index` is the sample's place in the pass.
    pub fn measure(&self, prepared_pass: &PreparedPass, index: usize) -> Result<SampleResult> {
        ensure!(
            index < prepared_pass.request.sample_set.samples,
            "there is no sample {index}"
        );
        let sample = prepared_pass.request.sample_set.sample(index);
        match (&prepared_pass.request.kind, &prepared_pass.prepared) {
            (PassKind::Local, _) => {
                let work = self.local_work().clone();
                work.ok_or_else(|| invalid!("this pass belongs to another worker"))?(index);
                Ok(SampleResult::Done)
            }
            (PassKind::Train(step), prepared) if let Some(network) = &prepared_pass.network => self
                .trainer()?
                .measure(self.graph(prepared.as_deref())?, network, step, index)
                .map(SampleResult::Trained),
            (PassKind::Compare, _) => self.comparison()?.measure(sample).map(SampleResult::Scores),
            (PassKind::Replay(replays), _) => self
                .comparison()?
                .replay(sample, replays)
                .map(SampleResult::Residuals),
            (PassKind::Observe(request), Some(prepared)) => self
                .quantizer()?
                .observe(prepared, request, sample)
                .map(SampleResult::Observed),
            _ => {
                let (path, label) = (
                    &self.comparison()?.float().path,
                    self.dataset(prepared_pass.request.sample_set.is_held_out)?
                        .label(sample),
                );
                self.simulate(prepared_pass, sample)
                    .map_err(|error| on_sample(error.within(path), &label))
            }
        }
    }

    /// In place of [`Engine::measure`], in a pass that compares the layers. `watcher` sees each layer's name and both of its sides.
    pub fn watch<E: From<Error>>(
        &self,
        sample: usize,
        mut watcher: impl FnMut(&str, Against, [&Tensor; 2]) -> Result<(), E>,
    ) -> Result<SampleResult, E> {
        let comparison = self.comparison()?;
        let (names, mut outcome) = (Vec::from_iter(comparison.layer_names()), Ok(()));
        let scores = comparison.watch(sample, &mut |layer, against, sides| {
            outcome = watcher(names[layer], against, sides);
            if outcome.is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        outcome?;
        Ok(SampleResult::Scores(scores?))
    }

    fn simulate(
        &self,
        PreparedPass {
            request,
            prepared,
            trials,
            unrounded,
            written,
            masked,
            outputs,
            ..
        }: &PreparedPass,
        sample: usize,
    ) -> Result<SampleResult> {
        let (comparison, dataset, graph) = (
            self.comparison_on(request.sample_set.is_held_out)?,
            self.dataset(request.sample_set.is_held_out)?,
            masked
                .as_ref()
                .map_or_else(|| self.graph(prepared.as_deref()), Ok)?,
        );
        if let PassKind::Observe(request) = &request.kind {
            return observe(graph, dataset.sample(sample)?, request).map(SampleResult::Observed);
        }
        let (inputs, reference) = (
            dataset.sample(sample)?,
            self.reference(request.sample_set.is_held_out, sample)?,
        );
        let (signal, sample_score) = (reference.signal.clone(), |outputs: Vec<_>| {
            comparison.sample_score(sample, &inputs, &reference, &outputs)
        });
        match &request.kind {
            PassKind::Quantized(emulations) => {
                let score = |emulation: &Option<Emulation>| {
                    let (nodes, changed) = (
                        &comparison.quantized().graph.nodes,
                        &RefCell::new(Vec::new()),
                    );
                    let runner = emulation.map(|emulation| {
                        let affected = affected_nodes(&comparison.quantized().graph, emulation);
                        move |id: usize, inputs| {
                            if !affected[id] {
                                return run_node(&nodes[id], inputs);
                            }
                            let (results, differ) = emulation.run_node(&nodes[id], inputs)?;
                            changed.borrow_mut().extend(differ.then_some(id));
                            Ok(results)
                        }
                    });
                    match comparison.quantized_outputs(
                        &inputs,
                        &reference,
                        runner.as_ref().map(|runner| runner as _),
                    ) {
                        Err(error) if emulation.is_some() => Ok(Err(error.message)),
                        outputs => {
                            let mut score = sample_score(outputs?)?;
                            score.changed_nodes = changed.take();
                            Ok(Ok(score))
                        }
                    }
                };
                Ok(SampleResult::VariantScores(
                    signal,
                    emulations.iter().map(score).collect::<Result<_>>()?,
                ))
            }
            PassKind::Written(_, deviations) => {
                let score = |deviation: Option<Deviation>| {
                    let written = written
                        .as_ref()
                        .ok_or_else(|| invalid!("there is no model to run"))?
                        .as_ref()
                        .map_err(Clone::clone);
                    match written.and_then(|written| {
                        comparison.written_outputs(written, &inputs, &reference, deviation)
                    }) {
                        Err(error) if !error.is_too_large() => Ok(Err(error.message)),
                        outputs => sample_score(outputs?).map(Ok),
                    }
                };
                Ok(SampleResult::VariantScores(
                    signal,
                    [None]
                        .into_iter()
                        .chain(deviations.iter().copied().map(Some))
                        .map(score)
                        .collect::<Result<_>>()?,
                ))
            }
            PassKind::Residuals { .. } => {
                let lockstep = unrounded.as_ref().map_or_else(
                    || Lockstep::new(comparison),
                    |model| Lockstep::with_model(comparison, model),
                );
                let trial = trials
                    .first()
                    .ok_or_else(|| invalid!("there is nothing to simulate"))?;
                lockstep
                    .residuals(trial, &inputs)
                    .map(SampleResult::Residuals)
            }
            PassKind::Estimate(probes) => Ok(SampleResult::Estimates(
                signal,
                estimate(
                    graph,
                    trials,
                    (inputs, sample as u64),
                    (outputs, &reference),
                    probes,
                )?,
            )),
            _ => {
                let mut scores = vec![Err(String::new()); trials.len()];
                let mut take = |index: usize, outputs: Result<Vec<Tensor>>| {
                    scores[index] = match outputs {
                        Err(error) if !error.is_too_large() => Err(error.message),
                        outputs => Ok(sample_score(outputs?)?),
                    };
                    Ok(())
                };
                let mut simulated = Vec::new();
                for (index, (trial, variant)) in trials.iter().zip(&request.variants).enumerate() {
                    match &variant.actual_layers[..] {
                        [] => simulated.push((index, trial)),
                        layers => {
                            let lockstep = Lockstep::new(comparison).holding(&reference.durations);
                            take(
                                index,
                                lockstep.run(trial, &inputs, layers, outputs, &mut |_, _| Ok(())),
                            )?;
                        }
                    }
                }
                let held = reference
                    .durations
                    .iter()
                    .map(|(values, held)| (values[0], held.clone()));
                run_trials(
                    graph,
                    simulated,
                    (inputs.clone(), held.collect()),
                    outputs,
                    &mut take,
                )?;
                Ok(SampleResult::VariantScores(signal, scores))
            }
        }
    }
}
