//! The simulation and the user's own quantized model, run side by side and fed alike at every layer. Any layer may be taken from
//! either, which shows what a layer does beyond its quantizers.

use super::Trial;
use crate::compare::{Comparison, Score, store, take_real};
use crate::error::Result;
use crate::exec::Run;
use crate::graph::ValueId;
use crate::model::Model;
use crate::spec::Target;
use crate::tensor::Tensor;
use std::collections::HashMap;

pub struct Lockstep<'a> {
    comparison: &'a Comparison,
    actual: &'a Model,
    /// For each layer, where that model has it.
    values: Vec<Option<ValueId>>,
    /// Values of both models that stay as they are given.
    held: &'a [([ValueId; 2], Tensor)],
}

/// Sees a layer as it is simulated and as it actually is.
type Watcher<'a> = &'a mut dyn FnMut(usize, [&Tensor; 2]) -> Result<()>;

impl<'a> Lockstep<'a> {
    pub fn new(comparison: &'a Comparison) -> Lockstep<'a> {
        let values = comparison
            .layer_taps()
            .iter()
            .map(|tap| Some(tap.values[1]))
            .collect();
        Lockstep {
            comparison,
            actual: comparison.quantized(),
            held: &[],
            values,
        }
    }

    /// `actual` is another form of the quantized model, with the same names.
    pub fn with_model(comparison: &'a Comparison, actual: &'a Model) -> Lockstep<'a> {
        let by_name = HashMap::<&str, ValueId>::from_iter(
            actual
                .graph
                .values
                .iter()
                .map(|value| &*value.name)
                .zip(0..),
        );
        let names = comparison
            .layer_taps()
            .iter()
            .map(|tap| comparison.quantized().graph.name(tap.values[1]));
        Lockstep {
            comparison,
            actual,
            held: &[],
            values: names.map(|name| by_name.get(name).copied()).collect(),
        }
    }

    pub fn holding(self, held: &'a [([ValueId; 2], Tensor)]) -> Lockstep<'a> {
        Lockstep { held, ..self }
    }

    /// Gives the `wanted` values of the float graph, where the `actual_layers` are taken from the quantized model. Those are in order.
    pub fn run(
        &self,
        trial: &Trial,
        inputs: &[Tensor],
        actual_layers: &[usize],
        wanted: &[ValueId],
        watcher: Watcher,
    ) -> Result<Vec<Tensor>> {
        let (float, actual, count) = (
            self.comparison.float(),
            self.actual,
            actual_layers.last().map_or(0, |last| last + 1),
        );
        let layers = || {
            self.comparison
                .layer_taps()
                .iter()
                .zip(&self.values)
                .take(count)
                .enumerate()
        };
        let layers = || layers().filter_map(|(layer, (tap, value))| Some((layer, tap, (*value)?)));
        let runner = |id: usize, inputs| trial.run_node(&float.graph, id, inputs);
        let fed = float
            .graph
            .inputs
            .iter()
            .zip(inputs)
            .map(|(&input, tensor)| trial.at(Target::Value(input), tensor.clone()));
        let taps = Vec::from_iter(
            layers()
                .map(|(_, tap, _)| tap.values[0])
                .chain(wanted.iter().copied()),
        );
        let mut simulation =
            Run::new(&float.graph, fed.collect::<Result<_>>()?, &taps)?.with_runner(Some(&runner));
        let taps = Vec::from_iter(layers().map(|(.., value)| value));
        let mut run = Run::new(&actual.graph, self.comparison.feed(actual, inputs)?, &taps)?;
        for ([own, other], tensor) in self.held {
            simulation.replace(*own, tensor.clone());
            run.replace(*other, tensor.clone());
        }
        for (layer, tap, value) in layers() {
            let (simulated, held) = (
                take_real(float, &mut simulation, tap.values[0]),
                run.take(value),
            );
            if actual_layers.binary_search(&layer).is_err() {
                if let (Ok(simulated), Ok(held)) = (simulated, held) {
                    let simulated = tap.adjustment.undo(simulated, held.shape())?;
                    run.replace(value, store(&actual.graph, value, held.dtype(), simulated)?);
                }
                continue;
            }
            let computed = actual.graph.decoded(value, held?).real()?;
            // Selections of different sizes can leave the float layer with inputs that do not fit together.
            let computed = tap
                .adjustment
                .apply(computed.clone(), simulated.as_ref().unwrap_or(&computed))?;
            simulated.map_or(Ok(()), |simulated| watcher(layer, [&simulated, &computed]))?;
            simulation.replace(
                tap.values[0],
                store(&float.graph, tap.values[0], tap.dtype, computed)?,
            );
        }
        wanted
            .iter()
            .map(|&value| {
                trial
                    .at(Target::Output(value), simulation.take(value)?)?
                    .real()
            })
            .collect()
    }

    /// Each layer of the quantized model against its simulation, on the same inputs.
    pub fn residuals(&self, trial: &Trial, inputs: &[Tensor]) -> Result<Vec<Score>> {
        let taps = self.comparison.layer_taps();
        let mut scores = vec![Score::default(); taps.len()];
        self.run(
            trial,
            inputs,
            &Vec::from_iter(0..taps.len()),
            &[],
            &mut |layer, [simulated, computed]| {
                scores[layer] = Score::of(simulated, computed, taps[layer].scoring)?;
                Ok(())
            },
        )?;
        Ok(scores)
    }
}
