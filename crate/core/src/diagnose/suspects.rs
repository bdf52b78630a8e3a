//! What looks wrong with a quantizer, given the values that it saw, and the quantizer that would mend just that.

use super::words;
use crate::align::Quantizer;
use crate::error::Result;
use crate::exec::constant_operand;
use crate::graph::{Graph, Role, ValueId};
use crate::grids::{Format, Range};
use crate::masks::reaches_softmax;
use crate::report::{Cause, QuantizerKind};
use crate::simulate::{Change, Perturbation, Seen, perturbations};
use crate::spec::{FakeQuant, LiftedSpec, Target, channel_axis};
use crate::tensor::{DType, Granularity, Grid, Tensor};
use quantscope_kernels::add_products;

/// So many times as wide, a range costs over two bits.
const UNLIKE: f32 = 5.0;
/// Values reach past a grid by this share of its range before that counts as clipping.
const OVERSHOOT: f32 = 0.2;
/// Scores seldom go this low, and masks do.
const LEAST_MASK: f32 = 40.0;
/// A score this far below the others has no weight in a softmax.
const MASK_GAP: f32 = 8.0;
const MOST_HALF: f32 = 65504.0;

pub struct Suspect {
    pub site: usize,
    pub cause: Cause,
    /// Where it starts.
    pub value: ValueId,
    pub evidence: String,
    /// The site without that fault. With no edits, the evidence is proof enough.
    pub mended: Vec<Perturbation>,
}

pub struct Examiner<'a> {
    graph: &'a Graph,
    lifted: &'a LiftedSpec,
    feeds_softmax: Vec<bool>,
    /// The activation sites on each value.
    sites_at: Vec<Vec<usize>>,
}

/// Noise over signal, for each channel that is not all zeros.
fn channel_losses(channels: &Grid, own: &Tensor, other: Tensor) -> Result<Vec<f64>> {
    let (other, mut sums) = (other.cast(DType::F32)?, vec![[0.0; 3]; channels.scales.len()]);
    let (values, others) = (own.values::<f32>()?, other.values::<f32>()?);
    let block = match channels.granularity {
        Granularity::Channel { axis } => own.shape()[axis..].iter().product::<usize>(),
        _ => values.len(),
    };
    for (values, others) in values.chunks(block.max(1)).zip(others.chunks(block.max(1))) {
        add_products(values, others, &[1.0], &mut sums);
    }
    let loss = |&[signal, shared, copy]: &[f64; 3]| (signal - 2.0 * shared + copy).max(0.0) / signal;
    Ok(sums.iter().filter(|sums| sums[0] > 0.0).map(loss).collect())
}

impl<'a> Examiner<'a> {
    pub fn new(graph: &'a Graph, lifted: &'a LiftedSpec) -> Examiner<'a> {
        let mut sites_at = vec![Vec::new(); graph.values.len()];
        for (index, site) in lifted
            .spec
            .quantizers
            .iter()
            .enumerate()
            .filter(|(_, site)| site.kind == QuantizerKind::Activation)
        {
            sites_at[site.value].push(index);
        }
        Examiner { graph, lifted, feeds_softmax: reaches_softmax(graph), sites_at }
    }

    pub fn examine(&self, index: usize, seen: &Seen) -> Option<Suspect> {
        let site = &self.lifted.spec.quantizers[index];
        let (cause, evidence, mended) = match (site.kind, site.quantizer.as_ref()?) {
            (QuantizerKind::Bias, _) => {
                (Cause::BiasOverflow, words::overflow(self.lifted.overflows.get(&index)?), Vec::new())
            }
            (QuantizerKind::Weight, _) => self.weight(site)?,
            (_, Quantizer::Cast(dtype)) => self.half(*dtype, &site.tensor, seen.range)?,
            (_, Quantizer::Static(grid)) if grid.granularity == Granularity::Tensor => {
                self.activation(site, grid, seen)?
            }
            (_, quantizer) => {
                self.outlier(site, Format { code: quantizer.dtype(), symmetric: false }, seen)?
            }
        };
        let input =
            self.first_input(site.value).filter(|_| matches!(cause, Cause::Clipping | Cause::UnusedRange));
        Some(Suspect {
            site: index,
            cause: input.map_or(cause, |_| Cause::InputRange),
            value: input.unwrap_or(site.value),
            evidence,
            mended,
        })
    }

    /// The input that a value is, or that it is made from with no weights or quantizers on the way.
    fn first_input(&self, mut value: ValueId) -> Option<ValueId> {
        while let Some(node) = self.graph.producer(value) {
            let passes = matches!(
                node.role,
                Role::Add | Role::Sub | Role::Mul | Role::Div | Role::Cast | Role::Pad | Role::Pool
            ) || node.role.only_moves();
            let mut computed = node
                .operands
                .iter()
                .enumerate()
                .filter(|(_, own)| own.is_some_and(|own| self.graph.constant(own).is_none()));
            let (index, &source) = computed.next()?;
            value = source.filter(|&source| {
                passes && (index == 0 || !node.role.only_moves()) && self.sites_at[source].is_empty()
            })?;
        }
        self.graph.inputs.contains(&value).then_some(value)
    }

    fn half(&self, dtype: DType, name: &str, range: Range) -> Option<(Cause, String, Vec<Perturbation>)> {
        (dtype == DType::F16 && range.magnitude() > MOST_HALF)
            .then(|| (Cause::Fp16Overflow, words::half(name, range), Vec::new()))
    }

    fn weight(&self, site: &FakeQuant) -> Option<(Cause, String, Vec<Perturbation>)> {
        let Perturbation { target: Target::Operand(id, operand), change } = &perturbations([site])[0] else {
            return None;
        };
        let node = &self.graph.nodes[*id];
        let own = constant_operand(self.graph, node, *operand)?.cast(DType::F32).ok()?;
        let Some(grid) = site.grid() else {
            return self.half(site.quantizer.as_ref()?.dtype(), &site.tensor, Range::of(own.values().ok()?));
        };
        let granularity = channel_axis(node, *operand, own.rank())
            .map_or(Granularity::Tensor, |axis| Granularity::Channel { axis });
        let fitted = Format::of_grid(grid).grid_of(&own, granularity).ok()?;
        let rounded = fitted.quantize(&own).ok()?.on_grid(fitted.clone(), DType::F32);
        let [now, then] = [change.apply(own.clone(), &self.lifted.spec.stored_weights).ok()?, rounded]
            .map(|other| channel_losses(&fitted, &own, other));
        let (now, then) = (now.ok()?, then.ok()?);
        let is_far_worse = now.iter().sum::<f64>() > f64::from(UNLIKE) * then.iter().sum::<f64>();
        let evidence = words::weight(&site.tensor, grid.scales.len(), [&now, &then]);
        is_far_worse.then(|| {
            (Cause::WeightRange, evidence, perturbations([&site.requantized(Quantizer::Static(fitted))]))
        })
    }

    /// Whether a Concat after this value has the same grid, as runtimes that copy codes require.
    fn shares_a_concat(&self, site: &FakeQuant, value: ValueId) -> bool {
        let mut moves = self.lifted.spec.layers.readers[value]
            .iter()
            .map(|&id| &self.graph.nodes[id])
            .filter(|node| node.role.only_moves());
        moves.any(|node| {
            let is_same = |output: ValueId| {
                self.sites_at[output]
                    .iter()
                    .any(|&other| self.lifted.spec.quantizers[other].quantizer == site.quantizer)
            };
            node.output().is_some_and(|output| {
                is_same(output) && (node.role == Role::Concat || self.shares_a_concat(site, output))
            })
        })
    }

    fn activation(
        &self,
        site: &FakeQuant,
        grid: &Grid,
        seen: &Seen,
    ) -> Option<(Cause, String, Vec<Perturbation>)> {
        let (format, held) = (Format::of_grid(grid), Range::of_grid(grid));
        let fitted = |range: Range| perturbations([&site.requantized(Quantizer::Static(format.grid(range)))]);
        let bulk = Range { low: seen.bulk_low, high: seen.range.high };
        if self.feeds_softmax[site.value]
            && -held.low >= LEAST_MASK.max(UNLIKE * bulk.magnitude())
            && bulk.width() > 0.0
        {
            return Some((
                Cause::MaskConstant,
                words::mask(held, grid.scales[0], bulk),
                fitted(Range { low: bulk.low - MASK_GAP, ..bulk }),
            ));
        }
        if seen.range.union(held).width() > (1.0 + OVERSHOOT) * held.width() {
            return Some((Cause::Clipping, words::clipping(held, seen), fitted(seen.range)));
        }
        let narrowest = seen
            .parts
            .iter()
            .copied()
            .filter(|&part| part.width() > 0.0)
            .min_by(|&a, &b| a.width().total_cmp(&b.width()));
        if let Some(narrowest) = narrowest.filter(|&part| seen.range.width() > UNLIKE * part.width()) {
            let id = self.graph.values[site.value].producer?;
            let parts = self.graph.nodes[id].operands.iter().flatten().zip(&seen.parts);
            let slots_of = |part: ValueId| {
                self.graph.nodes[id].inputs.iter().enumerate().filter(move |(_, input)| **input == Some(part))
            };
            let inputs = parts.flat_map(|(&part, &range)| slots_of(part).map(move |(slot, _)| (slot, range)));
            let apart = |(slot, range): (usize, Range)| Perturbation {
                target: Target::Input(id, slot),
                change: Change::Round(Quantizer::Static(format.grid(range)), None),
            };
            return Some((
                Cause::ConcatRange,
                words::concat(seen.range, narrowest, grid.scales[0]),
                inputs.map(apart).collect(),
            ));
        }
        if seen.range.width() > 0.0 && grid.scales[0] > UNLIKE * format.grid(seen.range).scales[0] {
            let evidence = words::unused(held, seen.range, grid.scales[0]);
            return (!self.shares_a_concat(site, site.value))
                .then(|| (Cause::UnusedRange, evidence, fitted(seen.range)));
        }
        self.outlier(site, format, seen)
    }

    fn outlier(
        &self,
        site: &FakeQuant,
        format: Format,
        seen: &Seen,
    ) -> Option<(Cause, String, Vec<Perturbation>)> {
        let usual = |ranges: &[Range]| {
            let mut peaks =
                Vec::from_iter(ranges.iter().map(|range| range.magnitude()).filter(|&peak| peak > 0.0));
            tiny_sort::stable::sort_by(&mut peaks, f32::total_cmp);
            peaks.get(peaks.len() / 4).copied()
        };
        let axes = seen.channels.iter().filter_map(|(axis, ranges)| Some((usual(ranges)?, *axis, ranges)));
        let (usual, axis, ranges) =
            axes.min_by(|a, b| a.0.total_cmp(&b.0)).filter(|own| seen.range.magnitude() > UNLIKE * own.0)?;
        let (scales, zeros) =
            ranges.iter().map(|&range| format.grid(range)).map(|own| (own.scales[0], own.zeros[0])).unzip();
        let apart =
            Grid { granularity: Granularity::Channel { axis }, scales, zeros, ..format.fixed_grid(1.0, 0) };
        let large = ranges.iter().filter(|range| range.magnitude() > UNLIKE * usual).count();
        let evidence = words::outlier([large, ranges.len()], axis, [seen.range.magnitude(), usual]);
        Some((
            Cause::ActivationOutlier,
            evidence,
            perturbations([&site.requantized(Quantizer::Static(apart))]),
        ))
    }
}
