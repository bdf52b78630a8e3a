//! Bias correction. A weight's rounding error meets inputs whose mean is not zero, and so shifts each output channel.

use super::calibrate::Statistics;
use super::layout::Layout;
use crate::align::{OpId, Quantizer, Skeleton};
use crate::exec::run_node;
use crate::graph::{NodeId, Role};
use crate::quantize::calibrate::ChannelAxis;
use crate::spec::{BiasCorrection, PerChannel, SpecBuilder, Target};
use crate::tensor::{DType, Tensor, shape};

/// A layer with a bias to correct.
pub struct Correctable {
    op: OpId,
    bias: (NodeId, usize),
    pub input: ChannelAxis,
}

pub fn correctable(skeleton: &Skeleton, layout: &Layout) -> Vec<Correctable> {
    let find = |op: OpId| {
        let (weight, node) = (skeleton.weight(op)?, skeleton.node(op));
        let bias = layout
            .groups
            .bias_place(skeleton.graph, skeleton.ops[op].node);
        let stored = skeleton
            .graph
            .constant(skeleton.graph.nodes[bias.0].operand(bias.1)?)?;
        let fits = stored.count() == weight.channels().1
            && stored.dtype() == DType::F32
            && !node.role.transposes_value();
        let input = node
            .operand(0)
            .filter(|&input| fits && skeleton.graph.constant(input).is_none())?;
        Some(Correctable {
            op,
            bias,
            input: ChannelAxis {
                value: input,
                axis: weight.channel_axis(),
            },
        })
    };
    (0..skeleton.ops.len()).filter_map(find).collect()
}

/// The layer itself runs on its error and its mean input, which accounts for padding and strides.
fn correction(
    skeleton: &Skeleton,
    plan: &SpecBuilder,
    statistics: &Statistics,
    layer: &Correctable,
) -> Option<(NodeId, BiasCorrection)> {
    let (graph, id, node) = (
        skeleton.graph,
        skeleton.ops[layer.op].node,
        skeleton.node(layer.op),
    );
    let (Quantizer::Static(params), Role::Linear(linear)) = (plan.inputs.get(&(id, 1))?, node.role)
    else {
        return None;
    };
    let weight = graph.constant(node.operand(1)?)?;
    let mut errors = params
        .quantize(weight)
        .ok()?
        .with_params(params.clone(), DType::F32)
        .into_vec::<f32>()
        .ok()?;
    errors
        .iter_mut()
        .zip(weight.values::<f32>().ok()?)
        .for_each(|(error, original)| *error = original - *error);
    let (means, mut sizes) = (
        statistics.channel_means(layer.input)?,
        skeleton.probe.facts[layer.input.value]
            .as_ref()?
            .shape
            .clone(),
    );
    let axis = shape::position(layer.input.axis, sizes.len())?;
    sizes[..axis].fill(1);
    let along = [vec![means.len()], vec![1; sizes.len() - axis - 1]].concat();
    let input = Tensor::collect(DType::F32, &along, &means)
        .ok()?
        .broadcast_to(&sizes)
        .ok()?;
    let mut inputs = vec![None; node.inputs.len()];
    (inputs[0], inputs[1]) = (
        Some(input),
        Tensor::new(DType::F32, weight.shape(), errors).ok(),
    );
    let bias = graph.constant(graph.nodes[layer.bias.0].operand(layer.bias.1)?)?;
    inputs.iter_mut().skip(2).for_each(|zeros| {
        *zeros = Tensor::scalar(DType::F32, 0.0)
            .broadcast_to(bias.shape())
            .ok()
    });
    let shifted = run_node(node, inputs).ok()?.pop()?.into_vec::<f64>().ok()?;
    let mean =
        |channel: &[f64]| channel.iter().sum::<f64>() / channel.len() as f64 / linear.bias_factor;
    let amounts = Vec::from_iter(
        shifted
            .chunks((shifted.len() / bias.count()).max(1))
            .map(mean),
    );
    let amounts = Tensor::collect(DType::F32, bias.shape(), &amounts)
        .ok()
        .filter(|_| amounts.iter().all(|amount| amount.is_finite()))?;
    let (holder, slot) = layer.bias;
    Some((
        id,
        BiasCorrection {
            target: Target::Operand(holder, slot),
            amounts: PerChannel::of(&amounts).ok()?,
        },
    ))
}

pub fn corrections(
    skeleton: &Skeleton,
    layout: &Layout,
    plan: &SpecBuilder,
    statistics: &Statistics,
) -> Vec<(NodeId, BiasCorrection)> {
    correctable(skeleton, layout)
        .iter()
        .filter_map(|layer| correction(skeleton, plan, statistics, layer))
        .collect()
}
