//! Work on samples. Every thread or worker has the same [`Lab`], and is told all else by the [`Order`] of a round.

mod passes;
mod task;

pub use passes::{Calibrated, Measured, Subject};
pub use task::{Next, Pool, Task};

use crate::compare::{Comparison, Energy, Reference, SampleScores, Showing, on_sample};
use crate::data::{Dataset, HeldOut};
use crate::error::Result;
use crate::exec::{Route, Tape};
use crate::graph::{Graph, ValueId};
use crate::quantize::{Observation, Prepared, Quantizer, Request};
use crate::simulate::{Estimate, Perturbation, Probing, Trial, estimate};
use crate::spec::LiftedSpec;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

/// The float model's outputs are kept for further rounds, up to so many values in all.
const MOST_KEPT_VALUES: usize = 1 << 24;

pub struct Lab {
    comparison: Option<Arc<Comparison>>,
    quantizer: Option<Quantizer>,
    /// Samples that a search is verified on.
    pub(crate) held_out: Option<HeldOut>,
    references: Mutex<HashMap<(bool, usize), Arc<Reference>>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Round {
    Compare,
    Observe(Request),
    /// The quantized model's own outputs.
    Quantized,
    Estimate(Probing),
    Try,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    /// For the user, like "Calibrating".
    pub doing: String,
    pub subject: Subject,
    round: Round,
    variants: Vec<Vec<Perturbation>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SampleResult {
    Scores(SampleScores),
    Observed(Observation),
    /// Each with the float outputs' own energy.
    Estimates(Energy, Vec<Estimate>),
    /// A variant that cannot be run has the executor's message.
    Showings(Energy, Vec<Result<Showing, String>>),
}

impl Order {
    /// Whether it scores the layers, as a comparison's one pass does.
    pub fn compares_layers(&self) -> bool {
        matches!(self.round, Round::Compare)
    }
}

/// An order, with all that its samples share.
pub struct Ready {
    order: Order,
    prepared: Option<Arc<Prepared>>,
    trials: Vec<Trial>,
    outputs: Vec<ValueId>,
}

impl Lab {
    pub(crate) fn new(
        comparison: Option<Arc<Comparison>>,
        quantizer: Option<Quantizer>,
        held_out: Option<HeldOut>,
    ) -> Lab {
        Lab { comparison, quantizer, held_out, references: Mutex::default() }
    }

    pub(crate) fn comparison(&self) -> Result<&Comparison> {
        self.comparison.as_deref().ok_or_else(|| invalid!("there is nothing to compare"))
    }

    pub(crate) fn quantizer(&self) -> Result<&Quantizer> {
        self.quantizer.as_ref().ok_or_else(|| invalid!("there is nothing to quantize"))
    }

    pub(crate) fn lifted(&self) -> Result<&LiftedSpec> {
        self.comparison()?.lifted()
    }

    pub(crate) fn dataset(&self, is_held_out: bool) -> Result<&Dataset> {
        let held_out = self.held_out.as_ref().filter(|_| is_held_out);
        held_out.map_or_else(|| Ok(self.comparison()?.dataset()), |own| Ok(&own.dataset))
    }

    fn reference(&self, is_held_out: bool, sample: usize) -> Result<Arc<Reference>> {
        let kept = || self.references.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = kept().get(&(is_held_out, sample)) {
            return Ok(known.clone());
        }
        let reference = Arc::new(self.comparison()?.reference(self.dataset(is_held_out)?.sample(sample)?)?);
        let mut kept = kept();
        if (kept.len() + 1).saturating_mul(reference.tensors.iter().map(|own| own.count()).sum())
            <= MOST_KEPT_VALUES
        {
            kept.insert((is_held_out, sample), reference.clone());
        }
        Ok(reference)
    }

    pub(crate) fn graph<'a>(&'a self, prepared: Option<&'a Prepared>) -> Result<&'a Graph> {
        prepared.map_or_else(|| Ok(&self.comparison()?.float().graph), |prepared| Ok(prepared.graph()))
    }

    pub fn begin(&self, mut order: Order) -> Result<Ready> {
        let prepared = order
            .subject
            .preparation
            .as_ref()
            .map(|preparation| self.quantizer()?.prepare(preparation))
            .transpose()?;
        if !matches!(order.round, Round::Estimate(_) | Round::Try) {
            return Ok(Ready { order, prepared, trials: Vec::new(), outputs: Vec::new() });
        }
        let (graph, float) = (self.graph(prepared.as_deref())?, &self.comparison()?.float().graph);
        let (mut outputs, scored) = self.comparison()?.watched();
        outputs.truncate(if order.subject.judges_task { usize::MAX } else { scored });
        for output in outputs.iter_mut().filter(|_| prepared.is_some()) {
            let name = float.name(*output);
            let namesake = graph.values.iter().position(|value| value.name == name);
            *output = namesake.ok_or_else(|| {
                unsupported!("\"{name}\" is judged, but is gone once the model is prepared")
            })?;
        }
        let stored_weights = if prepared.is_some() { &[][..] } else { &self.lifted()?.spec.stored_weights };
        let trials = order
            .variants
            .drain(..)
            .map(|edits| Trial::new(graph, stored_weights, edits))
            .collect::<Result<_>>()?;
        Ok(Ready { order, prepared, trials, outputs })
    }

    /// `index` is the sample's place in the round.
    pub fn measure(&self, ready: &Ready, index: usize) -> Result<SampleResult> {
        ensure!(index < ready.order.subject.samples, "there is no sample {index}");
        let sample = ready.order.subject.sample(index);
        match (&ready.order.round, &ready.prepared) {
            (Round::Compare, _) => self.comparison()?.measure(sample).map(SampleResult::Scores),
            (Round::Observe(request), Some(prepared)) => {
                self.quantizer()?.observe(prepared, request, sample).map(SampleResult::Observed)
            }
            _ => {
                let (path, label) = (
                    &self.comparison()?.float().path,
                    self.dataset(ready.order.subject.is_held_out)?.label(sample),
                );
                self.simulate(ready, sample).map_err(|error| on_sample(error.within(path), &label))
            }
        }
    }

    fn simulate(
        &self,
        Ready { order, prepared, trials, outputs }: &Ready,
        sample: usize,
    ) -> Result<SampleResult> {
        let (comparison, dataset, graph) =
            (self.comparison()?, self.dataset(order.subject.is_held_out)?, self.graph(prepared.as_deref())?);
        let (inputs, reference) =
            (dataset.sample(sample)?, self.reference(order.subject.is_held_out, sample)?);
        let (signal, showing) = (reference.signal.clone(), |outputs: Vec<_>| {
            comparison.showing((dataset, sample), &inputs, &reference, &outputs)
        });
        match &order.round {
            Round::Quantized => Ok(SampleResult::Showings(
                signal,
                vec![Ok(showing(comparison.quantized_outputs(&inputs, &reference)?)?)],
            )),
            Round::Estimate(probing) => Ok(SampleResult::Estimates(
                signal,
                estimate(graph, trials, (inputs, sample as u64), (outputs, &reference), probing)?,
            )),
            _ => {
                let route = Route::new(graph, outputs);
                let tape = if trials.len() > 2 {
                    Tape::record(graph, &route, inputs.clone())?
                } else {
                    Tape::new(graph, inputs.clone())
                };
                let show = |trial: &Trial| match trial.run(graph, &route, &tape, outputs) {
                    Err(error) if !error.is_too_large() => Ok(Err(error.message)),
                    outputs => showing(outputs?).map(Ok),
                };
                Ok(SampleResult::Showings(signal, trials.iter().map(show).collect::<Result<_>>()?))
            }
        }
    }
}
