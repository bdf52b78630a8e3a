//! The quantizers' losses, as the report lists them.

use super::Ranked;
use crate::compare::{decibels, describe_quantizer};
use crate::graph::Graph;
use crate::quantize::repeated_quantizers;
use crate::report::{Harm, QuantizerKind, Real, Unmatched};
use crate::spec::LiftedSpec;
use std::collections::HashMap;

pub struct Ranking<'a> {
    /// The worst first.
    pub harm: Vec<Harm>,
    pub unranked: Vec<Unmatched>,
    /// The summed noise of each layer's quantizers, and their summed harm.
    pub by_layer: HashMap<&'a str, [f64; 2]>,
    /// For each quantizer of the spec, its number in graph order.
    pub numbers: Vec<usize>,
}

impl<'a> Ranking<'a> {
    pub fn new(graph: &'a Graph, lifted: &'a LiftedSpec, all_ranked: &[Ranked]) -> Ranking<'a> {
        let quantizers = &lifted.spec.quantizers;
        let (mut order, mut numbers) = (
            Vec::from_iter(0..quantizers.len()),
            vec![0; quantizers.len()],
        );
        let repeated = repeated_quantizers(graph, quantizers);
        tiny_sort::stable::sort_by_key(&mut order, |&index| {
            let fake_quant = &quantizers[index];
            (
                graph.values[fake_quant.value].producer,
                fake_quant.kind == QuantizerKind::Activation,
            )
        });
        let (mut harm, mut unranked, mut by_layer) = (
            Vec::new(),
            Vec::from_iter(lifted.skipped.iter().map(|skipped| Unmatched {
                tensor: skipped.tensor.clone(),
                reason: skipped.reason.text().into(),
            })),
            HashMap::<&str, [f64; 2]>::new(),
        );
        for (quantizer, index) in order.into_iter().enumerate() {
            let (fake_quant, ranked) = (&quantizers[index], &all_ranked[index]);
            numbers[index] = quantizer;
            let (tensor, layer) = (
                fake_quant.tensor.clone(),
                lifted.spec.layers.name_of(graph, fake_quant.value),
            );
            let Some(loss) = ranked.loss else {
                unranked.push(Unmatched {
                    tensor,
                    reason: ranked.obstacle(),
                });
                continue;
            };
            let sums = by_layer.entry(layer).or_default();
            *sums = [sums[0] + loss.worst, sums[1] + loss.harm()];
            harm.push(Harm {
                tensor,
                quantizer,
                kind: fake_quant.kind,
                layer: layer.into(),
                stored_as: fake_quant.quantizer.as_ref().map(describe_quantizer),
                sqnr_db: Real(decibels(loss.whole)),
                worst_sqnr_db: Real(decibels(loss.worst)),
                task_loss: loss.task.map(Real),
                exact: ranked.is_exact,
                repeats: repeated[index].is_some_and(|first| all_ranked[first].loss.is_some()),
                ..Harm::default()
            });
        }
        let merit = |harm: &Harm| harm.task_loss.map_or(harm.sqnr_db.0, |loss| -loss.0);
        tiny_sort::stable::sort_by(&mut harm, |a, b| merit(a).total_cmp(&merit(b)));
        Ranking {
            harm,
            unranked,
            by_layer,
            numbers,
        }
    }
}

/// The fewest of these losses that make half of their sum.
pub fn layers_for_half(mut losses: Vec<f64>) -> usize {
    tiny_sort::stable::sort_by(&mut losses, |a, b| b.total_cmp(a));
    let (mut left, mut taken) = (losses.iter().sum::<f64>() / 2.0, 0);
    while left > 0.0 && taken < losses.len() {
        left -= losses[taken];
        taken += 1;
    }
    taken.max(usize::from(losses.first().is_some_and(|&loss| loss > 0.0)))
}

#[cfg(test)]
mod tests {
    use super::layers_for_half;

    #[test]
    fn half_of_the_loss_is_counted_from_the_worst() {
        let cases = [
            vec![],
            vec![0.0, 0.0],
            vec![1.0, 5.0, 1.0],
            vec![1.0; 4],
            vec![1.0; 5],
            vec![f64::INFINITY, 1.0],
        ];
        assert_eq!(cases.map(layers_for_half), [0, 0, 1, 2, 3, 1]);
    }
}
