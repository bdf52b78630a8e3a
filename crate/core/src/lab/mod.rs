//! Work on samples. Every thread or worker has the same [`Lab`], and is told all else by the [`Order`] of a round.

mod job;
mod rounds;

pub use job::{Job, Next, Pool};
pub use rounds::{Calibrated, Measured, Subject};

use crate::compare::{Comparison, Energy, Reference, SampleScores, Showing, on_sample};
use crate::data::{Dataset, HeldOut};
use crate::error::Result;
use crate::exec::{Route, Tape};
use crate::graph::{Graph, ValueId};
use crate::quantize::{Observation, Prepared, Quantizer, Request};
use crate::simulate::{Edit, Estimate, Probing, Trial, Twin, estimate};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

/// The float model's outputs are kept for further rounds, up to so many values in all.
const MOST_KEPT_VALUES: usize = 1 << 24;

#[derive(Default)]
pub struct Lab {
    pub comparison: Option<Comparison>,
    pub quantizer: Option<Quantizer>,
    /// Samples that a search is verified on.
    pub held_out: Option<HeldOut>,
    twin: OnceLock<Result<Twin>>,
    references: Mutex<HashMap<(bool, usize), Arc<Reference>>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Round {
    Compare,
    Observe(Request),
    /// The quantized model's own outputs.
    Twin,
    Estimate(Probing),
    Try,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    /// For the user, like "Calibrating".
    pub doing: String,
    pub subject: Subject,
    round: Round,
    variants: Vec<Vec<Edit>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Outcome {
    Scores(SampleScores),
    Observed(Observation),
    /// Each with the float outputs' own energy.
    Estimates(Energy, Vec<Estimate>),
    Showings(Energy, Vec<Showing>),
}

/// An order, with all that its samples share.
pub struct Ready {
    order: Order,
    prepared: Option<Arc<Prepared>>,
    trials: Vec<Trial>,
    outputs: Vec<ValueId>,
}

impl Lab {
    pub fn new(
        comparison: Option<Comparison>,
        quantizer: Option<Quantizer>,
        held_out: Option<HeldOut>,
    ) -> Arc<Lab> {
        Arc::new(Lab { comparison, quantizer, held_out, ..Lab::default() })
    }

    pub fn comparing(comparison: Comparison) -> Arc<Lab> {
        Lab::new(Some(comparison), None, None)
    }

    pub fn quantizing(quantizer: Quantizer) -> Arc<Lab> {
        Lab::new(None, Some(quantizer), None)
    }

    pub fn comparison(&self) -> Result<&Comparison> {
        self.comparison.as_ref().ok_or_else(|| invalid!("there is nothing to compare"))
    }

    pub fn quantizer(&self) -> Result<&Quantizer> {
        self.quantizer.as_ref().ok_or_else(|| invalid!("there is nothing to quantize"))
    }

    pub(crate) fn twin(&self) -> Result<&Twin> {
        self.twin.get_or_init(|| Twin::new(self.comparison()?)).as_ref().map_err(Clone::clone)
    }

    pub fn dataset(&self, is_held_out: bool) -> Result<&Dataset> {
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
        let stand_ins = if prepared.is_some() { &[][..] } else { &self.twin()?.stand_ins };
        let trials = order
            .variants
            .drain(..)
            .map(|edits| Trial::new(graph, stand_ins, edits))
            .collect::<Result<_>>()?;
        Ok(Ready { order, prepared, trials, outputs })
    }

    /// `index` is the sample's place in the round.
    pub fn measure(&self, ready: &Ready, index: usize) -> Result<Outcome> {
        ensure!(index < ready.order.subject.samples, "there is no sample {index}");
        let sample = ready.order.subject.sample(index);
        match (&ready.order.round, &ready.prepared) {
            (Round::Compare, _) => self.comparison()?.measure(sample).map(Outcome::Scores),
            (Round::Observe(request), Some(prepared)) => {
                self.quantizer()?.observe(prepared, request, sample).map(Outcome::Observed)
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

    fn simulate(&self, Ready { order, prepared, trials, outputs }: &Ready, sample: usize) -> Result<Outcome> {
        let (comparison, dataset, graph) =
            (self.comparison()?, self.dataset(order.subject.is_held_out)?, self.graph(prepared.as_deref())?);
        let (inputs, reference) =
            (dataset.sample(sample)?, self.reference(order.subject.is_held_out, sample)?);
        let (signal, showing) = (reference.signal.clone(), |outputs: Vec<_>| {
            comparison.showing((dataset, sample), &inputs, &reference, &outputs)
        });
        match &order.round {
            Round::Twin => Ok(Outcome::Showings(
                signal,
                vec![showing(comparison.quantized_outputs(&inputs, &reference)?)?],
            )),
            Round::Estimate(probing) => Ok(Outcome::Estimates(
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
                    Err(error) if !error.is_too_large() => Ok(reference.ruined()),
                    outputs => showing(outputs?),
                };
                Ok(Outcome::Showings(signal, trials.iter().map(show).collect::<Result<_>>()?))
            }
        }
    }
}
