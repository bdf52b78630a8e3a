//! The recipe that is most like the user's own quantized model.

use super::{Goal, Technique};
use crate::align::Quantizer;
use crate::graph::{Graph, Node};
use crate::recipe::{Calibration, Placement, Recipe, Rounding, Scheme};
use crate::report::QuantizerKind;
use crate::spec::{FakeQuant, QuantSpec, Target};
use crate::tensor::Granularity;

/// With more than this share of its activation quantizers away from any Conv or MatMul, a model has them everywhere.
const STRAY_SHARE: f64 = 0.05;

/// The quantizers of a model, by what they round.
pub struct Census<'a> {
    graph: &'a Graph,
    spec: &'a QuantSpec,
    pub activations: Vec<&'a FakeQuant>,
    /// Of Conv and MatMul.
    pub weights: Vec<&'a FakeQuant>,
}

pub fn mostly(quantizers: &[&FakeQuant], test: impl Fn(&FakeQuant) -> bool) -> bool {
    2 * quantizers
        .iter()
        .filter(|fake_quant| test(fake_quant))
        .count()
        > quantizers.len()
}

fn is_read_by(graph: &Graph, fake_quant: &FakeQuant, test: fn(&Node) -> bool) -> bool {
    let is_reader =
        |target: Target| matches!(target, Target::Operand(node, _) if test(&graph.nodes[node]));
    fake_quant.kind == QuantizerKind::Weight
        && fake_quant.quantizer.is_some()
        && fake_quant.targets().any(is_reader)
}

fn is_cast(fake_quant: &FakeQuant) -> bool {
    matches!(fake_quant.quantizer, Some(Quantizer::Cast(_)))
}

fn granularity(fake_quant: &FakeQuant) -> Option<Granularity> {
    fake_quant.params().map(|params| params.granularity)
}

impl<'a> Census<'a> {
    pub fn of(graph: &'a Graph, spec: &'a QuantSpec) -> Census<'a> {
        let all = || spec.quantizers.iter();
        Census {
            graph,
            spec,
            activations: all()
                .filter(|fake_quant| fake_quant.kind == QuantizerKind::Activation)
                .collect(),
            weights: all()
                .filter(|fake_quant| is_read_by(graph, fake_quant, |node| node.role.is_linear()))
                .collect(),
        }
    }

    /// The widths that most activations and most weights have.
    pub fn bits(&self) -> [u32; 2] {
        [&self.activations, &self.weights].map(|quantizers| {
            let at_most = |&bits: &u32| mostly(quantizers, |fake_quant| fake_quant.bits() <= bits);
            [4, 8, 16].into_iter().find(at_most).unwrap_or(32)
        })
    }

    pub fn is_per_tensor(&self) -> bool {
        mostly(&self.weights, |fake_quant| {
            granularity(fake_quant) == Some(Granularity::Tensor)
        })
    }

    /// The nearest that the goal allows.
    fn scheme(&self, goal: &Goal) -> Option<Scheme> {
        let (
            Census {
                activations,
                weights,
                ..
            },
            [activation_bits, weight_bits],
        ) = (self, self.bits());
        let is_symmetric = |fake_quant: &&FakeQuant| {
            fake_quant
                .params()
                .is_some_and(|params| params.code.is_signed() && params.zeros == [0])
        };
        let has_no_ranges = !mostly(activations, |fake_quant| fake_quant.params().is_some());
        let is_dynamic =
            |fake_quant: &FakeQuant| matches!(fake_quant.quantizer, Some(Quantizer::Dynamic(_)));
        Some(match weight_bits {
            _ if mostly(weights, is_cast) || weights.is_empty() && mostly(activations, is_cast) => {
                Scheme::Fp16
            }
            _ if activations.is_empty() && weights.is_empty() => return None,
            4 if has_no_ranges => Scheme::W4,
            _ if mostly(activations, is_dynamic) => Scheme::Dynamic,
            _ if has_no_ranges => Scheme::W8,
            4 if activation_bits > 8 && goal.allows(Technique::Bits16) => Scheme::A16W4,
            4 => Scheme::A8W4,
            16 if activation_bits > 8 && goal.allows(Technique::Bits16) => Scheme::A16W16,
            _ if activation_bits > 8 && goal.allows(Technique::Bits16) => Scheme::A16W8,
            _ if activations.iter().all(is_symmetric) => Scheme::Int8,
            _ => Scheme::A8W8,
        })
    }

    fn is_everywhere(&self) -> bool {
        let Census {
            graph,
            spec,
            activations,
            ..
        } = self;
        let is_stray = |fake_quant: &&&FakeQuant| {
            let mut readers = spec.layers.readers[fake_quant.value]
                .iter()
                .map(|&id| graph.nodes[id].role);
            !readers.any(|role| role.is_linear() || role.only_moves())
        };
        activations.iter().filter(is_stray).count() as f64 > STRAY_SHARE * activations.len() as f64
            || activations
                .iter()
                .any(|fake_quant| graph.outputs.contains(&fake_quant.value))
    }

    pub fn recipe(&self, goal: &Goal, given: Recipe) -> Recipe {
        let block_size =
            self.weights
                .iter()
                .find_map(|fake_quant| match granularity(fake_quant)? {
                    Granularity::Block { size, .. }
                        if size.is_power_of_two() && (16..=4096).contains(&size) =>
                    {
                        Some(size)
                    }
                    _ => None,
                });
        let (scheme, keeps_floats) = (
            self.scheme(goal).unwrap_or(given.scheme),
            goal.allows(Technique::Float),
        );
        let has_quantized_table = self
            .spec
            .quantizers
            .iter()
            .any(|fake_quant| is_read_by(self.graph, fake_quant, Node::picks_rows));
        Recipe {
            edits: None,
            scheme,
            per_tensor: !goal.allows(Technique::PerChannel) || self.is_per_tensor(),
            block_size: block_size.unwrap_or(given.block_size),
            placement: if self.is_everywhere() || !keeps_floats {
                Placement::EveryTensor
            } else {
                Placement::Inputs
            },
            calibration: Calibration::MinMax,
            float_embeddings: keeps_floats
                && !has_quantized_table
                && self.graph.nodes.iter().any(Node::picks_rows),
            quantize_all: scheme.needs_calibration() && !keeps_floats,
            headroom: true,
            rounding: Rounding::Nearest,
            narrow_range: false,
            max_size: None,
            zero_points: scheme == Scheme::W4
                && block_size.is_some()
                && mostly(&self.weights, |weight| {
                    weight.params().is_some_and(|params| {
                        params.zeros.iter().any(|&zero| zero != params.zeros[0])
                    })
                }),
            matmul_nbits: false,
            mask_size: None,
            equalize: false,
            correct_bias: false,
            int8_to_uint8: false,
            layers: Vec::new(),
            ..given
        }
    }
}
