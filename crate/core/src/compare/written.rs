//! A model that was written in place of the quantized one, run for the same tensors without being aligned again.

use super::{Comparison, Feeds, Reference, affected_nodes, take_real};
use crate::error::Result;
use crate::exec::{Emulation, Run, run_node};
use crate::formats::onnx::Encoded;
use crate::graph::{Graph, NodeId, Role, ValueId};
use crate::model::Model;
use crate::tensor::Tensor;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// Runtimes differ by about this much in a float32 result, as they add in other orders.
const JITTER: f32 = 1e-6;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WrittenFile {
    pub encoded: Encoded,
    /// If it is the quantized model with edits: the tensors that have other names. Otherwise it has the float model's.
    pub renamed: Option<HashMap<String, String>>,
}

/// How another runtime might differ from ours.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Deviation {
    /// With this seed, whatever is about to be quantized is first jittered, so that ties may round the other way.
    Jitter(u64),
    Backend(Emulation),
}

pub struct WrittenModel {
    model: Model,
    feeds: Feeds,
    /// One for each of [`Comparison::watched`].
    values: Vec<ValueId>,
    is_edited: bool,
}

/// The form of a value that its readers get.
fn as_read(graph: &Graph, readers: &[Vec<NodeId>], mut value: ValueId) -> ValueId {
    while let [first, ..] = readers[value][..] {
        let rounds = |&id: &NodeId| {
            matches!(
                graph.nodes[id].role,
                Role::Quantize | Role::Dequantize | Role::Cast | Role::Copy
            )
        };
        match graph.nodes[first]
            .output()
            .filter(|_| readers[value].iter().all(rounds) && !graph.outputs.contains(&value))
        {
            Some(next) => value = next,
            None => break,
        }
    }
    value
}

fn jittered(tensor: Tensor, random: &mut fastrand::Rng) -> Result<Tensor> {
    let (dtype, shape) = (tensor.dtype(), tensor.shape().to_vec());
    let mut values = tensor.into_vec::<f32>()?;
    values
        .iter_mut()
        .for_each(|value| *value *= 1.0 + JITTER * (2.0 * random.f32() - 1.0));
    Tensor::new(dtype, &shape, values)
}

impl Comparison {
    pub fn open_written(
        &self,
        WrittenFile { encoded, renamed }: WrittenFile,
    ) -> Result<WrittenModel> {
        let model = Model::from_encoded(
            &self.quantized().path,
            encoded,
            self.dataset.options.loading(),
        )?;
        let (graph, side) = (&model.graph, usize::from(renamed.is_some()));
        let (ids, readers) = (
            HashMap::<&str, ValueId>::from_iter(
                graph.values.iter().map(|value| &*value.name).zip(0..),
            ),
            graph.readers(),
        );
        let find = |values: [ValueId; 2]| {
            let (source, own) = (&self.models[side].graph, values[side]);
            let other = renamed
                .as_ref()
                .and_then(|renamed| renamed.get(source.name(own)))
                .filter(|_| !source.outputs.contains(&own));
            let name = other.map_or(source.name(own), String::as_str);
            let value = *ids
                .get(name)
                .ok_or_else(|| unsupported!("\"{name}\" is judged, but is gone from the result"))?;
            Ok(if renamed.is_some() {
                value
            } else {
                as_read(graph, &readers, value)
            })
        };
        let values = self
            .watched_taps()
            .iter()
            .map(|judged| find(judged.tap.values))
            .collect::<Result<_>>()?;
        Ok(WrittenModel {
            feeds: Feeds::new([self.float(), &model])?,
            values,
            is_edited: renamed.is_some(),
            model,
        })
    }

    pub fn written_outputs(
        &self,
        written: &WrittenModel,
        inputs: &[Tensor],
        reference: &Reference,
        deviation: Option<Deviation>,
    ) -> Result<Vec<Tensor>> {
        let WrittenModel {
            model,
            feeds,
            values,
            is_edited,
        } = written;
        let runner = deviation.map(|deviation| {
            let affected = match deviation {
                Deviation::Backend(emulation) => affected_nodes(&model.graph, emulation),
                Deviation::Jitter(_) => Vec::new(),
            };
            move |id: NodeId, mut inputs: Vec<Option<Tensor>>| {
                let node = &model.graph.nodes[id];
                let seed = match deviation {
                    Deviation::Jitter(seed) => seed,
                    Deviation::Backend(emulation) if affected[id] => {
                        return Ok(emulation.run_node(node, inputs)?.0);
                    }
                    Deviation::Backend(_) => return run_node(node, inputs),
                };
                let rounds = matches!(node.role, Role::Quantize | Role::DynamicQuantize)
                    || node.rounds_input.is_some();
                if let Some(Some(input)) = inputs.first_mut().filter(|_| rounds)
                    && input.dtype().is_float()
                {
                    *input = jittered(
                        input.clone(),
                        &mut fastrand::Rng::with_seed(seed << 32 | id as u64),
                    )?;
                }
                run_node(node, inputs)
            }
        });
        let mut run = Run::new(
            &model.graph,
            feeds.convert([self.float(), model], inputs)?,
            values,
        )?
        .with_runner(runner.as_ref().map(|runner| runner as _));
        let mut outputs = Vec::new();
        for ((judged, &value), expected) in self
            .watched_taps()
            .iter()
            .zip(values)
            .zip(&reference.tensors)
        {
            let output = take_real(model, &mut run, value)?;
            outputs.push(if *is_edited {
                judged.tap.adjustment.apply(output, expected)?
            } else {
                output
            });
        }
        Ok(outputs)
    }
}
