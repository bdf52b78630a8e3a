//! A block that the quantized model has as one fused operator, and the float model as many.

use super::likeness::{ALIKE, closeness};
use super::pair::Sides;
use super::pairing::Pairing;
use super::skeleton::OpId;
use crate::graph::OpKind;
use crate::tensor::{Granularity, QuantParams, Tensor};
use std::collections::HashSet;

/// For each float op, the fused one that does its work. Their inner signals become part of the block's result.
pub fn absorb(
    [float, quantized]: &Sides,
    partners: &[Option<OpId>],
    pairing: &mut Pairing,
) -> Vec<Option<OpId>> {
    let (mut absorbed, matched) = (
        vec![None; float.ops.len()],
        HashSet::<OpId>::from_iter(partners.iter().flatten().copied()),
    );
    // The input of a block with projections is that of the float ones, which their weights tell.
    let mut products =
        (0..float.ops.len()).filter(|&op| partners[op].is_none() && float.is_weighted(op));
    for fused in (0..quantized.ops.len())
        .filter(|op| quantized.node(*op).kind == OpKind::SelfAttention && !matched.contains(op))
    {
        let constants = quantized.constants(fused);
        let is_part = |&op: &OpId| {
            float
                .constant(op, 1)
                .is_some_and(|weight| counterpart(&weight, &constants).is_some())
        };
        let ports = products.find(is_part).map(|op| {
            (
                float.ops[op].ports.first(),
                quantized.ops[fused].ports.first(),
            )
        });
        if let Some((Some(&own), Some(&other))) = ports
            && float.shape(own) == quantized.shape(other)
        {
            pairing.counterparts[own].get_or_insert(other);
        }
    }
    for end in 0..float.signals.len() {
        let is_fused =
            |op: &OpId| quantized.node(*op).kind.is_fused_block() && !matched.contains(op);
        let Some(fused) = pairing.counterparts[end]
            .and_then(|other| quantized.signals[other].producer)
            .filter(is_fused)
        else {
            continue;
        };
        let span = float.span(&[end], &|signal| {
            pairing.counterparts[signal].is_some() || pairing.fused_into[signal].is_some()
        });
        for op in span.ops {
            absorbed[op] = Some(fused);
            let inner = float.ops[op]
                .outputs
                .iter()
                .filter(|&&signal| signal != end && !float.signals[signal].is_output);
            inner.for_each(|&signal| pairing.fused_into[signal] = Some(end));
        }
    }
    absorbed
}

/// So many columns, still as codes.
fn columns(packed: &Tensor, start: usize, width: usize) -> Option<Tensor> {
    let axis = packed.rank().checked_sub(1)?;
    let Some(params) = packed
        .params()
        .filter(|params| params.granularity == Granularity::Channel { axis })
    else {
        return packed.narrow(axis, start, width).ok();
    };
    let own = QuantParams {
        scales: params.scales[start..][..width].into(),
        zeros: params.zeros[start..][..width].into(),
        ..*params
    };
    Some(
        packed
            .codes()
            .narrow(axis, start, width)
            .ok()?
            .with_params(own, packed.dtype()),
    )
}

/// What a float weight has become among a fused operator's constants: one of them, or some of its columns, as with the queries,
/// keys and values. Also gives that operand's place.
pub fn counterpart(weight: &Tensor, constants: &[(usize, Tensor)]) -> Option<(usize, Tensor)> {
    const MAX_PARTS: usize = 16;
    let (&width, rows) = weight
        .shape()
        .split_last()
        .filter(|(width, _)| **width > 0)?;
    let mut candidates = Vec::new();
    for (place, packed) in constants
        .iter()
        .filter(|(_, packed)| packed.dtype().is_float())
    {
        let whole = packed
            .shape()
            .split_last()
            .filter(|(_, own)| *own == rows)
            .map_or(0, |(whole, _)| *whole);
        let parts = (0..(whole / width).min(MAX_PARTS)).filter_map(|part| {
            if whole == width {
                Some(packed.clone())
            } else {
                columns(packed, part * width, width)
            }
        });
        candidates
            .extend(parts.filter_map(|part| Some((closeness(weight, &part)?, (*place, part)))));
    }
    let alike = candidates
        .into_iter()
        .filter(|(likeness, _)| *likeness >= ALIKE);
    alike
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, found)| found)
}
