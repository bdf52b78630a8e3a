//! The float model's inputs, as the quantized model takes them.

use super::measure::store;
use crate::align::namesakes;
use crate::data::fits;
use crate::error::Result;
use crate::graph::{Channels, Dim, Graph};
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
    let fitting = orders.find(|order| {
        fits(
            dims,
            &Vec::from_iter(order.iter().map(|&axis| tensor.shape()[axis])),
        )
    });
    fitting.map_or(Ok(tensor.clone()), |order| tensor.transpose(&order))
}

/// Whether an input takes real numbers, and its fixed sizes in any order.
fn outline(graph: &Graph, index: usize) -> Option<(bool, Vec<usize>)> {
    let input = &graph.values[graph.inputs[index]];
    let declared = input.declared.as_ref()?;
    let mut sizes = Vec::from_iter(
        declared
            .shape
            .as_ref()?
            .iter()
            .filter_map(Dim::fixed)
            .filter(|&size| size > 1),
    );
    tiny_sort::stable::sort(&mut sizes);
    Some((declared.dtype.is_float() || input.encoding.is_some(), sizes))
}

impl Feeds {
    /// By name. Those whose names differ go by type and shape, and then by order.
    pub fn new([float, quantized]: [&Model; 2]) -> Result<Feeds> {
        let graphs = [&quantized.graph, &float.graph];
        let named = namesakes(graphs.map(|graph| (graph, &graph.inputs[..])));
        let mut spare = Vec::from_iter(
            (0..float.graph.inputs.len()).filter(|place| !named.contains(&Some(*place))),
        );
        let feed = |(index, source): (usize, &Option<usize>)| {
            source.or_else(|| {
                let is_alike = |place: &usize| {
                    outline(&float.graph, *place) == outline(&quantized.graph, index)
                };
                let place = spare.iter().position(is_alike).unwrap_or(0);
                (named.len() == float.graph.inputs.len() && place < spare.len())
                    .then(|| spare.remove(place))
            })
        };
        let sources: Vec<usize> =
            named.iter().enumerate().map(feed).collect::<Option<_>>().ok_or_else(|| {
                let [other, own] = graphs
                    .map(|graph| Vec::from_iter(graph.inputs.iter().map(|&input| graph.public_name(input))));
                invalid!(
                    "{} takes the inputs {other:?}, but {} takes {own:?}. Give two forms of the same model.",
                    quantized.path,
                    float.path
                )
            })?;
        let moves = (float.graph.channels_last != quantized.graph.channels_last).then(|| {
            let [own, other] = [float, quantized].map(|model| model.graph.channel_places());
            let to = |(&input, &source): (&usize, &usize)| {
                other[input]
                    .filter(|&to| own[float.graph.inputs[source]].is_some_and(|from| from != to))
            };
            quantized
                .graph
                .inputs
                .iter()
                .zip(&sources)
                .map(to)
                .collect()
        });
        Ok(Feeds { sources, moves })
    }

    pub fn convert(
        &self,
        [float, quantized]: [&Model; 2],
        inputs: &[Tensor],
    ) -> Result<Vec<Tensor>> {
        let graph = &quantized.graph;
        let convert = |(index, (&input, &feed)): (usize, (&usize, &usize))| {
            let mut tensor = float
                .graph
                .decoded(float.graph.inputs[feed], inputs[feed].clone())
                .real()?;
            let Some(declared) = &graph.values[input].declared else {
                return Ok(tensor);
            };
            if let (Some(moves), Some(dims)) = (&self.moves, &declared.shape) {
                tensor = turned(tensor, dims, moves[index])?;
            }
            let takes_floats = declared.dtype.is_float() || graph.values[input].encoding.is_some();
            ensure!(
                declared
                    .shape
                    .as_ref()
                    .is_none_or(|dims| fits(dims, tensor.shape()))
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
        graph
            .inputs
            .iter()
            .zip(&self.sources)
            .enumerate()
            .map(convert)
            .collect()
    }
}
