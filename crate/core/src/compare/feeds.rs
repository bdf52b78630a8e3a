//! The float model's inputs, as the quantized model takes them.

use super::measure::store;
use crate::data::fits;
use crate::error::Result;
use crate::graph::{Channels, Dim};
use crate::model::Model;
use crate::tensor::Tensor;

pub struct Feeds {
    /// For each input of the quantized model, the float input that it takes.
    pub sources: Vec<usize>,
    /// Between models of different layouts, where each of those most likely wants its channels moved to.
    moves: Option<Vec<Option<Channels>>>,
}

/// The order of its axes that fits. If it also fits as it is, the graphs decide.
fn turned(tensor: Tensor, dims: &[Dim], likely: Option<Channels>) -> Result<Tensor> {
    let rank = tensor.rank();
    let mut orders = [likely, None, Some(Channels::Last), Some(Channels::First)]
        .into_iter()
        .map(|to| to.map_or_else(|| (0..rank).collect(), |to| to.order(rank)));
    let fitting =
        orders.find(|order| fits(dims, &Vec::from_iter(order.iter().map(|&axis| tensor.shape()[axis]))));
    fitting.map_or(Ok(tensor.clone()), |order| tensor.transpose(&order))
}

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
        let sources: Vec<usize> = other.iter().map(feed).collect::<Option<_>>().ok_or_else(|| {
            invalid!(
                "{} takes the inputs {other:?}, but {} takes {own:?}. Give two forms of the same model.",
                quantized.path,
                float.path
            )
        })?;
        let moves = (float.graph.channels_last != quantized.graph.channels_last).then(|| {
            let [own, other] = [float, quantized].map(|model| model.graph.channel_places());
            let to = |(&input, &source): (&usize, &usize)| {
                other[input].filter(|&to| own[float.graph.inputs[source]].is_some_and(|from| from != to))
            };
            quantized.graph.inputs.iter().zip(&sources).map(to).collect()
        });
        Ok(Feeds { sources, moves })
    }

    pub fn convert(&self, [float, quantized]: [&Model; 2], inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let graph = &quantized.graph;
        let convert = |(index, (&input, &feed)): (usize, (&usize, &usize))| {
            let mut tensor = float.graph.decoded(float.graph.inputs[feed], inputs[feed].clone()).real()?;
            let Some(declared) = &graph.values[input].declared else { return Ok(tensor) };
            if let (Some(moves), Some(dims)) = (&self.moves, &declared.shape) {
                tensor = turned(tensor, dims, moves[index])?;
            }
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
        graph.inputs.iter().zip(&self.sources).enumerate().map(convert).collect()
    }
}
