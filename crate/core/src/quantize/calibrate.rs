//! The ranges of activations. Only running statistics are kept, and they merge in the order of the samples.

use super::format::{Format, Range};
use super::histogram::Histogram;
use crate::error::Result;
use crate::exec::Run;
use crate::graph::{Graph, ValueId};
use crate::in_order::InOrder;
use crate::recipe::{Calibration, Recipe};
use crate::tensor::Tensor;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// How far each sample moves the range towards its own, as in PyTorch.
const AVERAGING: f32 = 0.01;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Observed {
    extremes: Range,
    /// Without zero taken in. `None` until a sample has had values.
    average: Option<[f32; 2]>,
    histogram: Histogram,
}

/// What one sample showed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Observation(Vec<(ValueId, Observed)>);

#[derive(Default)]
pub struct Statistics {
    observed: HashMap<ValueId, Observed>,
    pub(super) samples: InOrder<Observation>,
}

pub fn observe(
    graph: &Graph,
    inputs: Vec<Tensor>,
    values: &[ValueId],
    method: Calibration,
) -> Result<Observation> {
    let mut run = Run::new(graph, inputs, values)?;
    let observe = |&value: &ValueId| {
        let tensor = run.take(value)?;
        let values = tensor.values::<f32>()?;
        let mut observed = Observed { extremes: Range::of(values), ..Observed::default() };
        match method {
            Calibration::MinMax => {}
            Calibration::MovingAverage => {
                observed.average =
                    values.iter().map(|&value| [value; 2]).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]);
            }
            Calibration::Percentile | Calibration::Mse => {
                observed.histogram = Histogram::of(values, observed.extremes.magnitude())
            }
        }
        Ok((value, observed))
    };
    values.iter().map(observe).collect::<Result<_>>().map(Observation)
}

impl Statistics {
    pub fn add(&mut self, sample: usize, observation: Observation) {
        self.samples.add(sample, observation, |Observation(observed)| {
            for (value, next) in observed {
                let sum = self.observed.entry(value).or_default();
                sum.extremes = sum.extremes.union(next.extremes);
                sum.average = match (sum.average, next.average) {
                    (Some(old), Some(new)) => {
                        Some([0, 1].map(|end| old[end] + AVERAGING * (new[end] - old[end])))
                    }
                    (old, new) => old.or(new),
                };
                sum.histogram.merge(next.histogram);
            }
        });
    }

    pub fn extremes(&self, value: ValueId) -> Option<Range> {
        self.observed.get(&value).map(|observed| observed.extremes)
    }

    /// The value's extremes must be finite.
    pub fn range(&self, value: ValueId, recipe: &Recipe, format: Format) -> Option<Range> {
        let Observed { extremes, average, histogram } = self.observed.get(&value)?;
        let range = match recipe.calibration {
            Calibration::MinMax => *extremes,
            Calibration::MovingAverage => Range::of(&average.unwrap_or_default()),
            Calibration::Percentile => histogram.percentile_range(recipe.percentile, *extremes),
            Calibration::Mse => histogram.least_error_range(format.steps(), format.symmetric, *extremes),
        };
        Some(if range.magnitude() > 0.0 { range } else { *extremes })
    }
}
