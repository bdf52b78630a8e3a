//! The recipe that is most like the user's own quantized model.

use super::{Goal, Means};
use crate::align::Quantizer;
use crate::graph::{Graph, Node};
use crate::recipe::{Calibration, Placement, Recipe, Scheme};
use crate::report::QuantizerKind;
use crate::spec::{FakeQuant, LiftedSpec, Target};
use crate::tensor::Granularity;

/// With more than this share of its activation quantizers away from any Conv or MatMul, a model has them everywhere.
const STRAY_SHARE: f64 = 0.05;

fn mostly(sites: &[&FakeQuant], test: impl Fn(&FakeQuant) -> bool) -> bool {
    2 * sites.iter().filter(|site| test(site)).count() > sites.len()
}

pub fn recipe_like(graph: &Graph, lifted: &LiftedSpec, goal: &Goal, given: Recipe) -> Recipe {
    let quantized = || lifted.spec.quantizers.iter().filter(|site| site.quantizer.is_some());
    let is_read_by = |site: &FakeQuant, test: fn(&Node) -> bool| matches!(site.first_target(), Target::Operand(node, _) if test(&graph.nodes[node]) && site.kind == QuantizerKind::Weight);
    let activations = Vec::from_iter(quantized().filter(|site| site.kind == QuantizerKind::Activation));
    let weights = Vec::from_iter(quantized().filter(|site| is_read_by(site, |node| node.role.is_linear())));
    let is_cast = |site: &FakeQuant| matches!(site.quantizer, Some(Quantizer::Cast(_)));
    let [is_four, is_sixteen] = [4, 16].map(|bits| mostly(&weights, |site| site.bits().max(4) == bits));
    let is_symmetric =
        |site: &&FakeQuant| site.grid().is_some_and(|grid| grid.code.is_signed() && grid.zeros == [0]);
    let scheme = match () {
        _ if mostly(&weights, is_cast) || weights.is_empty() && mostly(&activations, is_cast) => Scheme::Fp16,
        _ if activations.is_empty() && weights.is_empty() => given.scheme,
        _ if activations.is_empty() || mostly(&activations, is_cast) => {
            [Scheme::W8, Scheme::W4][usize::from(is_four)]
        }
        _ if is_four => Scheme::A16W4,
        _ if mostly(&activations, |site| site.bits() > 8) => {
            [Scheme::A16W8, Scheme::A16W16][usize::from(is_sixteen)]
        }
        _ if activations.iter().all(is_symmetric) => Scheme::Int8,
        _ => Scheme::A8W8,
    };
    let is_stray = |site: &&&FakeQuant| {
        !lifted.spec.layers.readers[site.value]
            .iter()
            .any(|&id| graph.nodes[id].role.is_linear() || graph.nodes[id].role.only_moves())
    };
    let is_everywhere = activations.iter().filter(is_stray).count() as f64
        > STRAY_SHARE * activations.len() as f64
        || activations.iter().any(|site| graph.outputs.contains(&site.value));
    let granularity = |site: &FakeQuant| site.grid().map(|grid| grid.granularity);
    let block_size = weights.iter().find_map(|site| match granularity(site)? {
        Granularity::Block { size, .. } if size.is_power_of_two() && (16..=4096).contains(&size) => {
            Some(size)
        }
        _ => None,
    });
    let keeps_floats = goal.allows(Means::Float);
    Recipe {
        scheme,
        per_tensor: !goal.allows(Means::PerChannel)
            || mostly(&weights, |site| granularity(site) == Some(Granularity::Tensor)),
        block_size: block_size.unwrap_or(given.block_size),
        placement: if is_everywhere || !keeps_floats { Placement::EveryTensor } else { Placement::Inputs },
        calibration: Calibration::MinMax,
        float_embeddings: keeps_floats
            && !quantized().any(|site| is_read_by(site, |node| node.picks_rows()))
            && graph.nodes.iter().any(|node| node.picks_rows()),
        quantize_all: scheme.needs_calibration(),
        headroom: true,
        mask_size: None,
        equalize: false,
        correct_bias: false,
        layers: Vec::new(),
        ..given
    }
}
