//! The float model's inputs, as the quantized model takes them.

use super::measure::store;
use crate::data::fits;
use crate::error::Result;
use crate::model::Model;
use crate::tensor::Tensor;

/// For each input of the quantized model, the float input that it takes.
pub struct Feeds(pub Vec<usize>);

impl Feeds {
    /// By name, and by order for the names that differ.
    pub fn new([float, quantized]: [&Model; 2]) -> Result<Feeds> {
        let [own, other] = [float, quantized]
            .map(|model| model.graph.inputs.iter().map(|&input| model.graph.name(input)).collect::<Vec<_>>());
        let mut spare = (0..own.len()).filter(|&index| !other.contains(&own[index]));
        let feed = |name: &&str| {
            own.iter()
                .position(|own| own == name)
                .or_else(|| spare.next().filter(|_| own.len() == other.len()))
        };
        other.iter().map(feed).collect::<Option<_>>().map(Feeds).ok_or_else(|| {
            invalid!(
                "{} takes the inputs {other:?}, but {} takes {own:?}. Give two forms of the same model.",
                quantized.path,
                float.path
            )
        })
    }

    pub fn convert(&self, [float, quantized]: [&Model; 2], inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let graph = &quantized.graph;
        let convert = |(&input, &feed): (&usize, &usize)| {
            let tensor = float.graph.decoded(float.graph.inputs[feed], inputs[feed].clone()).real()?;
            let Some(declared) = &graph.values[input].declared else { return Ok(tensor) };
            let takes_floats = declared.dtype.is_float() || graph.values[input].encoding.is_some();
            ensure!(
                declared.shape.as_ref().is_none_or(|dims| fits(dims, tensor.shape()))
                    && (takes_floats || !tensor.dtype().is_float()),
                "{}: its input \"{}\" is {declared}, but {} is given {} {:?}. Give two forms of the same model.",
                quantized.path,
                graph.name(input),
                float.path,
                tensor.dtype(),
                tensor.shape()
            );
            store(graph, input, declared.dtype, tensor)
        };
        graph.inputs.iter().zip(&self.0).map(convert).collect()
    }
}
