//! Scores one sample. Three inferences advance in step, a layer at a time: the float model, the
//! quantized model, and the float model again, fed at every layer with the quantized model's value.

use super::plan::Tap;
use super::score::{Score, Scoring};
use super::{Comparison, SampleScores};

use crate::error::{Error, ErrorKind, Result};
use crate::exec::Run;
use crate::graph::{Graph, ValueId};
use crate::model::Model;
use crate::tensor::{DType, Tensor};

/// The float model's tensor, and the quantized model's.
type Both = (Tensor, Tensor);

/// Real numbers in the form that a graph holds at `value`: codes if it has a grid there.
pub fn store(graph: &Graph, value: ValueId, dtype: DType, real: Tensor) -> Result<Tensor> {
    match graph.static_grid(value, real.shape(), dtype).filter(|_| real.dtype().is_float()) {
        Some(grid) => grid.quantize(&real),
        None => real.cast(dtype),
    }
}

pub fn take_real(model: &Model, run: &mut Run, value: ValueId) -> Result<Tensor> {
    run.take(value)
        .and_then(|tensor| model.graph.decoded(value, tensor).real())
        .map_err(|error| error.within(&model.path))
}

impl Comparison {
    pub fn measure(&self, sample: usize) -> Result<SampleScores> {
        let inputs = self.dataset.sample(sample)?;
        let (scores, judged) =
            self.score(inputs.clone()).map_err(|error| on_sample(error, &self.dataset.label(sample)))?;
        let on_device = self.device.as_ref().map(|device| self.score_device(device, sample, inputs.clone()));
        let (device, dumped) = on_device.transpose()?.unwrap_or_default();
        let Some(judge) = &self.judge else {
            return Ok(SampleScores { scores, device, verdicts: Vec::new() });
        };
        let outputs =
            judge.outputs.iter().filter_map(|&output| Some(judged[self.plan.outputs[output].own?].clone()));
        let (float, quantized) = outputs.unzip();
        let dumped =
            judge.outputs.iter().map(|&output| dumped.get(output)?.clone()).collect::<Option<Vec<_>>>();
        let sides = [float, quantized].into_iter().chain(dumped.filter(|_| judge.has_device)).collect();
        Ok(SampleScores { scores, device, verdicts: judge.judge(&self.dataset, sample, &inputs, sides)? })
    }

    /// Also returns both sides of each judged tensor.
    fn score(&self, inputs: Vec<Tensor>) -> Result<(Vec<Score>, Vec<Both>)> {
        let (plan, [float, quantized]) = (&self.plan, &self.models);
        let layer_taps = |side: usize| plan.layers.iter().map(move |tap| tap.values[side]);
        let taps = |side: usize| {
            layer_taps(side).chain(plan.judged.iter().map(move |judged| judged.tap.values[side]))
        };
        let part_taps = plan.judged.iter().flat_map(|judged| judged.parts.taps());
        let mut other_run = Run::new(
            &quantized.graph,
            self.feeds.convert(self.models.each_ref(), &inputs)?,
            &Vec::from_iter(taps(1)),
        )?;
        let mut own_run = Run::new(&float.graph, inputs.clone(), &Vec::from_iter(layer_taps(0)))?;
        let mut float_run = Run::new(&float.graph, inputs, &Vec::from_iter(taps(0).chain(part_taps)))?;

        let mut take_both = |tap: &Tap, float_run: &mut Run| -> Result<Both> {
            let reference = take_real(float, float_run, tap.values[0])?;
            let other =
                tap.adjustment.apply(take_real(quantized, &mut other_run, tap.values[1])?, &reference)?;
            Ok((reference, other))
        };
        let mut scores = Vec::new();
        for tap in &plan.layers {
            let (reference, other) = take_both(tap, &mut float_run)?;
            scores.push(Score::of(&reference, &other, tap.scoring)?);
            drop(reference);
            // Selections of different sizes can leave the float layer with inputs that do not fit together.
            scores.push(match take_real(float, &mut own_run, tap.values[0]) {
                Ok(own) => Score::of(&own, &other, tap.scoring)?,
                Err(error) if error.kind == ErrorKind::TooLarge => return Err(error),
                Err(_) => Score::unscored(),
            });
            own_run.replace(tap.values[0], store(&float.graph, tap.values[0], tap.dtype, other)?);
        }
        let mut outputs = Vec::new();
        for judged in &plan.judged {
            let (reference, other) = take_both(&judged.tap, &mut float_run)?;
            scores.push(Score::of(&reference, &other, judged.tap.scoring)?);
            if judged.tap.scoring == Scoring::Numbers {
                scores.extend(judged.parts.score(
                    &float.graph,
                    &mut float_run,
                    judged.tap.values[0],
                    &reference,
                    &other,
                )?);
            }
            outputs.push((reference, other));
        }
        Ok((scores, outputs))
    }
}

pub fn on_sample(error: Error, sample: &str) -> Error {
    let step = if error.kind == ErrorKind::TooLarge {
        "Use a smaller input"
    } else {
        "Check that it is an input for this model"
    };
    error.advise(format_args!("This happened on {sample}. {step}."))
}
