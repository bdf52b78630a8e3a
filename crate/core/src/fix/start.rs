//! The recipe that is most like the user's own quantized model.

use super::{Goal, Technique};
use crate::align::Quantizer;
use crate::graph::{Graph, Node};
use crate::recipe::{Calibration, Placement, Recipe, Scheme};
use crate::report::QuantizerKind;
use crate::spec::{FakeQuant, LiftedSpec, Target};
use crate::tensor::Granularity;

/// With more than this share of its activation quantizers away from any Conv or MatMul, a model has them everywhere.
const STRAY_SHARE: f64 = 0.05;

fn mostly(quantizers: &[&FakeQuant], test: impl Fn(&FakeQuant) -> bool) -> bool {
    2 * quantizers
        .iter()
        .filter(|fake_quant| test(fake_quant))
        .count()
        > quantizers.len()
}

pub fn recipe_like(graph: &Graph, lifted: &LiftedSpec, goal: &Goal, given: Recipe) -> Recipe {
    let quantized = || {
        lifted
            .spec
            .quantizers
            .iter()
            .filter(|fake_quant| fake_quant.quantizer.is_some())
    };
    let is_read_by = |fake_quant: &FakeQuant, test: fn(&Node) -> bool| matches!(fake_quant.first_target(), Target::Operand(node, _) if test(&graph.nodes[node]) && fake_quant.kind == QuantizerKind::Weight);
    let activations = Vec::from_iter(
        quantized().filter(|fake_quant| fake_quant.kind == QuantizerKind::Activation),
    );
    let weights = Vec::from_iter(
        quantized().filter(|fake_quant| is_read_by(fake_quant, |node| node.role.is_linear())),
    );
    let is_cast = |fake_quant: &FakeQuant| matches!(fake_quant.quantizer, Some(Quantizer::Cast(_)));
    let [is_four, is_sixteen] =
        [4, 16].map(|bits| mostly(&weights, |fake_quant| fake_quant.bits().max(4) == bits));
    let is_symmetric = |fake_quant: &&FakeQuant| {
        fake_quant
            .params()
            .is_some_and(|params| params.code.is_signed() && params.zeros == [0])
    };
    let scheme = match () {
        _ if mostly(&weights, is_cast) || weights.is_empty() && mostly(&activations, is_cast) => {
            Scheme::Fp16
        }
        _ if activations.is_empty() && weights.is_empty() => given.scheme,
        _ if activations.is_empty() || mostly(&activations, is_cast) => {
            [Scheme::W8, Scheme::W4][usize::from(is_four)]
        }
        _ if is_four => Scheme::A16W4,
        _ if mostly(&activations, |fake_quant| fake_quant.bits() > 8) => {
            [Scheme::A16W8, Scheme::A16W16][usize::from(is_sixteen)]
        }
        _ if activations.iter().all(is_symmetric) => Scheme::Int8,
        _ => Scheme::A8W8,
    };
    let is_stray = |fake_quant: &&&FakeQuant| {
        !lifted.spec.layers.readers[fake_quant.value]
            .iter()
            .any(|&id| graph.nodes[id].role.is_linear() || graph.nodes[id].role.only_moves())
    };
    let is_everywhere = activations.iter().filter(is_stray).count() as f64
        > STRAY_SHARE * activations.len() as f64
        || activations
            .iter()
            .any(|fake_quant| graph.outputs.contains(&fake_quant.value));
    let granularity = |fake_quant: &FakeQuant| fake_quant.params().map(|params| params.granularity);
    let block_size = weights
        .iter()
        .find_map(|fake_quant| match granularity(fake_quant)? {
            Granularity::Block { size, .. }
                if size.is_power_of_two() && (16..=4096).contains(&size) =>
            {
                Some(size)
            }
            _ => None,
        });
    let keeps_floats = goal.allows(Technique::Float);
    Recipe {
        scheme,
        per_tensor: !goal.allows(Technique::PerChannel)
            || mostly(&weights, |fake_quant| {
                granularity(fake_quant) == Some(Granularity::Tensor)
            }),
        block_size: block_size.unwrap_or(given.block_size),
        placement: if is_everywhere || !keeps_floats {
            Placement::EveryTensor
        } else {
            Placement::Inputs
        },
        calibration: Calibration::MinMax,
        float_embeddings: keeps_floats
            && !quantized().any(|fake_quant| is_read_by(fake_quant, |node| node.picks_rows()))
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
